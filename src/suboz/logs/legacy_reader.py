"""Reads the SequenceExample logs of LLVM 12 to 15. They hold whole columns, with no shapes."""

import base64
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from google.protobuf import message, proto, text_format
from numpy.typing import NDArray

from suboz.errors import SubozError
from suboz.logs.messages import FeatureList, Function, SequenceExample, Struct
from suboz.logs.rows import Rows, Section, cast_exactly, layout_of
from suboz.logs.stream import Context, Header, cut_off
from suboz.tensors import TensorSpec

REWARD_NAMES = ("delta_size", "reward")  # the inliner's and the allocators'

_WRAPPER_ENTRY = re.compile(rb"^(?=fields\b)", re.MULTILINE)
_STEP = r"feature:? \{\s*\w+:? \{[^{}#]*\}\s*\}"
_STEPS = re.compile(rf"^ *+(?:{_STEP}\s*)+", re.MULTILINE)
_UNREADABLE = (message.DecodeError, text_format.ParseError, ValueError, OverflowError)


def scan_legacy(
    data: bytes, format: str, source: str, specs: Sequence[TensorSpec], reward: str | None
) -> Iterator[Section]:
    header = None
    waiting: list[Context] = []  # a header must come first, and only a function with steps gives one
    for name, example in _examples(data, format == "protobuf", source):
        waiting.append(Context(name))
        if not example.feature_lists.feature_list:
            continue
        columns = _columns(example, header.columns if header else specs, source)
        score = _reward_spec(list(columns), reward, source)
        found = Header(tuple(spec for spec in columns if spec != score), score)
        if found != header:
            header = found
            yield header
        yield from waiting
        waiting.clear()
        if count := len(next(iter(columns.values()))):
            features = [np.empty((count, 0), np.uint8), *(columns[spec] for spec in header.features)]
            yield Rows(np.arange(count), np.hstack(features), columns[score] if score else None)
    if header is None:
        yield Header(())
    yield from waiting


def _examples(data: bytes, binary: bool, source: str) -> Iterator[tuple[str, Any]]:
    """Each context's name and SequenceExample, from a bare log or the per-function wrapper."""
    offset = 0
    try:
        if binary and data[0] == 0x0A:
            file = io.BytesIO(data)
            while tag := file.read(1):
                function = proto.parse_length_prefixed(Function, file) if tag == b"\x0a" else None
                if function is None or not isinstance(function.key, str):
                    raise ValueError("expected a function's record")
                inner = base64.b64decode(function.value.string_value, validate=True)
                yield function.key, SequenceExample.FromString(inner)
                offset = file.tell()
        elif binary:
            yield "", SequenceExample.FromString(data)
        elif re.search(rb"\bstring_value\b\s*:", data):
            for entry in _WRAPPER_ENTRY.split(data):
                for function in text_format.Parse(entry.decode("utf-8-sig"), Struct()).fields:
                    yield function.key, _parse_text(function.value.string_value)
                offset += len(entry)
        else:
            yield "", _parse_text(data.decode("utf-8-sig"))
    except _UNREADABLE as error:
        failure = cut_off(source, offset)
        detail = ascii(str(error)[:120])[1:-1]
        raise SubozError(f"{failure.cause}, or damaged there ({detail})", failure.fix) from error


def _parse_text(text: str) -> Any:
    """protobuf's text parser is slow and most steps' values recur, so it gets each distinct step once."""

    @cache
    def encoded(step: str) -> bytes:
        return bytes(text_format.Parse(step, FeatureList()).SerializeToString())

    runs = _STEPS.findall(text)
    with suppress(text_format.ParseError):  # parsing it whole, below, gives the error's true position
        example = text_format.Parse(_STEPS.sub("feature {}", text), SequenceExample())
        columns = [entry.value for entry in example.feature_lists.feature_list]
        if [len(column.feature) for column in columns] == [1] * len(runs):
            for column, run in zip(columns, runs, strict=True):
                column.ParseFromString(b"".join(map(encoded, re.findall(_STEP, run))))
            return example
    return text_format.Parse(text, SequenceExample())


def _columns(example: Any, known: Sequence[TensorSpec], source: str) -> dict[TensorSpec, NDArray[np.uint8]]:
    """Each column's bytes, a step to a row. Those in `known` come first, with its shapes and types."""
    entries = example.feature_lists.feature_list
    if len({len(entry.value.feature) for entry in entries}) > 1:
        lengths = ", ".join(f"{entry.key!r} has {len(entry.value.feature)}" for entry in entries)
        raise SubozError(f"the columns of {source} differ in their steps: {lengths}", "write the log again")
    values = [_values(entry.key, entry.value.feature, source) for entry in entries]
    found = [TensorSpec(e.key, v.dtype, v.shape[1:]) for e, v in zip(entries, values, strict=True)]
    by_name = dict(zip(layout_of(found), values, strict=True))
    specs = {spec.name: spec for spec in known if spec.name in by_name}
    columns = {}
    for spec in [*specs.values(), *(spec for spec in found if spec.name not in specs)]:
        column = by_name[spec.name]
        if len(column) and column.shape[1] != spec.element_count:
            raise SubozError(
                f"{source} has {column.shape[1]} values a step for {spec}",
                fix="give the specs that the log was written with",
            )
        columns[spec] = cast_exactly(column, spec.dtype, spec.name).view(np.uint8)
    return columns


def _values(name: str, steps: Sequence[Any], source: str) -> NDArray[Any]:
    if not steps:
        return np.empty((0, 1), np.int64)
    floats = steps[0].HasField("float_list")
    rows = [step.float_list.value[:] if floats else step.int64_list.value[:] for step in steps]
    if len(set(map(len, rows))) > 1 or not (floats or steps[0].HasField("int64_list")):
        raise SubozError(
            f"the steps of column {name!r} in {source} are not numbers of one type and length",
            fix="give a log written by LLVM or suboz",
        )
    flat = np.fromiter(chain.from_iterable(rows), np.float32 if floats else np.int64)
    return flat.reshape(len(rows), len(rows[0]))


def _reward_spec(specs: Sequence[TensorSpec], reward: str | None, source: str) -> TensorSpec | None:
    by_name = {spec.name: spec for spec in specs}
    if reward is None:
        return next((by_name[name] for name in REWARD_NAMES if name in by_name), None)
    if reward and reward not in by_name:
        raise SubozError(
            f"{source} has no column {reward!r} to take as the reward", fix=f"name one of {list(by_name)}"
        )
    return by_name[reward] if reward else None
