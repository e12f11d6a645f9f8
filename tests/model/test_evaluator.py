import importlib.util
import subprocess
import sys

import numpy as np
import pytest
from model.graphs import ints, one_op, reference, reference_or_skip, tensor

from suboz import GraphBuilder, ModelEvaluator, SubozError, TensorSpec, load_output_specs, read_interface

FEATURES = TensorSpec("serving_default_input_1", np.int32, (1, 214))
SIZE = TensorSpec("StatefulPartitionedCall", np.float32, (1,))
needs_tensorflow = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow")


@pytest.fixture(params=["model.tflite", pytest.param("saved_model.pbtxt", marks=needs_tensorflow)])
def ir2native(request, shared):
    return shared / "ir2native" / request.param


def test_llvms_reference_values(ir2native):
    unknown = TensorSpec("unknown", np.float32, (2, 5))
    evaluator = ModelEvaluator(ir2native, [FEATURES, unknown], [SIZE])
    (zeros,) = evaluator.evaluate()
    evaluator.input(0)[...] = 1
    (ones,) = evaluator.evaluate()
    assert evaluator.input(0).all() and not evaluator.input(1).any()
    evaluator.input(0)[0, 9] = 0
    (without_ninth,) = evaluator.evaluate()
    expected = [[-0.60620], [80.91885], [80.51328]]
    np.testing.assert_allclose([zeros, ones, without_ninth], expected, atol=5e-5)
    (batch,) = evaluator.evaluate_batch([[np.zeros(214), np.ones(214), evaluator.input(0)[0]], None])
    np.testing.assert_allclose(batch, expected, atol=5e-5)


def test_every_mismatch_is_listed_at_construction(ir2native):
    with pytest.raises(SubozError, match=r"(?s)214\]\), but is given .*213.*no output 'nothing:0'"):
        ModelEvaluator(ir2native, [TensorSpec(FEATURES.name, np.int32, (1, 213))], [SIZE.renamed("nothing")])
    with pytest.raises(SubozError, match=r"int32 .* but is given .*float32"):
        ModelEvaluator(ir2native, [TensorSpec(FEATURES.name, np.float32, (1, 214))], [SIZE])
    with pytest.raises(SubozError, match="needs the input 'serving_default_input_1:0'"):
        ModelEvaluator(ir2native, [], [SIZE])


def test_a_free_dimension_takes_the_specs_size(ir2native):
    assert read_interface(ir2native).inputs == [FEATURES]
    rows, sizes = TensorSpec(FEATURES.name, np.int32, (3, 214)), TensorSpec(SIZE.name, np.float32, (3, 1))
    assert ModelEvaluator(ir2native, [rows], [sizes]).evaluate()[0].shape == (3, 1)
    with pytest.raises(SubozError, match=r"came out as \[3, 1\]"):
        ModelEvaluator(ir2native, [rows], [SIZE]).evaluate()


def test_real_models_give_litert_results(real_model):
    interpreter, _ = reference_or_skip(real_model)
    if "forwarding" in real_model.name:
        with pytest.raises(SubozError, match="string"):
            read_interface(real_model)
        return
    inputs, outputs = read_interface(real_model)
    values = [np.ones(spec.shape, spec.dtype) for spec in inputs]
    details = interpreter.get_input_details()
    typed = [value.astype(each["dtype"]) for value, each in zip(values, details, strict=True)]
    _, expected = reference(real_model.read_bytes(), typed, accelerated=True)
    results = ModelEvaluator(real_model, inputs, outputs).evaluate_batch(
        [value[np.newaxis] for value in values]
    )
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result[0], value, rtol=1e-5, atol=1e-6)


def test_an_input_that_the_accelerator_refuses_still_evaluates(shared):
    path = shared / "tflite" / "litert_dynamic_shapes.tflite"
    inputs, (output,) = read_interface(path)
    with pytest.raises(SubozError, match=r"came out as \[8, 0, 1024\]"):
        ModelEvaluator(path, inputs, [output]).evaluate()


@pytest.fixture
def adder(tmp_path):
    builder = GraphBuilder()
    specs = [TensorSpec("a", np.int32, [1]), TensorSpec("b", np.int32, [1], port=2)]
    a, b = map(builder.input, specs)
    builder.save(tmp_path, {"sum": builder.op("ADD", a, b), "difference": builder.op("SUB", a, b), "a": a})
    return ModelEvaluator(tmp_path, specs[::-1], load_output_specs("sum", tmp_path)[::-1])


