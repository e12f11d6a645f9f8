"""Whole runs: each algorithm learns, and a run survives whatever stops it."""

import csv
import io
import json
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from corpus_samples import sample_corpus, write_database
from hypothesis import given, settings
from hypothesis import strategies as st
from manual import blocks, with_plain_names
from projects import C_FILES, OUTPUT, run, write_files
from training_samples import lesson_corpus, lesson_sources, train_here

from suboz.cli.main import main
from suboz.compiler.channel import EVICT, INLINE, PRIORITY
from suboz.errors import SubozError
from suboz.train.checkpoint import NAME, load_network, read_checkpoint, write_checkpoint
from suboz.train.network import Network

cloning, es, ppo = (pytest.importorskip(f"suboz.train.{name}") for name in ("cloning", "es", "ppo"))
VERSION_1 = Path(__file__).with_name("data") / "version1.npz"


@pytest.fixture(scope="module")
def corpora(tmp_path_factory, clang):
    return [lesson_corpus(tmp_path_factory, clang, project) for project in ("seen", "unseen")]


@pytest.fixture(scope="module")
def cloned(corpora, clang, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    train_here("cloning", *corpora, folder, clang, steps=1)
    return folder


def weights(folder):
    return [array.tobytes() for layer in load_network(folder).layers for array in layer]


def logged(folder):
    from tensorboardX.proto.event_pb2 import Event

    found = {}
    for path in (folder / "events").iterdir():
        stream = io.BytesIO(path.read_bytes())
        while head := stream.read(12):  # a length and its checksum
            event = Event.FromString(stream.read(struct.unpack("<QI", head)[0] + 4)[:-4])
            found |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    return found


def test_a_clone_is_level_with_llvm_and_leaves_its_records(cloned):
    (last,) = csv.DictReader((cloned / "curve.csv").read_text().splitlines())
    assert (last["step"], float(last["saving"])) == ("1", 0)
    events = logged(cloned)
    assert events["train/agreement", 1] == 1 and events["held_out/size", 1] == float(last["measure"])
    assert main(["model", "check", str(cloned / "policy")]) == 0


def threshold(cost):
    """A network of three weights, which a few episodes can train. It inlines what costs less than `cost`."""
    shift, scale = np.float32([1, np.log1p(cost)]), np.float32([0.2, 0.1])
    return Network(INLINE, ("callee_users", "cost_estimate"), shift, scale, ()).with_layers(
        [([[0], [-5]], [0])]
    )


@pytest.mark.parametrize(
    ("algorithm", "chosen"),
    [
        ("ppo", ppo.Settings(modules=2, learning_rate=0.05, temperature=0.5)),
        ("es", es.Settings(pairs=4, noise=0.8, learning_rate=0.4)),
    ],
)
def test_it_learns_to_inline_what_then_vanishes(corpora, clang, tmp_path, algorithm, chosen):
    curve = train_here(
        algorithm, *corpora, tmp_path, clang, chosen, warm=threshold(5), steps=5
    ).checkpoint.curve
    assert curve[0].saving == 0 and curve[-1].saving > 0.1


def test_partial_rewards_teach_not_to_copy(corpora, clang, tmp_path):
    chosen = ppo.Settings(reward="partial", modules=1, learning_rate=0.02)
    curve = train_here(
        "ppo", *corpora, tmp_path, clang, chosen, warm=threshold(900), steps=2
    ).checkpoint.curve
    assert curve[0].saving < -0.1 and curve[-1].saving >= 0


@pytest.mark.parametrize(
    ("advisor", "objective", "temperature"), [(EVICT, "speed", 8), (PRIORITY, "size", 2)]
)
def test_allocation_is_cloned_and_trained(tmp_path_factory, clang, tmp_path, advisor, objective, temperature):
    corpus = sample_corpus(tmp_path_factory, clang)
    corpus, options = (
        corpus.only(corpus.modules[:1]),
        {"advisor": advisor, "objective": objective, "steps": 1},
    )
    warm = train_here("cloning", corpus, None, tmp_path / "clone", clang, **options).checkpoint.network
    figures = logged(tmp_path / "clone")
    assert figures["train/agreement", 1] > 0.9 if advisor == EVICT else figures["train/surprise", 1] < 0.5
    # Bold enough that one step on one small module sees a difference.
    bold = {
        "ppo": ppo.Settings(modules=1, updates=4, temperature=temperature),
        "es": es.Settings(pairs=2, noise=0.5),
    }
    for algorithm, chosen in bold.items():
        train_here(algorithm, corpus, None, tmp_path / algorithm, clang, chosen, warm=warm, **options)
        assert weights(tmp_path / algorithm) != weights(tmp_path / "clone")


@pytest.mark.parametrize("algorithm", ["ppo", "es"])
def test_ctrl_c_and_the_same_command_give_the_unbroken_result(corpora, cloned, clang, tmp_path, algorithm):
    def command(name):
        sizes = {"ppo": ["--modules", "1"], "es": ["--pairs", "2", "--noise", "0.5"]}[algorithm]
        options = ["-o", str(tmp_path / name), "--from", str(cloned), "--seed", "5", *sizes]
        return ["train", algorithm, str(corpora[0].folder), *options, "--evaluate-every", "1"]

    process = subprocess.Popen(
        ["suboz", *command("broken"), "-j1", "--steps", "999"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert any("step 1," in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    printed, errors = process.communicate()
    assert process.returncode == 130 and "Interrupted after step" in printed and "Traceback" not in errors
    assert (tmp_path / "broken/policy/model.tflite").exists()
    steps = str(read_checkpoint(tmp_path / "broken").step + 2)
    for name in ("broken", "whole"):
        assert main([*command(name), "-j2", "--steps", steps]) == 0
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole") != weights(cloned)
    broken, whole = (
        [point[2:] for point in read_checkpoint(tmp_path / n).curve] for n in ("broken", "whole")
    )
    assert broken == whole


def test_a_spent_budget_ends_the_run(corpora, cloned, clang, tmp_path):
    trained = train_here("es", *corpora, tmp_path, clang, warm=load_network(cloned), budget=1e-3)
    assert trained.checkpoint.step == 0 and (tmp_path / "policy/model.tflite").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cloning CORPUS -o CLONE --seed 3 --held-out OTHER", "--seed was 0, not 3"),
        ("ppo CORPUS -o CLONE", "algorithm was cloning, not ppo"),
        ("ppo CORPUS -o NEW --from CORPUS", "is not a training run"),
        ("ppo CORPUS -o NEW --from CLONE --advisor evict", "trained the inline advisor"),
        ("ppo CORPUS -o NEW --objective speed", "only for size"),
        ("ppo CORPUS -o NEW --episodes 1", "comparing episodes"),
        ("cloning CORPUS -o NEW --hidden 5000", "too large"),
        ("es CORPUS -o NEW --held-out nowhere", "no project 'nowhere'"),
        ("es CORPUS -o NEW --held-out CORPUS", "among those to train on"),
        ("es CORPUS -o CHECKPOINT", "cannot make the folder"),
    ],
)
def test_mistakes_are_explained_and_lose_nothing(corpora, cloned, tmp_path, capsys, words, message):
    paths = {
        "CORPUS": corpora[0].folder,
        "OTHER": corpora[1].folder,
        "CLONE": cloned,
        "NEW": tmp_path / "new",
    }
    paths["CHECKPOINT"], before = cloned / NAME, (cloned / NAME).read_bytes()
    assert main(["train", *(str(paths.get(word, word)) for word in words.split())]) == 1
    assert message in capsys.readouterr().err and (cloned / NAME).read_bytes() == before
    assert not os.path.exists(paths["NEW"])


def test_two_runs_cannot_share_a_folder(corpora, cloned, clang, tmp_path):
    def start_another(_):
        train_here("es", *corpora, tmp_path, clang)

    with pytest.raises(SubozError, match="another run is using"):
        train_here("es", *corpora, tmp_path, clang, warm=load_network(cloned), progress=start_another)


def test_without_the_extra_the_error_names_it(tmp_path):
    code = "import sys; sys.modules['jax'] = None; from suboz.cli.main import main; sys.exit(main())"
    failed = run([sys.executable, "-c", code, "train", "ppo", "corpus", "-o", "run"], tmp_path, check=False)
    assert failed.returncode == 1 and "`train` extra" in failed.stderr and "Traceback" not in failed.stderr


def test_a_version_1_checkpoint_keeps_its_meaning(tmp_path):
    write_checkpoint(read_checkpoint(VERSION_1), tmp_path)
    for checkpoint in map(read_checkpoint, (VERSION_1, tmp_path)):
        assert checkpoint.network.features == ("callee_users", "cost_estimate")
        scores = checkpoint.network.scores(np.array([[2, 40], [9, 40], [9, -15000]]))
        np.testing.assert_allclose(scores, [0.8744, -1.5336, -0.6052], atol=1e-4)
        assert (checkpoint.step, checkpoint.skipped, checkpoint.curve[-1].saving) == (7, ["bad.o"], 0.04)
        assert checkpoint.memory["optimiser0"] == 7


def test_newer_and_pickled_checkpoints_are_refused(tmp_path):
    arrays = dict(np.load(VERSION_1))
    newer = json.dumps({**json.loads(arrays["description"].tobytes()), "version": 2}).encode()
    changes = {
        "upgrade suboz": {"description": np.frombuffer(newer, np.uint8)},
        "allow_pickle": {"shift": np.array([print], object)},
        "does not fit": {"weights0": np.zeros((3, 2))},
    }
    for message, change in changes.items():
        np.savez(tmp_path / NAME, **(arrays | change))
        with pytest.raises(SubozError, match=message):
            read_checkpoint(tmp_path)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, VERSION_1.stat().st_size - 1), st.binary(max_size=3), st.booleans())
def test_damage_gives_an_error_or_the_same_network(tmp_path_factory, position, noise, is_cut):
    data, path = VERSION_1.read_bytes(), tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(data[:position] + noise + (b"" if is_cut else data[position + len(noise) :]))
    try:
        assert weights(path) == weights(VERSION_1)
    except SubozError as error:
        assert "damaged" in error.cause


def test_the_manuals_examples(clang, tmp_path_factory, tmp_path):
    environment = with_plain_names(clang, tmp_path_factory.mktemp("tools"))
    write_files(tmp_path, C_FILES)
    for project in ("mine", "other"):
        write_database(tmp_path / project, "clang", sources=lesson_sources(project))
    # The examples' own lengths would take minutes.
    script = blocks("training", "sh")[0].replace("--budget 300", "--steps 1 --modules 1")
    assert "held-out size" in run(["sh", "-ec", script], tmp_path, environment).stdout
    run([clang, "north.o", "south.c", "main.c", "-o", "program"], tmp_path)
    assert run(["./program"], tmp_path).stdout == OUTPUT
    example = blocks("training", "python")[0].replace("steps=20", "steps=1").replace("pairs=16", "pairs=1")
    assert "Point(step=1" in run([sys.executable, "-c", example], tmp_path, environment).stdout
