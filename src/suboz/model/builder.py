"""Building a graph op by op, and saving it as a policy folder that LLVM loads."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from suboz.errors import SubozError
from suboz.model.graph import (
    NUMPY_TYPES,
    Graph,
    Model,
    Node,
    Signature,
    Tensor,
    format_shape,
    is_static,
    type_name,
)
from suboz.model.inference import infer_node
from suboz.model.ops.facts import Fact, OpFault
from suboz.model.ops.table import OPS
from suboz.model.output_specs import OutputSpec, require_loggable, write_output_specs
from suboz.model.schema import ENUM_OPTIONS, default_options
from suboz.model.writer import MODEL_FILE_NAME, create_folder, write_model
from suboz.tensors import TensorSpec

OUTPUT_NAME = "StatefulPartitionedCall"  # what TensorFlow's exporter calls every output
_OPS_WITH_CHOSEN_TYPE = ("CAST", "DEQUANTIZE", "MULTINOMIAL", "QUANTIZE")


class GraphBuilder:
    """Each op is checked as it is added, and its result gets its type and shape from the op table."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.nodes: list[Node] = []

    def input(self, spec: TensorSpec) -> Tensor:
        name = f"{spec.name}:{spec.port}"
        if any(tensor.name == name for tensor in self.inputs):
            raise SubozError(f"the graph already has an input {name!r}", fix="reuse the tensor it returned")
        self.inputs.append(Tensor(name, type_name(spec.dtype), spec.shape))
        return self.inputs[-1]

    def op(
        self, op: str, *operands: Tensor | ArrayLike | None, dtype: DTypeLike | None = None, **options: Any
    ) -> Tensor:
        """Add a builtin op that has one result. Options have their names from the TFLite schema.

        An operand that is no `Tensor` becomes a constant: an array keeps its type, and Python numbers become
        int32 or float32. `dtype` is the result's type, for ops such as CAST.
        """
        _check_request(op, options)
        inputs = list(map(_as_tensor, operands))
        if dtype is None and op in _OPS_WITH_CHOSEN_TYPE:
            raise SubozError(f"{op} needs to be told its result's type", fix="pass dtype=")
        assumed = next((tensor.dtype for tensor in inputs if tensor), "FLOAT32")
        result = Tensor(
            f"{op.lower()}_{len(self.nodes)}", assumed if dtype is None else type_name(dtype), None
        )
        node = Node(op, inputs, [result], options, OPS[op].options_table)
        try:
            (fact,) = infer_node(
                node, [Fact.of(tensor) if tensor else None for tensor in inputs], _no_subgraphs, {}
            )
        except OpFault as fault:
            raise SubozError(f"cannot add {op}: {fault}", fix="change its operands or options") from None
        result.dtype, result.shape = fact.dtype, fact.shape
        self.nodes.append(node)
        return result

    def cast(self, tensor: Tensor, dtype: DTypeLike) -> Tensor:
        return tensor if tensor.dtype == type_name(dtype) else self.op("CAST", tensor, dtype=dtype)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        return self.op("RESHAPE", tensor, np.array(shape, np.int32))

    def concatenate(self, tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
        return tensors[0] if len(tensors) == 1 else self.op("CONCATENATION", *tensors, axis=axis)

    def dense(self, tensor: Tensor, weights: ArrayLike, bias: ArrayLike, activation: str = "NONE") -> Tensor:
        """`tensor @ weights + bias` in float32. `activation` is NONE, RELU, RELU6 or another unary op."""
        matrix = np.asarray(weights, np.float32)
        if matrix.ndim != 2 or tensor.allocated_shape[-1:] != matrix.shape[:1]:
            raise SubozError(
                f"a tensor of shape {format_shape(tensor.shape)} cannot be multiplied by weights of shape "
                f"{format_shape(matrix.shape)}",
                fix="give weights of shape [inputs, outputs]",
            )
        fused = activation in ("NONE", "RELU", "RELU6")
        result = self.op(
            "FULLY_CONNECTED",
            tensor,
            matrix.T,
            np.asarray(bias, np.float32),
            fused_activation_function=activation if fused else "NONE",
            keep_num_dims=len(tensor.allocated_shape) > 2,
        )
        return result if fused else self.op(activation, result)

    def model(self, outputs: Mapping[str, Tensor]) -> Model:
        """The graph so far. Output number n is the tensor `StatefulPartitionedCall:n`."""
        computed = {tensor for node in self.nodes for tensor in node.outputs}
        results: dict[str, Tensor] = {}
        for key, tensor in outputs.items():
            if tensor not in computed or tensor in results.values():  # each output needs a name of its own
                tensor = self.op("RESHAPE", tensor, np.array(tensor.allocated_shape, np.int32))
            results[key] = tensor
        graph = Graph(self.inputs, list(results.values()), self.nodes, "main")
        arguments = {tensor.name.removesuffix(":0"): tensor for tensor in self.inputs}
        model = Model([graph], [Signature("serving_default", 0, arguments, results)]).copy()
        for port, tensor in enumerate(model.graphs[0].outputs):
            tensor.name = f"{OUTPUT_NAME}:{port}"
        return model

    def save(self, folder: str | os.PathLike[str], outputs: Mapping[str, Tensor]) -> list[OutputSpec]:
        """Write `model.tflite` and `output_spec.json`. `outputs` is by logging name, the decision first."""
        specs = [
            OutputSpec(_output_spec(name, outputs[name], port), name) for port, name in enumerate(outputs)
        ]
        if not specs:
            raise SubozError("a policy needs an output", fix="pass the decision under its logging name")
        model = self.model(outputs)
        create_folder(folder)
        write_model(model, os.path.join(folder, MODEL_FILE_NAME))
        write_output_specs(specs, folder)
        return specs


def _output_spec(name: str, tensor: Tensor, port: int) -> TensorSpec:
    if not is_static(tensor.shape):
        raise SubozError(f"the size of output {name!r} depends on data", fix="reshape it to a fixed size")
    spec = TensorSpec(name, NUMPY_TYPES[tensor.dtype], tensor.shape, port)
    require_loggable(spec)
    return spec.renamed(OUTPUT_NAME)


def _check_request(op: str, options: Mapping[str, Any]) -> None:
    if op not in OPS:
        raise SubozError(f"the builder has no op {op!r}", fix=f"use one of {', '.join(sorted(OPS))}")
    allowed = default_options(OPS[op].options_table)
    for name, value in options.items():
        if name not in allowed:
            raise SubozError(
                f"{op} has no option {name!r}", fix=f"its options are: {', '.join(allowed) or 'none'}"
            )
        if name in ENUM_OPTIONS and value not in ENUM_OPTIONS[name]:
            raise SubozError(f"{name} cannot be {value!r}", fix=f"use one of {', '.join(ENUM_OPTIONS[name])}")


def _as_tensor(operand: Tensor | ArrayLike | None) -> Tensor | None:
    if operand is None or isinstance(operand, Tensor):
        return operand
    if isinstance(operand, np.ndarray | np.generic):
        return Tensor.constant(operand)
    narrow = {"i": np.int32, "f": np.float32}.get(np.asarray(operand).dtype.kind)
    return Tensor.constant(operand, narrow)


def _no_subgraphs(index: int, arguments: Sequence[Fact]) -> list[Fact]:
    raise OpFault(f"it runs subgraph {index}, but the builder makes one graph only")
