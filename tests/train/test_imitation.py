"""Imitation measures each flip truly, and both kinds of inliner learn from that."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from training_samples import lesson_corpus, make_corpus, train_here

from suboz.cli.main import main
from suboz.compiler.channel import INLINE
from suboz.errors import SubozError
from suboz.shipped.call_facts import FACTS
from suboz.shipped.scorer import FILE_NAME, load_scorer
from suboz.train.bench import Bench
from suboz.train.checkpoint import load_network
from suboz.train.corpus import load_corpus
from suboz.train.episode import Compilation
from suboz.train.named import play_named
from suboz.train.named_flips import measure_flips

imitation = pytest.importorskip("suboz.train.imitation")
SHIPPED = imitation.Settings(shipped=True, updates=150)


@pytest.fixture(scope="module")
def corpora(tmp_path_factory, clang):
    return [lesson_corpus(tmp_path_factory, clang, project) for project in ("seen", "unseen")]


@pytest.fixture(scope="module")
def run(corpora, clang, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    return folder, train_here("imitation", *corpora, folder, clang, SHIPPED, steps=2).checkpoint


@pytest.fixture(scope="module")
def bench(corpora, clang):
    with ThreadPoolExecutor(2) as workers:
        yield Bench(corpora[0], clang, workers, print)


def test_the_launchers_kind_starts_level_with_llvm_and_learns(run):
    curve = run[1].curve
    assert curve[0].saving == 0 and curve[-1].saving > 0.1


def test_llvms_kind_learns_from_the_clone(corpora, clang, tmp_path):
    curve = train_here("imitation", *corpora, tmp_path, clang, steps=1).checkpoint.curve
    assert curve[0].saving == 0 and curve[-1].saving > 0.1
    assert (tmp_path / "policy" / "model.tflite").exists()


def test_a_resumed_run_ends_as_an_unbroken_one(run, corpora, clang, tmp_path):
    for steps in (1, 2):
        train_here("imitation", *corpora, tmp_path, clang, SHIPPED, steps=steps, threads=1)
    assert (tmp_path / "policy" / FILE_NAME).read_bytes() == (run[0] / "policy" / FILE_NAME).read_bytes()


def test_flips_that_share_a_compile_measure_what_each_would_alone(run, bench):
    network, (image,) = load_network(run[0]), bench.sizes.images
    flips, before = measure_flips(bench, image, network, 2, np.random.default_rng(0))
    assert len(flips) > 10
    played = [play_named(subject, network, {}) for subject in bench.subjects]
    for flip in (min(flips, key=lambda flip: flip.gain), *flips[:2]):
        pieces = [episode.pieces for episode in played]
        for unit, sites in flip.sites.items():
            fixed = played[unit].decisions | dict.fromkeys(sites, flip.inlines)
            pieces[unit] = play_named(bench.subjects[unit], network, fixed).pieces
        # Whichever function comes last in an object pays for the padding of its unwind table.
        assert before.size - bench.sizes.link(pieces).size == pytest.approx(flip.gain, abs=4)
        assert abs(flip.gain) > 10


def test_the_exported_file_scores_as_the_network_does(run, bench):
    network, scorer = load_network(run[0]), load_scorer(str(run[0] / "policy" / FILE_NAME))
    chance, compared = np.random.default_rng(0), 0
    with Compilation(bench.subjects[0], [INLINE]) as compilation:
        for question in compilation:
            facts = chance.integers(0, 3, len(FACTS)).tolist()
            expected = network.scores(np.array([*map(question.get, scorer.features), *facts]))
            assert scorer.score(question, facts) == pytest.approx(expected, abs=0.02)
            compilation.reply(compared % 2)
            compared += 1
    assert compared > 10


def test_a_file_for_other_facts_is_refused(run, tmp_path):
    stored = json.loads((run[0] / "policy" / FILE_NAME).read_text())
    (tmp_path / FILE_NAME).write_text(json.dumps(stored | {"facts": FACTS[1:]}))
    with pytest.raises(SubozError, match="another release"):
        load_scorer(str(tmp_path / FILE_NAME))


def test_the_two_kinds_do_not_start_from_each_other(run, corpora, clang, tmp_path):
    with pytest.raises(SubozError, match="--shipped"):
        train_here("imitation", *corpora, tmp_path, clang, warm=load_network(run[0]), steps=1)


def test_functions_that_the_linker_folds_are_flipped_together(run, clang, tmp_path):
    text = "void use(int);" + "".join(
        f"inline void twin{n}(int x) {{ use(x); use(x + 1); use(x + 2); }}"
        f"void user{n}(int x) {{ twin{n}(x); use({n}); }}"
        for n in range(3)
    )
    make_corpus(tmp_path, clang, {"twins.cpp": text})
    assert main(["corpus", "merge", "--icf=safe", "-o", str(tmp_path / "icf"), str(tmp_path / "corpus")]) == 0
    network = load_network(run[0])
    *hidden, (weights, biases) = network.layers
    refusing, gains = network.with_layers([*hidden, (weights * 0, biases * 0 - 1)]), []
    for name in ("corpus", "icf"):
        with ThreadPoolExecutor(1) as workers:
            bench = Bench(load_corpus(tmp_path / name), clang, workers, print)
            flips, _ = measure_flips(bench, bench.sizes.images[0], refusing, 1, np.random.default_rng(0))
        gains.append([flip.gain for flip in flips])
    assert len(gains[0]) == 3 and min(gains[0]) > 0
    assert len(gains[1]) == 1 and gains[1][0] < 0
