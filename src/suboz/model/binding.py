"""Matching tensor specs to a model's inputs and outputs, by name and port."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from suboz.errors import SubozError
from suboz.model.graph import NUMPY_TYPES, Array, Tensor, format_shape
from suboz.model.ops.facts import compatible
from suboz.tensors import ELEMENT_TYPES, TensorSpec
from suboz.text import printable

_SPEC_TYPES = {element.numpy_name.upper() for element in ELEMENT_TYPES.values()}


@dataclass(frozen=True, slots=True)
class Feed:
    """A model input, and where it lies in a record: the values of all input specs, end to end."""

    tensor: Tensor
    shape: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * NUMPY_TYPES[self.tensor.dtype].itemsize

    def view(self, record: Array) -> Array:
        return record[self.offset : self.end].view(NUMPY_TYPES[self.tensor.dtype]).reshape(self.shape)

    def rows(self, records: Array) -> Array:
        """The input of every record, with their number in place of its leading 1."""
        values = records[:, self.offset : self.end].view(NUMPY_TYPES[self.tensor.dtype])
        return values.reshape(len(records), *self.shape[1:])


class Fetch(NamedTuple):
    tensor: Tensor
    spec: TensorSpec


class Runner(Protocol):
    def bind(self, record: Array) -> Callable[[], list[Array]]:
        """A function that evaluates whatever the record then holds. Results are new arrays."""

    def run_batch(self, records: Array) -> list[Array] | None:
        """Evaluate each row of a byte matrix. None if the model can only take one at a time."""


class Backend(Protocol):
    """A model file in one of the two formats."""

    inputs: list[Tensor]
    outputs: list[Tensor]

    def required_inputs(self, outputs: Sequence[Tensor]) -> list[Tensor]: ...

    def runner(self, feeds: Sequence[Feed], fetches: Sequence[Fetch]) -> Runner: ...


def name_and_port(tensor: Tensor) -> tuple[str, int]:
    name, colon, port = tensor.name.rpartition(":")
    has_port = colon and port.isascii() and port.isdecimal() and len(port) < 10
    return (name, int(port)) if has_port else (tensor.name, 0)


def _spec_type(tensor: Tensor) -> str:
    return "UINT8" if tensor.dtype == "BOOL" else tensor.dtype  # LLVM's specs have no bool


def spec_of(tensor: Tensor) -> TensorSpec:
    if _spec_type(tensor) not in _SPEC_TYPES:
        raise SubozError(
            f"{describe(tensor)} has a type that LLVM's tensor specs cannot express",
            fix="export the model with integers or floats at its edges",
        )
    name, port = name_and_port(tensor)
    return TensorSpec(name, NUMPY_TYPES[_spec_type(tensor)], tensor.allocated_shape, port)


def describe(tensor: Tensor) -> str:
    return f"'{printable(tensor.name)}' ({tensor.dtype.lower()} {format_shape(tensor.shape)})"


def _describe_spec(spec: TensorSpec) -> str:
    return f"'{printable(spec.name)}:{spec.port}' ({spec.dtype} {format_shape(spec.shape)})"


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def fitted_shape(tensor: Tensor, spec: TensorSpec) -> tuple[int, ...] | None:
    """The shape that the tensor takes to hold the spec's values, or None if it cannot hold them."""
    if _spec_type(tensor) != spec.dtype.name.upper():
        return None
    if compatible(tensor.shape, spec.shape):
        return spec.shape
    # LLVM's own files describe a [1, 1] tensor as [1].
    same_layout = _without_ones(tensor.allocated_shape) == _without_ones(spec.shape)
    return tensor.allocated_shape if same_layout else None


def record_offsets(specs: Sequence[TensorSpec]) -> list[int]:
    """Where each spec's values start, and last the record's size."""
    return list(accumulate((spec.nbytes for spec in specs), initial=0))


def match_specs(
    backend: Backend, input_specs: Sequence[TensorSpec], output_specs: Sequence[TensorSpec]
) -> tuple[list[Feed], list[Fetch], list[str]]:
    """Pair specs with tensors. The third list describes everything that does not match."""
    inputs = {name_and_port(tensor): tensor for tensor in backend.inputs}
    outputs = {name_and_port(tensor): tensor for tensor in backend.outputs}
    offered = Counter((spec.name, spec.port) for spec in input_specs)
    problems = [
        f"input '{printable(name)}:{port}' has {n} specs" for (name, port), n in offered.items() if n > 1
    ]
    feeds, fetches = [], []
    for spec, offset in zip(input_specs, record_offsets(input_specs), strict=False):
        if (tensor := inputs.get((spec.name, spec.port))) is None:
            continue
        if (shape := fitted_shape(tensor, spec)) is None:
            problems.append(f"the model's input is {describe(tensor)}, but is given {_describe_spec(spec)}")
        else:
            feeds.append(Feed(tensor, shape, offset))
    for spec in output_specs:
        if (tensor := outputs.get((spec.name, spec.port))) is None:
            known = ", ".join(map(describe, backend.outputs[:10]))
            problems.append(f"the model has no output {_describe_spec(spec)}, only {known}")
        elif fitted_shape(tensor, spec) is None:
            problems.append(
                f"the model's output is {describe(tensor)}, but is read as {_describe_spec(spec)}"
            )
        else:
            fetches.append(Fetch(tensor, spec))
    for tensor in backend.required_inputs([fetch.tensor for fetch in fetches]):
        if name_and_port(tensor) not in offered:
            problems.append(f"the model needs the input {describe(tensor)}, which is not supplied")
        elif inputs[name_and_port(tensor)] is not tensor:
            problems.append(f"the model has several inputs called {describe(tensor)}")
    return feeds, fetches, problems


def as_result(value: Array, fetch: Fetch) -> Array:
    """Give a model's output the type and shape of its spec."""
    try:
        value = value.reshape(fetch.spec.shape)
    except ValueError:
        raise SubozError(
            f"output '{printable(fetch.tensor.name)}' came out as {format_shape(value.shape)}, "
            f"but is read as {_describe_spec(fetch.spec)}",
            fix="give its spec the shape that the model computes",
        ) from None
    return value.view(np.uint8) if fetch.tensor.dtype == "BOOL" else value
