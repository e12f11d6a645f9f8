import numpy as np
import pytest
from model.graphs import ops_of, reference

from suboz import GraphBuilder, SubozError, TensorSpec
from suboz.model.check import check_model
from suboz.model.quantize import QuantizeSettings, quantize_model
from suboz.model.writer import serialize_model

SAMPLES = {"x": np.random.default_rng(0).normal(size=(300, 1, 8)).astype(np.float32), "count": np.arange(300)}


def network(last_op="TANH"):
    rng, builder = np.random.default_rng(1), GraphBuilder()
    x = builder.input(TensorSpec("x", np.float32, [1, 8]))
    builder.input(TensorSpec("count", np.int64, [1]))
    hidden = builder.dense(x, rng.normal(0, 0.3, (8, 16)), np.zeros(16), "RELU")
    scores = builder.dense(hidden, rng.normal(0, 0.3, (16, 3)), np.zeros(3), last_op)
    return builder.model({"choice": builder.op("ARG_MAX", scores, -1, output_type="INT64"), "scores": scores})


def outputs_of(model, row):
    """Real-valued outputs for a sample, converting at the edges by the parameters that the file gives."""
    graph, x = model.graphs[0], SAMPLES["x"][row]
    if found := graph.inputs[0].quantization:
        dtype = graph.inputs[0].dtype.lower()
        x = np.clip(
            np.round(x / found.scales[0]) + found.zero_points[0], np.iinfo(dtype).min, np.iinfo(dtype).max
        )
        x = x.astype(dtype)
    choice, scores = reference(serialize_model(model), [x, np.zeros(1, np.int64)])[1]
    if found := graph.outputs[1].quantization:
        scores = (scores.astype(float) - found.zero_points[0]) * found.scales[0]
    return choice, scores


@pytest.mark.parametrize(
    ("activations", "edge", "first", "last"),
    [
        ("int8", "float32", "QUANTIZE", "DEQUANTIZE"),
        ("int8", "int8", "FULLY_CONNECTED", "TANH"),
        ("int8", "uint8", "QUANTIZE", "QUANTIZE"),
        ("int16", "int16", "FULLY_CONNECTED", "TANH"),
    ],
)
def test_edges(activations, edge, first, last):
    original = network()
    model, _, _, warnings = quantize_model(original, SAMPLES, QuantizeSettings(activations, edge, edge))
    graph, (signature,) = model.graphs[0], model.signatures
    assert [(each.name, each.dtype) for each in graph.inputs] == [("x:0", edge.upper()), ("count:0", "INT64")]
    assert (graph.outputs[1].name, graph.outputs[1].dtype) == ("StatefulPartitionedCall:1", edge.upper())
    assert (signature.inputs["x"], signature.outputs["scores"]) == (graph.inputs[0], graph.outputs[1])
    assert (ops_of(model)[0], graph.producers()[graph.outputs[1]].op) == (first, last)
    assert len(warnings) == (0 if edge == "float32" else 2)
    assert check_model(model).faults == []
    for row in range(5):
        np.testing.assert_allclose(outputs_of(model, row)[1], outputs_of(original, row)[1], atol=0.06)


def test_changed_decisions_are_counted():
    original = network()
    coarse = SAMPLES | {"x": np.concatenate([SAMPLES["x"][:60], SAMPLES["x"][:1] * 60])}
    result = quantize_model(original, coarse | {"count": np.arange(61)})
    changed = sum(outputs_of(result.model, row)[0] != outputs_of(original, row)[0] for row in range(60))
    assert result.rows == 61 and changed > 0
    assert abs(result.changes[0].changed - changed) <= 2  # LiteRT's two int8 kernels round differently


def test_infinite_samples_do_not_spoil_the_scales():
    spoilt = SAMPLES["x"].copy()
    spoilt[0, 0, :2] = np.inf, np.nan
    model = quantize_model(network(), SAMPLES | {"x": spoilt}).model
    np.testing.assert_allclose(outputs_of(model, 1)[1], outputs_of(network(), 1)[1], atol=0.06)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: QuantizeSettings("int16", "uint8"), "int16 model cannot have uint8"),
        (lambda: QuantizeSettings("int8", output_type="int16"), "int8 model cannot have int16"),
        (lambda: quantize_model(network(), {"x": SAMPLES["x"]}), "no values for 'count:0'"),
        (lambda: quantize_model(network(), {key: rows[:0] for key, rows in SAMPLES.items()}), "no samples"),
        (lambda: quantize_model(quantize_model(network(), SAMPLES).model, SAMPLES), "quantised already"),
        (lambda: quantize_model(network("SIN"), SAMPLES, QuantizeSettings(allow_float=False)), "SIN"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(SubozError, match=message):
        attempt()
