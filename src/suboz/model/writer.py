"""Writing `.tflite` files the way LLVM's loader needs them: inputs first, constants aligned."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as generated

from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.model.graph import Array, Graph, Model, Node, Quantization, Signature, Tensor, is_static
from suboz.model.schema import (
    FILE_IDENTIFIER,
    LATER_OPTION_TABLES,
    OPERATORS,
    OPTION_TABLES,
    TYPES,
    options_to_table,
)

MODEL_FILE_NAME = "model.tflite"  # in a policy's folder
CONSTANT_ALIGNMENT = 16
_SCHEMA_VERSION = 3
_LARGEST_DEPRECATED_CODE = 127
# These describe tensors and nodes by their positions, which writing changes.
_POSITIONAL_METADATA = {"OfflineMemoryAllocation", "model_control_dependencies", "debug_metadata"}


def create_folder(folder: str | os.PathLike[str]) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise SubozError(f"cannot create {folder}: {error.strerror}", fix="name another folder") from error


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    write_atomically(path, serialize_model(model))


def serialize_model(model: Model) -> bytes:
    builder = flatbuffers.Builder(1 << 16)
    builder.Finish(_Writer().model(model).Pack(builder), FILE_IDENTIFIER)
    return bytes(builder.Output())


class _AlignedBuffer:
    """Stands in for the generated `BufferT`, which aligns to 4 bytes only."""

    def __init__(self, data: Array) -> None:
        self._data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(CONSTANT_ALIGNMENT, len(self._data))
        return _table("Buffer", data=self._data).Pack(builder)


def _table(kind: str, /, **fields: Any) -> Any:
    table = getattr(generated, f"{kind}T")()
    vars(table).update(fields)
    return table


def _raw(text: str | None) -> bytes | None:
    return text.encode(errors="surrogateescape") if text else None


def _quantization(quantization: Quantization) -> Any:
    return _table(
        "QuantizationParameters",
        scale=np.array(quantization.scales, np.float32),
        zeroPoint=np.array(quantization.zero_points, np.int64),
        quantizedDimension=quantization.axis,
        **quantization.extras,
    )


def _signature(signature: Signature, numbers: Mapping[Tensor, int]) -> Any:
    def entries(tensors: Mapping[str, Tensor]) -> list[Any]:
        return [_table("TensorMap", name=_raw(key), tensorIndex=numbers[t]) for key, t in tensors.items()]

    return _table(
        "SignatureDef",
        signatureKey=_raw(signature.key),
        subgraphIndex=signature.graph,
        inputs=entries(signature.inputs),
        outputs=entries(signature.outputs),
    )


class _Writer:
    def __init__(self) -> None:
        self._buffers: list[Any] = [_table("Buffer")]
        self._buffer_numbers: dict[int, int] = {}
        self._codes: dict[tuple[str, str | None, int], int] = {}

    def model(self, model: Model) -> Any:
        numbers = [{tensor: index for index, tensor in enumerate(graph.tensors())} for graph in model.graphs]
        graphs = list(map(self._graph, model.graphs, numbers))
        metadata = [
            _table("Metadata", name=_raw(name), buffer=self._buffer(np.frombuffer(data, np.uint8)))
            for name, data in model.metadata.items()
            if name not in _POSITIONAL_METADATA
        ]
        codes = [
            _table(
                "OperatorCode",
                builtinCode=OPERATORS.code(op),
                deprecatedBuiltinCode=min(OPERATORS.code(op), _LARGEST_DEPRECATED_CODE),
                customCode=_raw(custom_code),
                version=version,
            )
            for op, custom_code, version in self._codes
        ]
        return _table(
            "Model",
            version=_SCHEMA_VERSION,
            description=_raw(model.description),
            operatorCodes=codes,
            subgraphs=graphs,
            buffers=self._buffers,
            metadata=metadata,
            signatureDefs=[_signature(signature, numbers[signature.graph]) for signature in model.signatures],
            **model.extras,
        )

    def _buffer(self, data: Array | None) -> int:
        if data is None:
            return 0
        if id(data) not in self._buffer_numbers:  # tensors that shared their bytes still do
            self._buffer_numbers[id(data)] = len(self._buffers)
            self._buffers.append(_AlignedBuffer(data))
        return self._buffer_numbers[id(data)]

    def _graph(self, graph: Graph, numbers: Mapping[Tensor, int]) -> Any:
        def listed(tensors: Sequence[Tensor | None]) -> Array:
            return np.array([-1 if tensor is None else numbers[tensor] for tensor in tensors], np.int32)

        operators = list(map(self._operator, graph.nodes))
        for operator, node in zip(operators, graph.nodes, strict=True):
            operator.inputs, operator.outputs = listed(node.inputs), listed(node.outputs)
            operator.intermediates = listed(node.intermediates) if node.intermediates else None
        return _table(
            "SubGraph",
            name=_raw(graph.name),
            tensors=list(map(self._tensor, numbers)),
            inputs=listed(graph.inputs),
            outputs=listed(graph.outputs),
            operators=operators,
        )

    def _tensor(self, tensor: Tensor) -> Any:
        table = _table(
            "Tensor",
            name=_raw(tensor.name),
            type=TYPES.code(tensor.dtype),
            shape=np.array(tensor.allocated_shape, np.int32),
            hasRank=tensor.shape is not None,
            buffer=self._buffer(tensor.data),
            isVariable=tensor.is_variable,
            quantization=tensor.quantization and _quantization(tensor.quantization),
            **tensor.extras,
        )
        if tensor.shape and not is_static(tensor.shape):
            table.shapeSignature = [-1 if size is None else size for size in tensor.shape]
        return table

    def _operator(self, node: Node) -> Any:
        code = self._codes.setdefault((node.op, node.custom_code, node.version), len(self._codes))
        table = _table("Operator", opcodeIndex=code, **node.extras)
        if node.custom_options:
            table.customOptions = np.frombuffer(node.custom_options, np.uint8)
        if name := node.options_table:
            options = options_to_table(name, node.options)
            if name in OPTION_TABLES:
                table.builtinOptionsType, table.builtinOptions = OPTION_TABLES.code(name), options
            else:
                table.builtinOptions2Type, table.builtinOptions2 = LATER_OPTION_TABLES.code(name), options
        return table
