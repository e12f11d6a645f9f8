"""Writes the SequenceExample logs of LLVM 12 to 15. They hold whole columns, so steps wait in memory."""

import base64
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf import text_encoding, text_format
from numpy.typing import NDArray

from suboz.errors import SubozError
from suboz.logs.messages import SequenceExample, Struct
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
        if not any(self._contexts):
            return self._encode(_example(self._table(self._contexts.get("", _Steps()))))
        wrapper = Struct()
        for name, steps in self._contexts.items():
            inner = self._encode(_example(self._table(steps))) if steps.count else b""
            value = base64.b64encode(inner) if self._format == "protobuf" else inner
            wrapper.fields.add(key=name).value.string_value = value.decode()
        return self._encode(wrapper)

    def _encode(self, message: Any) -> bytes:
        if self._format == "protobuf":
            return bytes(message.SerializeToString())
        return text_format.MessageToString(message).encode()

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


def _example(table: Table) -> Any:
    example = SequenceExample()
    for name, column in table.items():
        steps = example.feature_lists.feature_list.add(key=name).value
        steps.SetInParent()
        add = steps.feature.add
        floats = column.dtype.kind == "f"
        for row in column.tolist():
            values = add().float_list if floats else add().int64_list
            values.value.extend(row)
            if not row:
                values.SetInParent()
    return example
