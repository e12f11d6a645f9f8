"""Episodes, linked sizes and credit, on a real clang."""

import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from corpus_samples import offered, random_network, sample_corpus
from projects import write_script
from training_samples import lesson_corpus, make_corpus

from suboz.compiler.channel import ADVISORS, EVICT, INLINE, PRIORITY
from suboz.compiler.host import Layout, Question
from suboz.compiler.probe import probe
from suboz.errors import SubozError
from suboz.train.bench import SPEED, Bench
from suboz.train.corpus import Link
from suboz.train.credit import function_costs
from suboz.train.deciding import NetworkPolicy, observations
from suboz.train.episode import Episode, Subject, play, play_default, play_estimated, play_plain, play_sampled
from suboz.train.network import Network, new_network, priority_of, usual_features
from suboz.train.sizes import LinkedSizes
from suboz.tune.objects import Pieces
from suboz.workers import CompilerPath

SHARED = "void use(int);\ninline void shared(int x) { use(x); use(x + 7); use(x + 9); use(x * 5); }\n"
SHARED_NAME = "_Z6sharedi"


def constant(score):
    layers = ((np.zeros((1, 1), np.float32), np.full(1, score, np.float32)),)
    return Network(INLINE, ("cost_estimate",), np.zeros(1, np.float32), np.ones(1, np.float32), layers)


def first_subject(corpus, clang):
    return Subject(corpus.modules[0], CompilerPath(clang))


def test_default_decisions_give_the_plain_object(tmp_path_factory, each_clang):
    subject = first_subject(sample_corpus(tmp_path_factory, each_clang), each_clang)
    episode = play_default(subject, INLINE, ("cost_estimate", "absent"))
    assert episode.pieces == play_plain(subject).pieces
    assert set(episode.actions) == {0, 1} and not episode.observations[:, 1].any()
    assert ((episode.observations[:, 0] < 0) <= episode.actions).all()


def test_naming_calls_changes_no_feature_and_no_decision(tmp_path_factory, each_clang):
    corpus = sample_corpus(tmp_path_factory, each_clang)
    subject, (network, _) = first_subject(corpus, each_clang), random_network(corpus, each_clang, INLINE)
    named = play_sampled(subject, network, None)
    assert named.pieces == play(subject, network).pieces
    assert ("once", "tiny") in zip(named.functions, named.callees, strict=True)


@pytest.mark.parametrize("advisor", ADVISORS)
def test_live_decisions_are_the_networks_and_draws_follow_the_seed(tmp_path_factory, clang, advisor):
    corpus = sample_corpus(tmp_path_factory, clang)
    subject, (network, _) = first_subject(corpus, clang), random_network(corpus, clang, advisor)
    best = play_sampled(subject, network, None)
    replies = priority_of(best.actions) if advisor == PRIORITY else best.actions
    np.testing.assert_allclose(replies, network.replies(best.observations), rtol=1e-6)
    one, again, other = (play_sampled(subject, network, seed, 3).actions.tolist() for seed in (1, 1, 2))
    assert one == again != other


@pytest.mark.parametrize("advisor", ADVISORS)
def test_the_quick_scorer_agrees_on_extreme_features_in_any_order(clang, advisor):
    random, layout = np.random.default_rng(0), Layout(probe([clang]).headers[advisor])
    features = (*random.permutation(usual_features(advisor, offered(clang, advisor))).tolist(), "absent")
    network = new_network(advisor, features, random.normal(size=(9, len(features))), random, (8, 4))
    network = network.with_layers([(w, random.normal(size=b.shape)) for w, b in network.layers])
    values = {"i": [0, 1, -15000, 2**40], "f": [0, 0.25, math.inf, math.nan]}
    payloads = [
        b"".join(
            random.choice(values[spec.dtype.kind], spec.element_count).astype(spec.dtype).tobytes()
            for spec in layout.header.features
        )
        for _ in range(100)
    ]
    policy = NetworkPolicy(network)
    replies = [policy.decide(Question(advisor, "", layout, payload)) for payload in payloads * 2]
    expected = network.replies(observations(advisor, features, layout, payloads * 2))
    np.testing.assert_allclose(replies, expected, rtol=1e-5)


def test_partial_rewards_charge_for_copies(tmp_path_factory, clang):
    subject = first_subject(lesson_corpus(tmp_path_factory, clang, "seen"), clang)
    episode = play_estimated(subject, constant(0), seed=1)
    deltas = np.array(episode.deltas)
    assert not deltas[episode.actions == 0].any() and deltas[episode.actions == 1].max() > 10


