"""Size against time as an SVG, from what size.py wrote with --json.

python benchmarks/plot.py host.json > docs/size-against-time.svg
"""

import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

_WIDTH, _HEIGHT = 680, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 490, 36, 296
_LINE_HEIGHT = 14
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#3a9bd0", "#7b4fb0", "#444444")
_TIME_TICKS = (1, 3, 10, 30, 100, 300, 1000, 3000)


def _text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def size_against_time(results: dict[str, Any]) -> str:
    curves = {
        name: [(seconds, 100 * (1 - size / curve[0][1])) for seconds, size in curve]
        for name, row in results["projects"].items()
        if (curve := row["tune"]["curve"])
    }
    longest = max([results["budget"], 3, *(curve[-1][0] for curve in curves.values())])
    highest = 5 * math.ceil(max([1, *(curve[-1][1] for curve in curves.values())]) / 5)

    def across(seconds: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * math.log(max(seconds, 1), longest)

    def down(percent: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * percent / highest

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(8, 18, "Smaller than -Oz"),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, "Seconds of search (log scale)", "middle"),
    ]
    for percent in range(0, highest + 1, 5):
        parts.append(f'<path d="M{_LEFT} {down(percent):.0f}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 8, down(percent) + 4, f"{percent}%", "end"))
    for seconds in (tick for tick in _TIME_TICKS if tick <= longest):
        parts.append(f'<path d="M{across(seconds):.0f} {_TOP}V{_BOTTOM}" stroke="#eee"/>')
        parts.append(_text(across(seconds), _BOTTOM + 17, str(seconds), "middle"))
    label_y = -math.inf
    for rank, (name, curve) in enumerate(sorted(curves.items(), key=lambda item: -item[1][-1][1])):
        colour, final = _COLOURS[rank % len(_COLOURS)], curve[-1][1]
        label_y = max(down(final), label_y + _LINE_HEIGHT)
        steps = "".join(f"H{across(seconds):.0f}V{down(percent):.0f}" for seconds, percent in curve)
        pen = f'fill="none" stroke="{colour}"'
        parts.append(f'<path d="M{_LEFT} {_BOTTOM}{steps}H{_RIGHT}" {pen} stroke-width="1.8"/>')
        parts.append(
            f'<path d="M{_RIGHT} {down(final):.0f}L{_RIGHT + 14} {label_y:.0f}" {pen} opacity=".4"/>'
        )
        parts.append(_text(_RIGHT + 18, label_y + 4, f"{name} {final:.1f}%", colour=colour))
    return "\n".join([*parts, "</svg>", ""])


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        raise SystemExit(__doc__)
    print(size_against_time(json.loads(Path(sys.argv[1]).read_bytes())), end="")
