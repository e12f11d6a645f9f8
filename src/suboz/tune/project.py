"""What a recorded build consists of: units to tune, and the links that they go into."""

import hashlib
import json
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from suboz.compiler.command import (
    COMPILES_AND_LINKS,
    SIZE_LEVELS,
    Command,
    Compile,
    Declined,
    Link,
    classify,
    word_list,
)
from suboz.compiler.link import PrivateLink
from suboz.compiler.probe import probe
from suboz.errors import SubozError
from suboz.tune.alternatives import FRAMES, PLANNED, SHIPPED
from suboz.tune.plan import COMPILE, FULL_LTO, THIN_LTO
from suboz.tune.program import Program, find_units
from suboz.tune.record import NOT_CLANG, NOT_ELF
from suboz.tune.start import Shipped
from suboz.tune.table import WASM, family_of
from suboz.tune.unit import Unit
from suboz.workers import AnyFolder, CompilerPath, InputPath, LocalPath

OUTSIDE = ".../"  # starts the label of a file that is not under the plan's folder
_OWN_LTO_SETTINGS = ("lto-newpm", "lto-O", "lto-partitions", "thinlto-", "plugin-opt", "mllvm", "lto-emit")
# With these, a compile from bitcode still reads the user's files, or depends on the machine.
_OWN_FILES = word_list(
    "--config -B -fno-integrated-as -no-integrated-as -fpass-plugin -fplugin -fprofile- -fauto-profile"
    " -fmemory-profile-use -fbasic-block-sections=list -fsanitize-coverage- -fcodegen-data-use"
)
_NO_LTO_LINK = "it is for LTO, and no link with -flto went through suboz-cc"
_WASM_LTO = "it is an LTO link by wasm-ld, which takes no pipeline"
_USUAL_CURE = "compile each file with clang 17 or later, -c and -Oz, in a command that rebuilds everything"
_CURES = {
    _NO_LTO_LINK: "link through suboz-cc too, with -flto; in CMake, set CMAKE_<LANG>_LINKER_LAUNCHER",
    _WASM_LTO: "build without -flto, and compare the two",
    NOT_ELF: "only ELF and WebAssembly targets can be tuned; for others, build without suboz",
    COMPILES_AND_LINKS: "compile each source with -c, then link, as in"
    " `suboz-cc clang -Oz -c a.c && suboz-cc clang a.o -o a`",
}


class Alternatives(NamedTuple):
    """What the recording kept of a compile, besides its plain object."""

    base: Path  # the objects differ from it in their suffix
    shipped: Shipped | None
    planned: str  # the code of the old plan's entry that still replays; or ""
    has_frames: bool

    def path(self, suffix: str) -> Path:
        return self.base.with_suffix(f".{suffix}")


@dataclass
class Project:
    units: list[Unit] = field(default_factory=list)
    programs: list[Program] = field(default_factory=list)
    left_alone: Counter[str] = field(default_factory=Counter)  # compiles and LTO links, by reason
    alternatives: dict[int, Alternatives] = field(default_factory=dict)  # by unit

    @property
    def portable_compilers(self) -> set[str]:
        """The compilers of the units that another machine could compile."""
        return {unit.compiler for unit in self.units if not isinstance(unit.cwd, LocalPath)}


class _Objects:
    """Finds the unit behind an object by its contents, so that copies and archive members count."""

    def __init__(self) -> None:
        self.linked: set[str] = set()  # the paths that links name
        self._units: dict[tuple[bytes, str], int] = {}
        self._paths: dict[bytes, dict[str, int]] = {}

    def add(self, path: str, data: bytes, key: str, unit: int) -> bool:
        """Note an object. It becomes `unit`, unless the same compile has given the same object before."""
        digest = hashlib.blake2b(data).digest()
        found = self._units.setdefault((digest, key), unit)
        self._paths.setdefault(digest, {})[os.path.normpath(path)] = found
        return found == unit

    def unit_at(self, path: str, data: bytes) -> int | None:
        """Other flags, such as -fPIC, may give equal objects. Then the path tells them apart; and an
        archive's member is most likely the one that no link names."""
        units = self._paths.get(hashlib.blake2b(data).digest(), {})
        best = min(
            units, key=lambda known: (known != os.path.normpath(path), known in self.linked), default=""
        )
        return units.get(best)


def read_notes(folder: Path) -> list[tuple[Path, dict[str, Any]]]:
    """Each recorded command's note, oldest first."""
    return [(path, json.loads(path.read_bytes())) for path in sorted(folder.glob("*.json"))]


