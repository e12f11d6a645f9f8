"""WebAssembly objects, and the modules that wasm-ld links from them, in ELF's terms.

An object has a section for each function and data segment, as the linker keeps or drops those one by one.
A linked module has its own sections, and all but the custom ones count as size.
The objects' layout is that of `Linking.md` in WebAssembly's tool conventions.
"""

from bisect import bisect_right

from suboz.compiler import elf
from suboz.compiler.elf import Binary, Section, Symbol
from suboz.errors import SubozError

MAGIC = b"\0asm\1\0\0\0"

_SECTION_NAMES = (
    *("", "TYPE", "IMPORT", "FUNCTION", "TABLE", "MEMORY", "GLOBAL"),
    *("EXPORT", "START", "ELEM", "CODE", "DATA", "DATACOUNT", "TAG"),
)
_IMPORTED_FUNCTION, _IMPORTED_TABLE, _IMPORTED_MEMORY, _IMPORTED_GLOBAL, _IMPORTED_TAG = range(5)
_FUNCTION, _DATA, _GLOBAL, _SECTION, _TAG, _TABLE = range(6)  # kinds of symbol
_SEGMENT_INFO, _INIT_FUNCTIONS, _SYMBOL_TABLE = 5, 6, 8  # parts of the linking section
_FUNCTION_NAMES, _GLOBAL_NAMES = 1, 7  # parts of the name section
_WEAK, _LOCAL, _UNDEFINED, _EXPORTED, _NAMED, _NO_STRIP, _ABSOLUTE = 1, 2, 0x10, 0x20, 0x40, 0x80, 0x200
_STRINGS, _RETAIN = 1, 4  # flags of a segment
_STACK_POINTER = "__stack_pointer"
_FROM_LINKER = (_STACK_POINTER, "__indirect_function_table", "__memory_base", "__table_base", "__tls_base")
_ZEROED = (".bss", ".tbss")

# Kinds of relocation:
_TYPE_INDEX = 6  # the only one that names no symbol
_WITH_ADDEND = frozenset((3, 4, 5, 8, 9, 11, 14, 15, 16, 17, 21, 22, 23, 25))
_FIELD_BYTES = {  # 5 for the others
    **dict.fromkeys((2, 5, 8, 9, 13, 23, 26), 4),
    **dict.fromkeys((16, 19, 22), 8),
    **dict.fromkeys((14, 15, 17, 18, 24, 25), 10),
}

_END, _GLOBAL_GET, _SUBTRACTIONS = 0x0B, 0x23, (0x6B, 0x7D)
_LOCAL_ACCESSES, _CONSTANTS = (0x20, 0x21, 0x22), (0x41, 0x42)
_TYPED_REFERENCES = (0x63, 0x64)
_LONGEST_NUMBER = 70  # bits


