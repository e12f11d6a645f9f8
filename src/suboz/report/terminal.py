"""A tune's progress and summary, for a terminal."""

import time

from rich import box
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from suboz.report.summary import Row, Summary, folded
from suboz.text import printable
from suboz.tune.result import Progress, Tuned

_SECONDS_BETWEEN_LINES = 10  # where there is no terminal to redraw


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


def print_summary(console: Console, tuned: Tuned, summary: Summary, most: int) -> None:
    total = summary.total
    if tuned.best.entries:
        console.print(_table("file", folded(summary.files, most), total))
        console.print(_table("function", folded(summary.functions, most), total))
        if len(summary.programs) > 1:
            console.print(_table("program", summary.programs, total))
    lines = [
        f"Left alone: {count} because {reason}." for reason, count in tuned.project.left_alone.most_common()
    ]
    lines += tuned.notes
    if tuned.levers:
        whole = sum(tuned.levers.values())
        shares = ", ".join(f"{name} {saved / whole:.0%}" for name, saved in sorted(tuned.levers.items()))
        lines.append(f"This run's saving, from {tuned.compiles:,} compiles: {shares}.")
    if tuned.plan:
        lines.append(f"{total.before:,} -> {total.after:,} bytes: {total.saved / total.before:.2%} smaller.")
        if tuned.was_interrupted:
            lines.append(f"Interrupted. The next run goes on from {tuned.plan}.")
        else:
            lines.append(f"Wrote {tuned.plan}. Commit it; builds through suboz-cc replay it.")
    else:
        lines.append(
            f"Found nothing smaller than the plain build's {total.before:,} bytes, so no plan was written."
        )
    for line in lines:
        console.print(_plain(line), soft_wrap=True)


def _table(heading: str, rows: list[Row], total: Row) -> Table:
    table = Table(box=box.SIMPLE, show_footer=True, pad_edge=False, expand=True)
    table.add_column(heading, total.name, no_wrap=True, overflow="ellipsis", ratio=1)
    for title, value in (("before", total.before), ("after", total.after), ("saved", total.saved)):
        table.add_column(title, f"{value:,}", justify="right", no_wrap=True)
    for row in rows:
        table.add_row(_plain(row.name), *(f"{value:,}" for value in (row.before, row.after, row.saved)))
    return table


def _plain(text: str) -> Text:
    """Users' names are neither markup nor control codes."""
    return Text(printable(text))
