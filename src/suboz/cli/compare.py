"""Compile a corpus with each policy, and compare sizes with LLVM's own decisions: linked, and by module.

A POLICY is a folder with a model and its output_spec.json, a run of `suboz train`, or the word `shipped`
for the launcher's inliner. A feature's importance is the share of decisions that change when its values
are shuffled.

example:
  suboz compare parts/held-out runs/ppo runs/es/policy shipped
"""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict

from suboz.cli.building import ROWS, count, seconds
from suboz.cli.plain import print_table
from suboz.text import printable
from suboz.train.bench import OBJECTIVES, SIZE, Bench
from suboz.train.compare import Outcome, compare, contender_at
from suboz.train.corpus import Corpus, load_corpus
from suboz.train.episode import TIMEOUT
from suboz.workers import core_count, local_workers

_JSON_VERSION = 1


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", metavar="CORPUS")
    add("policies", nargs="+", metavar="POLICY")
    add("--objective", choices=OBJECTIVES, default=SIZE, help="speed adds spill costs (default: size)")
    add("--compiler", metavar="CLANG", help="default: an installed one of the corpus's version")
    add("--timeout", type=seconds, default=TIMEOUT, help=f"seconds for a compile (default: {TIMEOUT:.0f})")
    add("--jobs", "-j", type=count, metavar="N", help="compiles at once (default: all cores)")
    add("--rows", type=count, default=ROWS, metavar="N", help=f"rows in each table (default: {ROWS})")
    add("--json", action="store_true", help="print JSON, with every row")


def run(args: argparse.Namespace) -> int:
    corpus = load_corpus(args.corpus)
    compiler = corpus.compiler(args.compiler)
    contenders = [contender_at(path, compiler) for path in args.policies]
    with local_workers(args.jobs or core_count()) as workers:
        outcomes = compare(Bench(corpus, compiler, workers, _warn, args.objective, args.timeout), contenders)
    if args.json:
        names = {"links": [each.name for each in corpus.links], "modules": [m.name for m in corpus.modules]}
        print(json.dumps({"version": _JSON_VERSION, **names, "policies": [*map(asdict, outcomes)]}, indent=2))
    else:
        _print(corpus, outcomes, args.rows)
    return 0


def _warn(message: str) -> None:
    print(printable(f"suboz: {message}"), file=sys.stderr)


def _print(corpus: Corpus, outcomes: Sequence[Outcome], rows: int) -> None:
    base, *others = outcomes
    heading = ["policy", "advisor", "linked bytes", "change", "object bytes", "change", "decisions"]
    table = [
        [
            each.policy,
            each.advisor,
            *_figure(each.linked, base.linked),
            *_figure(sum(each.modules), sum(base.modules)),
            f"{each.decisions:,}" if each.advisor else "",
            *(_figure(each.spill_cost or 0, base.spill_cost, 3) if base.spill_cost else ()),
        ]
        for each in outcomes
    ]
    heading += ["spill cost", "change"] if base.spill_cost else []
    print_table(heading, table, "<<".ljust(len(heading), ">"))
    for each in outcomes:
        if each.failed:
            print(
                printable(f"{each.policy}: modules that failed, and count as unchanged: {len(each.failed)}")
            )
        if each.illegal_replies:
            print(printable(f"{each.policy}: illegal replies that were replaced: {each.illegal_replies}"))
    policies = [each.policy for each in outcomes]
    if len(corpus.links) > 1:
        _print_sizes(["link", *policies], [k.name for k in corpus.links], [o.links for o in outcomes], rows)
    _print_sizes(["module", *policies], [m.name for m in corpus.modules], [o.modules for o in outcomes], rows)
    for each in others:
        if shares := [[name, f"{share:.1%}"] for name, share in each.importance.items() if share]:
            print()
            print_table([f"feature of {each.policy}", "decisions changed"], shares[:rows], "<>")


def _figure(value: float, base: float, digits: int = 0) -> list[str]:
    return [f"{value:,.{digits}f}", f"{value / base - 1:+.2%}" if base and value != base else ""]


def _print_sizes(heading: list[str], names: list[str], columns: list[list[int]], rows: int) -> None:
    """The base's bytes and each policy's change, largest change first. The rest share one row."""
    table = list(zip(names, zip(*columns, strict=True), strict=True))
    table.sort(key=lambda row: (-max(abs(size - row[1][0]) for size in row[1]), row[0]))
    if len(rest := table[rows:]) > 1:
        table[rows:] = [(f"{len(rest):,} others", tuple(map(sum, zip(*(s for _, s in rest), strict=True))))]
    cells = [[name, f"{base:,}", *(f"{size - base:+,}" for size in sizes)] for name, (base, *sizes) in table]
    print()
    print_table(heading, cells, "<".ljust(len(heading), ">"))
