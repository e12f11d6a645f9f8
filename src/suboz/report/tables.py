"""A report as sentences and tables of text, which the terminal, Markdown and the page all show."""

from collections.abc import Sequence
from typing import NamedTuple

from suboz.report.data import Report, Row, Saving, change
from suboz.text import printable

_LONGEST_NAME = 300


class Table(NamedTuple):
    title: str
    headings: tuple[str, ...]  # the first column holds names, and the others numbers
    rows: list[tuple[str, ...]]
    footer: tuple[str, ...] = ()


def sentences(report: Report) -> list[str]:
    lines = [report.headline()]
    if report.gzip:
        lines.append(f"With gzip: {change(report.gzip)}")
    if report.stack is not None:
        grown = [-row.saved for row in report.stack if row.saved < 0]
        lines.append(
            f"Stack frames that grew: {len(grown):,}, by at most {max(grown):,} bytes."
            if grown
            else "No stack frame grew."
        )
    if report.deepest_chain:
        lines.append(f"Stack of the deepest chain of calls: {change(report.deepest_chain)}")
    if report.stale_percent is not None:
        lines.append(f"{report.stale_percent:.1f}% of the plan is stale.")
    return [printable(line) for line in [*lines, *report.notes]]


def tables(report: Report, most: int) -> list[Table]:
    """`most` rows each. Where a table has a total, one more row stands for all the others."""
    stale = [(f"{row.name} ({row.reason})", row.saved) for row in report.stale]
    frames = [(row.name, row.before, row.after, -row.saved) for row in report.stack or []]
    chains = [
        (" -> ".join([row.name, *row.path]), row.before, row.after, row.after - row.before)
        for row in (report.chains or [])[:most]
    ]
    found = [
        _sizes("program", report.programs if len(report.programs) > 1 else [], most),
        _sizes("section", report.sections, most),
        _sizes("file", report.files, most),
        _sizes("function", report.functions, most),
        _savings("By file", "file", report.planned, most),
        _savings("By lever", "lever", report.levers, most),
        _savings("Inlining decisions that paid most", "inlining decision", report.inlining, most),
        Table("Stack frames", ("stack frame", "before", "after", "growth"), list(map(_text, frames[:most]))),
        Table("Stack of call chains", ("call chain", "before", "after", "growth"), list(map(_text, chains))),
        _totalled("Stale entries", ("stale entry", "once saved"), stale, most),
    ]
    return [table for table in found if table.rows]


def _sizes(heading: str, rows: list[Row], most: int) -> Table:
    headings = heading, "before", "after", "saved"
    return _totalled(f"By {heading}", headings, [(*row, row.saved) for row in rows], most)


def _savings(title: str, heading: str, rows: list[Saving], most: int) -> Table:
    return _totalled(title, (heading, "saved"), rows, most)


def _totalled(title: str, headings: tuple[str, ...], rows: Sequence[Sequence[str | int]], most: int) -> Table:
    def added(name: str, some: Sequence[Sequence[str | int]]) -> list[str | int]:
        return [name, *(sum(int(row[column]) for row in some) for column in range(1, len(headings)))]

    tail = rows[most:]
    shown = [*rows[:most], added(f"({len(tail):,} others)", tail)] if len(tail) > 1 else rows
    return Table(title, headings, list(map(_text, shown)), _text(added("total", rows)))


def _text(row: Sequence[str | int]) -> tuple[str, ...]:
    return tuple(short(cell) if isinstance(cell, str) else f"{cell:,}" for cell in row)


def short(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...")
