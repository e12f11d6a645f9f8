"""Reading `.tflite` files. Every index is checked here, so that later code can follow them blindly."""

import math
import os
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from ai_edge_litert import schema_py_generated as generated

from suboz.errors import SubozError
from suboz.model.graph import (
    NUMPY_TYPES,
    Array,
    Graph,
    Model,
    Node,
    Quantization,
    Signature,
    Tensor,
    format_shape,
)
from suboz.model.schema import FILE_IDENTIFIER, OPERATORS, TYPES, options_from_table
from suboz.model.writer import MODEL_FILE_NAME
from suboz.tensors import MAX_RANK
from suboz.text import printable

MAX_FILE_BYTES = 2**30
MAX_PARTS = 200_000  # tensors and nodes, in all subgraphs together
_MOST_ELEMENTS = 2**48

Item = TypeVar("Item")


class _DamageError(Exception):
    """The file has a model's structure, but its parts do not fit together."""


class _WholeSlices(bytes):
    """The flatbuffers library reads a string with a slice, which would hide a cut-off file."""

    def __getitem__(self, span: Any) -> Any:
        if isinstance(span, slice) and span.stop >= len(self):
            raise IndexError(span)
        return super().__getitem__(span)


def read_model_bytes(path: str | os.PathLike[str]) -> bytes:
    """The contents of a `.tflite` file, or of a folder's `model.tflite`."""
    if os.path.isdir(path):
        path = os.path.join(path, MODEL_FILE_NAME)
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise SubozError(f"{path} is larger than the limit of 1 GiB", fix="use a smaller model")
            start = file.read(8)
            _require_identifier(start, os.fspath(path))
            return start + file.read()
    except OSError as error:
        raise SubozError(
            f"cannot read {path}: {error.strerror}",
            fix="name a .tflite file, or a folder that holds model.tflite",
        ) from error


def read_model(path: str | os.PathLike[str]) -> Model:
    return parse_model(read_model_bytes(path), os.fspath(path))


def parse_model(content: bytes, source: str = "the model") -> Model:
    _require_identifier(content, source)
    fix = "copy or export the model again"
    try:
        root = generated.Model.GetRootAs(_WholeSlices(content), 0)
        _require_modest_size(root, source)
        stored = generated.ModelT.InitFromObj(root)
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        raise SubozError(f"{source} is cut off or damaged: it points past its own end", fix) from error
    try:
        return _Reader(stored, content).model()
    except _DamageError as error:
        raise SubozError(f"{source} is cut off or damaged: {error}", fix) from error


def _require_identifier(content: bytes, source: str) -> None:
    if content[4:8] != FILE_IDENTIFIER:
        problem = "is not a TFLite model: it lacks the TFL3 mark" if content else "is empty"
        raise SubozError(f"{source} {problem}", fix="name a .tflite file, such as a policy's model.tflite")


def _require_modest_size(root: Any, source: str) -> None:
    parts = 0
    for index in range(root.SubgraphsLength()):
        graph = root.Subgraphs(index)
        parts += 1 + graph.TensorsLength() + graph.OperatorsLength()
        if parts > MAX_PARTS:
            raise SubozError(
                f"{source} claims more than the limit of {MAX_PARTS:,} tensors and nodes",
                fix="use a smaller model, or export this one again if it should be smaller",
            )


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="surrogateescape")


def _numbers(vector: Array | None) -> tuple[Any, ...]:
    return () if vector is None else tuple(vector.tolist())


def _pick(items: Sequence[Item], index: int, kind: str) -> Item:
    if not 0 <= index < len(items):
        raise _DamageError(f"it refers to {kind} {index}, but has only {len(items)}")
    return items[index]


def _extras(table: object, *names: str) -> dict[str, Any]:
    """The named fields that are set. Older versions of the schema lack some."""
    values = {name: getattr(table, name, None) for name in names}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray) or value}


def _quantization(stored: Any) -> Quantization | None:
    if stored is None or not (_numbers(stored.scale) or stored.details):
        return None
    extras = _extras(stored, "detailsType", "details")
    return Quantization(_numbers(stored.scale), _numbers(stored.zeroPoint), stored.quantizedDimension, extras)