def test_shares_follow_the_link(tmp_path, clang):
    sources = {
        "a.cpp": SHARED + "void b(int); int main() { shared(1); b(2); }",
        "b.cpp": SHARED + "void b(int x) { shared(x); use(3); } void unused(int x) { use(x); use(4); }",
    }
    corpus = make_corpus(tmp_path, clang, sources)
    corpus = replace(corpus, links=(Link("program", corpus.links[0].modules, frozenset(["main"])),))
    subjects = [Subject(module, CompilerPath(clang), unit) for unit, module in enumerate(corpus.modules)]
    plain = [play_plain(subject).pieces for subject in subjects]
    sizes = LinkedSizes(corpus, plain)
    shares = [sizes.shares(unit, pieces) for unit, pieces in enumerate(plain)]
    assert sum(sum(each.values()) for each in shares) == pytest.approx(sizes.plain.size)
    assert shares[0][SHARED_NAME] == shares[1][SHARED_NAME] == plain[0].by_key[SHARED_NAME].size / 2
    assert "_Z6unusedi" in plain[1].by_key and "_Z6unusedi" not in shares[1]
    inlined = play(subjects[1], constant(1)).pieces
    assert (
        SHARED_NAME not in sizes.shares(1, inlined) and SHARED_NAME in sizes.link([plain[0], inlined]).pieces
    )


def test_credit_covers_hosts_and_deleted_callees_but_not_bystanders():
    def episode(*actions):
        callers, callees = ["middle", "top", "aside"], ["leaf", "middle", "common"]
        return Episode(Pieces(), {}, np.zeros(0), np.array(actions), callers, callees)

    costs = [{"top": 30, "aside": 7, "common": 50}, {"top": 20, "leaf": 15, "aside": 9, "common": 50}]
    totals = function_costs([episode(1, 1, 0), episode(0, 1, 1)], costs)
    assert totals["middle"].tolist() == [30, 35] and totals["aside"].tolist() == [7, 9]


def test_speed_is_priced_by_function(tmp_path_factory, clang):
    corpus = sample_corpus(tmp_path_factory, clang)
    with ThreadPoolExecutor(1) as workers:
        bench = Bench(corpus, clang, workers, pytest.fail, SPEED)
        subject = bench.subjects[0]
        episode = play_sampled(subject, random_network(corpus, clang, EVICT)[0], 1)
    costs = bench.costs(subject, episode)
    assert "pressure" in episode.functions and costs["pressure"] > 1 and bench.plain_measure > 1


@pytest.mark.parametrize(("fault", "message"), [("kill -SEGV $$", "signal 11"), ("exec sleep 60", "stopped")])
def test_a_module_that_fails_is_reported_once_and_skipped(tmp_path_factory, tmp_path, clang, fault, message):
    corpus, warnings = lesson_corpus(tmp_path_factory, clang, "seen"), []
    write_script(tmp_path / "cc", f'case "$*" in *interactive*north*) {fault};; esac\nexec {clang} "$@"')
    with ThreadPoolExecutor(2) as workers:
        bench = Bench(corpus, str(tmp_path / "cc"), workers, warnings.append)
        north, south = bench.subjects
        task = partial(play, network=constant(1))
        results = bench.run([(replace(north, timeout=0.5), task)] * 2 + [(south, task)])
        assert results[:2] == [None, None] and results[2]
        assert bench.measure(task) == bench.measure_of([bench.plain[0], results[2]])
    assert len(warnings) == 1 and "north" in warnings[0] and message in warnings[0]
    assert bench.draw(3, np.random.default_rng(0)) == [south] * 3


def test_a_corpus_with_no_code_is_refused(tmp_path, clang):
    corpus = make_corpus(tmp_path, clang, {"empty.c": "typedef int nothing;"})
    with ThreadPoolExecutor(1) as workers, pytest.raises(SubozError, match="gives code to measure"):
        Bench(corpus, clang, workers, print)


def test_tasks_load_no_jax(tmp_path_factory, clang):
    subject = first_subject(lesson_corpus(tmp_path_factory, clang, "seen"), clang)
    code = "import pickle, sys; pickle.load(sys.stdin.buffer)(); print(*sys.modules)"
    task = pickle.dumps(partial(play_sampled, subject, constant(0), 1))
    loaded = subprocess.check_output([sys.executable, "-c", code], input=task).split()
    assert b"suboz.train.episode" in loaded and {b"jax", b"ai_edge_litert"}.isdisjoint(loaded)
