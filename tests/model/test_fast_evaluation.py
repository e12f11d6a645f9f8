"""The rewritten graphs must give what LiteRT gives for the file as it is."""

import numpy as np
import pytest
from model.graphs import random_model, reference
from model.policies import FEATURES, observations, write_inlining_policy

from suboz import GraphBuilder, ModelEvaluator, TensorSpec, read_interface
from suboz.model.batching import with_free_batch
from suboz.model.binding import match_specs
from suboz.model.litert import Kernel
from suboz.model.packing import pack_inputs
from suboz.model.quantize import quantize_model
from suboz.model.reader import read_model
from suboz.model.tflite import TfliteModel
from suboz.model.writer import serialize_model


def assert_same_as_litert(model, columns, rows, order=reversed):
    """`columns` goes by input name. The specs are bound in another order than the model's own."""
    inputs, outputs = read_interface(model)
    zeros = {spec.name: np.zeros((rows, *spec.shape), spec.dtype) for spec in inputs}
    columns = zeros | columns
    kernel = Kernel(serialize_model(model), [spec.shape for spec in inputs])
    expected = [kernel.run([columns[spec.name][row] for spec in inputs]) for row in range(rows)]
    specs = list(order(inputs))
    evaluator, singles = ModelEvaluator(model, specs, outputs), []
    for row in range(rows):
        evaluator.input_bytes[:] = b"".join(columns[spec.name][row].tobytes() for spec in specs)
        singles.append(evaluator.evaluate())
    batch = ModelEvaluator(model, specs, outputs).evaluate_batch([columns[spec.name] for spec in specs])
    for index in range(len(outputs)):
        wanted = [results[index] for results in expected]
        np.testing.assert_allclose([results[index] for results in singles], wanted, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(batch[index], wanted, rtol=1e-5, atol=1e-5)


def by_name(columns):
    return {spec.name: column for spec, column in zip(FEATURES, columns, strict=True)}


@pytest.mark.parametrize("options", [{}, {"with_z_score": True}, {"sampling": True}], ids=str)
def test_policies(tmp_path, options):
    rng = np.random.default_rng(3)
    write_inlining_policy(tmp_path, observations(rng, 3000), **options)
    assert_same_as_litert(read_model(tmp_path), by_name(observations(rng, 341)), 341)


def test_a_quantised_policy(policy):
    columns = by_name(observations(np.random.default_rng(4), 200))
    unused = {f"action_{name}": np.zeros(200) for name in ("discount", "reward", "step_type")}
    assert_same_as_litert(quantize_model(read_model(policy), columns | unused).model, columns, 200)


def test_a_policy_becomes_one_input_and_a_few_batched_ops(policy):
    source = TfliteModel.read(policy)
    feeds, _, _ = match_specs(source, FEATURES, [])
    graph, packed_feeds = pack_inputs(source.model.graphs[0], feeds)
    assert len(packed_feeds) == 1 and len(graph.nodes) < 30 < 200 < len(source.model.graphs[0].nodes)
    assert with_free_batch(graph).inputs[0].shape == (None, 38)


@pytest.mark.parametrize("seed", range(12))
def test_values_at_boundaries_and_extremes_with_mixed_types(seed):
    rng, builder = np.random.default_rng(seed), GraphBuilder()
    columns, parts = {}, []
    for index in range(6):
        dtype = [np.int64, np.int32, np.float32][rng.integers(3)]
        column = builder.reshape(builder.input(TensorSpec(f"f{index}", dtype, [1])), [1, 1])
        spread = rng.choice([3, 1000, 2**25])
        boundaries = np.sort(np.float32(rng.integers(-spread, spread, rng.integers(1, 20)) / 2))
        odd = [np.nan, np.inf, -np.inf] if dtype is np.float32 else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        near = (boundaries.astype(np.float64)[:, None] + [-1, 0, 1]).ravel().astype(dtype)
        columns[f"f{index}"] = rng.choice(np.concatenate([near, np.array(odd, dtype)]), (70, 1))
        bucket = builder.cast(builder.op("BUCKETIZE", column, boundaries=boundaries), np.float32)
        parts += [bucket, builder.op("SQUARE", bucket), builder.cast(column, np.float32)][
            : rng.integers(1, 4)
        ]
    joined = builder.concatenate([parts[i] for i in rng.integers(0, len(parts), 12)])
    assert_same_as_litert(builder.model({"all": joined, "one": parts[0]}), columns, 70)


def test_packing_plain_features_of_several_sizes():
    rng, builder = np.random.default_rng(0), GraphBuilder()
    specs = [TensorSpec(f"f{i}", [np.float32, np.int64, np.int8][i % 3], [1, 1 + i % 4]) for i in range(7)]
    joined = builder.concatenate([builder.cast(builder.input(spec), np.float32) for spec in specs])
    model = builder.model({"y": builder.dense(joined, rng.normal(size=(joined.shape[1], 2)), [0, 1], "TANH")})
    columns = {spec.name: rng.uniform(-2, 2, (21, *spec.shape)).astype(spec.dtype) for spec in specs}
    assert_same_as_litert(model, columns, 21)


@pytest.mark.parametrize(
    "mix",
    [
        lambda b, x: b.op("SUB", x, b.op("MEAN", x, [0], keep_dims=True)),
        lambda b, x: b.op("CUMSUM", x, 0),
        lambda b, x: b.op("ADD", x, b.op("SUM", x, [1])),
        lambda b, x: b.op("GATHER", x, [0]),
        lambda b, x: b.op("SOFTMAX", b.op("SUM", x, [1]), beta=1.0),
    ],
)
def test_ops_across_the_first_axis_never_mix_rows(mix):
    builder = GraphBuilder()
    model = builder.model({"y": mix(builder, builder.input(TensorSpec("x", np.float32, [1, 4])))})
    assert_same_as_litert(model, {"x": np.arange(16, dtype=np.float32).reshape(4, 1, 4)}, 4)


@pytest.mark.parametrize("seed", range(40))
def test_batches_of_random_graphs(seed):
    model, rng = random_model(seed, steps=3, first_size=1), np.random.default_rng(seed)
    inputs, outputs = read_interface(model)
    columns = [rng.normal(size=(5, *spec.shape)).astype(np.float32) for spec in inputs]
    results = ModelEvaluator(model, inputs, outputs).evaluate_batch(columns)
    for row in range(5):
        _, expected = reference(serialize_model(model), [column[row] for column in columns])
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_allclose(result[row], value, rtol=1e-3, atol=1e-3)
