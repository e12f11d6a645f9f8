"""A corpus: modules of unoptimised bitcode, each with the command that turns it into an object.

The folder has the layout of LLVM's mlgo-utils. What that layout cannot say (projects, links, the compiler)
lies beside it in `suboz_corpus.json`, which is optional.
"""

import json
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from suboz.compiler.host import run
from suboz.compiler.probe import probe
from suboz.compiler.toolchain import find_clang, installed_clangs
from suboz.errors import SubozError
from suboz.train.corpus_bitcode import major_version, producer_of, triple_of
from suboz.train.corpus_words import CC1, replayable, value_of
from suboz.workers import InputPath

DESCRIPTION, SIDE_FILE, FORMAT_VERSION = "corpus_description.json", "suboz_corpus.json", 1
BITCODE, COMMAND, INDEX = ".bc", ".cmd", ".thinlto.bc"
UNSPECIFIED = "<UNSPECIFIED>"
FOLDINGS = ("", "safe", "all")
MAX_TEXT_BYTES = 64 << 20
_OVERRIDE = "global_command_override"


@dataclass(frozen=True)
class Module:
    name: str  # its path inside the corpus, without ".bc"
    project: str
    bitcode: InputPath
    arguments: tuple[str, ...]  # cc1's words, from "-cc1" on; or else the driver's
    thinlto_index: InputPath | None = None

    @property
    def target(self) -> str:
        """The triple: the command's, or else the bitcode's."""
        return value_of(self.arguments, "-triple", "-target", "--target") or triple_of(self.bitcode)

    def cc1_words(self, compiler: str) -> tuple[str, ...]:
        """The words of cc1 that are safe to replay. The compiler is run only to translate the driver's."""
        return _cc1_words(compiler, self.arguments, self.target)

    def argv(self, compiler: str, output: str, extra: Sequence[str] = ()) -> list[str]:
        """The command that writes the object to `output`, and nothing else. `extra` are words of cc1.

        An action among them, such as -emit-llvm, takes the place of the object.
        """
        words = self.cc1_words(compiler)
        if not any(word.startswith("-emit-") or word == "-S" for word in extra):
            words += ("-emit-obj",)
        if self.thinlto_index:
            words += (f"-fthinlto-index={self.thinlto_index}", "-mllvm", "-thinlto-assume-merged")
        return [compiler, CC1, *words, "-w", *extra, "-o", output, "-x", "ir", self.bitcode]


@dataclass(frozen=True)
class Link:
    name: str
    modules: tuple[str, ...]  # in link order
    roots: frozenset[str] | None = None  # None: a library, which keeps its strong symbols
    folding: str = ""  # --icf: "safe", "all" or ""


@dataclass(frozen=True)
class Corpus:
    folder: Path
    modules: tuple[Module, ...]
    links: tuple[Link, ...]  # every module is in at least one
    compiler_version: str  # such as "clang version 22.1.8"; "" if unknown

    @property
    def projects(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(module.project for module in self.modules))

    def only(self, modules: Iterable[Module]) -> "Corpus":
        """The part that has these modules. A program that loses some counts as a library from then on."""
        names = {module.name for module in modules}
        links = []
        for link in self.links:
            kept = tuple(name for name in link.modules if name in names)
            if kept:
                links.append(link if kept == link.modules else Link(link.name, kept, None, link.folding))
        kept_modules = tuple(module for module in self.modules if module.name in names)
        return Corpus(self.folder, kept_modules, tuple(links), self.compiler_version)

    def compiler(self, chosen: str | None = None) -> str:
        """A clang that can replay this corpus: `chosen` or SUBOZ_CLANG, checked; else an installed one."""
        wanted = major_version(self.compiler_version)
        chosen = chosen or os.environ.get("SUBOZ_CLANG")
        if not chosen:
            fitting = (name for name in installed_clangs() if major_version(probe([name]).version) == wanted)
            chosen = next(fitting, None) or find_clang()
        found = probe([chosen]).version
        if wanted and major_version(found) != wanted:
            raise SubozError(
                f"the corpus {self.folder} was made by clang {wanted}, but {chosen} is {found}",
                fix=f"use clang {wanted}, or make the corpus again: its commands fit one version only",
            )
        return chosen


def driver_cc1(argv: Sequence[str], cwd: str | None = None) -> tuple[str, ...]:
    """The cc1 command that the driver would run for `argv`."""
    printed = os.fsdecode(run([argv[0], "-###", *argv[1:]], cwd).stderr)
    jobs = [shlex.split(line) for line in printed.splitlines() if f'" "{CC1}" ' in line]
    if len(jobs) != 1:
        raise SubozError(
            f"{argv[0]} does not turn the command into one compile: {first_error(printed)}",
            fix="give the flags of an ordinary clang compile",
        )
    return tuple(jobs[0][jobs[0].index(CC1) :])


def first_error(printed: str) -> str:
    lines = printed.strip().splitlines() or ["it printed nothing"]
    return next((line for line in lines if "error" in line), lines[-1]).strip()


@cache
def _cc1_words(compiler: str, arguments: tuple[str, ...], target: str) -> tuple[str, ...]:
    if arguments[:1] == (CC1,):
        return replayable(arguments if "-triple" in arguments else ("-triple", target, *arguments))
    flags = replayable((f"--target={target}",) * bool(target) + arguments)
    return replayable(driver_cc1([compiler, *flags, "-c", "-x", "ir", os.devnull]))


