"""How quickly each algorithm learns, and what an episode costs.

    python benchmarks/training.py curves work --plot docs/training.svg
    python benchmarks/training.py links work
    python benchmarks/training.py episodes work

`curves` clones LLVM's inliner on the smaller modules of six C++ projects, trains from that clone with each
algorithm, and measures on a project that none of them sees. Finished runs in the folder are kept.
`links` links that project with lld under each final policy.
`episodes` times the PPO policy from `curves`, or the clone, against its own replies read from a file.
"""

import argparse
import os
import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from projects import DEFAULT_SOURCES, EVALUATION, load, shell
from shipped_corpus import TRAINING, make_corpus, target_flags
from training_plot import plot

from suboz.compiler.channel import INLINE, replay_inlining
from suboz.compiler.command import llvm_flags
from suboz.compiler.elf import read_elf
from suboz.compiler.process import Guard
from suboz.compiler.toolchain import cxx_driver
from suboz.shipped.options import X86_64
from suboz.train.checkpoint import load_network, read_checkpoint
from suboz.train.corpus import Link, load_corpus
from suboz.train.corpus_writer import write_corpus
from suboz.train.deciding import NetworkPolicy
from suboz.train.episode import OBJECT, Compilation, Subject, play, play_policy, play_sampled
from suboz.train.network import Network
from suboz.workers import CompilerPath

SEEN, UNSEEN = ["libebml", "yaml-cpp", "taglib", "kj", "protobuf", "snappy"], "ninja"
QUICK_MODULES = ["--min-bytes=14000", "--max-bytes=130000"]  # of bitcode
STEPS = {"imitation": 6, "ppo": 60, "es": 90}
POINTS = 6
EPISODE_LIMIT = 1.2


def prepare(work: Path, sources: Path, clang: str) -> None:
    """Make the corpora `seen` and UNSEEN, and the run `cloning`."""
    flags = target_flags(X86_64)
    if not (work / UNSEEN).exists():
        library = load_corpus(
            make_corpus(load(EVALUATION, sources, [UNSEEN])[0], flags, clang, work / "unlinked")
        )
        program = Link(UNSEEN, library.links[0].modules, frozenset(["main"]), "safe")
        write_corpus(replace(library, links=(program,)), work / UNSEEN)
    if not (work / "seen").exists():
        parts = [make_corpus(each, flags, clang, work / each.name) for each in load(TRAINING, sources, SEEN)]
        shell(["suboz", "corpus", "merge", "--force", "-o", "all", *map(str, parts)], work)
        shell(["suboz", "corpus", "filter", "-o", "seen", "all", *QUICK_MODULES], work)
    if not (work / "cloning/policy").exists():
        train(work, "cloning")


def train(work: Path, algorithm: str, *options: str) -> None:
    argv = ["suboz", "train", algorithm, "seen", "--held-out", UNSEEN, "-o", algorithm, "--jobs=2", *options]
    subprocess.run(argv, cwd=work, check=True)


def curves(work: Path, algorithms: list[str], picture: Path | None) -> None:
    for name in algorithms:
        steps = STEPS[name]
        train(work, name, "--from=cloning", f"--steps={steps}", f"--evaluate-every={steps // POINTS}")
    found = {name: read_checkpoint(work / name).curve for name in STEPS if (work / name).exists()}
    for name, curve in found.items():
        first = next((f"{point.seconds:.0f} s" for point in curve if point.saving >= 0.02), "never")
        last = curve[-1]
        print(f"{name}: 2% at {first}; {last.saving:.2%} at {last.seconds:.0f} s, {last.compiles} compiles")
    if picture:
        picture.write_text(plot(found, f"Linked size of {UNSEEN} below -Oz"), encoding="utf-8")


