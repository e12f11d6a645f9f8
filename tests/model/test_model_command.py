import json

import numpy as np
import pytest
from model.graphs import one_op, tensor
from model.policies import FEATURES, observations

from suboz import GraphBuilder, Logger, TensorSpec, load_output_specs
from suboz.cli.main import main
from suboz.model.graph import Node
from suboz.model.llvm_rules import loading_faults
from suboz.model.reader import read_model
from suboz.model.writer import write_model


@pytest.fixture
def command(capsys):
    def run(*words):
        status = main(["model", *map(str, words)])
        return status, "".join(capsys.readouterr())

    return run


def save_policy(folder, decision, dtype, *specs):
    builder = GraphBuilder()
    row = builder.concatenate(
        [builder.reshape(builder.cast(builder.input(s), np.float32), [1, -1]) for s in specs]
    )
    builder.save(folder, {decision: builder.cast(builder.op("SUM", row, [1]), dtype)})


def test_show(command, policy):
    assert "tfl.BUCKETIZE(input: %" in command("show", policy)[1]
    assert len(json.loads(command("show", policy, "--format", "json")[1])["subgraphs"][0]["inputs"]) == 41
    assert command("show", policy / "model.tflite", "--format", "dot")[1].startswith("digraph")


@pytest.mark.parametrize(("content", "message"), [(b"", "is empty"), (b"hello, world", "not a TFLite model")])
def test_a_file_that_is_no_model_gets_one_error(command, tmp_path, content, message):
    (tmp_path / "model.tflite").write_bytes(content)
    for words in (["show"], ["check"], ["optimize", "-o", tmp_path / "out"]):
        status, output = command(*words, tmp_path)
        assert (status, output.count("error:"), message in output) == (1, 1, True)
    assert not (tmp_path / "out").exists()


def test_check_exits_by_what_it_finds(command, tmp_path):
    write_model(one_op("ADD", tensor([None, 3], name="x"), tensor([2, 3])), tmp_path / "model.tflite")
    assert command("check", tmp_path) == (0, "output result: FLOAT32 [2, 3]\nno faults in 1 node\n")
    status, output = command("check", tmp_path, "--input-shape", "x=5x3")
    assert status == 1 and "fault: %2 tfl.ADD: shapes [5, 3] and [2, 3] do not broadcast" in output


@pytest.mark.parametrize(
    ("advisor", "decision", "dtype", "feature"),
    [
        ("inline", "inlining_decision", np.int64, TensorSpec("action_callee_users", np.int64, [1])),
        ("evict", "index_to_evict", np.int64, TensorSpec("action_mask", np.int64, [1, 33])),
        ("priority", "priority", np.float32, TensorSpec("action_weight", np.float32, [1])),
    ],
)
def test_check_against_a_compiler(command, tmp_path, clang, advisor, decision, dtype, feature):
    words = "check", tmp_path, "--advisor", advisor, "--compiler", clang
    save_policy(tmp_path, decision, dtype, feature, TensorSpec("action_step_type", np.int32, [1]))
    assert command(*words)[0] == 0
    narrow = TensorSpec(feature.name, np.int32, feature.shape)
    save_policy(tmp_path, decision, np.int32, narrow, TensorSpec("action_inlining_default", np.int64, [1]))
    status, output = command(*words)
    assert status == 1 and "3 faults" in output
    for expected in ["but LLVM reads it as", f"'{feature.name}:0' (int32", "'action_inlining_default:0'"]:
        assert expected in output


def test_llvms_loading_rules(tmp_path, shared):
    feature, advice = TensorSpec("x", np.float32, [1]), TensorSpec("priority", np.float32, [1])
    save_policy(tmp_path, "priority", np.float32, feature.renamed("action_x"))
    model = read_model(tmp_path)
    model.graphs[0].inputs[0].name = "action_x"
    model.graphs[0].nodes.append(Node("CUSTOM", [], [], custom_code="Mine"))
    write_model(model, tmp_path / "model.tflite")
    faults = "\n".join(loading_faults(tmp_path, [feature], advice))
    assert "has no port" in faults and "custom ops Mine" in faults
    faults = "\n".join(loading_faults(shared / "tflite" / "litert_pack.tflite", [], advice))
    for expected in ["LLVM opens model.tflite", "output_spec.json", "input 0 is tensor 1"]:
        assert expected in faults


def test_optimize_writes_a_policy_folder(command, policy, tmp_path):
    status, output = command("optimize", policy, "-o", tmp_path / "new")
    assert status == 0 and "nodes, from 236" in output
    specs = [load_output_specs("inlining_decision", folder) for folder in (policy, tmp_path / "new")]
    assert specs[0] == specs[1] and len(read_model(tmp_path / "new").graphs[0].inputs) == 41


def test_quantize_from_a_log(command, policy, tmp_path):
    with Logger(
        tmp_path / "log", [spec.renamed(spec.name.removeprefix("action_")) for spec in FEATURES]
    ) as log:
        for row in np.hstack(observations(np.random.default_rng(2), 400)):
            log.log_step(row.tobytes())
    words = "quantize", policy, "--log", tmp_path / "log", "-o", tmp_path / "small"
    status, output = command(*words, "--output-type", "int8")
    assert status == 1 and "no policy folder" in output and not (tmp_path / "small").exists()
    status, output = command(*words)
    assert status == 0 and " of 400 decisions changed" in output and int(output.split()[1]) < 20
    dense = [node for node in read_model(tmp_path / "small").graphs[0].nodes if node.op == "FULLY_CONNECTED"]
    assert [node.inputs[1].dtype for node in dense] == ["INT8"] * 4
