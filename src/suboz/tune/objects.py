"""An object file as the linker sees it: pieces that refer to each other, and live or die one by one."""

import struct
import zlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from suboz.compiler import elf as elf_format
from suboz.compiler.binary import Binary
from suboz.compiler.elf import Section, Symbol

_SEARCH_TABLE_ROW = 8  # what each function adds to .eh_frame_hdr, or to .ARM.exidx
_CANNOT_UNWIND = 1  # the linker merges runs of these .ARM.exidx rows
_ORDINARY = (".text", ".rodata", ".data", ".bss", ".tdata", ".tbss", ".sdata", ".sbss", ".srodata")
_UNWIND_DATA = (".gcc_except_table", ".ARM.extab")
_OWN_TABLES = (".rodata", ".gcc_except_table", ".ARM.extab.text")  # each is followed by a function's name
_OUTLINED = "OUTLINED_FUNCTION_"
_LOCAL_MARK, _CONSTANT_MARK = "\t", "\1"


def local_key(name: str, unit: int) -> str:
    """Pieces are keyed by symbol. A local symbol's key also says which unit it is in."""
    return f"{name}{_LOCAL_MARK}{unit}"


def name_of(key: str) -> str:
    return "" if key.startswith(_CONSTANT_MARK) else key.partition(_LOCAL_MARK)[0]


class Piece(NamedTuple):
    size: float  # for a function: code, jump tables and unwind data
    refs: tuple[str, ...]
    code: int = 0  # bytes of machine code; 0 for data
    frame: int = 0  # bytes of stack
    fold: int = 0  # equal for functions that the linker may fold if their refs agree; else 0
    unit: int = -1


@dataclass
class Pieces:
    by_key: dict[str, Piece] = field(default_factory=dict)
    strong: set[str] = field(default_factory=set)  # global and not weak
    visible: set[str] = field(default_factory=set)  # global, and not just promoted by ThinLTO
    kept: set[str] = field(default_factory=set)  # in sections that linkers, or their scripts, keep
    placed: set[str] = field(default_factory=set)  # code in a section that the user named
    significant: set[str] = field(default_factory=set)  # their addresses may be compared
    undefined: set[str] = field(default_factory=set)


@dataclass
class _Draft:
    key: str
    size: float
    code: int = 0
    frame: int = 0
    fold: int = 0
    refs: list[str] = field(default_factory=list)


def read_pieces(objects: Iterable[Binary], unit: int, is_lto: bool = False) -> Pieces:
    """One unit's pieces. All of an LTO unit's symbols count as local, since the link decides which are."""
    pieces = Pieces()
    readers = [_Reader(binary, unit, pieces) for binary in objects]
    if is_lto:
        defined = {s.name for reader in readers for s in reader.symbols if s.section > 0}
        for reader in readers:
            reader.local_names = defined
    for reader in readers:
        reader.read()
    return pieces


