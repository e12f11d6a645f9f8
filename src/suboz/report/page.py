"""A report as one HTML page. It has no scripts and loads nothing, so it is safe to publish from CI."""

from collections import defaultdict
from html import escape
from importlib.resources import files

from suboz.report.data import Cell, Report, Row, change
from suboz.report.tables import Table, sentences, short, tables
from suboz.report.treemap import Box, tile

_LOAD_NOTHING = "default-src 'none'; style-src 'unsafe-inline'"
_LEAST_ROWS = 40  # a page has room for more than a terminal
_MAP = Box(0, 0, 1100, 560)
_FILE_HEADING = 17
_SMALLEST_AREA = 40  # smaller boxes are drawn as one, which also bounds the page's size
_FULL_COLOUR_AT = 0.2  # of a function's size
_CHARACTER_WIDTH = 6.7
_PLOT = Box(80, 15, 990, 215)


def as_html(report: Report, most: int) -> str:
    headline, *others = map(escape, sentences(report))
    title = escape(f"Size report: {short(report.title)}")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_LOAD_NOTHING}">',
        f"<title>{title}</title><style>{files('suboz.report').joinpath('page.css').read_text('utf-8')}</style>",
        f'</head><body><h1>{title}</h1><p class="headline">{headline.replace("-&gt;", "&rarr;")}</p>',
        *(f'<p class="breach">{escape(breach)}</p>' for breach in report.breaches),
        "<ul>" + "".join(f"<li>{line.replace('-&gt;', '&rarr;')}</li>" for line in others) + "</ul>",
        _treemap(report),
        _curve(report.curve),
        '<div class="tables">',
        *map(_table, tables(report, max(most, _LEAST_ROWS))),
        "</div></body></html>\n",
    ]
    return "\n".join(parts)


def _table(table: Table) -> str:
    def line(cells: tuple[str, ...], tag: str = "td") -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "\n".join(map(line, table.rows))
    footer = f"<tfoot>{line(table.footer)}</tfoot>" if table.footer else ""
    return (
        f'<section><h2>{table.title}</h2><div class="scroll" tabindex="0"><table>'
        f"<thead>{line(table.headings, 'th')}</thead><tbody>{body}</tbody>{footer}</table></div></section>"
    )


def _treemap(report: Report) -> str:
    if report.cells:
        legend = (
            "Area is size, by file and function. Green shrank and orange grew. Point at a box for its sizes."
        )
        shapes = _files(report.cells)
    else:
        legend = "Area is bytes saved, by file."
        rows = _fitted([Row(row.name, row.saved, 0) for row in report.planned], _MAP)
        shapes = [
            _box(box, row.name, f"{short(row.name)}\n{row.saved:,} bytes saved", 0.1) for row, box in rows
        ]
    if not shapes:
        return ""
    return (
        f'<h2>Treemap</h2><p class="legend">{legend}</p><svg id="treemap" role="img" aria-label="{legend}"'
        f' viewBox="0 0 {_MAP.width} {_MAP.height}">{"".join(shapes)}</svg>'
    )


def _files(cells: list[Cell]) -> list[str]:
    by_file = defaultdict[str, list[Row]](list)
    for cell in cells:
        if _weight(row := Row(*cell[1:])) > 0:
            by_file[cell.file].append(row)
    shapes = []
    for file, box in _fitted([_added(name, rows) for name, rows in by_file.items()], _MAP):
        rows = by_file.get(file.name, [])
        if len(rows) > 1 and min(box.width, box.height) > 2 * _FILE_HEADING:
            shapes.append(_box(box._replace(height=_FILE_HEADING), file.name, _tip(file), 0, "heading"))
            inside = box._replace(y=box.y + _FILE_HEADING, height=box.height - _FILE_HEADING)
            shapes += [_sized_box(row, place) for row, place in _fitted(rows, inside)]
        else:
            shapes.append(_sized_box(file, box))
        shapes.append(f'<rect class="file" {_position(box)}/>')
    return shapes


