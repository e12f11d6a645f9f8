"""Getting samples from source files, textual IR or bitcode, with no tool but clang."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from suboz.compiler.command import LANGUAGES, NO_OPTIMISER
from suboz.compiler.elf import Elf
from suboz.compiler.host import run
from suboz.compiler.process import Guard
from suboz.compiler.toolchain import find_clang
from suboz.errors import SubozError
from suboz.estimator.ir import Module, parse_ir
from suboz.estimator.samples import Samples

MAX_IR_BYTES = 1 << 30
IR_SUFFIXES = tuple(suffix for suffix, language in LANGUAGES.items() if language == "ir")
SOURCE_SUFFIXES = tuple(sorted(LANGUAGES.keys() - IR_SUFFIXES, key=str.swapcase))

_LAST_FLAGS = ["-Qunused-arguments", "-fno-lto", "-g0", "-Wno-error", "-fno-crash-diagnostics"]
_EMIT_IR = ["-S", "-emit-llvm"]
_LINKED_TRIPLE = re.compile(r"different target triples: '.*' is '(\S+)' whereas")


@dataclass(frozen=True)
class Unit:
    """A file to examine. Source is compiled with -Oz and then `flags`; IR only if `optimize` is set."""

    path: str | os.PathLike[str]
    flags: Sequence[str] = ()
    optimize: bool = False


def find_units(paths: Iterable[str], flags: Sequence[str] = (), optimize: bool = False) -> Iterator[Unit]:
    """Each file, and the source and IR files under each folder."""
    for path in map(Path, paths):
        if not path.is_dir():
            yield Unit(path, flags, optimize)
            continue
        is_corpus = (path / "corpus_description.json").exists()  # its modules are not yet optimised
        files = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix in IR_SUFFIXES + SOURCE_SUFFIXES and not file.name.endswith(".thinlto.bc")
        ]
        if not files:
            raise SubozError(f"{path} holds no source or IR", fix="name C, C++, .ll or .bc files")
        yield from (Unit(file, flags, optimize or is_corpus) for file in files)


def read_samples(unit: Unit, *, measure: bool = False, clang: str | None = None) -> Samples:
    """The features of each function in `unit`, and with `measure` its real size."""
    compiler = _Compiler(unit, clang)
    text, module = _read_module(unit, compiler)
    if unit.optimize and Path(unit.path).suffix in IR_SUFFIXES:
        text = _decode(compiler.compile_ir(text, module.triple, _EMIT_IR))
        module = parse_ir(text, f"the optimised IR of {unit.path}")
    if not (measure and module.functions):
        return Samples.of(module)
    code = compiler.compile_ir(text, module.triple, ["-c", *NO_OPTIMISER])
    return Samples.of(module, Elf(code, f"the object for {module.triple}").function_sizes())


def read_all(
    units: Iterable[Unit], *, measure: bool = False, clang: str | None = None, jobs: int | None = None
) -> Iterator[Samples]:
    """`read_samples` for each unit, in order, with `jobs` compilers at a time (default: one a core)."""
    with ThreadPoolExecutor(jobs or os.cpu_count()) as pool:
        yield from pool.map(partial(read_samples, measure=measure, clang=clang), units)


class _Compiler:
    def __init__(self, unit: Unit, clang: str | None) -> None:
        self._unit = unit
        self._clang = clang  # looked for only when it is needed

    def compile(self, first: Sequence[str], last: Sequence[str]) -> tuple[bytes, str]:
        """The output and the diagnostics. The unit's flags override `first`, but not `last`."""
        self._clang = self._clang or find_clang()
        done = run([self._clang, "-Oz", *first, *self._unit.flags, *_LAST_FLAGS, "-o", "-", *last])
        diagnostics = done.stderr.decode(errors="replace")
        if done.status:
            errors = [line for line in diagnostics.splitlines() if "error" in line] or [diagnostics]
            raise SubozError(
                f"{self._clang} cannot compile {self._unit.path}: {errors[0][:400]}",
                fix="give the flags that it needs after --flags; for IR, a --clang as new as its writer",
            )
        return done.stdout, diagnostics

    def compile_ir(self, text: str, triple: str, action: Sequence[str]) -> bytes:
        """Compile for the target and the kind of addressing that the IR was made for."""
        model = "-fPIE" if '!"PIE Level"' in text else "-fPIC" if '!"PIC Level"' in text else "-fno-pic"
        with Guard() as guard:
            path = guard.write("module.ll", _encode(text))
            return self.compile([model, *_target(triple)], [*action, "-x", "ir", path])[0]

    def print_ir(self, data: bytes) -> str:
        """Bitcode or text, as clang prints it."""
        with Guard() as guard:
            path = guard.write(Path(self._unit.path).name, data)
            printing = [*_EMIT_IR, *NO_OPTIMISER, "-x", "ir", path]
            text, diagnostics = self.compile([], printing)
            if "-Woverride-module" in diagnostics:
                text, _ = self.compile(_target(self._own_triple(path, data)), printing)
        return _decode(text)

    def _own_triple(self, path: str, data: bytes) -> str:
        """clang replaces a module's target with its own. It names that of bitcode only when linking it."""
        if path.endswith(".bc"):
            linking = ["-Xclang", "-mlink-bitcode-file", "-Xclang", path, "-x", "c", os.devnull]
            found = _LINKED_TRIPLE.search(self.compile([], [*_EMIT_IR, *NO_OPTIMISER, *linking])[1])
        else:
            found = re.search(r'target triple = "(.*)"', _decode(data))
        return found[1] if found else ""


def _read_module(unit: Unit, compiler: _Compiler) -> tuple[str, Module]:
    path = Path(unit.path)
    data = _read_file(path)
    if path.suffix in SOURCE_SUFFIXES:
        text = _decode(compiler.compile([], [*_EMIT_IR, "--", os.fspath(path)])[0])
    elif path.suffix == ".bc":
        text = compiler.print_ir(data)
    else:
        text = _decode(data)
        with suppress(SubozError):
            if (module := parse_ir(text)).functions:
                return text, module
        # Laid out by hand, or not IR at all: clang prints it in the usual way, or says what is wrong.
        text = compiler.print_ir(_encode(text))
    return text, parse_ir(text, f"the IR of {path}")


def _read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_IR_BYTES:
            raise SubozError(f"{path} is larger than the limit of 1 GiB", fix="split the module")
        if path.suffix not in IR_SUFFIXES + SOURCE_SUFFIXES:
            raise SubozError(
                f"cannot tell what {path} holds from its name",
                fix=f"name a file that ends in one of {' '.join(IR_SUFFIXES + SOURCE_SUFFIXES)}",
            )
        return path.read_bytes()
    except OSError as error:
        raise SubozError(f"cannot read {path}: {error.strerror}", fix="check the path") from error


def _decode(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _target(triple: str) -> list[str]:
    return [f"--target={triple}"] if triple else []
