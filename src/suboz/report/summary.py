"""Size before and after, in rows that add up to the total."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from suboz.report.demangle import demangle
from suboz.tune.objects import Piece, name_of
from suboz.tune.result import Tuned

DATA = "(data and strings)"
UNTUNED = "(libraries, start-up code and linker tables)"


class Row(NamedTuple):
    name: str
    before: int
    after: int

    @property
    def saved(self) -> int:
        return self.before - self.after


class Summary(NamedTuple):
    total: Row
    programs: list[Row]
    files: list[Row]
    functions: list[Row]


def summarise(tuned: Tuned) -> Summary:
    """Totals come from the real links, and rows from the link model. The last row holds the difference."""
    total, units = Row("total", tuned.plain.size, tuned.best.size), tuned.project.units
    labels = {program.output: program.label for program in tuned.project.programs}
    programs = [
        Row(labels.get(output, "(objects with no link, as a library)"), size, tuned.best.sizes[output])
        for output, size in tuned.plain.sizes.items()
    ]

    def rows(name: Callable[[str, Piece], str]) -> list[Row]:
        sizes = defaultdict[str, list[float]](lambda: [0, 0])
        for column, linked in enumerate((tuned.plain.linked, tuned.best.linked)):
            for key, piece in linked.pieces.items():
                if piece.unit >= 0:
                    sizes[name(key, piece)][column] += linked.weights[key]
        found = [Row(label, round(before), round(after)) for label, (before, after) in sizes.items()]
        found.sort(key=lambda row: (-abs(row.saved), row.name))
        rest = added(UNTUNED, found)
        return [*found, Row(UNTUNED, total.before - rest.before, total.after - rest.after)]

    files = rows(lambda _, piece: units[piece.unit].label)
    return Summary(
        total, programs, files, rows(lambda key, piece: demangle(name_of(key)) if piece.code else DATA)
    )


def added(name: str, rows: list[Row]) -> Row:
    return Row(name, sum(row.before for row in rows), sum(row.after for row in rows))


def folded(rows: list[Row], most: int) -> list[Row]:
    """The first `most` rows, one for the others, and the last one."""
    tail = rows[most:-1]
    return [*rows[:most], added(f"({len(tail):,} others)", tail), rows[-1]] if len(tail) > 1 else rows