def _weight(row: Row) -> int:
    return max(row.before, row.after)  # so that a function that went away still shows


def _added(name: str, rows: list[Row]) -> Row:
    return Row(name, sum(row.before for row in rows), sum(row.after for row in rows))


def _fitted(rows: list[Row], box: Box) -> list[tuple[Row, Box]]:
    rows = [row for row in rows if _weight(row) > 0]
    least = sum(map(_weight, rows)) * _SMALLEST_AREA / (box.width * box.height)
    if len(small := [row for row in rows if _weight(row) < least]) > 1:
        rows = [*(row for row in rows if _weight(row) >= least), _added(f"({len(small):,} others)", small)]
    rows.sort(key=lambda row: (-_weight(row), row.name))
    return list(zip(rows, tile([_weight(row) for row in rows], box), strict=True))


def _tip(row: Row) -> str:
    return f"{short(row.name)}\n{change(row)}"


def _sized_box(row: Row, box: Box) -> str:
    return _box(box, row.name, _tip(row), row.saved / _weight(row))


def _box(box: Box, name: str, tip: str, share_saved: float, kind: str = "") -> str:
    kind = kind or ("shrank" if share_saved > 0 else "grew" if share_saved < 0 else "same")
    strength = 0.15 + 0.6 * min(abs(share_saved) / _FULL_COLOUR_AT, 1) if share_saved else 1
    name, room = short(name), int((box.width - 6) / _CHARACTER_WIDTH)
    label = name if len(name) <= room else name[: room - 1] + "\N{HORIZONTAL ELLIPSIS}"
    text = f'<text x="{box.x + 4:.1f}" y="{box.y + 12.5:.1f}">{escape(label)}</text>'
    return (
        f'<g class="{kind}"><title>{escape(tip)}</title>'
        f'<rect {_position(box)} fill-opacity="{strength:.2f}"/>'
        f"{text if room >= 4 and box.height >= 16 else ''}</g>\n"
    )


def _position(box: Box) -> str:
    return " ".join(f'{name}="{value:.1f}"' for name, value in box._asdict().items())


def _curve(points: list[tuple[int, int]]) -> str:
    if not points:
        return ""
    end = max(max(seconds for seconds, _ in points), 1)
    low, high = min(size for _, size in points), max(size for _, size in points)

    def x(seconds: float) -> float:
        return round(_PLOT.x + _PLOT.width * seconds / end, 1)

    def y(size: float) -> float:
        return round(_PLOT.y + _PLOT.height * (high - size) / max(high - low, 1), 1)

    shapes = [
        f'<line x1="{x(0)}" x2="{x(end)}" y1="{y(size)}" y2="{y(size)}"/>'
        f'<text x="{x(0) - 8}" y="{y(size) + 4}" text-anchor="end">{size:,}</text>'
        for size in sorted({low + (high - low) * step // 4 for step in range(5)})
    ]
    shapes += [
        f'<text x="{x(seconds)}" y="{_PLOT.y + _PLOT.height + 22}" text-anchor="middle">{seconds:,} s</text>'
        for seconds in range(0, end + 1, _round_step(end))
    ]
    shapes.append(f'<polyline points="{" ".join(f"{x(at)},{y(size)}" for at, size in points)}"/>')
    shapes += [
        f'<circle cx="{x(at)}" cy="{y(size)}" r="4"><title>{size:,} bytes after {at:,} s</title></circle>'
        for at, size in points
    ]
    legend = "Bytes against seconds of search, when the plan was tuned."
    return (
        f'<h2>The search</h2><p class="legend">{legend}</p><svg id="curve" role="img" aria-label="{legend}"'
        f' viewBox="0 0 {_MAP.width} {_PLOT.y + _PLOT.height + 30}">{"".join(shapes)}</svg>'
    )


def _round_step(span: int) -> int:
    """1, 2 or 5 times a power of ten, which cuts `span` into at most eight parts."""
    steps = (digit * 10**power for power in range(len(str(span)) + 1) for digit in (1, 2, 5))
    return int(next(step for step in steps if 8 * step >= span))
