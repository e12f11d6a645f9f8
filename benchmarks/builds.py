"""A benchmark project's build: the same Makefile with plain clang, with suboz-cc and for each rival."""

import resource
import shlex
import time
from pathlib import Path
from typing import NamedTuple

from projects import Project, shell

from suboz.compiler.binary import read_binary
from suboz.compiler.toolchain import cxx_driver
from suboz.workers import core_count

LAUNCHER = "suboz-cc "
COMPILE = "-DNDEBUG -ffunction-sections -fdata-sections -w"
HOSTED = "-fPIC -fvisibility-inlines-hidden"
VARIANTS = {  # flags for both compiles and the link
    "host": HOSTED,
    "lto": f"{HOSTED} -flto",
    "thinlto": f"{HOSTED} -flto=thin",
    "thumb": "--target=thumbv7em-none-eabi -mcpu=cortex-m4 -isystem /usr/include/newlib",
    "wasm": "--target=wasm32-wasi -fno-exceptions",
}
_LLD = "-fuse-ld=lld -Wl,--gc-sections,--icf=safe"
_WITHOUT_LIBC = {  # these links leave it out, so that the size is the project's own
    "thumb": f"{_LLD} -nostdlib -Wl,--entry=0,--unresolved-symbols=ignore-all roots.ld",
    "wasm": "-nostdlib -Wl,--no-entry,--allow-undefined @roots.rsp",
}
_WEAK_KINDS = "WwVvu"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


class Stopwatch:
    """The CPU time is that of the child processes that have ended."""

    def __init__(self) -> None:
        self._start = self._now()

    @staticmethod
    def _now() -> Cost:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Cost(time.monotonic(), usage.ru_utime + usage.ru_stime)

    def read(self) -> Cost:
        return Cost(*(now - start for now, start in zip(self._now(), self._start, strict=True)))


class Built(NamedTuple):
    size: int
    code: int
    cost: Cost


def suits(project: Project, variant: str) -> bool:
    return {"thumb": project.is_bare_metal, "wasm": project.is_wasm}.get(variant, True)


class Build:
    def __init__(self, project: Project, variant: str, clang: str, folder: Path) -> None:
        self.folder, self.clang = folder, clang
        self.image, self.plan = folder / "image", folder / "suboz.plan"
        self.check = "" if variant in _WITHOUT_LIBC else project.check
        self._objects = {"_".join(f.relative_to(project.tree).parts) + ".o": f for f in project.files}
        kind = "-lm" if project.check else "-shared -Wl,-Bsymbolic,--version-script=roots.map"
        drivers = {name: "$(CC)" if file.suffix == ".c" else "$(CXX)" for name, file in self._objects.items()}
        linker = "$(CXX)" if "$(CXX)" in drivers.values() else "$(CC)"
        link = _WITHOUT_LIBC.get(variant, f"{_LLD} {kind}")
        lines = ["LEVEL = -Oz", f"VARIANT = {VARIANTS[variant]}", f"image: {' '.join(self._objects)}"]
        lines.append(f"\t{linker} $^ $(LEVEL) $(VARIANT) $(LINK_EXTRA) {link} -Qunused-arguments -o $@")
        for name, file in self._objects.items():
            flags = f"$(LEVEL) $(EXTRA) $(VARIANT) {COMPILE} {shlex.join(project.flags)}"
            lines += [f"{name}: {file}", f"\t{drivers[name]} {flags} -c $< -o $@"]
        (folder / "Makefile").write_text("\n".join([*lines, ""]))
        self.plain = self._build_plainly()

    def command(self, launcher: str = "", *words: str) -> list[str]:
        """A build from clean."""
        return [*self._make(launcher), "--always-make", *words]

    def measure(self, launcher: str = "", *words: str) -> Built:
        stopwatch = Stopwatch()
        plan = str(self.plan) if self.plan.exists() else ""
        shell(self.command(launcher, *words), self.folder, SUBOZ_PLAN=plan)
        return self._result(stopwatch.read())

    def shuffle(self, folder: Path, seed: int) -> None:
        """Link the objects in `folder`, this one or a copy, with their functions in a random order."""
        (folder / self.image.name).unlink()
        shell([*self._make(), f"LINK_EXTRA='-Wl,--shuffle-sections=.text*={seed}'"], folder)

    def _make(self, launcher: str = "") -> list[str]:
        compilers = f"CC={launcher}{self.clang}", f"CXX={launcher}{cxx_driver(self.clang)}"
        return ["make", "--silent", f"--jobs={core_count()}", *compilers]

    def _result(self, cost: Cost) -> Built:
        image = read_binary(str(self.image))
        return Built(image.stored_size(), sum(s.size for s in image.sections if s.is_code), cost)

    def _build_plainly(self) -> Built:
        """The roots come from the objects, so the clock stops between the compiles and the link."""
        stopwatch = Stopwatch()
        shell([*self._make(), *self._objects], self.folder)
        compiling = stopwatch.read()
        self._write_roots()
        stopwatch = Stopwatch()
        shell(self._make(), self.folder)
        return self._result(Cost(*map(sum, zip(compiling, stopwatch.read(), strict=True))))

    def _write_roots(self) -> None:
        """A library offers its strong global symbols. The link drops whatever they do not reach."""
        lister = shell([self.clang, "-print-prog-name=llvm-nm"], self.folder).strip()
        listing = shell([lister, "--defined-only", "--extern-only", *self._objects], self.folder)
        rows = (line.split() for line in listing.splitlines())
        roots = sorted(row[2] for row in rows if len(row) == 3 and row[1] not in _WEAK_KINDS)
        (self.folder / "roots.map").write_text(f"{{ global: {'; '.join(roots)}; local: *; }};")
        (self.folder / "roots.ld").write_text(f"EXTERN({' '.join(roots)})")
        (self.folder / "roots.rsp").write_text(" ".join(f"-Wl,--export={name}" for name in roots))
