"""A report as JSON for programs, and as Markdown for a pull request."""

import json
import re
from collections.abc import Iterable

from suboz.report.data import Cell, Chain, Report, Row, Saving, Stale
from suboz.report.tables import Table, sentences, tables
from suboz.text import printable

JSON_VERSION = 1


def as_json(report: Report, _most: int = 0) -> str:
    """Every row, however many."""

    def rows(found: Iterable[Row | Saving | Stale | Cell | Chain]) -> list[dict[str, object]]:
        return [row._asdict() for row in found]

    def sizes(row: Row | None) -> dict[str, int] | None:
        return {"before": row.before, "after": row.after} if row else None

    document = {
        "version": JSON_VERSION,
        "title": report.title,
        "total": sizes(report.total),
        "gzip": sizes(report.gzip),
        "programs": rows(report.programs),
        "sections": rows(report.sections),
        "files": rows(report.files),
        "functions": rows(report.functions),
        "planned": rows(report.planned),
        "levers": rows(report.levers),
        "inlining": rows(report.inlining),
        "stack": None if report.stack is None else rows(report.stack),
        "chains": None if report.chains is None else rows(report.chains),
        "deepest_chain": sizes(report.deepest_chain),
        "curve": [{"seconds": seconds, "size": size} for seconds, size in report.curve],
        "stale": rows(report.stale),
        "stale_percent": report.stale_percent,
        "notes": report.notes,
        "breaches": report.breaches,
    }
    return json.dumps(document, indent=1) + "\n"


def as_markdown(report: Report, most: int) -> str:
    headline, *others = map(_prose, sentences(report))
    blocks = [f"### Size report: {_code(printable(report.title))}", f"**{headline}**"]
    blocks += [f"> **Failed:** {_prose(breach)}" for breach in report.breaches]
    blocks += ["\n".join(f"- {line}" for line in others)] * bool(others)
    blocks += map(_table, tables(report, most))
    return "\n\n".join(blocks) + "\n"


def _table(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [line(table.headings), line([":--", *["--:"] * (len(table.headings) - 1)])]
    # A table is cut into cells before code spans are seen, so a bar needs its escape even inside one.
    lines += [line([_code(name).replace("|", "\\|"), *numbers]) for name, *numbers in table.rows]
    lines += [line(f"**{cell}**" for cell in table.footer)] * bool(table.footer)
    return "\n".join([f"<details><summary>{table.title}</summary>", "", *lines, "", "</details>"])


def _code(name: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    return f"{fence} {name} {fence}" if "`" in name or not name else f"{fence}{name}{fence}"


def _prose(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<&|~$@#]", r"\\\g<0>", text)
