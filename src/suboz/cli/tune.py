"""Search for a smaller build of your project, and write a plan that suboz-cc replays.

The build command must compile everything, through suboz-cc. It runs twice: to record, and with the plan.
Ctrl-C keeps the best plan so far, and the next run goes on from it.

example:
  suboz tune --budget 120 --check "make test" -- make -B CC="suboz-cc clang"
"""

import argparse
import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rich.console import Console

from suboz.errors import SubozError
from suboz.report.summary import summarise
from suboz.report.terminal import SearchProgress, print_summary
from suboz.tune.plan import DEFAULT_NAME, find_plan
from suboz.tune.tuner import tune

_ROWS = 12


def positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")
    return number


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", type=positive, default=300, metavar="SECONDS", help="default: 300")
    parser.add_argument(
        "--plan", type=Path, metavar="FILE", help=f"default: the one suboz-cc would use, or ./{DEFAULT_NAME}"
    )
    parser.add_argument(
        "--check", metavar="COMMAND", help="a shell command that must pass on the tuned build"
    )
    parser.add_argument(
        "--jobs", "-j", type=positive, metavar="N", help="compiles at once (default: all cores)"
    )
    parser.add_argument(
        "--rows", type=positive, default=_ROWS, metavar="N", help=f"rows in each table (default: {_ROWS})"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- BUILD COMMAND...")


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise SubozError(
            "no build command was given", fix='add one, as in: suboz tune -- make -B CC="suboz-cc clang"'
        )
    plan = args.plan or Path(find_plan() or DEFAULT_NAME)
    return tune_and_print(
        command, plan, args.budget, args.check, args.jobs and math.ceil(args.jobs), math.ceil(args.rows)
    )


def tune_and_print(
    command: Sequence[str],
    plan: Path,
    budget: float,
    check: str | None,
    jobs: int | None = None,
    rows: int = _ROWS,
) -> int:
    with closing(SearchProgress(Console(stderr=True), budget)) as progress:
        tuned = tune(command, plan, budget, check, jobs, progress)
    print_summary(Console(), tuned, summarise(tuned), rows)
    return 130 if tuned.was_interrupted else 0
