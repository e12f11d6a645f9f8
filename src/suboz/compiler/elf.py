"""ELF sections, symbols and relocations.

The launcher reads every object that it tunes and the search reads thousands, so this module imports
almost nothing and unpacks whole tables at once.
"""

from struct import error as StructError
from struct import iter_unpack, pack_into, unpack_from
from zlib import adler32, crc32

from suboz.errors import SubozError

MAGIC = b"\x7fELF"

SHT_PROGBITS, SHT_SYMTAB, SHT_RELA, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 1, 2, 4, 8, 9, 11
SHT_INIT_ARRAY, SHT_FINI_ARRAY, SHT_SYMTAB_SHNDX = 14, 15, 18
SHT_UNWIND = 0x70000001  # .eh_frame on x86-64, .ARM.exidx on Arm
SHT_LLVM_ADDRSIG = 0x6FFF4C03
SHF_ALLOC, SHF_EXECINSTR, SHF_MERGE, SHF_STRINGS = 2, 4, 0x10, 0x20
SHF_GNU_RETAIN = 0x200000
STB_LOCAL, STB_GLOBAL, STB_WEAK = 0, 1, 2
STT_FUNC, STT_SECTION, STT_FILE = 2, 3, 4
SHN_LORESERVE, SHN_XINDEX = 0xFF00, 0xFFFF
NO_SECTION = -1  # stands for absolute and common symbols, whose reserved numbers big files reuse
ET_REL, ET_EXEC = 1, 2
EM_ARM = 40

_STORED_TYPES = {SHT_PROGBITS, SHT_INIT_ARRAY, SHT_FINI_ARRAY, SHT_UNWIND}


class Section:
    __slots__ = ("align", "entry_size", "flags", "info", "link", "name", "offset", "size", "type")

    def __init__(self, name: str, fields: tuple[int, ...]) -> None:
        self.name = name
        _, self.type, self.flags, _, self.offset, self.size = fields[:6]
        self.link, self.info, self.align, self.entry_size = fields[6:]

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SHF_EXECINSTR)

    @property
    def is_stored(self) -> bool:
        """Whether it counts as size: code, read-only data, data or unwind tables."""
        return bool(self.flags & SHF_ALLOC) and self.type in _STORED_TYPES


class Symbol:
    """`section` is an index into `Binary.sections`: 0 if undefined, NO_SECTION if absolute or common."""

    __slots__ = ("binding", "name", "section", "size", "type", "value")

    def __init__(self, name: str, info: int, section: int, value: int, size: int) -> None:
        self.name, self.section, self.value, self.size = name, section, value, size
        self.binding, self.type = info >> 4, info & 15


