"""The sizes of two confirmed builds of a project, in rows that add up to the total."""

from collections.abc import Iterator

from suboz.report.data import DATA, Report, Row, cells_of
from suboz.report.demangle import demangle
from suboz.tune.confirm import Confirmed
from suboz.tune.objects import name_of
from suboz.tune.project import Project

UNTUNED = "(libraries, start-up code and linker tables)"
LIBRARY = "(objects with no link, as a library)"


def summarise(title: str, project: Project, plain: Confirmed, tuned: Confirmed) -> Report:
    """Totals come from the real links, and rows from the link model. One row holds the difference."""

    def parts(side: Confirmed) -> Iterator[tuple[str, str, float]]:
        for image in side.linked.each:
            for key, piece in image.pieces.items():
                if piece.unit >= 0:
                    name = demangle(name_of(key)) if piece.code else DATA
                    yield project.units[piece.unit].label, name, image.weights[key]

    total = Row("total", plain.size, tuned.size)
    labels = {program.output: program.label for program in project.programs}
    programs = [Row(labels.get(out, LIBRARY), size, tuned.sizes[out]) for out, size in plain.sizes.items()]
    notes = [f"Left alone: {count} because {reason}." for reason, count in project.left_alone.most_common()]
    cells = cells_of(parts(plain), parts(tuned), total, UNTUNED)
    return Report(title, total, programs=programs, cells=cells, notes=notes)
