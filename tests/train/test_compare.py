import json

import numpy as np
import pytest
from corpus_samples import offered, random_network, sample_corpus

from suboz import TensorSpec
from suboz.cli.main import main
from suboz.compiler.channel import ADVISORS, EVICT, INLINE
from suboz.compiler.probe import DEFAULT_FEATURE, probe
from suboz.model.builder import GraphBuilder
from suboz.shipped.call_facts import FACTS
from suboz.train.checkpoint import Checkpoint, write_checkpoint
from suboz.train.export import write_policy
from suboz.train.network import Network


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, clang):
    return sample_corpus(tmp_path_factory, clang)


@pytest.fixture
def compare(corpus, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(["compare", str(corpus.folder), "-j1", *words]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in words else printed.out

    return run


def write_run(network, folder):
    folder.mkdir()
    write_checkpoint(Checkpoint({}, network), folder)


def reading_one(advisor, features, name, weight, bias):
    weights = weight * np.eye(len(features))[:, [features.index(name)]]
    scaling = np.zeros(len(features), np.float32), np.ones(len(features), np.float32)
    return Network(advisor, features, *scaling, ()).with_layers([(weights, [bias])])


@pytest.mark.parametrize(
    ("advisor", "feature"), list(zip(ADVISORS, ["callee_users", "liverange_size", "li_size"], strict=True))
)
def test_a_run_and_its_export_agree_and_only_the_feature_read_matters(
    compare, corpus, clang, tmp_path, advisor, feature
):
    network = reading_one(advisor, random_network(corpus, clang, advisor)[0].features, feature, -1, 0.9)
    write_run(network, tmp_path / "run")
    write_policy(network, offered(clang, advisor), tmp_path / "policy")
    result = compare("run", "policy", "--json")
    base, run, policy = result["policies"]
    assert result["modules"] == ["sample.c.o", "vector.cpp.o", "quiet.c.o"] and base["modules"][2] == 4
    assert 0 < base["linked"] <= sum(base["modules"]) and run["decisions"] > 0
    for key in ("linked", "links", "modules", "decisions", "advisor"):
        assert run[key] == policy[key]
    for outcome in (run, policy):
        assert [name for name, share in outcome["importance"].items() if share] == [feature]


def test_a_policy_that_repeats_llvm_changes_nothing(compare, clang, tmp_path):
    graph = GraphBuilder()
    default = graph.input(TensorSpec(f"action_{DEFAULT_FEATURE}", "int64_t", [1]))
    graph.save(tmp_path / "echo", {"inlining_decision": default})
    if probe([clang]).default_feature != DEFAULT_FEATURE:
        assert "clang 21 or later" in compare("echo", status=1)
        return
    base, echo = compare("echo", "--json")["policies"]
    assert (echo["linked"], echo["modules"]) == (base["linked"], base["modules"])


def test_the_terminal_shows_sizes_features_spills_and_illegal_replies(compare, clang, tmp_path):
    write_run(reading_one(INLINE, ("callee_users",), "callee_users", 1, -0.9), tmp_path / "run")
    graph = GraphBuilder()
    mask = graph.input(next(s for s in offered(clang, EVICT) if s.name == "mask").renamed("action_mask"))
    worst = graph.op("ARG_MIN", graph.cast(mask, np.float32), 1, output_type="INT64")
    graph.save(tmp_path / "masked", {"index_to_evict": worst})
    printed = compare("run", "masked", "--objective", "speed", "--rows", "1")
    for expected in ("spill cost", "2 others", "callee_users", "masked: illegal replies"):
        assert expected in printed


def test_an_inliner_of_the_shipped_kind_is_judged_on_its_facts(compare, tmp_path):
    features = ("callee_users", "caller_users", *FACTS)
    write_run(reading_one(INLINE, features, "callee_users", 0, -1), tmp_path / "never")
    write_run(reading_one(INLINE, features, "callee_users", 0, 1), tmp_path / "always")
    base, never, always, shipped = compare("never", "always", "shipped", "--json")["policies"]
    assert never["modules"] == base["modules"] != always["modules"]
    assert set(always["importance"]) == set(features) and set(shipped["importance"]) > set(FACTS)


def test_what_is_no_policy_is_refused(compare, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "cannot find gone" in compare("gone", status=1)
    assert "output_spec.json" in compare("empty", status=1)
