"""Stack use along chains of direct calls."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from suboz.compiler import elf as elf_format
from suboz.compiler.binary import Binary
from suboz.report.data import Chain, Report, Row, changed_frames
from suboz.report.demangle import demangle
from suboz.tune.image import Image, Linked, link
from suboz.tune.objects import Piece, name_of, read_pieces
from suboz.tune.safety import stack_depths

_LONGEST_PATH = 12


class _Start(NamedTuple):
    """A function in the image where its chain is deepest."""

    key: str
    depths: Mapping[str, int]
    deepest_callees: Mapping[str, str]

    @property
    def depth(self) -> int:
        return self.depths[self.key]

    def path(self) -> list[str]:
        keys = [self.key]
        while (
            len(keys) < _LONGEST_PATH and (callee := self.deepest_callees.get(keys[-1], keys[0])) not in keys
        ):
            keys.append(callee)
        return [demangle(name_of(key)) for key in keys[1:]]


def add_chains(report: Report, before: Linked, after: Linked) -> None:
    old, new = _starts(before), _starts(after)
    depths = [{name: start.depth for name, start in side.items()} for side in (old, new)]
    rows = sorted(changed_frames(*depths), key=lambda row: (row.saved, -row.after))
    report.chains = [Chain(*row, new[row.name].path()) for row in rows]
    report.deepest_chain = Row("deepest chain", *(max(side.values(), default=0) for side in depths))


def link_objects(objects: Sequence[Binary]) -> Linked | None:
    """All of their code as one image. None if it hides calls: one within a section needs no relocation."""
    if not objects or not all(map(_has_function_sections, objects)):
        return None
    units = [read_pieces([binary], index) for index, binary in enumerate(objects)]
    everything = frozenset(key for unit in units for key in unit.by_key)
    linked = link([Image(tuple(range(len(units))), everything)], units)
    return linked if any(piece.frame for piece in linked.pieces.values()) else None


def _has_function_sections(binary: Binary) -> bool:
    places = {
        (symbol.section, symbol.value)
        for symbol in binary.symbols()
        if symbol.type == elf_format.STT_FUNC
        and symbol.section > 0
        and binary.sections[symbol.section].name in (".text", ".text.unlikely.")
    }
    return len(places) == len({section for section, _ in places})


def _starts(linked: Linked) -> dict[str, _Start]:
    starts: dict[str, _Start] = {}
    for image in linked.each:
        depths = stack_depths(image.pieces)
        callees = dict(_deepest_callees(image.pieces, depths))
        for key in (key for key in depths if image.pieces[key].code):
            name = demangle(name_of(key))
            if name not in starts or depths[key] > starts[name].depth:
                starts[name] = _Start(key, depths, callees)
    return starts


def _deepest_callees(pieces: Mapping[str, Piece], depths: Mapping[str, int]) -> Iterable[tuple[str, str]]:
    for key in depths:
        if callees := [ref for ref in pieces[key].refs if ref != key and depths.get(ref)]:
            yield key, max(callees, key=depths.__getitem__)
