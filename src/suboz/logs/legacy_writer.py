"""Writes the SequenceExample logs of LLVM 12 to 15. They hold whole columns, so steps wait in memory."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf import text_encoding, text_format
from numpy.typing import NDArray

from suboz.errors import SubozError
from suboz.logs.messages import FeatureList, Function, Struct
from suboz.logs.rows import cast_exactly, layout_of, split_rows
from suboz.logs.stream import Context, Header, Observation, Outcome, Record

Table = dict[str, NDArray[Any]]  # float32 or int64, of shape [steps, elements]


@dataclass
class _Steps:
    count: int = 0
    data: bytearray = field(default_factory=bytearray)  # each step's features, then its reward


class LegacyEncoder:
    def __init__(self, format: str) -> None:
        self._format = format
        self._header: Header | None = None
        self._contexts: dict[str, _Steps] = {}
        self._context = ""

    def add(self, record: Record) -> bytes:
        match record:
            case Header():
                if self._header not in (None, record):
                    raise SubozError(
                        f"the log has several different headers, and the {self._format} format holds one",
                        fix="use the stream format",
                    )
                self._header, self._context = record, ""
            case Context(name):
                self._context = name
                self._contexts.setdefault(name, _Steps())
            case Observation(_, payload) | Outcome(_, payload):
                steps = self._contexts.setdefault(self._context, _Steps())
                steps.count += isinstance(record, Observation)
                steps.data += payload
        return b""

    def finish(self) -> bytes:
        if self._header is None:
            return b""
        if self._format == "text":
            return self._llvm12_text()
        is_binary = self._format == "protobuf"
        example = _binary_example if is_binary else _text_example
        if not any(self._contexts):
            return example(self._table(self._contexts.get("", _Steps())))
        wrapper = Struct()
        for name, steps in self._contexts.items():
            inner = example(self._table(steps)) if steps.count else b""
            value = base64.b64encode(inner) if is_binary else inner
            wrapper.fields.add(key=name).value.string_value = value.decode()
        return (
            bytes(wrapper.SerializeToString()) if is_binary else text_format.MessageToString(wrapper).encode()
        )

    def _table(self, steps: _Steps) -> Table:
        assert self._header
        specs = self._header.columns
        rows = np.frombuffer(steps.data, np.uint8).reshape(steps.count, sum(spec.nbytes for spec in specs))
        table = {}
        for spec, column in zip(specs, split_rows(rows, layout_of(specs)).values(), strict=True):
            dtype = np.dtype(np.float32 if column.dtype.kind == "f" else np.int64)
            table[spec.name] = cast_exactly(column.reshape(steps.count, spec.element_count), dtype, spec.name)
        return table

    def _llvm12_text(self) -> bytes:
        used = [steps for steps in self._contexts.values() if steps.count]
        if len(used) > 1:
            raise SubozError(
                f"the log has steps in {len(used)} contexts, and the text format holds one",
                fix="use pbtxt, which is text too, or keep one context",
            )
        if not used:
            return b""
        lines = ["feature_lists: {"]
        for name, column in self._table(used[0]).items():
            kind, number = ("float", "{:e}".format) if column.dtype.kind == "f" else ("int64", "{:d}".format)
            lines += [
                "  feature_list: {",
                f'    key: "{text_encoding.CEscape(name.encode(), False)}" value: {{',
            ]
            lines += (
                f"      feature: {{ {kind}_list: {{ value: [{', '.join(map(number, row))}] }} }}"
                for row in column.tolist()
            )
            lines += ["    }", "  }"]
        return "\n".join([*lines, "}\n"]).encode()


def _binary_example(table: Table) -> bytes:
    columns = []
    for name, column in table.items():
        steps = _encoded_steps(column, lambda step: step.SerializeToString())
        columns.append(_field(1, _field(1, name.encode()) + _field(2, steps)))
    return _field(2, b"".join(columns)) if table else b""


def _text_example(table: Table) -> bytes:
    parts = []
    for name, column in table.items():
        key = text_format.MessageToString(Function(key=name), indent=4).encode()
        steps = _encoded_steps(column, lambda step: text_format.MessageToString(step, indent=6).encode())
        parts += [b"  feature_list {\n", key, b"    value {\n", steps, b"    }\n  }\n"]
    return b"".join([b"feature_lists {\n", *parts, b"}\n"]) if table else b""


def _encoded_steps(column: NDArray[Any], encode: Callable[[Any], bytes]) -> bytes:
    """Most steps' values recur, so protobuf, which is slow from Python, gets each distinct step once."""

    def encoded(row: NDArray[Any]) -> bytes:
        steps = FeatureList()
        values = getattr(steps.feature.add(), "float_list" if column.dtype.kind == "f" else "int64_list")
        values.SetInParent()
        values.value.extend(row.tolist())
        return encode(steps)

    if not column.size:
        return b"".join(map(encoded, column))
    # By their bits, since 0.0 equals -0.0.
    bits = np.ascontiguousarray(column).view(
        f"u{column.itemsize}" if column.shape[1] == 1 else f"V{column[0].nbytes}"
    )
    _, firsts, places = np.unique(bits.ravel(), return_index=True, return_inverse=True)
    distinct = [encoded(column[first]) for first in firsts]
    return b"".join(map(distinct.__getitem__, places.tolist()))


def _field(number: int, contents: bytes) -> bytes:
    """A message or a string in protobuf's wire format: a tag, a length in base 128, and the contents."""
    head, length = [number << 3 | 2], len(contents)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + contents
