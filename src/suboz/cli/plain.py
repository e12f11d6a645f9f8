"""Plain-text output that is safe for names taken from users' files."""

from collections.abc import Iterable, Sequence

from suboz.text import printable


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> None:
    """Print aligned columns. `align` has a "<" or ">" for each."""
    lines = [[printable(cell) for cell in row] for row in [heading, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if align.endswith("<"):
        widths[-1] = 0
    for line in lines:
        print(
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, align, widths, strict=True))
        )
