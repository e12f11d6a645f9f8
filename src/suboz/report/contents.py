"""What objects and images hold, in the terms of a report."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence

from suboz.compiler import elf as elf_format
from suboz.compiler.binary import Binary
from suboz.report.data import DATA, Row, paired
from suboz.report.demangle import demangle
from suboz.tune.objects import name_of, read_pieces

_SPLIT_SECTIONS = (
    ".text",
    ".rodata",
    ".data.rel.ro",
    ".data",
    ".gcc_except_table",
    ".ARM.exidx",
    ".ARM.extab",
)
_GZIP_FORMAT = 31


def section_rows(before: Sequence[Binary], after: Sequence[Binary]) -> list[Row]:
    def sizes(files: Sequence[Binary]) -> Iterator[tuple[str, int]]:
        for binary in files:
            for section in binary.sections:
                if section.is_stored:
                    yield (
                        _merged_name(section.name) if binary.type == elf_format.ET_REL else section.name,
                        section.size,
                    )

    return paired(sizes(before), sizes(after))


def _merged_name(section: str) -> str:
    """The output section that linkers put it in."""
    return next((name for name in _SPLIT_SECTIONS if f"{section}.".startswith(f"{name}.")), section)


def gzip_size(files: Iterable[Binary]) -> int:
    """Of the sections that count as size, so that symbols and debug information do not sway it."""
    stream, size = zlib.compressobj(9, wbits=_GZIP_FORMAT), 0
    for binary in files:
        size += sum(len(stream.compress(binary.contents(s))) for s in binary.sections if s.is_stored)
    return size + len(stream.flush())


def symbol_sizes(binary: Binary) -> Iterator[tuple[str, str, int]]:
    """(source file, function or DATA, bytes). Only local symbols say which file they came from."""
    file, ends = "", dict[int, int]()
    placed = []
    for symbol in binary.symbols() or binary.symbols(elf_format.SHT_DYNSYM):
        if symbol.type == elf_format.STT_FILE:
            file = symbol.name
        elif symbol.size and symbol.section > 0 and binary.sections[symbol.section].is_stored:
            source = file if symbol.binding == elf_format.STB_LOCAL else ""
            placed.append((symbol.section, symbol.value, symbol.name, symbol.size, symbol.type, source))
    for section, start, name, size, kind, source in sorted(placed):
        if start >= ends.get(section, 0):  # aliases and folded functions count once
            ends[section] = start + size
            yield source, demangle(name) if kind == elf_format.STT_FUNC else DATA, size


def frame_sizes(binary: Binary) -> dict[str, int]:
    """Each function's stack frame. ELF code must be compiled with -fstack-size-section."""
    if shown := binary.stack_frames():
        return {demangle(binary.symbols()[index].name): size for index, size in shown.items()}
    tables = [section for section in binary.sections if section.name == ".stack_sizes"]
    if not tables:
        return {}
    if binary.type == elf_format.ET_REL:
        pieces = read_pieces([binary], 0).by_key
        return {demangle(name_of(key)): piece.frame for key, piece in pieces.items() if piece.code}
    address = struct.Struct(binary.order + ("Q" if binary.is_64 else "I"))
    mask = ~(binary.machine == elf_format.EM_ARM)  # the Thumb bit
    names = {s.value & mask: s.name for s in binary.symbols() if s.type == elf_format.STT_FUNC}
    data, position, frames = b"".join(map(binary.contents, tables)), 0, {}
    while position < len(data):
        start = last = position + address.size
        while data[last] >= 0x80:
            last += 1
        if name := names.get(address.unpack_from(data, position)[0] & mask):
            frames[demangle(name)] = sum((data[i] & 0x7F) << 7 * (i - start) for i in range(start, last + 1))
        position = last + 1
    return frames
