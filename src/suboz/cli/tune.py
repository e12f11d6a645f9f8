"""Search for a smaller build of your project, and write a plan that suboz-cc replays.

The build command must compile everything, through suboz-cc. It runs twice: to record, and with the plan.
Ctrl-C keeps the best plan so far, and the next run goes on from it. Defaults come from suboz.toml.

example:
  suboz tune --budget 120 --check "make test" -- make -B CC="suboz-cc clang"
"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rich.console import Console

from suboz.cli.building import ROWS, add_build_options, seconds, stoppable
from suboz.cli.settings import read_settings
from suboz.errors import SubozError
from suboz.report.terminal import SearchProgress, print_summary
from suboz.tune.tuner import tune

_BUDGET = 300


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", type=seconds, metavar="SECONDS", help=f"to search (default: {_BUDGET})")
    parser.add_argument(
        "--check", metavar="COMMAND", help="a shell command that must pass on the tuned build"
    )
    parser.add_argument(
        "--experimental", action="store_true", help="also try passes that LLVM leaves off; needs --check"
    )
    parser.add_argument("--cluster", metavar="ADDRESS", help="compile on the workers of this Dask scheduler")
    add_build_options(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- BUILD COMMAND...")


def run(args: argparse.Namespace) -> int:
    settings = read_settings()
    command = (args.command[1:] if args.command[:1] == ["--"] else args.command) or settings.build
    if not command:
        raise SubozError(
            "no build command was given", fix='add one, as in: suboz tune -- make -B CC="suboz-cc clang"'
        )
    return tune_and_print(
        command,
        Path(args.plan or settings.plan),
        args.budget or settings.values.get("budget", _BUDGET),
        (settings.check if args.check is None else args.check) or None,
        args.jobs or settings.values.get("jobs"),
        args.rows or ROWS,
        args.cluster,
        args.experimental,
    )


def tune_and_print(
    command: Sequence[str],
    plan: Path,
    budget: float,
    check: str | None,
    jobs: int | None = None,
    rows: int = ROWS,
    cluster: str | None = None,
    is_experimental: bool = False,
) -> int:
    with stoppable() as signals:
        try:
            with closing(SearchProgress(Console(stderr=True), budget)) as progress:
                tuned = tune(command, plan, budget, check, jobs, progress, cluster, is_experimental)
        except KeyboardInterrupt:
            print("suboz: interrupted. The best plan so far, if there is one, is kept.", file=sys.stderr)
        else:
            print_summary(Console(), tuned, rows)
    return 128 + signals[0] if signals else 0
