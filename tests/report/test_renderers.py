"""Names stay text in every format, and the page works in a browser."""

import html
import itertools
import json
import os
import re
import shutil
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from projects import run

from suboz.report.data import Cell, Chain, Report, Row, Saving, Stale
from suboz.report.documents import as_json, as_markdown
from suboz.report.page import as_html
from suboz.report.tables import tables
from suboz.report.terminal import as_text
from suboz.report.treemap import Box, tile
from suboz.text import printable

NAMES = [
    "operator||(A<int> const&, B*)",
    '</title><img src=x onerror="alert(1)">',
    "[bold]x[/] :smile: `a``b` *c* @someone",
    "back\\|slash\\",
    "two\nlines\x1b[2J\udcff",
]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def sample(names=NAMES):
    cells = [Cell(names[n % 2], name, 1000 + n, 900 + 40 * (n % 5)) for n, name in enumerate(names)]
    total = Row("total", sum(cell.before for cell in cells), sum(cell.after for cell in cells))
    return Report(
        names[1],
        total,
        cells=cells,
        inlining=[Saving(name, 1) for name in names],
        chains=[Chain(name, 8, 16, [name]) for name in names],
        stack=[Row(name, 8, 16) for name in names],
        stale=[Stale(name, "edited", 1) for name in names],
        curve=[(0, total.before), (3, total.after + 5), (9, total.after)],
        notes=names[:5],
        breaches=[names[1]],
    )


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), set()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.add(data)


def test_names_stay_text_in_a_terminal():
    text = as_text(sample(), 12)
    assert all(text.count(printable(name)) >= 4 for name in NAMES) and "\x1b" not in text


def test_names_stay_text_in_markdown():
    page = MarkdownIt("commonmark").enable("table").render(as_markdown(sample(), 12))
    assert all(f"<code>{html.escape(printable(name))}</code></td>" in page for name in NAMES)
    assert Parsed(page).tags.isdisjoint({"img", "em", "a"})


def test_json_keeps_names_exactly():
    assert {row["name"] for row in json.loads(as_json(sample()).encode())["functions"]} == set(NAMES)


def test_folded_tables_add_up_and_a_huge_report_gives_a_small_page():
    report = sample([f"function{n}" for n in range(30_000)])
    (table,) = [table for table in tables(report, 5) if table.title == "By function"]
    assert len(table.rows) == 6 and table.rows[-1][0] == "(29,995 others)"
    for column, total in enumerate([*report.total[1:], report.total.saved], 1):
        assert sum(int(row[column].replace(",", "")) for row in table.rows) == total
        assert table.footer[column] == f"{total:,}"
    assert len(as_html(report, 12)) < 100_000


@settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.integers(1, 10**5), min_size=1, max_size=20), st.integers(1, 900), st.integers(1, 900))
def test_tiles_fill_their_box_in_proportion_without_overlap(weights, width, height):
    weights.sort(reverse=True)
    boxes, slack = tile(weights, Box(0, 0, width, height)), 1e-6
    for weight, box in zip(weights, boxes, strict=True):
        assert box.width * box.height == pytest.approx(width * height * weight / sum(weights))
        assert box.x + box.width <= width + slack and box.y + box.height <= height + slack
    for a, b in itertools.combinations(boxes, 2):
        across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
        assert across <= slack or min(a.y + a.height, b.y + b.height) - max(a.y, b.y) <= slack


def test_equal_weights_tile_as_squares():
    assert {box[2:] for box in tile([1] * 6, Box(0, 0, 30, 20))} == {(10, 10)}


# The page allows no script, so another page holds it in a frame and measures it from outside.
_INSPECTOR = """<iframe width="{width}" height="800" srcdoc="{page}"></iframe><script>
onload = () => {{
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const area = node => {{ const box = node.getBoundingClientRect(); return box.width * box.height; }};
  document.body.textContent = "RESULT" + encodeURIComponent(JSON.stringify({{
    covered: all("#treemap g rect").reduce((sum, node) => sum + area(node), 0) / area(all("#treemap")[0]),
    tips: all("#treemap title").map(node => node.textContent.split("\\n")[0]),
    cells: all("td").map(node => node.textContent),
    heights: all("#curve circle").map(node => node.getBoundingClientRect().y),
    foreign: all("img, script, link, a, [src], [href]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    font: frames[0].getComputedStyle(page.body).fontSize,
  }})) + "END";
}};
</script>"""


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
@pytest.mark.parametrize("width", [1200, 380])
def test_the_page_renders_in_chromium(tmp_path, width):
    page = as_html(sample(), 12)
    assert not re.search(r"https?:|url\(|@import", page)
    (tmp_path / "page.html").write_text(_INSPECTOR.format(page=html.escape(page), width=width), "utf-8-sig")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    words = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = run([CHROMIUM, *words, (tmp_path / "page.html").as_uri()], tmp_path).stdout
    found = json.loads(unquote(re.search("RESULT(.*)END", dom)[1]))
    assert set(map(printable, NAMES)) <= set(found["tips"]) & set(found["cells"])
    assert found["covered"] == pytest.approx(1, abs=0.03)
    assert len(found["heights"]) == 3 and found["heights"] == sorted(set(found["heights"]))
    assert (found["foreign"], found["overflow"], found["font"]) == (0, 0, "15px")
