"""A tune's progress and summary, and reports, for a terminal."""

import io
import time

from rich import box
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from suboz.report.data import Report
from suboz.report.summary import summarise
from suboz.report.tables import sentences, tables
from suboz.text import printable
from suboz.tune.baseline import OUT_OF_TIME
from suboz.tune.result import Progress, Tuned

_SECONDS_BETWEEN_LINES = 10  # where there is no terminal to redraw
_FILE_WIDTH, _WIDEST = 100, 140


class SearchProgress:
    """Call it with each Progress. It draws only during the search, as the builds print for themselves."""

    def __init__(self, console: Console, budget: float) -> None:
        self._console, self._budget = console, budget
        self._latest = Progress("search", time.time() + budget)
        self._printed_at = time.time()
        self._live = Live(console=console, get_renderable=self._render, transient=True, refresh_per_second=2)

    def __call__(self, progress: Progress) -> None:
        self._latest = progress
        if progress.stage != "search":
            self.close()
        elif self._console.is_terminal:
            self._live.start()
        elif time.time() - self._printed_at >= _SECONDS_BETWEEN_LINES:
            self._printed_at = time.time()
            self._console.print(Text(f"suboz: {self._status()}"))

    def close(self) -> None:
        self._live.stop()

    def _left(self) -> float:
        return max(self._latest.deadline - time.time(), 0)

    def _status(self) -> str:
        size, saved, (minutes, seconds) = (
            self._latest.size,
            self._latest.saved,
            divmod(round(self._left()), 60),
        )
        state = f"{saved:,} bytes saved ({saved / size:.2%})" if size else "reading the build"
        return f"{state}, {minutes}:{seconds:02} left"

    def _render(self) -> RenderableType:
        line = Table.grid(padding=(0, 1))
        line.add_row(
            "Searching", ProgressBar(self._budget, self._budget - self._left(), width=24), self._status()
        )
        return line


def print_summary(console: Console, tuned: Tuned, most: int) -> None:
    report = summarise("", tuned.project, tuned.plain, tuned.best)
    if tuned.best.entries:
        _print_tables(console, report, most)
    lines = [*report.notes, *tuned.notes]
    if tuned.best.size < tuned.old.size and (whole := sum(tuned.levers.values())):
        shares = ", ".join(f"{name} {saved / whole:.0%}" for name, saved in sorted(tuned.levers.items()))
        lines.append(f"This run's saving, from {tuned.compiles:,} compiles: {shares}.")
    if OUT_OF_TIME in tuned.project.left_alone:
        lines.append(f"To reach more files, raise --budget{', or run again' if tuned.plan else ''}.")
    if tuned.old.built and all(built.is_shipped for built in tuned.old.built.values()):
        lines += [f"The shipped policy alone gives {tuned.old.size:,} bytes."] * bool(tuned.plan)
    elif tuned.old.built:
        lines.append(f"The old plan gave {tuned.old.size:,} bytes.")
    if not tuned.plan and tuned.best.built:
        lines += [report.headline(), "That is the shipped policy's saving. It needs no plan."]
    elif not tuned.plan:
        ending = "Interrupted before finding anything" if tuned.was_interrupted else "Found nothing"
        lines.append(f"{ending} smaller than the plain build's {tuned.plain.size:,} bytes.")
    elif tuned.was_interrupted:
        lines += [report.headline(), f"Interrupted. The next run goes on from {tuned.plan}."]
    else:
        lines += [report.headline(), f"Wrote {tuned.plan}. Every build through suboz-cc will replay it."]
    _print_lines(console, lines)


def print_report(console: Console, report: Report, most: int) -> None:
    _print_tables(console, report, most)
    _print_lines(console, sentences(report))


def as_text(report: Report, most: int) -> str:
    text = io.StringIO()
    print_report(Console(file=text, width=_FILE_WIDTH, color_system=None), report, most)
    return text.getvalue()


def _print_tables(console: Console, report: Report, most: int) -> None:
    for table in tables(report, most):
        drawn = Table(box=box.SIMPLE, show_footer=bool(table.footer), pad_edge=False, expand=True)
        footer = table.footer or [""] * len(table.headings)
        drawn.add_column(table.headings[0], footer[0], no_wrap=True, overflow="ellipsis", ratio=1)
        for heading, total in zip(table.headings[1:], footer[1:], strict=True):
            drawn.add_column(heading, total, justify="right", no_wrap=True)
        for row in table.rows:
            drawn.add_row(*map(Text, row))  # as Text, so that users' names are not markup
        console.print(drawn, width=min(console.width, _WIDEST))


def _print_lines(console: Console, lines: list[str]) -> None:
    for line in lines:
        console.print(Text(printable(line)), soft_wrap=True)
