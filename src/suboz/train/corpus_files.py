"""Modules from what a build has left behind: objects with embedded bitcode, and bitcode files."""

import os
from collections.abc import Iterator
from pathlib import Path

from suboz.compiler.archive import is_archive, read_members
from suboz.compiler.elf import Elf, read_bytes
from suboz.errors import SubozError
from suboz.train.corpus import BITCODE, COMMAND, INDEX, Module, read_command, split_command
from suboz.train.corpus_bitcode import producer_of, triple_of
from suboz.train.corpus_compiles import Collected, Recipe, project_name
from suboz.train.corpus_words import CC1, value_of
from suboz.train.corpus_writer import distinct
from suboz.workers import InputPath

DEFAULT_FLAGS = ("-Oz",)
_IMPORTED = ".3.import.bc"  # what lld's --save-temps=import writes
_KINDS = (_IMPORTED, (".o", ".obj"), BITCODE, ".a")
_Found = tuple[str, str, tuple[str, ...], str]  # name, bitcode, arguments, ThinLTO index


def from_files(path: str | os.PathLike[str], recipe: Recipe) -> Collected:
    """`path` is an object, an archive or a bitcode file; or a folder, which is searched for all three.

    The recipe's flags, if there are any, take the place of the commands found.
    """
    given = Path(os.path.abspath(path))
    if not given.exists():
        raise SubozError(f"cannot find {os.fspath(path)}", fix="check the path")
    root, kinds = (given, _files_by_kind(given)) if given.is_dir() else (given.parent, [[given]])
    collected, found = Collected(), list[_Found]()
    for files in kinds:  # the kinds that a build leaves are copies of each other, so one is enough
        found, skipped = _read_files(files, root, recipe.scratch)
        collected.skipped = skipped if found else collected.skipped + skipped
        if found:
            break
    project = recipe.project or project_name(str(root))
    for name, (_, bitcode, arguments, index) in zip(distinct(row[0] for row in found), found, strict=True):
        arguments = arguments if arguments and not recipe.flags else (*DEFAULT_FLAGS, *recipe.flags)
        index_path = InputPath(index) if index else None
        collected.modules.append(Module(name, project, InputPath(bitcode), arguments, index_path))
        collected.versions.add(producer_of(bitcode))
    return collected


def _files_by_kind(folder: Path) -> list[list[Path]]:
    files = sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    files = [file for file in files if file.is_file() and not file.name.endswith(INDEX)]
    return [[file for file in files if file.name.endswith(kind)] for kind in _KINDS]


def _read_files(files: list[Path], root: Path, scratch: Path) -> tuple[list[_Found], list[tuple[str, str]]]:
    found, skipped = list[_Found](), []
    for file in files:
        name = file.relative_to(root).as_posix()
        try:
            if name.endswith(BITCODE):
                found.append(_bitcode_file(str(file), name))
                continue
            for label, data in _objects(file, name):
                try:
                    found.append(_embedded(data, label, root, scratch / f"{len(found)}.bc"))
                except SubozError as error:
                    skipped.append((label, error.cause))
        except SubozError as error:
            skipped.append((name, error.cause))
    return found, skipped


def _bitcode_file(path: str, name: str) -> _Found:
    suffix = _IMPORTED if path.endswith(_IMPORTED) else BITCODE
    base = path.removesuffix(suffix)
    triple_of(path)
    has_index = os.path.isfile(base + INDEX)
    if suffix == _IMPORTED and not has_index:
        raise SubozError("it has no index; link with -Wl,--thinlto-emit-index-files", fix="link again")
    arguments = read_command(base + COMMAND) if os.path.isfile(base + COMMAND) else ()
    return name.removesuffix(suffix) or name, path, arguments, base + INDEX if has_index else ""


def _objects(file: Path, name: str) -> Iterator[tuple[str, bytes]]:
    data = read_bytes(str(file))
    if not is_archive(data):
        yield name, data
        return
    try:
        members = read_members(data, str(file.parent))
    except (OSError, ValueError) as error:
        raise SubozError("it is a damaged archive", fix="make it again") from error
    for member, contents in members:
        yield f"{name}/{os.fsdecode(member).strip('.') or 'member'}", contents


def _embedded(data: bytes, name: str, root: Path, bitcode: Path) -> _Found:
    elf = Elf(data, "it")
    sections = {s.name: elf.contents(s) for s in elf.sections if s.name in (".llvmbc", ".llvmcmd")}
    arguments = split_command(sections.get(".llvmcmd", b""))
    if not sections.get(".llvmbc") or arguments[0] != CC1:
        raise SubozError("it has no bitcode; compile with -Xclang -fembed-bitcode=all", fix="compile again")
    if arguments.count(CC1) > 1:
        raise SubozError("it is a link of several modules; name their objects", fix="name the objects")
    if "-disable-llvm-passes" in arguments:
        raise SubozError("its bitcode is optimised already; put -Xclang before -fembed-bitcode", fix="do so")
    bitcode.write_bytes(sections[".llvmbc"])
    triple_of(str(bitcode))
    index = value_of(arguments, "-fthinlto-index")
    if index and not (root / index).is_file():
        raise SubozError(f"its index {index} is not in {root}", fix="name the folder that the build ran in")
    return name, str(bitcode), arguments, index and str(root / index)
