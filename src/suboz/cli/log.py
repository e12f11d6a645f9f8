"""Show, summarise and convert LLVM's training logs. The format is recognised from the contents.

examples:
  suboz log show inline.log --limit 5
  suboz log stats evict.log --contexts
  suboz log convert inline.log inline.pb --to protobuf
"""

import argparse
import json
import math
import sys
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suboz.cli.plain import print_table
from suboz.errors import SubozError
from suboz.logs.formats import FORMATS
from suboz.logs.reader import LogFile, Step
from suboz.logs.stream import Header
from suboz.logs.summary import LogSummary
from suboz.logs.writer import convert_log
from suboz.text import printable

_STATISTICS = ("minimum", "mean", "maximum", "deviation", "not_finite")


def configure(parser: argparse.ArgumentParser) -> None:
    source = argparse.ArgumentParser(add_help=False)
    source.add_argument("log", help="a training log of any generation")
    source.add_argument("--context", metavar="NAME", help="read only this context, such as one function")
    older = source.add_argument_group("for SequenceExample logs, which record neither shapes nor the reward")
    older.add_argument("--like", metavar="LOG", help="take shapes, types and order from this stream log")
    older.add_argument("--reward", metavar="NAME", help="the reward's column (default: delta_size or reward)")
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    show = actions.add_parser("show", parents=[source], help="print each step")
    show.add_argument("--limit", type=_count, metavar="N", help="stop after N steps")
    show.add_argument("--feature", action="append", metavar="NAME", help="print only this one (repeatable)")
    show.add_argument("--json", action="store_true", help="print a line of JSON for each step")
    show.set_defaults(action=_show)

    stats = actions.add_parser("stats", parents=[source], help="print each column's range and mean")
    stats.add_argument("--contexts", action="store_true", help="also list the steps in each context")
    stats.add_argument("--json", action="store_true", help="print JSON")
    stats.set_defaults(action=_stats)

    convert = actions.add_parser("convert", parents=[source], help="write the log in another format")
    convert.add_argument("output", help="the file to write, or - for standard output")
    formats = "; ".join(f"{name}: {meaning}" for name, meaning in FORMATS.items())
    convert.add_argument("--to", choices=FORMATS, required=True, help=formats)
    convert.set_defaults(action=_convert)


def run(args: argparse.Namespace) -> int:
    specs, reward = [], args.reward
    if args.like:
        header = next(LogFile(args.like).sections(), None)
        if not isinstance(header, Header):
            raise SubozError(f"{args.like} is empty", fix="give --like a stream log that has a header")
        specs = list(header.columns)
        if reward is None:
            reward = header.score.name if header.score else ""
    args.action(LogFile(args.log, specs, reward, args.context), args)
    return 0


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return min(int(text), sys.maxsize)


def _convert(log: LogFile, args: argparse.Namespace) -> None:
    convert_log(log, sys.stdout.buffer if args.output == "-" else args.output, args.to)


def _show(log: LogFile, args: argparse.Namespace) -> None:
    context = ""
    for step in islice(log.steps(), args.limit):
        features = _chosen(step, args.feature)
        if args.json:
            fields = {
                "context": step.context,
                "step": step.number,
                "features": {name: array.tolist() for name, array in features.items()},
                "reward": np.asarray(step.reward).tolist(),
            }
            print(_json(fields))
            continue
        if step.context != context:
            context = step.context
            print(f"context {printable(context)}")
        width = max(map(len, features), default=0)
        lines = [f"step {step.number}"]
        if step.reward is not None:
            lines[0] += f"  reward {_text(np.asarray(step.reward))}"
        lines += (f"  {printable(name):{width}}  {_text(array)}" for name, array in features.items())
        print("\n".join(lines))


def _chosen(step: Step, names: list[str] | None) -> dict[str, NDArray[Any]]:
    try:
        return {name: step.features[name] for name in names or step.features}
    except KeyError as error:
        close = get_close_matches(error.args[0], list(step.features), n=1)
        fix = f"did you mean {close[0]!r}?" if close else "list its features with `suboz log stats`"
        raise SubozError(f"the log has no feature {error}", fix) from None


def _text(array: NDArray[Any]) -> str:
    return _number(array.item()) if array.size == 1 else " ".join(map(_number, array.ravel().tolist()))


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _json(value: object) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(_spell_out(value))


def _spell_out(value: object) -> object:
    """JSON has no NaN or infinity, so they become the strings that most parsers of numbers accept."""
    if isinstance(value, dict):
        return {key: _spell_out(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_spell_out(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _stats(log: LogFile, args: argparse.Namespace) -> None:
    summary = LogSummary()
    try:
        for batch in log.batches():
            summary.add(batch)
    except SubozError:
        if summary.steps:  # the whole steps of a cut-off log are still worth seeing
            _print_summary(summary, args)
        raise
    _print_summary(summary, args)


def _print_summary(summary: LogSummary, args: argparse.Namespace) -> None:
    columns = [
        {**spec.to_json(), "role": role} | {name: getattr(column, name) for name in _STATISTICS}
        for role, group in (("feature", summary.features), ("reward", summary.rewards))
        for spec, column in group.items()
    ]
    if args.json:
        print(_json({"version": 1, "steps": summary.steps, "contexts": summary.contexts, "columns": columns}))
        return
    print(f"steps: {summary.steps}  contexts: {len(summary.contexts)}\n")
    rows = (
        [
            column["name"] + (" (reward)" if column["role"] == "reward" else ""),
            f"{column['type']}{column['shape']}",
            *(_number(column[name]) for name in _STATISTICS),
        ]
        for column in columns
    )
    print_table(["column", "type", *(name.replace("_", " ") for name in _STATISTICS)], rows, "<<>>>>>")
    if args.contexts:
        print()
        print_table(["steps", "context"], ([str(n), name] for name, n in summary.contexts.items()), "><")
