"""What each of the shipped options saves on the training projects, and what other options would add.

    python benchmarks/shipped_options.py work cortex-m
    python benchmarks/shipped_options.py work x86-64 --try=-disable-lsr

It needs the same packages as shipped_policy.py.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

from projects import DEFAULT_SOURCES, load
from shipped_corpus import TRAINING, make_corpus, target_flags

from suboz.compiler.banner import read_banner
from suboz.compiler.command import llvm_flags
from suboz.shipped.options import FRAME_POINTER_FLAGS, OPTIONS, X86_64, options_for
from suboz.train.bench import Bench
from suboz.train.corpus import load_corpus
from suboz.train.episode import play_plain
from suboz.workers import core_count, local_workers

PROJECTS = "zlib lwip oniguruma vorbis bzip2 box2d"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path, help="a folder for the corpora")
    parser.add_argument("target", choices=OPTIONS)
    parser.add_argument("--try", dest="others", action="append", default=[], metavar="OPTION")
    parser.add_argument("--clang", default="clang-22")
    parser.add_argument("--sources", type=Path, default=DEFAULT_SOURCES, help="where sources are unpacked")
    args = parser.parse_args()
    shipped = options_for(args.target, read_banner(args.clang).clang_major)
    flags = [*target_flags(args.target), *(FRAME_POINTER_FLAGS if args.target == X86_64 else ())]
    with local_workers(core_count()) as workers:
        benches = []
        for project in load(TRAINING, args.sources, PROJECTS.split()):
            folder = args.work.absolute() / "plain" / f"{project.name}-{args.target}-{Path(args.clang).name}"
            corpus = load_corpus(make_corpus(project, flags, args.clang, folder))
            benches.append(Bench(corpus, args.clang, workers, print))

        def sizes(options: list[str]) -> list[float]:
            return [bench.measure(partial(play_plain, flags=llvm_flags(*options))) for bench in benches]

        def show(label: str, before: list[float], after: list[float]) -> None:
            shares = [new / old for old, new in zip(before, after, strict=True)]
            each = "".join(f"{1 - share:8.2%}" for share in shares)
            print(f"{label:48}{1 - statistics.geometric_mean(shares):8.2%}  {each}", flush=True)

        print(f"Saving: the mean, then {PROJECTS}")
        show("all together", [bench.plain_measure for bench in benches], together := sizes(shipped))
        for option in shipped:
            show(option, sizes([other for other in shipped if other != option]), together)
        for option in args.others:
            show(f"adding {option}", together, sizes([*shipped, option]))


if __name__ == "__main__":
    main()