def test_specs_bind_by_name_and_port_in_any_order(adder):
    adder.input_bytes[:] = np.int32([2, 7]).tobytes()
    assert [result.tolist() for result in adder.evaluate()] == [[7], [5], [9]]


def test_a_batch_leaves_the_buffers_alone(adder):
    adder.input(0)[...] = 2
    assert adder.evaluate_batch([None, range(3000)])[2].ravel().tolist() == list(range(2, 3002))
    assert adder.evaluate_batch([[], []])[0].shape == (0, 1)
    assert adder.evaluate()[2] == [2]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ([[1]], "1 inputs for 2 specs"),
        ([[1], [1, 2]], r"\[1, 2\] rows"),
        ([None, None], "no rows"),
        ([[[1, 2]], None], r"rows must be \[1\]"),
        ([[0.5], None], "do not fit int32"),
        ([[2**40], None], "do not fit int32"),
    ],
)
def test_bad_batches_are_refused(adder, batch, message):
    with pytest.raises(SubozError, match=message):
        adder.evaluate_batch(batch)


def test_a_failure_while_running_is_reported():
    model = one_op("GATHER", tensor([2], name="table"), tensor([1], "INT32", "index"))
    evaluator = ModelEvaluator(model, *read_interface(model))
    evaluator.input(1)[...] = 5
    with pytest.raises(SubozError, match="cannot run the model"):
        evaluator.evaluate()
    evaluator.input(1)[...] = 1
    assert evaluator.evaluate() == [0]


def test_damage_that_would_crash_litert_is_refused():
    model = one_op("STRIDED_SLICE", tensor([2]), ints(0), ints(1), ints(1))
    model.graphs[0].nodes[0].inputs[3] = None
    with pytest.raises(SubozError, match="needs the operand strides"):
        ModelEvaluator(model, *read_interface(model))
    model = one_op("WHILE", tensor([2]), cond_subgraph_index=0, body_subgraph_index=0)
    with pytest.raises(SubozError, match="subgraph 0 calls itself"):
        ModelEvaluator(model, *read_interface(model))


def test_tflite_is_silent_and_needs_no_tensorflow(policy):
    script = (
        "import sys, suboz; folder = sys.argv[1];"
        "suboz.ModelEvaluator(folder, *suboz.read_interface(folder)).evaluate();"
        "print('tensorflow' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, policy], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("False\n", "")


def test_a_missing_tensorflow_names_the_extra(tmp_path, monkeypatch):
    (tmp_path / "saved_model.pb").touch()
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(SubozError, match=r"suboz\[tensorflow\]"):
        read_interface(tmp_path)


def save_module(folder, side_effect):
    import tensorflow as tf

    module = tf.Module()
    module.weight = tf.Variable(3.0)

    @tf.function(input_signature=[tf.TensorSpec([1], tf.float32, name="x")])
    def action(x):
        side_effect(tf)
        return {"priority": x * module.weight}

    tf.saved_model.save(module, str(folder), signatures={"action": action})


@needs_tensorflow
def test_a_saved_model_restores_its_variables(tmp_path):
    save_module(tmp_path, lambda tf: None)
    interface = read_interface(tmp_path)
    assert interface.inputs == [TensorSpec("action_x", np.float32, [1])]
    assert ModelEvaluator(tmp_path, *interface).evaluate_batch([[1, 2]])[0].tolist() == [[3], [6]]
    (tmp_path / "variables" / "variables.index").unlink()
    with pytest.raises(SubozError, match="cannot use the SavedModel"):
        ModelEvaluator(tmp_path, *interface)
    (tmp_path / "saved_model.pb").write_bytes(b"not a model")
    with pytest.raises(SubozError, match="cannot use the SavedModel"):
        read_interface(tmp_path)


@needs_tensorflow
def test_a_saved_model_that_writes_a_file_is_not_run(tmp_path):
    target = tmp_path / "written"
    save_module(tmp_path, lambda tf: tf.io.write_file(str(target), "x"))
    with pytest.raises(SubozError, match="was not run: WriteFile"):
        ModelEvaluator(tmp_path, *read_interface(tmp_path)).evaluate()
    assert not target.exists()
