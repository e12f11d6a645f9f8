"""Reading, writing and building `.tflite` files."""

from contextlib import suppress

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from model.graphs import one_op, random_model, reference, reference_or_skip, tensor

from suboz import GraphBuilder, SubozError, TensorSpec
from suboz.model.check import check_model
from suboz.model.dump import RENDERERS, render_json
from suboz.model.reader import parse_model, read_model
from suboz.model.writer import serialize_model


def test_real_models_survive_writing(real_model):
    model = read_model(real_model)
    content = serialize_model(model)
    assert render_json(parse_model(content)) == render_json(model)
    np.testing.assert_equal(reference_or_skip(real_model)[1], reference(content)[1])


@pytest.mark.parametrize("seed", range(15))
def test_reading_and_writing_is_a_fixed_point(seed):
    content = serialize_model(random_model(seed))
    assert serialize_model(parse_model(content)) == content


def test_a_policy_is_laid_out_as_llvm_needs(policy):
    content = (policy / "model.tflite").read_bytes()
    stored = schema.ModelT.InitFromPackedBuf(content)
    assert (content[4:8], stored.version, stored.buffers[0].data) == (b"TFL3", 3, None)
    assert stored.subgraphs[0].inputs.tolist() == list(range(41))
    start = np.frombuffer(content, np.uint8).ctypes.data
    assert {(buffer.data.ctypes.data - start) % 16 for buffer in stored.buffers[1:]} == {0}
    assert (147, 127) in {(code.builtinCode, code.deprecatedBuiltinCode) for code in stored.operatorCodes}


def test_a_file_cut_anywhere_is_refused():
    content = serialize_model(random_model(0, steps=3))
    for length in range(len(content) - 4):  # the last bytes may be padding
        with pytest.raises(SubozError, match=r"is empty|not a TFLite model|cut off"):
            parse_model(content[:length])


def test_damage_never_escapes_as_another_error():
    rng, readable = np.random.default_rng(0), 0
    for seed in range(10):
        content = np.frombuffer(serialize_model(random_model(seed, steps=6)), np.uint8)
        for _ in range(40):
            damaged = content.copy()
            damaged[rng.integers(8, len(content), 2)] = rng.choice([0, 1, 2, 127, 255], 2)
            with suppress(SubozError):
                model = parse_model(damaged.tobytes())
                assert all(render(model, True) for render in RENDERERS.values())
                check_model(model)
                readable += 1
    assert 50 < readable < 400


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(SubozError, match="rank 33, and the limit is 32"):
        parse_model(serialize_model(one_op("ABS", tensor([1] * 33))))
    with (tmp_path / "model.tflite").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(SubozError, match="limit of 1 GiB"):
        read_model(tmp_path)
    monkeypatch.setattr("suboz.model.reader.MAX_PARTS", 10)
    with pytest.raises(SubozError, match="limit of 10 tensors and nodes"):
        parse_model(serialize_model(random_model(0)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.op("MATMUL", x), "no op 'MATMUL'"),
        (lambda b, x: b.op("ADD", x, x, axis=1), "no option 'axis'"),
        (lambda b, x: b.op("ADD", x, x, fused_activation_function="relu"), "cannot be 'relu'"),
        (lambda b, x: b.op("ADD", x, 1), "x is FLOAT32, but y is INT32"),
        (lambda b, x: b.op("CAST", x), "result's type"),
        (lambda b, x: b.dense(x, np.ones((4, 2)), np.ones(3)), "size of bias is 3"),
        (lambda b, x: b.dense(x, np.ones((2, 2)), np.ones(2)), "cannot be multiplied by weights"),
        (lambda b, x: b.input(TensorSpec("x", np.int64, [1])), "already has an input"),
        (lambda b, x: b.save("unwritten", {"priority": b.cast(x, np.int8)}), "LLVM allows only"),
    ],
)
def test_the_builder_refuses_mistakes(mistake, message):
    builder = GraphBuilder()
    with pytest.raises(SubozError, match=message):
        mistake(builder, builder.input(TensorSpec("x", np.float32, [1, 4])))
