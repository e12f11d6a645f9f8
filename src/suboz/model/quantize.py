"""Post-training quantisation. LiteRT's own calibrator and quantiser do the arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from suboz.errors import SubozError
from suboz.model.binding import describe, name_and_port, spec_of
from suboz.model.check import require_sound
from suboz.model.evaluator import ModelEvaluator, checked_column, read_interface
from suboz.model.graph import NUMPY_TYPES, Array, Graph, Model, Node, Tensor
from suboz.model.litert import FAILURES, failure, without_chatter
from suboz.model.reader import parse_model
from suboz.model.writer import serialize_model

EDGE_TYPES = {"int8": ("float32", "int8", "uint8"), "int16": ("float32", "int16")}


@dataclass(frozen=True)
class QuantizeSettings:
    activations: str = "int8"  # weights are int8 either way
    input_type: str = "float32"
    output_type: str = "float32"
    allow_float: bool = True  # keep in float32 the ops that have no integer kernel
    most_samples: int = 5000  # for calibration, evenly spaced; the comparison uses every row

    def __post_init__(self) -> None:
        if self.activations not in EDGE_TYPES:
            raise SubozError(f"activations cannot be {self.activations}", fix="use int8 or int16")
        allowed = EDGE_TYPES[self.activations]
        for edge in (self.input_type, self.output_type):
            if edge not in allowed:
                raise SubozError(
                    f"an {self.activations} model cannot have {edge} at its edges",
                    fix=f"use {' or '.join(allowed)}",
                )
        if self.most_samples < 1:
            raise SubozError(f"cannot calibrate on {self.most_samples} samples", fix="use at least 1")


class OutputChange(NamedTuple):
    name: str
    # Rows with another decision: another integer, or another largest among floats. None for a lone float.
    changed: int | None
    largest_error: float


class Quantized(NamedTuple):
    model: Model
    rows: int
    changes: list[OutputChange]
    warnings: list[str]


def quantize_model(
    model: Model, samples: Mapping[str, Array], settings: QuantizeSettings | None = None
) -> Quantized:
    """`samples` has an array for each input, by its name without the port, with one row per sample."""
    settings = settings or QuantizeSettings()
    require_sound(model)
    _require_float_model(model)
    columns = _columns(model.graphs[0].inputs, samples)
    quantized = _calibrate_and_quantize(model, columns, settings)
    changes = _compare(model, quantized, columns)
    warnings = set_edge_types(quantized, settings.input_type, settings.output_type)
    return Quantized(quantized, len(columns[0]), changes, warnings)


def _require_float_model(model: Model) -> None:
    tensors = [tensor for graph in model.graphs for tensor in graph.tensors()]
    if any(tensor.quantization for tensor in tensors):
        raise SubozError("the model is quantised already", fix="start from its float32 original")
    if len(model.graphs) > 1:
        raise SubozError(
            f"the model has {len(model.graphs)} subgraphs, but samples can calibrate only one",
            fix="export it with one signature and no control flow",
        )


def _columns(inputs: Sequence[Tensor], samples: Mapping[str, Array]) -> list[Array]:
    if missing := [describe(tensor) for tensor in inputs if name_and_port(tensor)[0] not in samples]:
        raise SubozError(
            f"the samples have no values for {', '.join(missing)}",
            fix="use a log of the decision that this model makes",
        )
    specs = list(map(spec_of, inputs))
    columns = [
        checked_column(np.asarray(samples[spec.name]), spec).astype(spec.dtype, copy=False) for spec in specs
    ]
    if len({len(column) for column in columns}) != 1 or not len(columns[0]):
        raise SubozError(
            "there are no samples, or not as many for every input", fix="use a log with some steps in it"
        )
    return columns


def _finite(column: Array) -> Array:
    """LLVM sends infinite and NaN spill weights, which would leave no precision for other values."""
    if column.dtype.kind != "f":
        return column
    finite = column[np.isfinite(column)]
    low, high = finite.min(initial=0), finite.max(initial=0)
    return np.nan_to_num(column, nan=high, posinf=high, neginf=low)


def _calibrate_and_quantize(model: Model, columns: Sequence[Array], settings: QuantizeSettings) -> Model:
    from ai_edge_litert._pywrap_tensorflow_lite_calibration_wrapper import (
        AddIntermediateTensors,
        CalibrationWrapper,
    )

    count = len(columns[0])
    rows = np.linspace(0, count - 1, min(count, settings.most_samples)).round().astype(int)
    chosen = [
        _finite(column[rows]).view(NUMPY_TYPES[tensor.dtype])
        for column, tensor in zip(columns, model.graphs[0].inputs, strict=True)
    ]
    content = serialize_model(model)
    edge, activation = np.dtype(np.float32).num, np.dtype(settings.activations).num
    bias = np.dtype(np.int32 if settings.activations == "int8" else np.int64).num
    try:
        with without_chatter():
            content = AddIntermediateTensors(content)  # where the calibrator records the inside of an LSTM
            calibrator = CalibrationWrapper(content, [], [])
            calibrator.Prepare()
            for row in range(len(rows)):
                calibrator.FeedTensor([column[row, ...] for column in chosen])
            # The last two switches would turn off per-channel scales, for convolutions and dense layers.
            quantized = calibrator.QuantizeModel(
                edge, edge, settings.allow_float, activation, bias, False, False
            )
    except FAILURES as error:
        cure = "run `suboz model check` on it" if settings.allow_float else "allow ops to stay in float32"
        raise SubozError(failure("quantise the model", error).cause, cure) from error
    return parse_model(quantized)


def _compare(before: Model, after: Model, columns: Sequence[Array]) -> list[OutputChange]:
    interface = read_interface(before)
    old, new = (ModelEvaluator(model, *interface).evaluate_batch(columns) for model in (before, after))
    changes = []
    for tensor, expected, actual in zip(before.graphs[0].outputs, old, new, strict=True):
        expected, actual = expected.reshape(len(expected), -1), actual.reshape(len(actual), -1)
        changed = None
        if expected.dtype.kind != "f":
            changed = int(np.sum((expected != actual).any(axis=1)))
        elif expected.shape[1] > 1:
            changed = int(np.sum(expected.argmax(axis=1) != actual.argmax(axis=1)))
        with np.errstate(invalid="ignore"):
            errors = np.abs(expected.astype(np.float64) - actual)
        changes.append(OutputChange(tensor.name, changed, float(np.nanmax(errors, initial=0))))
    return changes


def set_edge_types(model: Model, input_type: str, output_type: str) -> list[str]:
    """Give a quantised model integer inputs or outputs, in place. Warns of each one left alone."""
    graph, kept = model.graphs[0], []
    readers: dict[Tensor, list[Node]] = {}
    for node in graph.nodes:
        for tensor in node.operands:
            readers.setdefault(tensor, []).append(node)
    producers = graph.producers()
    for tensor in list(graph.inputs) if input_type != "float32" else []:
        users = readers.get(tensor, [])
        if [node.op for node in users] == ["QUANTIZE"] and tensor not in graph.outputs:
            _retype_edge(model, graph, tensor, users[0], users[0].outputs[0], input_type)
        else:
            kept.append(f"input {describe(tensor)} keeps its type: it does not feed a QUANTIZE alone")
    for tensor in list(graph.outputs) if output_type != "float32" else []:
        last = producers.get(tensor)
        inner = last.operands[0] if last and last.op == "DEQUANTIZE" else None
        if last and inner and inner.quantization and tensor not in readers and inner not in graph.inputs:
            _retype_edge(model, graph, tensor, last, inner, output_type)
        else:
            kept.append(f"output {describe(tensor)} keeps its type: it does not come from a DEQUANTIZE alone")
    return kept


def _retype_edge(model: Model, graph: Graph, edge: Tensor, node: Node, inner: Tensor, dtype: str) -> None:
    if dtype == "uint8" and inner.quantization:
        shifted = tuple(zero_point + 128 for zero_point in inner.quantization.zero_points)
        edge.dtype, edge.quantization = "UINT8", replace(inner.quantization, zero_points=shifted)
        node.op, node.version, node.options, node.options_table = "QUANTIZE", 1, {}, None
        return
    graph.nodes.remove(node)
    inner.name = edge.name
    graph.inputs = [inner if tensor is edge else tensor for tensor in graph.inputs]
    graph.outputs = [inner if tensor is edge else tensor for tensor in graph.outputs]
    for signature in model.signatures:
        for named in (signature.inputs, signature.outputs):
            named.update({key: inner for key, tensor in named.items() if tensor is edge})
