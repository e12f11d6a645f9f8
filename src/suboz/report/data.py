"""A size report as data. Every renderer starts from this."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

DATA = "(data and strings)"


class Row(NamedTuple):
    name: str
    before: int
    after: int

    @property
    def saved(self) -> int:
        return self.before - self.after


class Saving(NamedTuple):
    name: str
    saved: int


class Cell(NamedTuple):
    """One function of one file."""

    file: str
    name: str
    before: int
    after: int


class Chain(NamedTuple):
    """The most stack that a function and those below it use."""

    name: str
    before: int
    after: int
    path: list[str]  # the first calls of that chain, afterwards


class Stale(NamedTuple):
    name: str
    reason: str
    saved: int  # when it was tuned


@dataclass
class Report:
    """Each list of rows but `stack` adds up to `total`, and each list of savings to what that saved."""

    title: str
    total: Row | None = None
    gzip: Row | None = None
    programs: list[Row] = field(default_factory=list)
    sections: list[Row] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)
    levers: list[Saving] = field(default_factory=list)
    inlining: list[Saving] = field(default_factory=list)  # adds up to that lever's row
    planned: list[Saving] = field(default_factory=list)  # by file, as a plan states it
    stack: list[Row] | None = None  # the frames that changed; None if they are not known
    chains: list[Chain] | None = None  # likewise
    deepest_chain: Row | None = None
    curve: list[tuple[int, int]] = field(default_factory=list)  # seconds, size
    stale: list[Stale] = field(default_factory=list)
    stale_percent: float | None = None
    notes: list[str] = field(default_factory=list)
    breaches: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[Row]:
        return merged(Row(cell.file, cell.before, cell.after) for cell in self.cells)

    @property
    def functions(self) -> list[Row]:
        return merged(Row(cell.name, cell.before, cell.after) for cell in self.cells)

    def headline(self) -> str:
        if self.total is None:
            return f"The plan's entries save {sum(row.saved for row in self.planned):,} bytes."
        return change(self.total)


def change(row: Row) -> str:
    sizes = f"{row.before:,} -> {row.after:,} bytes"
    if not row.saved or not row.before:
        return f"{sizes}{'' if row.saved else ': no change'}."
    return f"{sizes}: {abs(row.saved) / row.before:.2%} {'smaller' if row.saved > 0 else 'larger'}."


def merged(rows: Iterable[Row]) -> list[Row]:
    """One row for each name, with the largest changes first."""
    sizes = defaultdict[str, list[int]](lambda: [0, 0])
    for name, before, after in rows:
        sizes[name][0] += before
        sizes[name][1] += after
    found = [Row(name, before, after) for name, (before, after) in sizes.items() if before or after]
    return sorted(found, key=lambda row: (-abs(row.saved), row.name))


def paired(before: Iterable[tuple[str, int]], after: Iterable[tuple[str, int]]) -> list[Row]:
    return merged(
        [*(Row(name, size, 0) for name, size in before), *(Row(name, 0, size) for name, size in after)]
    )


def cells_of(
    before: Iterable[tuple[str, str, float]], after: Iterable[tuple[str, str, float]], total: Row, rest: str
) -> list[Cell]:
    """From (file, function, bytes) on each side. A last cell named `rest` makes them add up to `total`."""
    sizes = defaultdict[tuple[str, str], list[float]](lambda: [0, 0])
    for column, side in enumerate((before, after)):
        for file, name, size in side:
            sizes[file, name][column] += size
    cells = [Cell(*place, round(old), round(new)) for place, (old, new) in sorted(sizes.items())]
    left = total.before - sum(cell.before for cell in cells), total.after - sum(cell.after for cell in cells)
    return [cell for cell in [*cells, Cell(rest, rest, *left)] if cell.before or cell.after]


def with_rest(savings: Iterable[Saving], total: int, rest: str) -> list[Saving]:
    """The largest first, and then a row named `rest` if they do not add up to `total`."""
    found = sorted((row for row in savings if row.saved), key=lambda row: (-row.saved, row.name))
    left = total - sum(row.saved for row in found)
    return [*found, Saving(rest, left)] if left else found


def changed_frames(before: dict[str, int], after: dict[str, int]) -> list[Row]:
    """The functions in both builds whose stack frames differ, with the most growth first."""
    rows = [Row(name, before[name], size) for name, size in after.items() if before.get(name, size) != size]
    return sorted(rows, key=lambda row: (row.saved, row.name))
