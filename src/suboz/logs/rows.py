"""Steps as rows of raw bytes, the form that every log format is read into, and arrays to and from it."""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from suboz.errors import SubozError
from suboz.logs.stream import Context, Header, Observation, Outcome
from suboz.tensors import TensorSpec

Bytes = NDArray[np.uint8]
Layout = dict[str, tuple[TensorSpec, np.dtype[Any], int]]


class Rows(NamedTuple):
    """Consecutive steps of one context, one to a row."""

    indices: NDArray[Any]  # integers, or their digits as bytes
    features: Bytes
    rewards: Bytes | None

    def records(self) -> Iterator[Observation | Outcome]:
        for row, index in enumerate(map(int, self.indices.tolist())):
            yield Observation(index, self.features[row].tobytes())
            if self.rewards is not None:
                yield Outcome(index, self.rewards[row].tobytes())


Section = Header | Context | Rows


def layout_of(specs: Sequence[TensorSpec]) -> Layout:
    """Each tensor's spec, type and byte offset in a row, by name."""
    layout: Layout = {}
    offset = 0
    for spec in specs:
        layout[spec.name] = spec, spec.dtype, offset
        offset += spec.nbytes
    if len(layout) < len(specs):
        repeated = [name for name, count in Counter(spec.name for spec in specs).items() if count > 1]
        raise SubozError(
            f"the log has several columns named {', '.join(map(repr, repeated))}",
            fix="give each feature and output its own logging name",
        )
    return layout


def split_rows(rows: Bytes, layout: Layout) -> dict[str, NDArray[Any]]:
    """Views of `rows`, one for each tensor, of shape [steps, *shape]."""
    return {
        name: rows[:, offset : offset + spec.nbytes].view(dtype).reshape(len(rows), *spec.shape)
        for name, (spec, dtype, offset) in layout.items()
    }


def cast_exactly(values: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """Convert `values`, and refuse if any would change."""
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(dtype, copy=False)
    changed = (converted != values) & ~(np.isnan(converted) & np.isnan(values))
    if changed.any():
        raise SubozError(
            f"{name!r} has the value {values[changed].flat[0]}, which {dtype} cannot hold",
            fix="use a wider type; only the stream format holds all ten",
        )
    return converted


def tensor_bytes(spec: TensorSpec, value: ArrayLike) -> bytes:
    """The bytes of `value` as a `spec` tensor. Floats are rounded; integers must fit."""
    if type(value) in (int, float) and spec.element_count == 1:
        with suppress(struct.error, OverflowError):  # the general path words the error
            return struct.pack("=" + spec.struct_format, value)
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise SubozError(f"the value for {spec} is not an array of numbers", fix="give numbers of that shape")
    fits = array.ndim <= 1 or array.squeeze().shape == tuple(size for size in spec.shape if size != 1)
    if array.size != spec.element_count or not fits:
        raise SubozError(
            f"the value for {spec} has shape {list(array.shape)}",
            fix=f"give that shape, or its {spec.element_count} elements in a flat list",
        )
    dtype = spec.dtype
    if array.dtype == dtype or dtype.kind == "f":
        return array.astype(dtype, copy=False).tobytes()
    return cast_exactly(array, dtype, spec.name).tobytes()