def really_linked(work: Path, network: Network | None) -> int:
    """The size of UNSEEN from lld, as a check on the model of the link."""
    corpus = load_corpus(work / UNSEEN)
    clang = CompilerPath(corpus.compiler())
    with Guard() as guard:
        objects = []
        for module in corpus.modules:
            policy = network and NetworkPolicy(network)
            with Compilation(Subject(module, clang), [INLINE] if policy else []) as compilation:
                for question in compilation:
                    compilation.reply(policy.decide(question))
                compilation.finish()
                objects.append(guard.write(f"{len(objects)}.o", compilation.guard.read(OBJECT)))
        linking = [cxx_driver(clang), "-fuse-ld=lld", "-Wl,--gc-sections,--icf=safe"]
        shell([*linking, *objects, "-o", guard.path("image")], work)
        return read_elf(guard.path("image")).stored_size()


def links(work: Path) -> None:
    plain = really_linked(work, None)
    for name in STEPS:
        size = really_linked(work, load_network(work / name))
        print(f"{name}: {size:,} bytes against {plain:,}, {1 - size / plain:.2%} smaller")


def timed(call: Callable[[], object]) -> tuple[float, float]:
    """Wall time, and processor time with the compiler's."""

    def clocks() -> tuple[float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    before = clocks()
    call()
    after = clocks()
    return after[0] - before[0], after[1] - before[1]


def time_episode(subject: Subject, network: Network, runs: int) -> None:
    """An episode includes starting its guard and reading its object. The replay is the bare compiler."""
    policy = NetworkPolicy(network)
    play_policy(subject, INLINE, policy)
    with Guard() as guard:
        flags = llvm_flags(*replay_inlining(guard.path("replay"), "".join(map(str, policy.actions))))
        replay = subject.module.argv(subject.compiler, guard.path("module.o"), flags)
        calls = [
            lambda: subprocess.run(replay, check=True),
            lambda: play(subject, network),
            lambda: play_sampled(subject, network, None),
        ]
        rounds = [[timed(call) for call in calls] for _ in range(runs)]

    def ratio(call: int, clock: int) -> float:
        return statistics.median(each[call][clock] / each[0][clock] for each in rounds)

    milliseconds = 1000 * statistics.median(each[0][0] for each in rounds)
    print(
        f"{subject.module.name:26} {len(policy.actions):9} {milliseconds:6.0f} ms"
        f" {ratio(1, 0):8.2f} {ratio(1, 1):6.2f} {ratio(2, 0):8.2f} {ratio(2, 1):6.2f}"
    )


def episodes(work: Path, runs: int) -> None:
    network = load_network(work / ("ppo" if (work / "ppo").exists() else "cloning"))
    corpus = load_corpus(work / UNSEEN)
    by_size = sorted(corpus.modules, key=lambda module: os.path.getsize(module.bitcode))
    print(
        f"Medians of {runs} alternating runs, over the replay's time. An episode's limit is {EPISODE_LIMIT}."
    )
    print(f"{'module':26} decisions    replay  episode    CPU    named    CPU")
    for quarter in range(5):
        module = by_size[quarter * (len(by_size) - 1) // 4]
        time_episode(Subject(module, CompilerPath(corpus.compiler())), network, runs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["curves", "links", "episodes"])
    parser.add_argument("work", type=Path, help="a folder for the corpora and the runs")
    parser.add_argument("--sources", type=Path, default=DEFAULT_SOURCES, help="where sources are unpacked")
    parser.add_argument("--clang", default="clang-22")
    parser.add_argument("--algorithms", nargs="*", choices=STEPS, default=list(STEPS))
    parser.add_argument("--plot", type=Path, metavar="SVG")
    parser.add_argument("--runs", type=int, default=11, help="of each timed episode")
    args = parser.parse_args()
    work = args.work.absolute()
    prepare(work, args.sources, args.clang)
    if args.what == "curves":
        curves(work, args.algorithms, args.plot)
    elif args.what == "links":
        links(work)
    else:
        episodes(work, args.runs)


if __name__ == "__main__":
    main()