def load_project(folder: Path, home: Path) -> Project:
    """Read the recording in `folder`. Labels are relative to `home`."""
    project = Project()
    objects = _Objects()
    links: dict[str, tuple[Link, dict[str, Any]]] = {}
    lto_levels: set[str] = set()
    lto_flags: set[str] = set()
    notes = read_notes(folder)
    for path, note in notes:
        command = Declined(note["declined"]) if "declined" in note else classify(note["argv"], note["cwd"])
        if isinstance(command, Declined):
            project.left_alone[command.reason] += 1
        elif isinstance(command, Link):
            links[os.path.join(note["cwd"], command.output)] = command, note  # a later link replaces it
        elif command.lto:
            lto_levels.add(command.level)
            lto_flags.update(flag[0] for flag in command.flags)
        elif reason := _obstacle(command):
            project.left_alone[reason] += 1
        else:
            output, data = os.path.join(note["cwd"], command.output), path.with_suffix(".o").read_bytes()
            if objects.add(output, data, note["key"], len(project.units)):
                shipped = Shipped(*note[SHIPPED]) if SHIPPED in note else None
                found = Alternatives(path, shipped, note.get(PLANNED, ""), note.get(FRAMES, False))
                project.alternatives[len(project.units)] = found
                project.units.append(_compile_unit(len(project.units), command, note, path, home))
    privates = {output: PrivateLink(link, note["cwd"]) for output, (link, note) in links.items()}
    objects.linked = {os.path.normpath(path) for link in privates.values() for path in link.files().values()}
    for output, (link, note) in links.items():
        private, label = privates[output], label_of(output, home)
        if not (link.lto and lto_levels):
            program = find_units(Program(label, output, private), objects.unit_at)
            if program.units and not private.is_relocatable:
                project.programs.append(program)
        elif reason := _lto_obstacle(link, private, lto_levels):
            project.left_alone[reason] += 1
        else:
            kind, index = THIN_LTO if link.lto == "thin" else FULL_LTO, len(project.units)
            cwd = LocalPath(note["cwd"])
            where = cwd, private.compiler, _target(link), probe(link.compiler).default_feature
            flags = tuple(sorted(lto_flags | {flag[0] for flag in link.flags}))
            project.units.append(Unit(index, kind, note["key"], label, *where, flags, link=private))
            project.programs.append(Program(label, output, private, units=(index,), is_lto=True))
    if lto_levels and not any(link.lto for link, _ in links.values()):
        project.left_alone[_NO_LTO_LINK] += 1
    if not project.units:
        raise _nothing_to_tune(project, had_compiles=len(notes) > len(links))
    return project


def label_of(path: str, home: Path) -> str:
    file = Path(os.path.abspath(path))
    return file.relative_to(home).as_posix() if file.is_relative_to(home) else OUTSIDE + file.name


def _obstacle(command: Compile) -> str:
    if command.level not in SIZE_LEVELS:
        return "it is not at -Oz or -Os"
    return "" if probe(command.compiler).can_tune else NOT_CLANG


def _lto_obstacle(link: Link, private: PrivateLink, levels: set[str]) -> str:
    if family_of(_target(link)) == WASM:
        return _WASM_LTO
    if not levels <= set(SIZE_LEVELS) or link.level in ("-O1", "-O3", "-Ofast"):
        return "it is an LTO link of code that is not all at -Oz or -Os"
    own = [word.lstrip("-") for word in link.linker_words()]
    if private.is_relocatable or any(
        w.startswith(_OWN_LTO_SETTINGS) and "thinlto-jobs" not in w for w in own
    ):
        return "it is an LTO link with LTO settings of its own"
    if "forceattrs-csv-path" not in probe(link.compiler).options:
        return "it is an LTO link, and its compiler is not clang 18 or later"
    return ""


def _compile_unit(index: int, command: Compile, note: dict[str, Any], path: Path, home: Path) -> Unit:
    flags = tuple(command.private_flags())
    is_local = command.has(*_OWN_FILES) or any(word.endswith("=native") for word in flags)
    cwd = note["cwd"] if os.path.isdir(note["cwd"]) else str(path.parent)
    return Unit(
        index,
        COMPILE,
        note["key"],
        label_of(os.path.join(note["cwd"], command.source), home),
        LocalPath(cwd) if is_local else AnyFolder(cwd),
        CompilerPath(command.compiler[-1]),
        _target(command),
        probe(command.compiler).default_feature,
        flags,
        InputPath(path.with_suffix(".bc")),
        str(path.with_suffix(".o")),
    )


def _target(command: Command) -> str:
    return command.given_target or probe(command.compiler).target


def _nothing_to_tune(project: Project, had_compiles: bool) -> SubozError:
    if not had_compiles and not project.left_alone:
        return SubozError(
            "the build compiled nothing through suboz-cc",
            fix="set CC='suboz-cc clang' and CXX='suboz-cc clang++', and give a command that rebuilds"
            " everything, such as `make -B` or `cmake --build build --clean-first`",
        )
    fix = next((cure for why, cure in _CURES.items() if why in project.left_alone), _USUAL_CURE)
    reasons = "; ".join(f"{count} because {why}" for why, count in project.left_alone.most_common())
    return SubozError(
        f"the build has no compile at -Oz or -Os that can be tuned. Commands left alone: {reasons}", fix
    )
