"""A small corpus in which all three advisors ask questions, and networks to try on it."""

import json
from functools import cache

import numpy as np
from channel_samples import C_PROGRAM, CXX_PROGRAM
from projects import write_files

from suboz.compiler.channel import EVICT
from suboz.compiler.probe import probe
from suboz.train.corpus import load_corpus
from suboz.train.corpus_compiles import Recipe, from_database
from suboz.train.corpus_writer import write_corpus
from suboz.train.episode import Subject, play_default
from suboz.train.network import new_network, usual_features
from suboz.workers import CompilerPath

SOURCES = {"sample.c": C_PROGRAM, "vector.cpp": CXX_PROGRAM, "quiet.c": "const int answer = 42;\n"}


def write_database(folder, clang, flags=("-Oz",), sources=SOURCES):
    write_files(folder, sources)
    entries = [
        {"directory": str(folder), "file": name, "arguments": [clang, *flags, "-c", name]} for name in sources
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return folder / "compile_commands.json"


def sample_corpus(tmp_path_factory, clang):
    return _corpus(tmp_path_factory.getbasetemp(), clang)


@cache
def _corpus(base, clang):
    folder = base / f"sample-corpus-{_corpus.cache_info().currsize}"
    collected = from_database(write_database(folder, clang), Recipe(folder, "sample", jobs=1))
    write_corpus(collected.corpus(folder), folder / "corpus")
    return load_corpus(folder / "corpus")


def offered(clang, advisor):
    return probe([clang]).headers[advisor].features


def seen_by(corpus, clang, advisor, features):
    """The raw observations of every decision in the corpus."""
    played = [play_default(Subject(m, CompilerPath(clang)), advisor, features) for m in corpus.modules]
    return np.concatenate([episode.observations for episode in played if len(episode.observations)])


def random_network(corpus, clang, advisor, seed=0):
    """Its scores are centred on what it will see, so that its decisions vary."""
    features = usual_features(advisor, offered(clang, advisor))
    seen = seen_by(corpus, clang, advisor, features)
    rows = seen[seen[..., features.index("mask")] != 0] if advisor == EVICT else seen
    network = new_network(advisor, features, rows, np.random.default_rng(seed), (16, 8))
    *hidden, (weights, biases) = network.layers
    return network.with_layers([*hidden, (weights, biases - network.scores(rows).mean())]), seen