def _name(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode(errors="surrogateescape")


class Binary:
    """An object or a linked image, in ELF's terms, which serve for other formats too."""

    data: bytes
    sections: list[Section]
    type: int
    machine = 0
    is_64 = False
    order = "<"

    def symbols(self, kind: int = SHT_SYMTAB) -> list[Symbol]:
        """The symbol table (or with SHT_DYNSYM the dynamic one), in index order; empty if stripped."""
        raise NotImplementedError

    def relocations(self, table: Section) -> list[tuple[int, int, int]]:
        """(offset, symbol index, addend) rows."""
        raise NotImplementedError

    def without_references(self) -> bytes:
        """This object with no relocations in its code and data, so that a link keeps only its roots."""
        raise NotImplementedError

    def stack_frames(self) -> dict[int, int]:
        """Bytes of stack by symbol index, if the code itself shows them. ELF has `.stack_sizes` instead."""
        return {}

    def contents(self, section: Section) -> bytes:
        if section.type == SHT_NOBITS:
            return b""
        return self.data[section.offset : section.offset + section.size]

    def words(self, section: Section) -> list[int]:
        return [word for (word,) in iter_unpack(self.order + "I", self.contents(section))]

    def stored_size(self) -> int:
        """Bytes of code, read-only data, data and unwind tables."""
        return sum(section.size for section in self.sections if section.is_stored)

    def function_sizes(self) -> dict[str, int]:
        return {s.name: s.size for s in self.symbols() if s.type == STT_FUNC and s.section > 0}


class Elf(Binary):
    """An object file, executable or shared library of either width and byte order."""

    def __init__(self, data: bytes, label: str = "the file") -> None:
        self.data = data
        try:
            self._read_sections()
        except (StructError, ValueError, IndexError, OverflowError) as error:
            raise SubozError(
                f"{label} is not a whole ELF file", fix="name an ELF object, program or shared library"
            ) from error

    def _read_sections(self) -> None:
        data = self.data
        if data[:4] != MAGIC:
            raise ValueError("no ELF magic")
        self.is_64 = data[4] == 2
        self.order = "<" if data[5] == 1 else ">"
        layout = self.order + ("IIQQQQIIQQ" if self.is_64 else "10I")
        header = self.order + ("16xHH20xQ10xHHH" if self.is_64 else "16xHH12xI10xHHH")
        self.type, self.machine, start, stride, count, names_index = unpack_from(header, data)
        self._table_offset, self._table_stride = start, stride
        self.sections = []
        if not start:
            return
        first = unpack_from(layout, data, start)  # holds the counts that overflow the header
        count = count or first[5]
        if start + count * stride > len(data):
            raise ValueError("cut off")
        rows = list(iter_unpack(layout, data[start : start + count * stride]))
        names_row = rows[first[6] if names_index == SHN_XINDEX else names_index]
        names = data[names_row[4] : names_row[4] + names_row[5]]
        self.sections = [Section(_name(names, row[0]), row) for row in rows]

    def symbols(self, kind: int = SHT_SYMTAB) -> list[Symbol]:
        table = next((s for s in self.sections if s.type == kind), None)
        if table is None:
            return []
        names = self.contents(self.sections[table.link])
        if self.is_64:
            rows = list(iter_unpack(self.order + "IBxHQQ", self.contents(table)))
        else:
            narrow = iter_unpack(self.order + "IIIBxH", self.contents(table))
            rows = [(name, info, section, value, size) for name, value, size, info, section in narrow]
        symbols = [Symbol(_name(names, row[0]), *row[1:]) for row in rows]
        overflow = next((self.words(s) for s in self.sections if s.type == SHT_SYMTAB_SHNDX), [])
        for index, symbol in enumerate(symbols):
            if symbol.section >= SHN_LORESERVE:
                symbol.section = overflow[index] if symbol.section == SHN_XINDEX else NO_SECTION
        return symbols

    def relocations(self, table: Section) -> list[tuple[int, int, int]]:
        """SHT_REL keeps addends in the code, so they read as 0."""
        unsigned, signed, shift = ("Q", "q", 32) if self.is_64 else ("I", "i", 8)
        if table.type == SHT_RELA:
            rows = iter_unpack(self.order + unsigned * 2 + signed, self.contents(table))
            return [(offset, info >> shift, addend) for offset, info, addend in rows]
        rows = iter_unpack(self.order + unsigned * 2, self.contents(table))
        return [(offset, info >> shift, 0) for offset, info in rows]

    def without_references(self) -> bytes:
        edited = bytearray(self.data)
        size_format, size_offset = ("Q", 32) if self.is_64 else ("I", 20)
        for index, section in enumerate(self.sections):
            if section.type in (SHT_REL, SHT_RELA):
                target = self.sections[section.info]
                if target.type == SHT_PROGBITS and target.name != ".eh_frame":
                    position = self._table_offset + index * self._table_stride + size_offset
                    pack_into(self.order + size_format, edited, position, 0)
        return bytes(edited)


def read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SubozError(f"cannot read {path}: {error.strerror}", fix="check the path") from error


def read_elf(path: str) -> Elf:
    return Elf(read_bytes(path), path)


def code_digest(objects: list[Binary]) -> str:
    """A checksum of the machine code alone, so that paths and dates in data do not change it."""
    code = b"".join([elf.contents(section) for elf in objects for section in elf.sections if section.is_code])
    return f"{crc32(code):08x}{adler32(code):08x}"