class _Reader:
    def __init__(self, stored: Any, content: bytes) -> None:
        self._stored = stored
        self._content = np.frombuffer(content, np.uint8)
        self._buffers = [self._buffer(buffer) for buffer in stored.buffers or []] or [None]

    def model(self) -> Model:
        stored = self._stored
        if not stored.subgraphs:
            raise _DamageError("it has no subgraph")
        tensors = [[self._tensor(tensor) for tensor in graph.tensors or []] for graph in stored.subgraphs]
        graphs = list(map(self._graph, stored.subgraphs, tensors))
        signatures = [self._signature(each, graphs, tensors) for each in stored.signatureDefs or []]
        metadata = {
            _text(entry.name): data.tobytes()
            for entry in stored.metadata or []
            if (data := _pick(self._buffers, entry.buffer, "buffer")) is not None
        }
        extras = _extras(stored, "externalBufferGroups", "externalBuffers")
        model = Model(graphs, signatures, metadata, _text(stored.description), extras)
        for index in model.entry_points:
            for tensor in graphs[index].inputs:
                tensor.shape = tensor.shape or ()  # with no caller to give it a rank, it is a scalar
        return model

    def _buffer(self, stored: Any) -> Array | None:
        if stored.offset > 1:
            return self._trailing_bytes(stored.offset, stored.size)
        return stored.data if stored.data is not None and len(stored.data) else None

    def _trailing_bytes(self, offset: int, size: int) -> Array:
        if offset + size > len(self._content):
            raise _DamageError(f"it has {len(self._content)} bytes, but data ends at {offset + size}")
        return self._content[offset : offset + size]

    def _tensor(self, stored: Any) -> Tensor:
        sizes, signature = _numbers(stored.shape), _numbers(stored.shapeSignature)
        tensor = Tensor(
            _text(stored.name),
            TYPES.name(stored.type),
            sizes,
            _pick(self._buffers, stored.buffer, "buffer"),
            _quantization(stored.quantization),
            stored.isVariable,
            extras=_extras(stored, "sparsity", "variantTensors", "externalBuffer"),
        )
        subject = f"tensor '{printable(tensor.name)}'"
        if len(sizes) > MAX_RANK:
            raise _DamageError(f"{subject} has rank {len(sizes)}, and the limit is {MAX_RANK}")
        if math.prod(filter(None, sizes)) > _MOST_ELEMENTS:
            raise _DamageError(f"{subject} has the impossible shape {format_shape(sizes)}")
        if tensor.data is not None:
            self._check_data(tensor, subject, sizes, len(tensor.data))
        elif not sizes and not stored.hasRank:
            tensor.shape = None
        elif min(sizes + signature, default=0) < 0:
            marks = signature if len(signature) == len(sizes) else sizes
            pairs = zip(sizes, marks, strict=True)
            tensor.shape = tuple(None if min(size, mark) < 0 else size for size, mark in pairs)
            tensor.initial_shape = tuple(1 if size < 0 else size for size in sizes)
        return tensor

    @staticmethod
    def _check_data(tensor: Tensor, subject: str, sizes: tuple[int, ...], length: int) -> None:
        if min(sizes, default=0) < 0:
            raise _DamageError(f"constant {subject} has the shape {format_shape(sizes)}")
        if tensor.is_plain:
            needed = math.prod(sizes) * NUMPY_TYPES[tensor.dtype].itemsize
            if length < needed:
                raise _DamageError(f"{subject} needs {needed} bytes, but has {length}")
            if length > needed and tensor.data is not None:  # LiteRT allows padding after the elements
                tensor.data = tensor.data[:needed]

    def _graph(self, stored: Any, tensors: list[Tensor]) -> Graph:
        def listed(indices: Array | None) -> list[Tensor]:
            return [_pick(tensors, index, "tensor") for index in _numbers(indices)]

        nodes = []
        for operator in stored.operators or []:
            node = self._node(operator)
            node.inputs = [
                None if i == -1 else _pick(tensors, i, "tensor") for i in _numbers(operator.inputs)
            ]
            node.outputs, node.intermediates = listed(operator.outputs), listed(operator.intermediates)
            nodes.append(node)
        graph = Graph(listed(stored.inputs), listed(stored.outputs), nodes, _text(stored.name))
        for tensor in set(tensors).difference(graph.inputs, graph.producers()):
            if 0 in (tensor.shape or ()):  # a constant without elements has no buffer to mark it
                tensor.data = np.empty(0, np.uint8)
        return graph

    def _node(self, stored: Any) -> Node:
        code = _pick(self._stored.operatorCodes or [], stored.opcodeIndex, "operator code")
        node = Node(OPERATORS.name(max(code.builtinCode, code.deprecatedBuiltinCode)), [], [])
        node.version = code.version
        node.extras = _extras(stored, "mutatingVariableInputs", "customOptionsFormat")
        if node.op == "CUSTOM":
            node.custom_code = _text(code.customCode)
        if table := stored.builtinOptions or stored.builtinOptions2:
            node.options_table = type(table).__name__.removesuffix("T")
            node.options = options_from_table(table)
        if stored.largeCustomOptionsOffset > 1:
            span = stored.largeCustomOptionsOffset, stored.largeCustomOptionsSize
            node.custom_options = self._trailing_bytes(*span).tobytes()
        elif stored.customOptions is not None:
            node.custom_options = stored.customOptions.tobytes()
        for callee in node.callees:
            _pick(self._stored.subgraphs, callee, "subgraph")
        return node

    @staticmethod
    def _signature(stored: Any, graphs: list[Graph], tensors: list[list[Tensor]]) -> Signature:
        index = stored.subgraphIndex
        graph = _pick(graphs, index, "subgraph")
        edges = {*graph.inputs, *graph.outputs}

        def named(entries: list[Any] | None) -> dict[str, Tensor]:
            found = {
                _text(each.name): _pick(tensors[index], each.tensorIndex, "tensor") for each in entries or []
            }
            if not edges.issuperset(found.values()):
                raise _DamageError("a signature names a tensor that is no input or output of its subgraph")
            return found

        return Signature(_text(stored.signatureKey), index, named(stored.inputs), named(stored.outputs))
