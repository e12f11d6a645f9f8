"""Both exports decide as the network does."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest
from channel_samples import compile_command, plain_object, program_output, take_object
from corpus_samples import offered, random_network, sample_corpus
from projects import run

from suboz import ModelEvaluator, SubozError, load_output_specs, read_log
from suboz.advisors.model_policy import load_policy
from suboz.advisors.table import ADVISOR_TABLE
from suboz.cli.main import main
from suboz.compiler.channel import ADVISORS, EVICT, INLINE, PRIORITY
from suboz.model.litert import Kernel
from suboz.train.episode import Subject, play, play_policy
from suboz.train.export import read_specs, write_policy
from suboz.train.export_saved_model import write_saved_model
from suboz.workers import CompilerPath


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, clang):
    return sample_corpus(tmp_path_factory, clang)


@pytest.fixture(scope="module", params=ADVISORS)
def case(request, corpus, clang):
    """A network, its inputs' specs, and real observations followed by copies with NaN and infinities."""
    network, seen = random_network(corpus, clang, request.param)
    specs = read_specs(network, offered(clang, network.advisor))
    extreme, random = seen.copy(), np.random.default_rng(0)
    for spec in specs:
        if spec.dtype == np.float32 and spec.name != "progress":
            column = extreme[..., network.features.index(spec.name)]
            odd = random.choice([np.nan, np.inf, -np.inf, 3e38], column.shape)
            column[...] = np.where(random.random(column.shape) < 0.1, odd, column)
    return network, specs, np.concatenate([seen, extreme])


def fed(network, specs, observation):
    """One observation as LLVM sends it."""
    columns = [np.ravel(observation[..., network.features.index(spec.name)]) for spec in specs]
    return [
        c[: s.element_count].astype(s.dtype).reshape(s.shape) for c, s in zip(columns, specs, strict=True)
    ]


def assert_same_replies(network, seen, replies):
    expected, replies = network.replies(seen), np.ravel(replies)
    assert len(set(expected)) > 1
    if network.advisor == PRIORITY:
        np.testing.assert_allclose(replies, expected, rtol=1e-6)
    else:
        np.testing.assert_array_equal(replies, expected)


def test_a_policy_folder_loads_in_llvm_and_replies_as_the_network(case, clang, tmp_path, capsys):
    network, specs, seen = case
    write_policy(network, offered(clang, network.advisor), tmp_path)
    assert main(["model", "check", str(tmp_path), "--advisor", network.advisor, "--compiler", clang]) == 0
    assert "no faults" in capsys.readouterr().out
    content, rows = (tmp_path / "model.tflite").read_bytes(), [fed(network, specs, row) for row in seen]
    for accelerated in (False, True):
        kernel = Kernel(content, [spec.shape for spec in specs], accelerated)
        assert_same_replies(network, seen, [kernel.run(row)[0] for row in rows])
    outputs = load_output_specs(ADVISOR_TABLE[network.advisor].decision, tmp_path)
    evaluator = ModelEvaluator(tmp_path, [spec.renamed(f"action_{spec.name}") for spec in specs], outputs)
    assert_same_replies(network, seen, evaluator.evaluate_batch([*map(np.stack, zip(*rows, strict=True))])[0])


def test_a_policy_folder_gives_the_network_s_objects(case, corpus, clang, tmp_path):
    network = case[0]
    write_policy(network, offered(clang, network.advisor), tmp_path)
    policy, subject = (
        load_policy(tmp_path, [clang], network.advisor),
        Subject(corpus.modules[0], CompilerPath(clang)),
    )
    assert play_policy(subject, network.advisor, policy).pieces == play(subject, network).pieces


def test_eviction_never_chooses_a_masked_column_however_well_it_scores(corpus, clang, tmp_path):
    network, seen = random_network(corpus, clang, EVICT)
    loves_masked = -np.eye(len(network.features))[:, [network.features.index("mask")]]
    network = network.with_layers([(loves_masked, [-1e6])])
    write_policy(network, specs := offered(clang, EVICT), tmp_path)
    kernel = Kernel((tmp_path / "model.tflite").read_bytes(), [spec.shape for spec in specs])
    replies = [kernel.run(fed(network, specs, row))[0].item() for row in seen]
    assert replies == network.legal(seen).argmax(axis=1).tolist()


def test_a_feature_that_the_compiler_lacks_reads_as_zero(corpus, clang, tmp_path):
    network, seen = random_network(corpus, clang, INLINE)
    network = replace(network, features=("of_a_later_llvm", *network.features[1:]))
    seen[:, 0] = 0
    write_policy(network, offered(clang, INLINE), tmp_path)
    specs = read_specs(network, offered(clang, INLINE))
    kernel = Kernel((tmp_path / "model.tflite").read_bytes(), [spec.shape for spec in specs])
    assert_same_replies(network, seen, [kernel.run(fed(network, specs, row))[0] for row in seen])


def test_the_launcher_and_trace_take_an_exported_policy(corpus, clang, tmp_path):
    network, _ = random_network(corpus, clang, INLINE)
    network = replace(network, scale=-network.scale)  # these decisions differ from LLVM's
    write_policy(network, offered(clang, INLINE), tmp_path / "policy")
    command = compile_command(clang, tmp_path)
    run(["suboz", "trace", "-o", "log", "--policy", "policy", "--", *command.argv], tmp_path)
    steps, traced = list(read_log(tmp_path / "log")), take_object(command)
    seen = np.array([[step.features[name].item() for name in network.features] for step in steps])
    assert_same_replies(network, seen, [step.features["inlining_decision"] for step in steps])
    assert not run(["env", "SUBOZ_POLICY=policy", "suboz-cc", *command.argv], tmp_path).stderr
    printed = program_output(command)
    assert take_object(command) == traced != plain_object(command)
    run(command.argv, tmp_path)
    assert program_output(command) == printed


def test_a_saved_model_has_llvm_s_signature_and_replies_as_the_network(case, clang, tmp_path):
    tf = pytest.importorskip("tensorflow")
    network, specs, seen = case
    write_saved_model(network, offered(clang, network.advisor), tmp_path / "model")
    model = tf.saved_model.load(str(tmp_path / "model"), tags=["serve"])
    action, decision = model.signatures["action"], ADVISOR_TABLE[network.advisor].decision
    inputs = {name: (tuple(s.shape), s.dtype) for name, s in action.structured_input_signature[1].items()}
    assert inputs == {spec.name: (spec.shape, spec.dtype) for spec in specs}
    (output,) = action.structured_outputs.values()
    assert (output.shape, output.dtype) == ([1], tf.float32 if network.advisor == PRIORITY else tf.int64)
    names = [spec.name for spec in specs]
    rows = [dict(zip(names, map(tf.constant, fed(network, specs, row)), strict=True)) for row in seen]
    assert_same_replies(network, seen, [action(**row)[decision] for row in rows])
    assert load_policy(tmp_path / "model", [clang], network.advisor).features == tuple(names)


def test_a_saved_model_needs_tensorflow_and_spares_other_files(corpus, clang, tmp_path, monkeypatch):
    network, _ = random_network(corpus, clang, PRIORITY)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SubozError, match=r"holds other files|needs TensorFlow"):
        write_saved_model(network, offered(clang, PRIORITY), tmp_path)
    assert (tmp_path / "notes.txt").exists()
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(SubozError, match="`tensorflow` extra"):
        write_saved_model(network, offered(clang, PRIORITY), tmp_path / "model")