def with_default_links(modules: Sequence[Module], links: Iterable[Link]) -> tuple[Link, ...]:
    """`links`, and for each project a library of the modules that none of them takes."""
    links = tuple(links)
    linked = {name for link in links for name in link.modules}
    rest: dict[str, list[str]] = {}
    for module in modules:
        if module.name not in linked:
            rest.setdefault(module.project, []).append(module.name)
    return links + tuple(Link(project, tuple(names)) for project, names in rest.items())


def load_corpus(path: str | os.PathLike[str]) -> Corpus:
    """Read a corpus's description and commands. The bitcode stays on disk."""
    folder = Path(os.path.abspath(path))
    folder = folder.parent if folder.name == DESCRIPTION else folder
    if not (folder / DESCRIPTION).is_file():
        raise SubozError(
            f"{os.fspath(path)} is not a corpus: it has no {DESCRIPTION}", fix="make one with `suboz corpus`"
        )
    description = _Fields(folder / DESCRIPTION)
    names = description.texts("modules")
    if not names or len(set(names)) < len(names):
        raise description.damaged("it lists a module twice" if names else "it lists no module")
    arguments = tuple(description.texts(_OVERRIDE)) if _OVERRIDE in description.data else None
    if arguments is not None and UNSPECIFIED in arguments:
        raise SubozError(
            f"{folder / DESCRIPTION} does not say how to compile its modules",
            fix=f"put clang's flags in place of {UNSPECIFIED}, or copy it with `suboz corpus make --flags`",
        )
    has_thinlto = description.get("has_thinlto", bool, False)
    projects, links, version = _read_side_file(folder / SIDE_FILE, set(names))
    modules = []
    for name in names:
        parts = PurePosixPath(name).parts
        if not parts or parts[0].startswith("/") or ".." in parts or "\0" in name:
            raise description.damaged(f"the module {name!r} lies outside the corpus")
        base = str(folder / name)
        modules.append(
            Module(
                name,
                projects.get(name) or _project_of(folder, parts[0]),
                _existing(base + BITCODE),
                read_command(base + COMMAND) if arguments is None else arguments,
                _existing(base + INDEX) if has_thinlto else None,
            )
        )
    version = version or producer_of(modules[0].bitcode)
    return Corpus(folder, tuple(modules), with_default_links(modules, links), version)


def _project_of(folder: Path, first_part: str) -> str:
    """mlgo-utils combines corpora by listing the modules of those in its subfolders."""
    return first_part if os.path.isfile(folder / first_part / DESCRIPTION) else folder.name


def read_limited(path: str | os.PathLike[str], limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise SubozError(f"cannot read {path}: {error.strerror}", fix="check the path") from error
    if len(data) > limit:
        raise SubozError(f"{path} is over {limit >> 20} MiB", fix="split it into smaller ones")
    return data


def read_json(path: str | os.PathLike[str], limit: int = MAX_TEXT_BYTES) -> Any:
    try:
        return json.loads(read_limited(path, limit))
    except (ValueError, RecursionError) as error:
        raise SubozError(f"{path} is not JSON: {error}", fix="make it again, in UTF-8") from error


def split_command(data: bytes) -> tuple[str, ...]:
    return tuple(os.fsdecode(data).removesuffix("\0").split("\0"))


def read_command(path: str) -> tuple[str, ...]:
    words = split_command(read_limited(_existing(path)))
    if words[0] != CC1:
        raise SubozError(f"{path} does not start with {CC1}", fix="make the corpus again")
    return words


def _existing(path: str) -> InputPath:
    if not os.path.isfile(path):
        raise SubozError(f"the corpus lacks {path}", fix="copy the whole corpus, or make it again")
    return InputPath(path)


class _Fields:
    """A JSON object whose fields are checked as they are read."""

    def __init__(self, path: Path, data: Any = ...) -> None:
        self.path = path
        self.data = read_json(path) if data is ... else data
        if not isinstance(self.data, dict):
            raise self.damaged("an object is expected")

    def damaged(self, why: str) -> SubozError:
        return SubozError(f"{self.path} is damaged: {why}", fix="make the corpus again with `suboz corpus`")

    def get(self, key: str, kind: type, default: object = None) -> Any:
        value = self.data.get(key, default)
        if type(value) is not kind:
            raise self.damaged(f"{key!r} is missing or is not a {kind.__name__}")
        return value

    def texts(self, key: str) -> list[str]:
        values: list[str] = self.get(key, list)
        if not all(isinstance(value, str) for value in values):
            raise self.damaged(f"{key!r} is not a list of strings")
        return values


def _read_side_file(path: Path, names: set[str]) -> tuple[dict[str, str], list[Link], str]:
    """Each module's project, the links and the compiler. Other tools may have removed modules since."""
    if not path.exists():
        return {}, [], ""
    side = _Fields(path)
    if (version := side.get("version", int)) != FORMAT_VERSION:
        raise SubozError(
            f"{path} has format {version}, and this suboz reads format {FORMAT_VERSION}", fix="upgrade suboz"
        )
    members = _Fields(path, side.get("projects", dict))
    projects = {name: project for project in members.data for name in members.texts(project)}
    links = []
    for fields in (_Fields(path, data) for data in side.get("links", list)):
        listed = fields.texts("modules")
        modules = tuple(name for name in listed if name in names)
        has_roots = fields.data.get("roots") is not None and len(modules) == len(listed)
        roots = frozenset(fields.texts("roots")) if has_roots else None
        if (folding := fields.get("folding", str, "")) not in FOLDINGS:
            raise side.damaged(f"{folding!r} is no kind of folding")
        if modules:
            links.append(Link(fields.get("name", str), modules, roots, folding))
    return projects, links, side.get("compiler", str, "")