class _Cursor:
    """Reads a part of the file. Raises ValueError past its end."""

    __slots__ = ("data", "end", "position")

    def __init__(self, data: bytes, position: int, end: int) -> None:
        self.data, self.position, self.end = data, position, end

    def byte(self) -> int:
        if self.position >= self.end:
            raise ValueError("cut off")
        self.position += 1
        return self.data[self.position - 1]

    def number(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, _LONGEST_NUMBER, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if signed and byte & 0x40 else value
        raise ValueError("a number is too long")

    def count(self) -> range:
        return range(self.number())

    def part(self) -> "_Cursor":
        """A length, and that many bytes."""
        size = self.number()
        if size > self.end - self.position:
            raise ValueError("cut off")
        self.position += size
        return _Cursor(self.data, self.position - size, self.position)

    def name(self) -> str:
        part = self.part()
        return self.data[part.position : part.end].decode(errors="surrogateescape")

    def parts(self) -> "dict[int, _Cursor]":
        """All that is left, as numbered subsections."""
        found = {}
        while self.position < self.end:
            kind = self.byte()
            found[kind] = self.part()
        return found

    def skip_value_type(self) -> None:
        if self.byte() in _TYPED_REFERENCES:
            self.number()

    def skip_limits(self) -> None:
        flags = self.number()
        for _ in range(1 + bool(flags & 1) + bool(flags & 8)):  # the least, the most, and a page's size
            self.number()

    def skip_address(self) -> None:
        while (opcode := self.byte()) != _END:
            if opcode in (*_CONSTANTS, _GLOBAL_GET):
                self.number()


def _section(name: str, kind: int, flags: int, start: int, end: int, info: int = 0) -> Section:
    return Section(name, (0, kind, flags, 0, start, end - start, 0, info, 1, 1))


class Wasm(Binary):
    def __init__(self, data: bytes, label: str = "the file") -> None:
        self.data = data
        self._masked = bytearray(data)
        self._symbols = [Symbol("", 0, 0, 0, 0)]  # ELF's first symbol stands for none
        self._exports: list[Symbol] = []
        self._relocations: dict[int, list[tuple[int, int, int]]] = {}  # by the section that they apply to
        self._relocation_names: list[int] = []  # where the name of each table of them starts
        self._stack_pointer: int | None = None  # the global's index
        try:
            self._read()
        except (ValueError, LookupError) as error:
            raise SubozError(
                f"{label} is not a whole WebAssembly file", fix="name an object or a linked module"
            ) from error

    def contents(self, section: Section) -> bytes:
        """Relocated fields read as zeros. Their provisional values shift with any path or date in data."""
        is_empty = section.type == elf.SHT_NOBITS
        return b"" if is_empty else bytes(self._masked[section.offset : section.offset + section.size])

    def symbols(self, kind: int = elf.SHT_SYMTAB) -> list[Symbol]:
        """A module names its data only with --emit-relocs. Its dynamic symbols are exported functions."""
        return self._exports if kind == elf.SHT_DYNSYM else self._symbols if len(self._symbols) > 1 else []

    def relocations(self, table: Section) -> list[tuple[int, int, int]]:
        return self._relocations[table.info]

    def without_references(self) -> bytes:
        edited = bytearray(self.data)
        for position in self._relocation_names:
            edited[position] = ord("_")  # now it is a custom section that means nothing
        return bytes(edited)

    def stack_frames(self) -> dict[int, int]:
        """What each function takes off the stack pointer. The engine's own stack does not show."""
        if self._stack_pointer is None:
            return {}
        reads = {bytes([_GLOBAL_GET]) + _encoded(self._stack_pointer, least) for least in (1, 5)}
        frames = {}
        for index, symbol in enumerate(self._symbols):
            if symbol.type == elf.STT_FUNC and symbol.section > 0:
                start = self.sections[symbol.section].offset + symbol.value
                frames[index] = max(self._frame(read, start, start + symbol.size) for read in reads)
        return frames

    def _frame(self, read: bytes, start: int, end: int) -> int:
        """A prologue reads the stack pointer, pushes a constant and subtracts, perhaps by way of locals."""
        while start := self.data.find(read, start, end) + 1:
            code, constants = _Cursor(self.data, start - 1 + len(read), end), []
            try:
                while (opcode := code.byte()) in _LOCAL_ACCESSES + _CONSTANTS:
                    operand = code.number(signed=True)
                    constants += [operand] * (opcode in _CONSTANTS)
            except ValueError:
                continue
            if opcode in _SUBTRACTIONS and constants:
                return max(constants[0], 0)
        return 0

    def _read(self) -> None:
        if not self.data.startswith(MAGIC):
            raise ValueError("no WebAssembly magic")
        found = self._read_sections()
        self._imports = self._read_imports(found.get("IMPORT"))
        self._bodies = [] if "CODE" not in found else self._read_bodies(found["CODE"])
        self._segments = [] if "DATA" not in found else self._read_segments(found["DATA"])
        is_object = ".linking" in found and self._imports[_IMPORTED_MEMORY] == ["__linear_memory"]
        self.type = elf.ET_REL if is_object else elf.ET_EXEC
        linking = {}
        if ".linking" in found:
            found[".linking"].number()  # its version
            linking = found[".linking"].parts()
        if is_object:
            self._split(linking.get(_SEGMENT_INFO))
        if _STACK_POINTER in self._imports[_IMPORTED_GLOBAL]:
            self._stack_pointer = self._imports[_IMPORTED_GLOBAL].index(_STACK_POINTER)
        if table := linking.get(_SYMBOL_TABLE):
            self._symbols += [self._read_symbol(table) for _ in table.count()]
        elif ".name" in found and not is_object:
            self._read_names(found[".name"].parts())
        if is_object:
            self._read_references(found, linking.get(_INIT_FUNCTIONS))
        elif exports := found.get("EXPORT"):
            rows = [(exports.name(), exports.byte(), exports.number()) for _ in exports.count()]
            self._exports = [self._function(name, n) for name, kind, n in rows if kind == _IMPORTED_FUNCTION]

    def _read_sections(self) -> dict[str, _Cursor]:
        """The contents of each, by name. A custom one's name gets a dot, so that it can pass for no other."""
        file, found = _Cursor(self.data, len(MAGIC), len(self.data)), {}
        self.sections = [_section("", 0, 0, 0, 0)]
        self.sections.append(_section("HEADER", elf.SHT_PROGBITS, elf.SHF_ALLOC, 0, len(MAGIC)))
        self._places: dict[str, tuple[int, int]] = {}  # a section's index, and where its contents start
        while (start := file.position) < file.end:
            name, part = _SECTION_NAMES[file.byte()], file.part()
            flags = elf.SHF_ALLOC * bool(name) | elf.SHF_EXECINSTR * (name == "CODE")
            name = name or f".{part.name()}"
            if name in (".reloc.CODE", ".reloc.DATA"):
                self._relocation_names.append(part.position - len(name) + 1)
            found[name], self._places[name] = part, (len(self.sections), part.position)
            self.sections.append(_section(name, elf.SHT_PROGBITS, flags, start, part.end))
        return found

    @staticmethod
    def _read_imports(table: _Cursor | None) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {kind: [] for kind in range(_IMPORTED_TAG + 1)}
        if table is None:
            return names
        for _ in table.count():
            _, name, kind = table.name(), table.name(), table.byte()
            names[kind].append(name)
            if kind in (_IMPORTED_TABLE, _IMPORTED_GLOBAL):
                table.skip_value_type()
            elif kind == _IMPORTED_TAG:
                table.byte()
            if kind in (_IMPORTED_TABLE, _IMPORTED_MEMORY):
                table.skip_limits()
            else:
                table.number()
        return names

    @staticmethod
    def _read_bodies(table: _Cursor) -> list[tuple[int, int]]:
        return [(table.position, table.part().end) for _ in table.count()]

    @staticmethod
    def _read_segments(table: _Cursor) -> list[tuple[int, int]]:
        segments = []
        for _ in table.count():
            mode = table.number()
            if mode & 2:
                table.number()  # which memory
            if not mode & 1:
                table.skip_address()
            part = table.part()
            segments.append((part.position, part.end))
        return segments

    def _split(self, info: _Cursor | None) -> None:
        """An object's sections: the null one, then the functions, then the segments."""
        code = elf.SHF_ALLOC | elf.SHF_EXECINSTR
        self.sections[1:] = [_section(".text", elf.SHT_PROGBITS, code, *span) for span in self._bodies]
        rows = [(info.name(), info.number(), info.number()) for _ in info.count()] if info else []
        for (name, alignment, traits), span in zip(rows, self._segments, strict=True):
            flags = elf.SHF_ALLOC | elf.SHF_GNU_RETAIN * bool(traits & _RETAIN)
            if traits & _STRINGS and not alignment:
                flags |= elf.SHF_MERGE | elf.SHF_STRINGS
            kind = elf.SHT_NOBITS if name.startswith(_ZEROED) else elf.SHT_PROGBITS
            self.sections.append(_section(name, kind, flags, *span))

    def _function(self, name: str, index: int, binding: int = elf.STB_GLOBAL) -> Symbol:
        info, own = binding << 4 | elf.STT_FUNC, index - len(self._imports[_IMPORTED_FUNCTION])
        if own < 0:
            return Symbol(name, info, 0, 0, 0)
        start, end = self._bodies[own]
        section = 1 + own if self.type == elf.ET_REL else self._places["CODE"][0]
        return Symbol(name, info, section, start - self.sections[section].offset, end - start)

    def _read_symbol(self, table: _Cursor) -> Symbol:
        kind, flags = table.byte(), table.number()
        binding = elf.STB_LOCAL if flags & _LOCAL else elf.STB_WEAK if flags & _WEAK else elf.STB_GLOBAL
        if kind == _SECTION:
            table.number()
            return Symbol("", elf.STT_SECTION, elf.NO_SECTION, 0, 0)
        if kind == _DATA:
            symbol = Symbol(table.name(), binding << 4, 0, 0, 0)
            if not flags & _UNDEFINED:
                segment, symbol.value, symbol.size = table.number(), table.number(), table.number()
                is_placed = self.type == elf.ET_REL and not flags & _ABSOLUTE
                symbol.section = 1 + len(self._bodies) + segment if is_placed else elf.NO_SECTION
        else:
            space = {_FUNCTION: _IMPORTED_FUNCTION, _GLOBAL: _IMPORTED_GLOBAL, _TAG: _IMPORTED_TAG}
            imports, index = self._imports[_IMPORTED_TABLE if kind == _TABLE else space[kind]], table.number()
            name = imports[index] if flags & (_UNDEFINED | _NAMED) == _UNDEFINED else table.name()
            if kind == _FUNCTION:
                symbol = self._function(name, index, binding)
            elif name in _FROM_LINKER:
                self._stack_pointer = index if name == _STACK_POINTER else self._stack_pointer
                symbol = Symbol(name, elf.STB_LOCAL, elf.NO_SECTION, 0, 0)
            else:
                symbol = Symbol(name, binding << 4, 0 if flags & _UNDEFINED else elf.NO_SECTION, 0, 0)
        if self.type == elf.ET_REL and symbol.section > 0:
            section = self.sections[symbol.section]
            section.flags |= elf.SHF_GNU_RETAIN * bool(flags & (_EXPORTED | _NO_STRIP))
            if section.name == ".text":
                section.name += f".{symbol.name}"
        return symbol

    def _read_names(self, parts: dict[int, _Cursor]) -> None:
        def names(kind: int) -> list[tuple[int, str]]:
            table = parts.get(kind)
            return [(table.number(), table.name()) for _ in table.count()] if table else []

        self._symbols += [self._function(name, index) for index, name in names(_FUNCTION_NAMES)]
        pointers = (index for index, name in names(_GLOBAL_NAMES) if name == _STACK_POINTER)
        self._stack_pointer = next(pointers, self._stack_pointer)

    def _read_references(self, found: dict[str, _Cursor], initialisers: _Cursor | None) -> None:
        starts = [section.offset for section in self.sections]
        for name, first, count in (
            ("CODE", 1, len(self._bodies)),
            ("DATA", 1 + len(self._bodies), len(self._segments)),
        ):
            if table := found.get(f".reloc.{name}"):
                table.number()  # the index of that section
                for _ in table.count():
                    kind, position, symbol = (
                        table.byte(),
                        self._places[name][1] + table.number(),
                        table.number() + 1,
                    )
                    addend = table.number(signed=True) if kind in _WITH_ADDEND else 0
                    index, width = (
                        bisect_right(starts, position, first, first + count) - 1,
                        _FIELD_BYTES.get(kind, 5),
                    )
                    if index < first or position + width > starts[index] + self.sections[index].size:
                        raise ValueError("a relocation is outside its section")
                    self._masked[position : position + width] = bytes(width)
                    if kind != _TYPE_INDEX and self._symbols[symbol].name not in _FROM_LINKER:
                        self._relocations.setdefault(index, []).append(
                            (position - starts[index], symbol, addend)
                        )
        if initialisers:
            called = [(initialisers.number(), initialisers.number() + 1) for _ in initialisers.count()]
            if any(symbol >= len(self._symbols) for _, symbol in called):
                raise ValueError("an initialiser has no symbol")
            self._relocations[len(self.sections)] = [(0, symbol, 0) for _, symbol in called]
            self.sections.append(_section(".init_array", elf.SHT_INIT_ARRAY, elf.SHF_ALLOC, 0, 0))
        self.sections += [_section(".rela", elf.SHT_RELA, 0, 0, 0, index) for index in self._relocations]


def _encoded(number: int, least: int) -> bytes:
    """In LEB128, padded to `least` bytes as a relocated field is."""
    length = max(least, -(-number.bit_length() // 7))
    return bytes([number >> 7 * n & 0x7F | 0x80 * (n < length - 1) for n in range(length)])
