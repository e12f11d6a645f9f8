import pytest
from model.graphs import ints, node, one_op, random_model, reference, reference_or_skip, scalar, tensor

from suboz import SubozError
from suboz.model.check import check_model
from suboz.model.graph import Graph, Model, Node, Quantization, Tensor, is_static
from suboz.model.inference import infer_model
from suboz.model.ops.facts import compatible
from suboz.model.reader import parse_model, read_model
from suboz.model.writer import serialize_model

VALID = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
SAME = {"padding": "SAME", "stride_h": 2, "stride_w": 3}


def inferred_and_computed(model):
    """Each result's shape, inferred from the entry points' inputs alone and as LiteRT computes it."""
    content = serialize_model(model)
    interpreter, _ = reference(content, keep_all=True)
    model = parse_model(content)
    for index, graph in enumerate(model.graphs):
        for erased in [*graph.producers(), *([] if index in model.entry_points else graph.inputs)]:
            erased.shape = erased.initial_shape = None
    inputs = model.graphs[0].inputs
    inference = infer_model(model, {each: each.allocated_shape for each in inputs})
    assert inference.faults == []
    graph = model.graphs[0]
    computed = {each["index"]: tuple(each["shape"]) for each in interpreter.get_tensor_details()}
    results = graph.producers()
    return [
        (inference.facts[each].shape, computed[index])
        for index, each in enumerate(graph.tensors())
        if each in results and each.dtype != "RESOURCE"
    ]


def test_inference_recovers_the_shapes_of_real_models(real_model):
    reference_or_skip(real_model)
    pairs = inferred_and_computed(read_model(real_model))
    assert all(compatible(*pair) for pair in pairs)
    # Only this model computes a shape from an input's value.
    assert all(is_static(inferred) for inferred, _ in pairs) == ("dynamic_shapes" not in real_model.name)


@pytest.mark.parametrize("seed", range(60))
def test_inference_recovers_the_shapes_of_random_graphs(seed):
    inferred, computed = zip(*inferred_and_computed(random_model(seed)), strict=True)
    assert inferred == computed


def test_real_models_have_a_rule_for_every_builtin_and_only_true_faults(real_model):
    report = check_model(read_model(real_model))
    assert all(op.startswith("custom op") for op in report.unchecked)
    assert bool(report.faults) == ("person_detect" in real_model.name)
    assert all("quantised along axis 3, but its shape [" in fault for fault in report.faults)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (one_op("ADD", tensor([None, 1, 3]), tensor([4, None])), (None, 4, 3)),
        (one_op("CONV_2D", tensor([None, 7, None, 4]), tensor([6, 3, 3, 2]), **SAME), (None, 4, None, 6)),
        (one_op("CONV_2D", tensor(None), tensor([6, 3, 3, 2]), **VALID), (None, None, None, 6)),
        (
            one_op("CONV_2D", tensor([1, 2, 9, 1]), tensor([1, 3, 3, 1]), **VALID, dilation_w_factor=2),
            (1, 0, 5, 1),
        ),
        (one_op("MEAN", tensor([2, 3, 4]), ints(-1, 2, 0)), (3,)),
        (one_op("MEAN", tensor([2, 3]), ints(2)), None),
        (one_op("SUM", tensor([2, 3]), tensor([1], "INT32"), keep_dims=True), (None, None)),
        (one_op("RESHAPE", tensor([2, 6]), ints(3, -1)), (3, 4)),
        (one_op("RESHAPE", tensor([None, 6]), ints(3, -1)), (3, None)),
        (one_op("RESHAPE", tensor([0, 6]), ints(0, 2, -1)), (0, 2, 3)),
        (one_op("RESHAPE", tensor([2, 6]), tensor([3], "INT32")), (None, None, None)),
        (one_op("RESHAPE", tensor([2, 6]), new_shape=[4, 3]), (4, 3)),
        (one_op("SLICE", tensor([5, None]), ints(1, 1), ints(-1, -1)), (4, None)),
        (one_op("CONCATENATION", tensor([None, 2]), tensor([3, 4]), axis=-1), (3, 6)),
        (one_op("CONCATENATION", tensor([3, 2]), tensor(None), axis=1), (3, None)),
        (one_op("PACK", tensor([None]), tensor([2]), values_count=2, axis=-1), (2, 2)),
        (one_op("PAD", tensor([None]), Tensor.constant([[1, 2]], "int32")), (None,)),
        (one_op("FILL", ints(2, 3), tensor([]), result=tensor(None)), (2, 3)),
        (one_op("BROADCAST_TO", tensor([3]), ints(2, 3)), (2, 3)),
        (
            one_op(
                "STRIDED_SLICE",
                tensor([2, 3, 4]),
                *[ints(1, 1, 1)] * 3,
                new_axis_mask=1,
                ellipsis_mask=2,
                shrink_axis_mask=4,
            ),
            (1, 2, 3),
        ),
    ],
)
def test_result_shapes(model, shape):
    report = check_model(model)
    assert (report.faults, report.outputs[0][1].shape) == ([], shape)


