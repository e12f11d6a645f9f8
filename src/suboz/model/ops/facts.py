"""What inference knows about a tensor, and what an op's rule sees of its node."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from suboz.model.graph import Array, Dims, Node, Shape, Tensor, format_shape
from suboz.tensors import MAX_RANK

HOLE = -(2**31)  # an unknown element in the value of a shape computation


class OpFault(Exception):
    """Two things about a node disagree. The message names both."""


@dataclass(frozen=True, slots=True)
class Fact:
    dtype: str
    shape: Shape
    variable: str | None = None  # the resource variable that a handle refers to
    value: Array | None = field(default=None, compare=False)
    partial_value: Array | None = field(default=None, compare=False)  # some elements are HOLE

    @classmethod
    def of(cls, tensor: Tensor) -> "Fact":
        return cls(tensor.dtype, tensor.shape, value=tensor.value)

    def __str__(self) -> str:
        return f"{self.dtype} {format_shape(self.shape)}"

    def without_value(self) -> "Fact":
        return Fact(self.dtype, self.shape, self.variable)

    def widened(self, other: "Fact") -> "Fact":
        """What holds for a tensor that may be this or the other."""
        shape = None
        if self.shape is not None and other.shape is not None and len(self.shape) == len(other.shape):
            shape = tuple(a if a == b else None for a, b in zip(self.shape, other.shape, strict=True))
        return Fact(self.dtype, shape, self.variable if self.variable == other.variable else None)


def require(condition: object, disagreement: str) -> None:
    if not condition:
        raise OpFault(disagreement)


def compatible(left: Shape, right: Shape) -> bool:
    if left is None or right is None:
        return True
    return len(left) == len(right) and all(
        a is None or b is None or a == b for a, b in zip(left, right, strict=True)
    )


def merged(left: Shape, right: Shape) -> Shape:
    """All that two compatible shapes say together."""
    if left is None or right is None:
        return right if left is None else left
    return tuple(b if a is None else a for a, b in zip(left, right, strict=True))


def same_size(left: int | None, left_role: str, right: int | None, right_role: str) -> int | None:
    require(compatible((left,), (right,)), f"{left_role} is {left}, but {right_role} is {right}")
    return right if left is None else left


def product(sizes: Iterable[int | None]) -> int | None:
    total = 1
    for size in sizes:
        if size is None:
            return None
        total *= size
    return total


def broadcast(left: Shape, right: Shape) -> Shape:
    if left is None or right is None:
        return None
    sizes = []
    for a, b in zip_longest(reversed(left), reversed(right), fillvalue=1):
        if a != b and a not in (1, None) and b not in (1, None):
            raise OpFault(f"shapes {format_shape(left)} and {format_shape(right)} do not broadcast")
        sizes.append(a if b == 1 or (b is None and a != 1) else b)
    return tuple(reversed(sizes))


def wrapped(axis: int, rank: int, role: str = "axis") -> int:
    require(-rank <= axis < rank, f"{role} is {axis}, but rank {rank} allows only {-rank} to {rank - 1}")
    return axis % rank


def with_size(shape: Dims, axis: int, *sizes: int | None) -> Dims:
    """The shape with one dimension replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


@dataclass(slots=True)
class Site:
    """A node, with what is known of its operands. Operands go by their names in the op table."""

    node: Node
    names: Sequence[str]
    operands: Sequence[Fact | None]
    options: Mapping[str, Any]
    call: Callable[[int, Sequence[Fact]], list[Fact]]  # infers a subgraph's results from its arguments
    variables: dict[str, Fact]

    def optional(self, name: str) -> Fact | None:
        index = self.names.index(name)
        return self.operands[index] if index < len(self.operands) else None

    def __getitem__(self, name: str) -> Fact:
        fact = self.optional(name)
        assert fact is not None  # a node that omits a required operand never reaches its rule
        return fact

    @property
    def all(self) -> list[Fact]:
        return [fact for fact in self.operands if fact is not None]

    @property
    def declared(self) -> Fact:
        """The first result as the file has it, for ops where the file chooses its type."""
        return Fact.of(self.node.outputs[0])

    def ranked(self, name: str, rank: int) -> Dims:
        """The operand's shape, which must have this rank."""
        shape = self[name].shape
        if shape is None:
            return (None,) * rank
        require(len(shape) == rank, f"{name} has the shape {format_shape(shape)}, but must have rank {rank}")
        return shape

    def integers(self, name: str) -> list[int] | None:
        """The elements of an index operand, if they are known."""
        fact = self[name]
        require("INT" in fact.dtype, f"{name} is {fact.dtype}, but must hold integers")
        return None if fact.value is None else fact.value.ravel().tolist()

    def integer(self, name: str) -> int | None:
        shape = self[name].shape
        one = shape is None or product(shape) in (1, None)
        require(one, f"{name} has the shape {format_shape(shape)}, but must be one number")
        values = self.integers(name)
        return values[0] if values else None

    def sizes(self, name: str) -> Shape:
        """The shape that a vector operand spells out, as far as it is known."""
        (length,) = self.ranked(name, 1)
        if (values := self.integers(name)) is not None:
            return tuple(values)
        if (partial := self[name].partial_value) is not None:
            return tuple(None if size == HOLE else size for size in partial.tolist())
        return None if length is None or length > MAX_RANK else (None,) * length

    def same_type(self, *names: str) -> str:
        first = self[names[0]].dtype
        for name in names[1:]:
            require(self[name].dtype == first, f"{names[0]} is {first}, but {name} is {self[name].dtype}")
        return first

    def result_type(self, name: str) -> str:
        """The operand's type, except that quantised kernels can write several."""
        dtype = self[name].dtype
        return self.declared.dtype if dtype in ("INT8", "UINT8", "INT16") else dtype
