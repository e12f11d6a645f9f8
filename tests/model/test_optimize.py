import numpy as np
import pytest
from model.graphs import ints, node, one_op, ops_of, random_model, reference, reference_or_skip, tensor

from suboz import GraphBuilder, SubozError, TensorSpec
from suboz.model.check import check_model
from suboz.model.graph import Graph, Model, Node
from suboz.model.optimize import optimize_model
from suboz.model.reader import parse_model, read_model
from suboz.model.writer import serialize_model


def optimized_with_same_results(model, tolerance=1e-5):
    content = serialize_model(model)
    simpler, counts, _ = optimize_model(model)
    assert serialize_model(model) == content
    assert check_model(simpler).faults == []
    assert not optimize_model(simpler).counts
    for before, after in zip(reference(content)[1], reference(serialize_model(simpler))[1], strict=True):
        assert before.shape == after.shape
        if before.dtype.kind == "f":
            np.testing.assert_allclose(after, before, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_equal(after, before)
    return simpler, counts


def test_real_models_keep_their_results(real_model):
    reference_or_skip(real_model)
    optimized_with_same_results(read_model(real_model))


def test_random_graphs_keep_their_results():
    used = set()
    for seed in range(60):
        used |= set(optimized_with_same_results(random_model(seed), tolerance=1e-3)[1])
    assert used == {
        "shapes",
        "constants",
        "identities",
        "sliced-concatenations",
        "slice-sizes",
        "packs",
        "fake-quant",
        "dead",
    }


def built(make):
    builder = GraphBuilder()
    x, y = (builder.input(TensorSpec(name, np.float32, [2, 3])) for name in "xy")
    return builder.model({"result": builder.op("NEG", make(builder, x, y))})


@pytest.mark.parametrize(
    ("make", "remaining"),
    [
        (lambda b, x, y: b.op("RESHAPE", x, b.op("SHAPE", y, out_type="INT32")), []),
        (lambda b, x, y: b.op("SLICE", x, [0, 0], [-1, 3]), []),
        (lambda b, x, y: b.op("TRANSPOSE", x, [0, 1]), []),
        (lambda b, x, y: b.op("TRANSPOSE", x, [1, 0]), ["TRANSPOSE"]),
        (lambda b, x, y: b.reshape(b.reshape(x, [6]), [3, 2]), ["RESHAPE"]),
        (lambda b, x, y: b.op("ADD", x, b.op("RESHAPE", b.op("SQRT", [[1.0], [4.0], [9.0]]), [3])), ["ADD"]),
        (lambda b, x, y: b.op("TILE", [1.0], [5000]), ["TILE"]),
        (lambda b, x, y: b.op("SLICE", b.concatenate([x, y]), [0, 3], [2, 3]), []),
        (lambda b, x, y: b.op("PACK", x, y, values_count=2, axis=1), ["EXPAND_DIMS"] * 2 + ["CONCATENATION"]),
    ],
)
def test_what_remains(make, remaining):
    assert ops_of(optimized_with_same_results(built(make))[0]) == [*remaining, "NEG"]


@pytest.mark.parametrize(("is_shared", "operands"), [(False, 2), (True, 3)])
def test_a_slice_narrows_a_concatenation_that_has_no_other_user(is_shared, operands):
    def make(b, x, y):
        whole = b.concatenate([x, y, x])
        part = b.op("SLICE", whole, [0, 4], [2, 4])
        return b.concatenate([part, b.op("ABS", whole)]) if is_shared else part

    simpler, _ = optimized_with_same_results(built(make))
    assert len(simpler.graphs[0].nodes[0].inputs) == operands


@pytest.mark.parametrize(("index", "remaining"), [(1, []), (0, ["SHAPE", "GATHER"])])
def test_one_known_dimension_folds_although_the_shape_does_not(index, remaining):
    x, shape, size = tensor([None, 7]), tensor([2], "INT32"), tensor([1], "INT32")
    nodes = [node("SHAPE", [x], [shape], out_type="INT32"), node("GATHER", [shape, ints(index)], [size])]
    simpler, _ = optimized_with_same_results(Model([Graph([x], [size], nodes)]))
    assert ops_of(simpler) == remaining


def test_slices_lower_to_dynamic_slices_on_request():
    model = one_op("SLICE", tensor([4, 5]), ints(1, 2), ints(2, -1))
    lowered = parse_model(serialize_model(optimize_model(model, ["dynamic-slices"]).model))
    assert ops_of(lowered) == ["UNPACK", "STABLEHLO_DYNAMIC_SLICE"]
    assert lowered.graphs[0].nodes[1].options["slice_sizes"].tolist() == [2, 3]
    unknown_begin = one_op("SLICE", tensor([4]), tensor([1], "INT32"), ints(-1))
    assert ops_of(optimize_model(unknown_begin, ["dynamic-slices"]).model) == ["SLICE"]


@pytest.mark.parametrize(
    ("low", "high", "bits", "narrow", "values", "expected"),
    [
        (-0.5, 2.5, 4, False, [2.579, -0.6, 2.6], [2.4, -0.6, 2.4]),
        (-1, 509, 8, False, [-5, 0, 600], [-2, 0, 508]),
        (-1, 1, 8, False, [-1, 0, 1], [-0.9960785, 0, 1.0039216]),
        (-1, 1, 8, True, [-1, 0, 1], [-1, 0, 1]),
        (12, 123, 8, False, [123], [111]),
    ],
)
def test_fake_quantisation_matches_tensorflows_kernel(low, high, bits, narrow, values, expected):
    model = one_op("FAKE_QUANT", tensor([len(values)]), min=low, max=high, num_bits=bits, narrow_range=narrow)
    lowered = optimize_model(model).model
    assert "FAKE_QUANT" not in ops_of(lowered)
    np.testing.assert_allclose(
        reference(serialize_model(lowered), [np.float32(values)])[1][0], expected, rtol=3e-7
    )


def test_a_declared_shape_that_depends_on_data_is_not_folded():
    mask, found, shape = tensor([3], "BOOL"), tensor([1, 1], "INT64"), tensor([2], "INT32")
    nodes = [Node("WHERE", [mask], [found]), node("SHAPE", [found], [shape], out_type="INT32")]
    assert ops_of(optimized_with_same_results(Model([Graph([mask], [shape], nodes)]))[0]) == [
        "WHERE",
        "SHAPE",
    ]


def test_a_faulty_model_is_not_rewritten():
    with pytest.raises(SubozError, match="suboz model check"):
        optimize_model(one_op("ADD", tensor([2]), tensor([3])))