def quantised(shape, axis):
    return Tensor("q", "INT8", shape, quantization=Quantization((1.0, 2.0), (0, 0), axis))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (one_op("ADD", tensor([2]), tensor([3])), "%2 tfl.ADD: shapes [2] and [3] do not broadcast"),
        (one_op("ADD", tensor([2])), "needs the operand y"),
        (
            one_op("TANH", tensor([2]), result=tensor([3])),
            "as FLOAT32 [3], but the operands give FLOAT32 [2]",
        ),
        (one_op("TANH", tensor([2]), result=tensor([2], "INT32")), "as INT32 [2], but"),
        (one_op("CONV_2D", tensor([1, 4, 4]), tensor([1, 1, 1, 1]), **VALID), "must have rank 4"),
        (
            one_op("CONV_2D", tensor([1, 4, 4, 3]), tensor([1, 1, 1, 2]), **VALID),
            "is 3, which is no multiple",
        ),
        (
            one_op("CONV_2D", tensor([1, 1, 4, 1]), tensor([1, 3, 1, 1]), **VALID),
            "covers 3 elements, but the",
        ),
        (one_op("CONV_2D", tensor([1, 4, 4, 1]), tensor([1, 1, 1, 1])), "stride_h is 0"),
        (one_op("RESHAPE", tensor([2, 6]), ints(-1, -1)), "2 entries of -1"),
        (one_op("RESHAPE", tensor([2, 6]), ints(-2, 6)), "below -1"),
        (one_op("RESHAPE", tensor([2, 6]), ints(5, -1)), "has 12 elements, which do not fit the new shape"),
        (one_op("RESHAPE", tensor([2, 6]), ints(0, 6)), "has 12 elements"),
        (
            one_op("SLICE", tensor([5]), ints(1, 1), ints(1)),
            "length of begin is 2, but the input's rank is 1",
        ),
        (one_op("SLICE", tensor([5]), ints(-1), ints(1)), "begin[0] is -1"),
        (one_op("SLICE", tensor([5]), ints(3), ints(3)), "reaches 6 on axis 0, whose size is 5"),
        (one_op("SLICE", tensor([5]), tensor([1], "INT32"), ints(6)), "reaches 6"),
        (one_op("TRANSPOSE", tensor([2, 3]), ints(1, -1)), "each of 2 axes once"),
        (one_op("TRANSPOSE", tensor([2, 3]), ints(0, 2)), "perm is 2, but rank 2"),
        (
            one_op("TRANSPOSE", quantised((2, 2), 0), ints(1, 0), result=quantised((2, 2), 0)),
            "quantised axis",
        ),
        (one_op("RESHAPE", quantised((2, 3), 0), ints(3, 2), result=quantised((3, 2), 1)), "quantised axis"),
        (one_op("CONCATENATION", tensor([2, 3]), tensor([2, 4])), "operand 1 is [2, 4], but"),
        (one_op("CONCATENATION", tensor([2]), tensor([2]), axis=1), "axis is 1, but rank 1"),
        (one_op("PACK", tensor([None]), tensor([2]), tensor([3]), values_count=3), "operand 2 is [3], but"),
        (one_op("PACK", tensor([2]), values_count=2), "values_count is 2, but the number of operands is 1"),
        (one_op("CUMSUM", tensor([2]), scalar(1)), "axis is 1, but rank 1"),
        (one_op("CUMSUM", tensor([2]), ints(0)), "must be a scalar"),
        (one_op("BUCKETIZE", tensor([1]), boundaries=[2, 1]), "2 comes before 1"),
        (one_op("FAKE_QUANT", tensor([1]), min=1.0, max=1.0, num_bits=8), "must be below max"),
        (one_op("ABS", quantised((3,), 0)), "has 2 scales, but axis 0 of its shape [3] has size 3"),
    ],
)
def test_faults_name_what_disagrees(model, message):
    (fault,) = check_model(model).faults
    assert message in fault


