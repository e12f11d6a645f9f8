"""One row for each builtin op. Printing, inference, folding, batching and the builder all read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from suboz.model.graph import Node
from suboz.model.ops import arithmetic, control, layers, layout, rows
from suboz.model.ops.facts import Fact, Site
from suboz.model.schema import default_options


@dataclass(frozen=True, slots=True)
class OpRule:
    signature: str  # operand names; `?` marks an optional one and `*` any number
    infer: Callable[[Site], Fact | list[Fact]]
    options_table: str | None = None
    batch: Callable[[Node], Node | None] | None = None
    pure: bool = True  # the results depend on the operands alone, and nothing else happens
    needs_result: bool = True

    @property
    def names(self) -> list[str]:
        return [word.rstrip("?*") for word in self.signature.split()]

    def arity_fault(self, node: Node) -> str | None:
        """What is wrong with the node's operands and results before any type is looked at."""
        words, given = self.signature.split(), node.inputs
        if self.signature.endswith("*"):
            words = list(map(self.operand_name, range(max(len(given), len(words) - 1))))
        if len(given) > len(words):
            return f"the node has {len(given)} operands, but the op takes {len(words)}"
        for word, tensor in zip_longest(words, given):
            if tensor is None and not word.endswith("?"):
                return f"the op needs the operand {word}, but the node omits it"
        return (
            "the op has a result, but the node has none" if self.needs_result and not node.outputs else None
        )

    def operand_name(self, index: int) -> str:
        names = self.names
        if self.signature.endswith("*") and index >= len(names) - 1:
            return f"{names[-1]}_{index - len(names) + 1}"
        return names[index] if index < len(names) else f"arg{index}"


def _unary(table: str | None = None) -> OpRule:
    return OpRule("input", arithmetic.unary, table, rows.elementwise)


def _binary(table: str | None = None) -> OpRule:
    return OpRule("x y", arithmetic.binary, table, rows.elementwise)


def _each(ops: str, rule: OpRule) -> dict[str, OpRule]:
    return dict.fromkeys(ops.split(), rule)


_LSTM_OPERANDS = """
    input input_to_input_weights? input_to_forget_weights input_to_cell_weights input_to_output_weights
    recurrent_to_input_weights? recurrent_to_forget_weights? recurrent_to_cell_weights?
    recurrent_to_output_weights? cell_to_input_weights? cell_to_forget_weights? cell_to_output_weights?
    input_gate_bias? forget_gate_bias? cell_bias? output_gate_bias? projection_weights? projection_bias?
    output_state? cell_state? input_norm? forget_norm? cell_norm? output_norm?"""

