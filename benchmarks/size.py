"""How much smaller `suboz tune` makes real projects than -Oz does, on the linked image.

    python benchmarks/size.py --budget 300
    python benchmarks/size.py --budget 30 --variant lto --rivals lua ninja

docs/benchmarks.md gives the method. Needs Debian, with clang, lld, make, dpkg-dev and tcl, and
libnewlib-dev for `thumb`.
"""

import argparse
import shlex
import statistics
import tempfile
import time
from pathlib import Path

from projects import DEFAULT_SOURCES, EVALUATION, Project, load, shell

from suboz.compiler.elf import STB_GLOBAL, read_elf
from suboz.compiler.toolchain import cxx_driver
from suboz.workers import core_count

COMPILE = "-DNDEBUG -ffunction-sections -fdata-sections -w"
LINK = "-fuse-ld=lld -Wl,--gc-sections,--icf=safe"
HOSTED = "-fPIC -fvisibility-inlines-hidden"
VARIANTS = {  # flags for both compiles and the link
    "host": HOSTED,
    "lto": f"{HOSTED} -flto",
    "thinlto": f"{HOSTED} -flto=thin",
    "thumb": "--target=thumbv7em-none-eabi -mcpu=cortex-m4 -isystem /usr/include/newlib",
}
THRESHOLDS = (0, 15, 25, 45)


class Build:
    def __init__(self, project: Project, variant: str, clang: str, folder: Path) -> None:
        self.folder, self.clang = folder, clang
        self.check = project.check if variant != "thumb" else ""
        self.objects = {"_".join(file.relative_to(project.tree).parts) + ".o": file for file in project.files}
        if variant == "thumb":
            kind = "-nostdlib -Wl,--entry=0,--unresolved-symbols=ignore-all roots.ld"
        else:
            kind = "-lm" if project.check else "-shared -Wl,-Bsymbolic,--version-script=roots.map"
        drivers = {name: "$(CC)" if file.suffix == ".c" else "$(CXX)" for name, file in self.objects.items()}
        linker = "$(CXX)" if "$(CXX)" in drivers.values() else "$(CC)"
        lines = ["LEVEL = -Oz", f"VARIANT = {VARIANTS[variant]}", f"image: {' '.join(self.objects)}"]
        lines.append(
            f"\t{linker} $^ $(LEVEL) $(VARIANT) $(LINK_EXTRA) {LINK} {kind} -Qunused-arguments -o $@"
        )
        for name, file in self.objects.items():
            flags = f"$(LEVEL) $(EXTRA) $(VARIANT) {COMPILE} {shlex.join(project.flags)}"
            lines += [f"{name}: {file}", f"\t{drivers[name]} {flags} -c $< -o $@"]
        (folder / "Makefile").write_text("\n".join([*lines, ""]))
        self._write_roots(VARIANTS[variant].partition(" -flto")[0])

    def _write_roots(self, without_lto: str) -> None:
        """A library offers its strong global symbols. The link drops whatever they do not reach."""
        shell(self.command("", f"VARIANT={without_lto}", *self.objects), self.folder)
        symbols = (symbol for name in self.objects for symbol in read_elf(str(self.folder / name)).symbols())
        roots = sorted(s.name for s in symbols if s.binding == STB_GLOBAL and s.section)
        (self.folder / "roots.map").write_text(f"{{ global: {'; '.join(roots)}; local: *; }};")
        (self.folder / "roots.ld").write_text(f"EXTERN({' '.join(roots)})")

    def command(self, launcher: str, *words: str) -> list[str]:
        compilers = f"CC={launcher}{self.clang}", f"CXX={launcher}{cxx_driver(self.clang)}"
        return ["make", "--always-make", f"--jobs={core_count()}", *compilers, *words]

    def measure(self, launcher: str = "", *words: str) -> tuple[int, float]:
        """The image's size, and the seconds that a clean build takes."""
        started = time.monotonic()
        shell(self.command(launcher, *words), self.folder, SUBOZ_PLAN=str(self.folder / "suboz.plan"))
        return read_elf(str(self.folder / "image")).stored_size(), time.monotonic() - started

    def code_size(self) -> int:
        return sum(
            section.size for section in read_elf(str(self.folder / "image")).sections if section.is_code
        )

    def run(self) -> tuple[str, float]:
        """The program's output, and its best time of five."""
        times, output = [], ""
        for _ in range(5 if self.check else 0):
            started = time.monotonic()
            output = shell(self.check, self.folder)
            times.append(time.monotonic() - started)
        return output, min(times, default=0)


def rivals(build: Build, plain: int) -> str:
    """Two things that a user could try for free."""
    sizes = {}
    for threshold in THRESHOLDS:
        option = f"-mllvm -inline-threshold={threshold}"
        sizes[threshold] = build.measure("", f"EXTRA={option}", f"LINK_EXTRA=-Wl,{option.replace(' ', ',')}")[
            0
        ]
    best, for_size = min(sizes, key=sizes.__getitem__), build.measure("", "LEVEL=-Os")[0]
    return (
        f"-Os saves {1 - for_size / plain:.2%}; -inline-threshold={best} saves {1 - sizes[best] / plain:.2%}"
    )


def compare(project: Project, args: argparse.Namespace, folder: Path) -> float:
    """Print the project's row, and return its size as a share of the plain one."""
    build = Build(project, args.variant, args.clang, folder)
    (plain, plain_seconds), (expected, plain_run) = build.measure(), build.run()
    plain_code, started = build.code_size(), time.monotonic()
    tune = ["suboz", "tune", f"--budget={args.budget}", "--plan=suboz.plan", "--"]
    printed, tuning = shell([*tune, *build.command("suboz-cc ")], folder), time.monotonic() - started
    (tuned, seconds), (output, tuned_run) = build.measure("suboz-cc "), build.run()
    if output != expected:
        raise SystemExit(f"{project.name} prints something else when tuned")
    speed = f", runs x{tuned_run / plain_run:.2f}" if plain_run else ""
    print(f"{project.name:18}{plain:10,} ->{tuned:10,}{1 - tuned / plain:8.2%} smaller", end="")
    plan = sum(file.stat().st_size for file in folder.glob("suboz.plan"))
    print(f"  (code {1 - build.code_size() / plain_code:.2%}, plan {plan:,} bytes,", end="")
    print(f" tuned in {tuning:.0f} s, builds x{seconds / plain_seconds:.2f}{speed})")
    details = [line for line in printed.splitlines() if line.startswith("This run's saving")]
    for line in details + ([rivals(build, plain)] if args.rivals else []):
        print(f"{'':20}{line}", flush=True)
    return tuned / plain


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--projects", type=Path, default=EVALUATION)
    parser.add_argument("--sources", type=Path, default=DEFAULT_SOURCES, help="where sources are unpacked")
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--variant", choices=VARIANTS, default="host")
    parser.add_argument("--clang", default="clang-22")
    parser.add_argument("--rivals", action="store_true", help="also measure -Os and -inline-threshold")
    args = parser.parse_args()
    shares = []
    for project in load(args.projects, args.sources, args.names):
        if project.is_bare_metal or args.variant != "thumb":
            with tempfile.TemporaryDirectory() as folder:
                shares.append(compare(project, args, Path(folder)))
    print(
        f"geometric mean: {1 - statistics.geometric_mean(shares):.2%} smaller; worst: {1 - max(shares):.2%}"
    )


if __name__ == "__main__":
    main()
