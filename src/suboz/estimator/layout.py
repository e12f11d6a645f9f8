"""Sizes of IR types and the addresses that `getelementptr` computes, as on a 64-bit target."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from suboz.estimator.ir import split_operands, value_of

MAX_TYPE_DEPTH = 64

_SCALAR_BYTES = {"ptr": 8, "double": 8, "float": 4, "half": 2, "bfloat": 2, "x86_fp80": 16, "fp128": 16}
_SEQUENCE = re.compile(r"([\[<])(\d{1,18}) x (.*)[\]>]")
_INTEGER_TYPE = re.compile(r"i(\d{1,8})")
_CONSTANT = re.compile(r"-?\d{1,40}")
_GEP_FLAGS = re.compile(r"(?:(?:inbounds|nuw|nusw) )*")


class Address(NamedTuple):
    base: str
    offset: int
    scales: tuple[int, ...]  # one for each index that is not a constant


class _Layout(NamedTuple):
    size: int = 0
    alignment: int = 1
    element: str = ""  # of an array or vector
    fields: tuple[tuple[int, str], ...] = ()  # of a structure: offset and type


def integer_of(value: str) -> int | None:
    return int(value) if _CONSTANT.fullmatch(value) else None


class TypeLayouts:
    """A named type that is not declared, as in the dump of one function, counts as empty."""

    def __init__(self, named: Mapping[str, str]) -> None:
        self._named = named
        self._layouts: dict[str, _Layout] = {}
        self._addresses: dict[str, Address] = {}

    def size(self, type_: str) -> int:
        return self._layout(type_).size

    def address(self, operands: str) -> Address:
        """What the operands of a `getelementptr` add up to."""
        if operands not in self._addresses:
            self._addresses[operands] = self._new_address(operands)
        return self._addresses[operands]

    def _new_address(self, operands: str) -> Address:
        parts = split_operands(_GEP_FLAGS.sub("", operands, count=1))
        if len(parts) < 2:
            return Address("", 0, ())
        layout, offset, scales = _Layout(element=parts[0]), 0, []
        for index in (integer_of(value_of(part)) for part in parts[2:] if not part.startswith("!")):
            if index is not None and 0 <= index < len(layout.fields):
                start, member = layout.fields[index]
                layout, offset = self._layout(member), offset + start
                continue
            layout = self._layout(layout.element)
            if index is None:
                scales.append(layout.size)
            else:
                offset += index * layout.size
        return Address(value_of(parts[1]), offset, tuple(scales))

    def _layout(self, type_: str, depth: int = 0) -> _Layout:
        if type_ not in self._layouts:
            self._layouts[type_] = _Layout()  # ends the recursion in a type that contains itself
            if depth < MAX_TYPE_DEPTH:
                self._layouts[type_] = self._new_layout(self._named.get(type_, type_), depth + 1)
        return self._layouts[type_]

    def _new_layout(self, type_: str, depth: int) -> _Layout:
        if type_.endswith("*") or type_ in _SCALAR_BYTES:
            size = _SCALAR_BYTES.get(type_, 8)
            return _Layout(size, size)
        if integer := _INTEGER_TYPE.fullmatch(type_):
            size = 1 << (max(int(integer[1]) - 1, 0) // 8).bit_length()
            return _Layout(size, min(size, 16))
        if sequence := _SEQUENCE.fullmatch(type_):
            element = self._layout(sequence[3], depth)
            size = element.size * int(sequence[2])
            return _Layout(size, max(size, 1) if sequence[1] == "<" else element.alignment, sequence[3])
        end, widest, fields = 0, 1, []
        for member in split_operands(type_.partition("{")[2]):
            layout = self._layout(member, depth)
            alignment = 1 if type_.startswith("<") else layout.alignment
            end += -end % alignment
            fields.append((end, member))
            end, widest = end + layout.size, max(widest, alignment)
        return _Layout(end + -end % widest, widest, fields=tuple(fields))