OPS: Mapping[str, OpRule] = {
    **_each("ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGICAL_NOT LOGISTIC NEG RELU RELU6", _unary()),
    **_each("RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH ZEROS_LIKE", _unary()),
    "GELU": _unary("GeluOptions"),
    "LEAKY_RELU": _unary("LeakyReluOptions"),
    "CAST": OpRule("input", arithmetic.conversion, None, rows.elementwise),
    **_each("QUANTIZE DEQUANTIZE", OpRule("input", arithmetic.conversion, None, rows.elementwise)),
    "BUCKETIZE": OpRule("input", arithmetic.bucketize, "BucketizeOptions", rows.elementwise),
    "FAKE_QUANT": OpRule("input", arithmetic.fake_quant, "FakeQuantOptions", rows.elementwise),
    "ADD": _binary("AddOptions"),
    "SUB": _binary("SubOptions"),
    "MUL": _binary("MulOptions"),
    "DIV": _binary("DivOptions"),
    **_each("FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM", _binary()),
    **_each("POW PRELU SQUARED_DIFFERENCE", _binary()),
    **_each(
        "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL",
        OpRule("x y", arithmetic.comparison, None, rows.elementwise),
    ),
    "SELECT": OpRule("condition x y", arithmetic.select),
    "SELECT_V2": OpRule("condition x y", arithmetic.select, None, rows.elementwise),
    **_each(
        "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
        OpRule("input axes", arithmetic.reduction, "ReducerOptions", rows.along_operand),
    ),
    "ARG_MAX": OpRule("input axis", arithmetic.arg_extreme, "ArgMaxOptions", rows.along_operand),
    "ARG_MIN": OpRule("input axis", arithmetic.arg_extreme, "ArgMinOptions", rows.along_operand),
    "CUMSUM": OpRule("input axis", arithmetic.cumulative, "CumsumOptions", rows.along_operand),
    "MULTINOMIAL": OpRule("logits num_samples", arithmetic.multinomial, "RandomOptions", pure=False),
    "SHAPE": OpRule("input", layout.shape_of, "ShapeOptions"),
    "RESHAPE": OpRule("input shape?", layout.reshape, "ReshapeOptions", rows.reshaping),
    "EXPAND_DIMS": OpRule("input axis", layout.expand_dims, None, rows.reshaping),
    "SQUEEZE": OpRule("input", layout.squeeze, "SqueezeOptions", rows.reshaping),
    "TRANSPOSE": OpRule("input perm", layout.transpose),
    "SLICE": OpRule("input begin size", layout.slice_, None, rows.slicing),
    "STABLEHLO_DYNAMIC_SLICE": OpRule("input start*", layout.dynamic_slice, "StablehloDynamicSliceOptions"),
    "STRIDED_SLICE": OpRule(
        "input begin end strides", layout.strided_slice, "StridedSliceOptions", rows.strided_slicing
    ),
    "CONCATENATION": OpRule("values*", layout.concatenation, "ConcatenationOptions", rows.joining),
    "PACK": OpRule("values*", layout.pack, "PackOptions", rows.joining),
    "UNPACK": OpRule("input", layout.unpack, "UnpackOptions"),
    "SPLIT": OpRule("axis input", layout.split, "SplitOptions"),
    "GATHER": OpRule("input indices", layout.gather, "GatherOptions", rows.gather),
    "ONE_HOT": OpRule("indices depth on off", layout.one_hot, "OneHotOptions", rows.one_hot),
    "REVERSE_V2": OpRule("input axes", arithmetic.unary, None, rows.along_operand),
    "TILE": OpRule("input multiples", layout.tile),
    **_each("PAD PADV2", OpRule("input paddings value?", layout.pad)),
    "MIRROR_PAD": OpRule("input paddings", layout.pad, "MirrorPadOptions"),
    "FILL": OpRule("shape value", layout.fill),
    "BROADCAST_TO": OpRule("input shape", layout.broadcast_to),
    "SOFTMAX": OpRule("input", arithmetic.unary, "SoftmaxOptions", rows.layer),
    "LOG_SOFTMAX": OpRule("input", arithmetic.unary, None, rows.layer),
    "L2_NORMALIZATION": OpRule("input", arithmetic.unary, "L2NormOptions", rows.layer),
    "FULLY_CONNECTED": OpRule(
        "input weights bias?", layers.fully_connected, "FullyConnectedOptions", rows.layer
    ),
    "BATCH_MATMUL": OpRule("x y", layers.batch_matmul, "BatchMatMulOptions"),
    "CONV_2D": OpRule("input filter bias?", layers.convolution, "Conv2DOptions", rows.layer),
    "DEPTHWISE_CONV_2D": OpRule(
        "input filter bias?", layers.depthwise_convolution, "DepthwiseConv2DOptions", rows.layer
    ),
    **_each(
        "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", OpRule("input", layers.pool, "Pool2DOptions", rows.layer)
    ),
    "SVDF": OpRule("input feature_weights time_weights bias? state", layers.svdf, "SVDFOptions", pure=False),
    "LSTM": OpRule(_LSTM_OPERANDS, layers.lstm, "LSTMOptions", pure=False),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": OpRule(
        _LSTM_OPERANDS, layers.sequence_lstm, "UnidirectionalSequenceLSTMOptions", pure=False
    ),
    "IF": OpRule("condition arguments*", control.if_, "IfOptions", pure=False, needs_result=False),
    "WHILE": OpRule("values*", control.while_, "WhileOptions", pure=False, needs_result=False),
    "CALL_ONCE": OpRule("", control.call_once, "CallOnceOptions", pure=False, needs_result=False),
    "VAR_HANDLE": OpRule("", control.var_handle, "VarHandleOptions", pure=False),
    "ASSIGN_VARIABLE": OpRule("resource value", control.assign_variable, pure=False, needs_result=False),
    "READ_VARIABLE": OpRule("resource", control.read_variable, pure=False),
}


def options_of(node: Node) -> dict[str, Any]:
    """The options of a node whose op is in the table, with the schema's defaults for those it lacks."""
    return {**default_options(OPS[node.op].options_table), **node.options}


def is_pure(node: Node) -> bool:
    return node.op in OPS and OPS[node.op].pure and not any(tensor.is_variable for tensor in node.operands)