def test_nodes_out_of_order_are_a_fault():
    x, y, z = tensor([1]), tensor([1], name="y"), tensor([1])
    faults = check_model(Model([Graph([x], [z], [node("ABS", [y], [z]), node("ABS", [x], [y])])])).faults
    assert faults[0] == "%1 tfl.ABS: it reads 'y', but the node that writes that runs later"


def test_input_shapes_refine_or_replace():
    model = one_op("TANH", tensor([None, 4], name="x:0"), result=tensor([None, 4]))
    assert check_model(model, {"x": (8, 4)}).outputs[0][1].shape == (8, 4)
    report = check_model(model, {"0": (8, 5)})
    assert (report.faults, report.outputs[0][1].shape) == ([], (8, 5))
    with pytest.raises(SubozError, match=r"cannot take the shape \[8\]"):
        check_model(model, {"x:0": (8,)})
    with pytest.raises(SubozError, match="no input 'y'"):
        check_model(model, {"y": (8,)})


def body(op, *constants, copies=1, **options):
    argument, result = tensor(None), tensor(None)
    return Graph([argument], [result], [node(op, [argument] * copies + list(constants), [result], **options)])


def loop(loop_body):
    condition = Graph([tensor(None)], [Tensor.constant(True)], [])
    main = one_op("WHILE", tensor([2, 3]), cond_subgraph_index=1, body_subgraph_index=2).graphs[0]
    return Model([main, condition, loop_body])


def test_a_loop_keeps_the_dimensions_that_its_body_keeps():
    assert check_model(loop(body("TANH"))).outputs[0][1].shape == (2, 3)
    assert check_model(loop(body("CONCATENATION", copies=2))).outputs[0][1].shape == (None, 3)
    (fault,) = check_model(loop(body("RESHAPE", ints(5)))).faults
    assert fault.startswith("subgraph 2, %2 tfl.RESHAPE: input [2, 3] has 6 elements")
    (fault,) = check_model(loop(body("WHILE", cond_subgraph_index=1, body_subgraph_index=2))).faults
    assert "subgraph 2 calls itself" in fault


def test_a_branch_keeps_what_both_arms_agree_on():
    flag, x = tensor([], "BOOL"), tensor([2, 3])
    main = one_op("IF", flag, x, result=tensor(None), then_subgraph_index=1, else_subgraph_index=2).graphs[0]
    report = check_model(Model([main, body("TANH"), body("TILE", ints(1, 2))]))
    assert (report.faults, report.outputs[0][1].shape) == ([], (2, None))


def test_deep_nesting_is_refused():
    graphs = [
        body("WHILE", cond_subgraph_index=index + 1, body_subgraph_index=index + 1) for index in range(40)
    ]
    with pytest.raises(SubozError, match="nested more than 32 deep"):
        check_model(Model([*graphs, body("TANH")]))


def test_ops_without_a_rule_are_listed():
    x, y = tensor([2]), tensor([2])
    report = check_model(Model([Graph([x], [y], [Node("UNIQUE", [x], [y])])]))
    assert (report.faults, report.unchecked) == ([], {"tfl.UNIQUE": 1})
