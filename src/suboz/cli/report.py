"""Show where the bytes went: between the plain build and a plan's, or between any two builds.

With a build command, the build runs twice, as for `suboz tune`, and ends up built from the plan.
With none, here or in suboz.toml, the report has only what the plan itself says.
BEFORE and AFTER are programs, shared libraries, objects, archives, or folders of them.
The exit status is 3 if a limit is passed.

example:
  suboz report --max-stale 20 -o size.html -- make -B CC="suboz-cc clang"
  suboz report --format markdown old/program new/program
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from suboz.cli.building import ROWS, add_build_options, stoppable
from suboz.cli.settings import Settings, read_settings
from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.report import terminal
from suboz.report.builds import compare_builds
from suboz.report.data import Report
from suboz.report.documents import as_json, as_markdown
from suboz.report.limits import Limits, breaches
from suboz.report.page import as_html
from suboz.report.plans import describe_plan, measure_plan

_OVER_LIMIT = 3
_RENDERERS: Mapping[str, Callable[[Report, int], str]] = {
    "text": terminal.as_text,
    "json": as_json,
    "markdown": as_markdown,
    "html": as_html,
}
_SUFFIXES = {".json": "json", ".md": "markdown", ".html": "html", ".htm": "html"}
TAKES_BUILD_COMMAND = True


def _percentage(text: str) -> float:
    try:
        if 0 <= (number := float(text.removesuffix("%"))) <= 100:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [BEFORE AFTER | -- BUILD COMMAND...]"
    add = parser.add_argument
    add("builds", nargs="*", metavar="BEFORE AFTER", help="two builds to compare, instead of a plan")
    add_build_options(parser)
    add("--no-build", action="store_true", help="ignore the build command in suboz.toml")
    add("--format", choices=_RENDERERS, help="default: by the output's suffix, or text")
    add("--output", "-o", metavar="FILE", help="default: standard output")
    add("--max-size", type=int, metavar="BYTES", help="fail if the result is larger than this")
    add("--max-growth", type=int, metavar="BYTES", help="fail if the size grew by more than this")
    add("--max-stale", type=_percentage, metavar="PERCENT", help="fail if more of the plan is stale")


def run(args: argparse.Namespace) -> int:
    settings = read_settings()
    if len(args.builds) == 1 and not args.plan:
        args.plan = args.builds.pop()
    if args.builds and (len(args.builds) != 2 or args.plan or args.command):
        raise SubozError(
            "a report is of two builds, or of a plan",
            fix="give BEFORE AFTER, or else [--plan FILE] [-- BUILD COMMAND...]",
        )
    plan = Path(args.plan or settings.plan)
    command = [] if args.builds else args.command or ([] if args.no_build else settings.build)
    limits = _limits(args, settings, knows_size=bool(args.builds or command), knows_stale=bool(command))
    if args.output:
        _check_output(args.output, [plan, *map(Path, args.builds)])
    if args.builds:
        report = compare_builds(*map(Path, args.builds))
    elif command:
        with stoppable(), _output_to_stderr():
            report = measure_plan(plan, command, args.jobs or settings.values.get("jobs"))
    else:
        report = describe_plan(plan)
    report.breaches = breaches(report, limits)
    _show(report, args)
    for breach in report.breaches:
        print(f"suboz: {breach}", file=sys.stderr)
    return _OVER_LIMIT if report.breaches else 0


def _limits(args: argparse.Namespace, settings: Settings, knows_size: bool, knows_stale: bool) -> Limits:
    """A limit in suboz.toml applies wherever it can be measured. One on the command line has to be."""

    def limit(name: str, is_known: bool) -> float | None:
        given: float | None = getattr(args, name.replace("-", "_"))
        if given is not None and not is_known:
            raise SubozError(f"--{name} needs a build to measure", fix="give a plan and -- BUILD COMMAND...")
        return settings.values.get(f"report.{name}") if given is None and is_known else given

    return Limits(
        limit("max-size", knows_size), limit("max-growth", knows_size), limit("max-stale", knows_stale)
    )


def _check_output(output: str, inputs: list[Path]) -> None:
    if not os.path.isdir(os.path.dirname(os.path.abspath(output))) or os.path.isdir(output):
        raise SubozError(f"cannot write {output}", fix="give --output a file in a folder that exists")
    if any(os.path.realpath(output) == os.path.realpath(path) for path in inputs):
        raise SubozError(f"{output} is an input of the report", fix="give --output another file")


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """What the build prints must not end up in the report."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _show(report: Report, args: argparse.Namespace) -> None:
    form = args.format or _SUFFIXES.get(Path(args.output or "").suffix.lower(), "text")
    rows = args.rows or ROWS
    if args.output:
        write_atomically(args.output, _RENDERERS[form](report, rows).encode())
        print(f"{report.headline()} Wrote {args.output}.")
    elif form == "text":
        terminal.print_report(Console(), report, rows)
    else:
        sys.stdout.buffer.write(_RENDERERS[form](report, rows).encode())
