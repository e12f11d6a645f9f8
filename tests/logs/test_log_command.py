import json

import numpy as np
import pytest

from suboz import Logger, TensorSpec
from suboz.cli.main import main
from suboz.logs import reader


@pytest.fixture
def log_command(capsys):
    def run(*words, status=0):
        assert main(["log", *map(str, words)]) == status
        return capsys.readouterr()

    return run


def test_show(log_command, sample):
    assert log_command("show", sample(), "--context", "g", "--limit", 2).out == (
        "context g\n"
        "step 0  reward 0\n  mask    0 10 -1 0\n  weight  0\n"
        "step 1  reward 0\n  mask    1 10 -1 0\n  weight  0.5\n"
    )
    last = log_command("show", sample(), "--json", "--feature", "mask").out.splitlines()[-1]
    assert json.loads(last) == {
        "context": "g",
        "step": 2,
        "features": {"mask": [[2, 10], [-1, 0]]},
        "reward": 7.5,
    }


def test_stats_match_numpy_across_batches(log_command, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 256)
    values = np.random.default_rng(0).normal(1e6, 3, 500)
    with Logger(tmp_path / "log", [TensorSpec("x", np.float64, (1,))]) as logger:
        for value in [*values, np.nan, np.inf]:
            logger.log_step({"x": value})
    summary = json.loads(log_command("stats", tmp_path / "log", "--json").out)
    assert (summary["steps"], summary["contexts"]) == (502, {"": 502})
    found = [summary["columns"][0][key] for key in ("minimum", "mean", "maximum", "deviation", "not_finite")]
    assert found == pytest.approx([values.min(), values.mean(), values.max(), values.std(), 2], rel=1e-9)
    last = log_command("show", tmp_path / "log", "--json").out.splitlines()[-1]
    assert json.loads(last)["features"] == {"x": ["Infinity"]}


def test_stats_of_a_cut_off_log_cover_its_whole_steps(log_command, sample):
    path = sample()
    path.write_bytes(path.read_bytes()[:-3])
    output = log_command("stats", path, status=1)
    assert output.out.startswith("steps: 5  contexts: 3")
    assert "cut off" in output.err


def test_names_cannot_steer_the_terminal(log_command, sample):
    path = sample(contexts=["\x1b[2J[red]"])
    for output in (log_command("show", path), log_command("stats", path, "--contexts")):
        assert r"\x1b[2J[red]" in output.out


def test_convert_there_and_back(log_command, sample, tmp_path):
    log_command("convert", sample(), tmp_path / "old", "--to", "protobuf")
    log_command("convert", tmp_path / "old", tmp_path / "old", "--to", "stream", "--like", sample())
    assert (tmp_path / "old").read_bytes() == sample().read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("show missing", "cannot read missing"),
        ("show keep", "not a training log"),
        ("show sample.stream --feature wieght", "did you mean 'weight'"),
        ("stats sample.stream --context h", "no context 'h'"),
        ("convert sample.stream keep --to text", "steps in 2 contexts"),
        ("convert sample.stream no/folder --to stream", "cannot write"),
    ],
)
def test_errors(log_command, sample, words, message, monkeypatch):
    folder = sample().parent
    monkeypatch.chdir(folder)
    (folder / "keep").write_text("precious")
    assert message in log_command(*words.split(), status=1).err
    assert (folder / "keep").read_text() == "precious"