class _Reader:
    def __init__(self, binary: Binary, unit: int, pieces: Pieces) -> None:
        self.binary, self.unit, self.pieces = binary, unit, pieces
        self.symbols = binary.symbols()
        self.local_names: set[str] = set()
        self.drafts: dict[int, list[_Draft]] = {}  # by section, in address order
        self.starts: dict[int, list[int]] = {}
        self.aliases: list[_Draft] = []

    def read(self) -> None:
        sections = self.binary.sections
        named: dict[int, list[Symbol]] = defaultdict(list)
        for symbol in self.symbols[1:]:
            if symbol.section == 0 and symbol.name not in self.local_names:
                self.pieces.undefined.add(symbol.name)
            elif (
                symbol.section > 0
                and symbol.type != elf_format.STT_SECTION
                and not symbol.name.startswith((".L", "$"))
            ):
                named[symbol.section].append(symbol)
        for index, section in enumerate(sections):
            is_own_piece = section.type != elf_format.SHT_UNWIND and section.name != ".eh_frame"
            if (
                section.flags & elf_format.SHF_ALLOC
                and is_own_piece
                and not section.flags & elf_format.SHF_MERGE
            ):
                self._draft_section(index, section, named[index])
        tables = {s.info: s for s in sections if s.type in (elf_format.SHT_REL, elf_format.SHT_RELA)}
        for index, section in enumerate(sections):
            is_wanted = section.flags & elf_format.SHF_ALLOC or section.name == ".stack_sizes"
            relocations = self.binary.relocations(tables[index]) if is_wanted and index in tables else []
            if index in self.drafts:
                self._add_refs(index, relocations)
            elif section.name == ".eh_frame":
                self._add_frame_descriptions(section, relocations)
            elif section.type == elf_format.SHT_UNWIND:
                self._add_arm_unwinding(section, relocations)
            elif section.name == ".stack_sizes":
                self._add_frames(section, relocations)
            elif section.type == elf_format.SHT_LLVM_ADDRSIG:
                indices = _leb128_numbers(self.binary.contents(section))
                self.pieces.significant.update(self._target(index, 0) for index in indices)
        for symbol_index, frame in self.binary.stack_frames().items():
            if function := self._referred(symbol_index, 0):
                function.frame = frame
        self._publish()

    def _key(self, symbol: Symbol) -> str:
        is_local = symbol.binding == elf_format.STB_LOCAL or symbol.name in self.local_names
        return local_key(symbol.name, self.unit) if is_local else symbol.name

    def _draft_section(self, index: int, section: Section, symbols: list[Symbol]) -> None:
        # A constructor's aliases share its address; the section is named after the real one.
        symbols.sort(
            key=lambda s: (s.value, s.type != elf_format.STT_FUNC, not section.name.endswith(s.name))
        )
        functions = (
            [s for s in symbols if s.type == elf_format.STT_FUNC and s.size] if section.is_code else []
        )
        heads = list({s.value: s for s in reversed(functions)}.values())[::-1]
        size = section.size * section.is_stored
        if heads:
            thumb_bit = self.binary.machine == elf_format.EM_ARM
            starts = [0, *(s.value & ~thumb_bit for s in heads[1:])]
            code, drafts = self.binary.contents(section), []
            for symbol, start, end in zip(heads, starts, [*starts[1:], size], strict=True):
                padded = -((start - end) // max(section.align, 1)) * max(section.align, 1)
                drafts.append(
                    _Draft(self._key(symbol), padded, end - start, fold=zlib.crc32(code[start:end]))
                )
            for draft, neighbour in zip(drafts, drafts[1:] + drafts[:1], strict=True):
                if draft is not neighbour:  # one section lives or dies whole
                    draft.refs.append(neighbour.key)
        else:
            is_anonymous = not symbols or section.name.startswith(_UNWIND_DATA)
            name = section.name if section.name.count(".") > 1 else f"{section.name}#{index}"
            starts, drafts = (
                [0],
                [_Draft(local_key(name, self.unit) if is_anonymous else self._key(symbols[0]), size)],
            )
        self.drafts[index], self.starts[index] = drafts, starts
        for symbol in symbols:
            key, draft = self._key(symbol), self._draft_at(index, symbol.value)
            if symbol.binding != elf_format.STB_LOCAL and key != draft.key:
                self.aliases.append(_Draft(key, 0, refs=[draft.key]))
            if symbol.binding == elf_format.STB_GLOBAL:
                self.pieces.strong.add(key)
            if symbol.binding != elf_format.STB_LOCAL and ".llvm." not in key:
                self.pieces.visible.add(key)
        is_ordinary = section.name.startswith(_ORDINARY + _UNWIND_DATA)
        if not is_ordinary or section.flags & elf_format.SHF_GNU_RETAIN:
            self.pieces.kept.update(draft.key for draft in drafts)
        if heads and not is_ordinary:
            self.pieces.placed.update(draft.key for draft in drafts)

    def _draft_at(self, section: int, offset: int) -> _Draft:
        drafts = self.drafts[section]
        return (
            drafts[0] if len(drafts) == 1 else drafts[max(bisect_right(self.starts[section], offset) - 1, 0)]
        )

    def _referred(self, symbol_index: int, addend: int) -> _Draft | None:
        symbol = self.symbols[symbol_index]
        offset = symbol.value + addend * (symbol.type == elf_format.STT_SECTION)
        return self._draft_at(symbol.section, offset) if symbol.section in self.drafts else None

    def _target(self, symbol_index: int, addend: int) -> str:
        symbol = self.symbols[symbol_index]
        if draft := self._referred(symbol_index, addend):
            return draft.key
        if symbol.section <= 0 or not self.binary.sections[symbol.section].flags & elf_format.SHF_MERGE:
            return self._key(symbol)
        # The linker keeps one copy of each string and constant, so its contents are its key.
        section = self.binary.sections[symbol.section]
        start = section.offset + symbol.value + addend * (symbol.type == elf_format.STT_SECTION)
        end = start + section.entry_size
        if section.flags & elf_format.SHF_STRINGS and section.entry_size == 1:
            end = self.binary.data.find(0, start) + 1
        key = _CONSTANT_MARK + self.binary.data[start:end].decode("latin-1")
        self.pieces.by_key[key] = Piece(len(key) - 1, (), unit=self.unit)
        return key

    def _add_refs(self, section: int, relocations: list[tuple[int, int, int]]) -> None:
        for offset, symbol, addend in relocations:
            if symbol:
                self._draft_at(section, offset).refs.append(self._target(symbol, addend))

    def _add_frame_descriptions(self, section: Section, relocations: list[tuple[int, int, int]]) -> None:
        data, position = self.binary.contents(section), 0
        relocations.sort()
        offsets = [row[0] for row in relocations]
        while position + 8 <= len(data):
            length, is_description = struct.unpack_from(self.binary.order + "II", data, position)
            end = position + 4 + length
            rows = relocations[bisect_right(offsets, position) : bisect_right(offsets, end - 1)]
            if is_description and rows and (function := self._referred(*rows[0][1:])):
                function.size += end - position + _SEARCH_TABLE_ROW
                self._add_unwind_refs(function, rows[1:])
            position = end

    def _add_arm_unwinding(self, section: Section, relocations: list[tuple[int, int, int]]) -> None:
        if section.link in self.drafts and self.binary.words(section)[1:2] != [_CANNOT_UNWIND]:
            function = self.drafts[section.link][0]
            function.size += section.size
            self._add_unwind_refs(function, [row for row in relocations if row[0] % _SEARCH_TABLE_ROW])

    def _add_unwind_refs(self, function: _Draft, rows: list[tuple[int, int, int]]) -> None:
        for _, symbol, addend in rows:
            function.refs.append(self._target(symbol, addend))
            function.fold = 0  # linkers do not fold functions that have exception tables

    def _add_frames(self, section: Section, relocations: list[tuple[int, int, int]]) -> None:
        data = self.binary.contents(section)
        for offset, symbol, addend in relocations:
            if function := self._referred(symbol, addend):
                start = offset + (8 if self.binary.is_64 else 4)
                function.frame = _leb128_numbers(data[start : start + 10])[0]

    def _publish(self) -> None:
        drafts = {draft.key: draft for group in self.drafts.values() for draft in group}
        for draft in [draft for draft in drafts.values() if draft.code]:
            # A function's own tables grow and shrink with it, so they count as part of it.
            own = tuple(local_key(f"{prefix}.{name_of(draft.key)}", self.unit) for prefix in _OWN_TABLES)
            for key in [key for key in own if key in drafts and key in draft.refs]:
                table = drafts.pop(key)
                draft.size += table.size
                draft.refs = [ref for ref in draft.refs + table.refs if ref != key]
        _share_outlined(list(drafts.values()))
        for draft in [*drafts.values(), *self.aliases]:
            if twin := self.pieces.by_key.get(draft.key):  # ThinLTO modules can share a local name
                draft.size, draft.code, draft.fold = draft.size + twin.size, draft.code + twin.code, 0
                draft.refs += twin.refs
            refs = tuple(dict.fromkeys(draft.refs))
            self.pieces.by_key[draft.key] = Piece(
                draft.size, refs, draft.code, draft.frame, draft.fold, self.unit
            )


def _share_outlined(drafts: list[_Draft]) -> None:
    """Charge the machine outliner's functions to their callers, and key them by their code, not a number."""
    outlined = {draft.key: draft for draft in drafts if draft.key.startswith(_OUTLINED)}
    if not outlined:
        return
    uses = Counter(
        ref for draft in drafts if draft.key not in outlined for ref in draft.refs if ref in outlined
    )
    keys = {}
    for key, draft in outlined.items():  # equal bytes may still call different functions
        digest = zlib.crc32(" ".join(draft.refs).encode(errors="backslashreplace"), draft.fold)
        keys[key] = key.replace(name_of(key), f"{_OUTLINED}{digest:x}")
    for draft in drafts:
        if draft.key not in outlined:
            draft.size += sum(outlined[ref].size / uses[ref] for ref in draft.refs if ref in outlined)
        draft.refs = [keys.get(ref, ref) for ref in draft.refs]
    for key, draft in outlined.items():
        draft.key, draft.size = keys[key], 0 if uses[key] else draft.size


def _leb128_numbers(data: bytes) -> list[int]:
    numbers, value, shift = [], 0, 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(value)
            value = shift = 0
    return numbers
