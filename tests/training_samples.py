"""Corpora with something to learn, and a pool that keeps tests of training quick."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from corpus_samples import write_database

from suboz.train.corpus import load_corpus
from suboz.train.corpus_compiles import Recipe, from_database
from suboz.train.corpus_writer import write_corpus
from suboz.train.run import Training, train


def lesson(name):
    """Inlining pays for the functions that have one user, and costs for the others. LLVM refuses both."""
    chance = random.Random(name)

    def body(calls):
        return " ".join(f"use(x + {chance.randrange(999)});" for _ in range(calls))

    lines = ["void use(int);", f"inline void {name}_often(int x) {{ {body(12)} }}"]
    for index in range(8):
        lines += [
            f"inline int {name}_tiny{index}(int x) {{ return x + {index}; }}",
            f"inline void {name}_once{index}(int x) {{ {body(2)} }}",
            f"void {name}_first{index}(int x) {{ {name}_once{index}({name}_tiny{index}(x)); use(x); }}",
            f"void {name}_second{index}(int x) {{ {name}_often(x); use({index}); }}",
        ]
    return "\n".join(lines)


def lesson_sources(project):
    return {f"{name}.cpp": lesson(f"{project}_{name}") for name in ("north", "south")}


def make_corpus(folder, clang, sources, flags=("-Oz",)):
    collected = from_database(
        write_database(folder, clang, flags, sources), Recipe(folder, folder.name, jobs=1)
    )
    write_corpus(collected.corpus(folder), folder / "corpus")
    return load_corpus(folder / "corpus")


def lesson_corpus(tmp_path_factory, clang, project):
    return _lesson_corpus(tmp_path_factory.getbasetemp(), clang, project)


@cache
def _lesson_corpus(base, clang, project):
    return make_corpus(base / "lessons" / project, clang, lesson_sources(project))


def train_here(*arguments, threads=2, warn=print, progress=lambda _: None, **options):
    """Threads spare the start of worker processes."""
    with ThreadPoolExecutor(threads) as workers:
        return train(Training(*arguments, **options), workers, warn, progress)
