"""A report on any two builds, from their files alone."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from suboz.compiler import elf as elf_format
from suboz.compiler.archive import is_archive, read_members
from suboz.compiler.binary import Binary, is_binary, parse_binary
from suboz.errors import SubozError
from suboz.report.chains import add_chains, link_objects
from suboz.report.contents import frame_sizes, gzip_size, section_rows, symbol_sizes
from suboz.report.data import DATA, Report, Row, cells_of, changed_frames, paired
from suboz.tune.image import Linked

MAX_FILE_BYTES = 2 << 30
UNNAMED = "(unwind tables, strings and other bytes with no symbol)"
_NO_FILE = "(global symbols)"
_FIX = "name an ELF or WebAssembly program, shared library, object or archive, or a folder that has some"


class _Build(NamedTuple):
    counted: list[tuple[str, Binary]]
    parts: list[tuple[str, str, int]]
    frames: dict[str, int]
    calls: Linked | None

    @property
    def files(self) -> list[Binary]:
        return [binary for _, binary in self.counted]

    @property
    def sizes(self) -> list[tuple[str, int]]:
        return [(name, binary.stored_size()) for name, binary in self.counted]


def compare_builds(before: Path, after: Path) -> Report:
    old, new = _read_build(before), _read_build(after)
    total = Row("total", *(sum(size for _, size in build.sizes) for build in (old, new)))
    report = Report(
        f"{before} and {after}",
        total,
        Row("gzip", gzip_size(old.files), gzip_size(new.files)),
        sections=section_rows(old.files, new.files),
        cells=cells_of(old.parts, new.parts, total, UNNAMED),
    )
    if before.is_dir() and all(binary.type != elf_format.ET_REL for binary in old.files):
        report.programs = paired(old.sizes, new.sizes)
    if old.frames and new.frames:
        report.stack = changed_frames(old.frames, new.frames)
        if old.calls and new.calls:
            add_chains(report, old.calls, new.calls)
        else:
            report.notes.append("For call chains, give folders with objects made with -ffunction-sections.")
    else:
        report.notes.append("For stack growth, compile both builds with -fstack-size-section.")
    return report


def _read_build(path: Path) -> _Build:
    """A folder counts as its linked images if it has any. Its objects then say where functions come from."""
    try:
        found = list(_in_folder(path) if path.is_dir() else _in_file(path, ""))
        if not found:
            raise SubozError(f"{path} holds no ELF code and no WebAssembly", _FIX)
        objects = [(name, binary) for name, binary in found if binary.type == elf_format.ET_REL]
        images = [(name, binary) for name, binary in found if binary.type != elf_format.ET_REL]
        counted = images or objects
        frames = {name: size for _, binary in counted for name, size in frame_sizes(binary).items()}
        return _Build(
            counted,
            list(_image_parts(images, objects) if images else _object_parts(objects)),
            frames,
            link_objects([binary for _, binary in objects]) if frames else None,
        )
    except OSError as error:
        raise SubozError(f"cannot read {error.filename or path}: {error.strerror}", _FIX) from error
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        raise SubozError(f"{path} is damaged, or has a file that is", fix="build it again") from error


def _object_parts(objects: list[tuple[str, Binary]]) -> Iterator[tuple[str, str, int]]:
    for label, binary in objects:
        source = next((s.name for s in binary.symbols() if s.type == elf_format.STT_FILE), label)
        yield from ((source, name, size) for _, name, size in symbol_sizes(binary))


def _image_parts(
    images: list[tuple[str, Binary]], objects: list[tuple[str, Binary]]
) -> Iterator[tuple[str, str, int]]:
    homes = {name: source for source, name, _ in reversed(list(_object_parts(objects))) if name != DATA}
    for _, binary in images:
        for source, name, size in symbol_sizes(binary):
            yield source or homes.get(name, _NO_FILE), name, size


def _in_folder(root: Path) -> Iterator[tuple[str, Binary]]:
    seen = set()
    for folder, subfolders, names in os.walk(root):
        # CMake keeps the programs with which it probed the compiler in CMakeFiles/VERSION.
        is_cmake = os.path.basename(folder) == "CMakeFiles"
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not (
                name.startswith(".") or name == "meson-private" or (is_cmake and not name.endswith(".dir"))
            )
        )
        for path in (Path(folder, name) for name in sorted(names)):
            if path.is_file() and not path.is_symlink():
                for name, binary in _in_file(path, path.relative_to(root).as_posix()):
                    if binary.type != elf_format.ET_REL or binary.data not in seen:  # also in an archive
                        seen.add(binary.data)
                        yield name, binary


def _in_file(path: Path, label: str) -> Iterator[tuple[str, Binary]]:
    if path.exists() and not path.is_file():
        return
    with open(path, "rb") as file:
        start = file.read(8)
        if not (is_binary(start) or is_archive(start)):
            return
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SubozError(f"{path} is over the limit of 2 GiB", fix="strip its debug information")
        data = start + file.read()
    members = read_members(data, str(path.parent)) if is_archive(data) else [(label, data)]
    for name, contents in members:
        if is_binary(contents):
            yield os.fsdecode(name), parse_binary(contents, str(path))
