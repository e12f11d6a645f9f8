import json

from flatbuffers import flexbuffers
from model.graphs import node, one_op, tensor

from suboz.model.dump import render_dot, render_json, render_linear
from suboz.model.graph import Graph, Model, Node, Quantization, Tensor
from suboz.model.reader import parse_model, read_model
from suboz.model.writer import serialize_model


def test_the_listing():
    a, total, bucket = tensor([None, 4], name="a"), tensor([None, 4]), tensor([], "INT32")
    halves, custom, y = [tensor([None, 2]), tensor([None, 2])], tensor([1], "UINT8"), tensor(None, name="y")
    custom.quantization = Quantization((0.1,), (3,))
    attributes = bytes(flexbuffers.Dumps({"rate": 2, "gain": 0.5}))
    nodes = [
        node("ADD", [a, a], [total], fused_activation_function="RELU"),
        node("SPLIT", [Tensor.constant(1, "int32"), total], halves, num_splits=2),
        node(
            "FULLY_CONNECTED", [halves[1], Tensor.constant([[0.5] * 2] * 5, "float32"), None], [tensor(None)]
        ),
        node("BUCKETIZE", [total], [bucket], boundaries=list(range(20))),
        Node("CUSTOM", [bucket], [custom], custom_code="Window", custom_options=attributes),
        Node("UNIQUE", [custom], [tensor(None)]),
        Node("9999", [], [y]),
    ]
    model = parse_model(serialize_model(Model([Graph([a], [y], nodes)])))
    assert render_linear(model).splitlines() == [
        "In #0 { name: a, shape: [ ? x 4 ] }",
        "Out #0 { name: y, shape: ? }",
        "",
        "%0 : Tensor<? x 4, FLOAT32> = canonical.Pull(index: 0)",
        "%1 : Tensor<? x 4, FLOAT32> = tfl.ADD(x: %0, y: %0, fused_activation_function: RELU)",
        "%2 : Tensor<, S32> = canonical.ConstGen(value: 1)",
        "%3 : (Tensor<? x 2, FLOAT32>, Tensor<? x 2, FLOAT32>) = "
        "tfl.SPLIT(axis: %2, input: %1, num_splits: 2)",
        "%4 : Tensor<5 x 2, FLOAT32> = canonical.ConstGen(shape: [5, 2], ...)",
        "%5 = tfl.FULLY_CONNECTED(input: %3#1, weights: %4, bias: (null))",
        "; boundaries: 20 values from 0.0 to 19.0",
        "%6 : Tensor<, S32> = tfl.BUCKETIZE(input: %1, ...)",
        "; custom op Window",
        "; quantised: scale 0.1, zero point 3",
        "%7 : Tensor<1, U8> = COp.Call(input_0: %6, gain: 0.5, rate: 2)",
        "; default builder: suboz has no rule for UNIQUE",
        "%8 = tfl.UNIQUE(arg0: %7, ...)",
        "; default builder: suboz has no rule for opcode 9999",
        "%9 = tfl.Invalid(...)",
        "%10 = canonical.Push(index: 0, from: %9)",
    ]
    described = json.loads(render_json(model))["subgraphs"][0]["nodes"]
    assert described[5]["operands"] == {"input": "%3#1", "weights": "%4", "bias": None}
    assert described[6]["attributes"]["boundaries"] == list(range(20))
    assert 'n0_3 -> n0_5 [label="input"];' in render_dot(model)


def test_real_models_print_every_node_of_every_subgraph(real_model):
    model = read_model(real_model)
    count, listing = sum(len(graph.nodes) for graph in model.graphs), render_linear(model)
    assert listing.count(" = tfl.") + listing.count(" = COp.Call") == count
    assert render_dot(model).count("fillcolor=white") == count
    assert len(json.loads(render_json(model))["subgraphs"]) == len(model.graphs)


def test_names_stay_text():
    name = 'a"];\x1b[2J\n\\N&lt;\udcff'
    model = parse_model(serialize_model(one_op("ABS", tensor([1], name=name))))
    assert r'name: a"];\x1b[2J\n\N&lt;\udcff, shape' in render_linear(model, with_names=True)
    assert r"a\"];\\x1b[2J\\n\\N&amp;lt;\\udcff" in render_dot(model)
    assert json.loads(render_json(model))["subgraphs"][0]["inputs"][0]["name"] == name
