"""The one in-memory form of a model. Nodes refer to tensors directly; only files number them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from suboz.errors import SubozError

Array = NDArray[Any]
Dims = tuple[int | None, ...]  # None is an unknown dimension
Shape = Dims | None  # None is an unknown rank

# Element types go by their names in the TFLite schema. These are the ones that NumPy can hold.
_NUMPY_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
)
NUMPY_TYPES: dict[str, np.dtype[Any]] = {name.upper(): np.dtype(name) for name in _NUMPY_NAMES.split()}


def type_name(dtype: DTypeLike) -> str:
    name = np.dtype(dtype).name.upper()
    if name not in NUMPY_TYPES:
        raise SubozError(f"a model cannot hold {np.dtype(dtype)} values", fix="use a numeric type")
    return name


def is_static(shape: Shape) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and None not in shape


def format_shape(shape: Shape) -> str:
    if shape is None:
        return "unranked"
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


@dataclass(frozen=True, slots=True)
class Quantization:
    """real = scale * (stored - zero point), with one pair in all or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0
    extras: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    dtype: str
    shape: Shape
    data: NDArray[np.uint8] | None = None  # a constant's bytes
    quantization: Quantization | None = None
    is_variable: bool = False
    initial_shape: tuple[int, ...] | None = None  # the sizes that a file gives to unknown dimensions
    extras: dict[str, Any] = field(default_factory=dict)  # schema fields that are only carried along

    @classmethod
    def constant(cls, value: ArrayLike, dtype: DTypeLike | None = None, name: str = "") -> "Tensor":
        array = np.asarray(value, dtype)
        element = type_name(array.dtype)
        data = np.frombuffer(array.astype(NUMPY_TYPES[element]).tobytes(), np.uint8)
        return cls(name, element, array.shape, data)

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not self.is_variable

    @property
    def is_plain(self) -> bool:
        """Whether the elements lie one after another, in a type that NumPy has."""
        return self.dtype in NUMPY_TYPES and not self.extras

    @property
    def value(self) -> Array | None:
        if self.data is None or self.is_variable or not self.is_plain:
            return None
        return self.data.view(NUMPY_TYPES[self.dtype]).reshape(self.allocated_shape)

    @property
    def allocated_shape(self) -> tuple[int, ...]:
        """The shape that LiteRT starts from."""
        shape = self.shape or ()
        initial = self.initial_shape or (1,) * len(shape)
        return tuple(start if size is None else size for size, start in zip(shape, initial, strict=True))


@dataclass(eq=False, slots=True)
class Node:
    op: str  # a builtin operator's name, or CUSTOM
    inputs: list[Tensor | None]  # None is an omitted optional operand
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)  # by their schema names; enums by name too
    options_table: str | None = None
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes = b""
    intermediates: list[Tensor] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def callees(self) -> list[int]:
        """The subgraphs that this node runs."""
        found: list[int] = []
        for name, value in self.options.items():
            if name.endswith(("subgraph", "subgraph_index", "subgraph_indices")) and value is not None:
                found.extend(np.ravel(value).tolist())
        return found


@dataclass(eq=False, slots=True)
class Graph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    nodes: list[Node]  # in the order they run
    name: str = ""

    def tensors(self) -> list[Tensor]:
        """Each tensor once: the inputs first, then the others as the nodes meet them."""
        return list(dict.fromkeys(self._mentions()))

    def _mentions(self) -> Iterator[Tensor]:
        yield from self.inputs
        for node in self.nodes:
            yield from (*node.operands, *node.intermediates, *node.outputs)
        yield from self.outputs

    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}


@dataclass(slots=True)
class Signature:
    key: str
    graph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False, slots=True)
class Model:
    graphs: list[Graph]  # LLVM runs the first
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = ""
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def entry_points(self) -> list[int]:
        return sorted({0, *(signature.graph for signature in self.signatures)})

    def copy(self) -> "Model":
        """A model that can be rewritten without changing this one. Constants share their bytes."""
        twin = {tensor: replace(tensor) for graph in self.graphs for tensor in graph.tensors()}

        def twins(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [twin[tensor] for tensor in tensors]

        def named_twins(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            return {key: twin[tensor] for key, tensor in tensors.items()}

        def copy_node(node: Node) -> Node:
            return replace(
                node,
                inputs=[tensor and twin[tensor] for tensor in node.inputs],
                outputs=twins(node.outputs),
                intermediates=twins(node.intermediates),
                options=dict(node.options),
            )

        graphs = [
            Graph(twins(graph.inputs), twins(graph.outputs), list(map(copy_node, graph.nodes)), graph.name)
            for graph in self.graphs
        ]
        signatures = [
            replace(signature, inputs=named_twins(signature.inputs), outputs=named_twins(signature.outputs))
            for signature in self.signatures
        ]
        return replace(self, graphs=graphs, signatures=signatures, metadata=dict(self.metadata))
