"""Training curves as one small SVG."""

import math
from collections.abc import Mapping, Sequence

from suboz.train.checkpoint import Point

WIDTH, HEIGHT = 640, 320
LEFT, RIGHT, TOP, BOTTOM = 50, 560, 35, 275
COLOURS = ("#0072b2", "#d55e00", "#009e73")  # distinct to colour-blind readers too


def plot(curves: Mapping[str, Sequence[Point]], title: str) -> str:
    points = [point for curve in curves.values() for point in curve]
    minutes = math.ceil(max(point.seconds for point in points) / 60)
    low = min(math.floor(100 * point.saving + 0.5) for point in points)
    high = max(low + 1, *(math.ceil(100 * point.saving) for point in points))

    def x(seconds: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * seconds / 60 / minutes:.0f}"

    def y(percent: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * (percent - low) / (high - low):.0f}"

    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="20" font-weight="bold">{title}</text>',
        f'<text x="{x(30 * minutes)}" y="{HEIGHT - 8}" text-anchor="middle">minutes on two cores</text>',
    ]
    for percent in range(low, high + 1):
        lines.append(f'<path d="M{LEFT} {y(percent)}H{RIGHT}" stroke="#ddd"/>')
        lines.append(f'<text x="{LEFT - 8}" y="{y(percent)}" dy="4" text-anchor="end">{percent}%</text>')
    for minute in range(minutes + 1):
        lines.append(f'<text x="{x(60 * minute)}" y="{BOTTOM + 18}" text-anchor="middle">{minute}</text>')
    for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
        places = [(x(point.seconds), y(100 * point.saving)) for point in curve]
        path = " ".join(map(",".join, places))
        lines.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        lines += [f'<circle cx="{left}" cy="{top}" r="3" fill="{colour}"/>' for left, top in places]
        lines.append(
            f'<text x="{places[-1][0]}" y="{places[-1][1]}" dx="8" dy="4" fill="{colour}">{name}</text>'
        )
    return "\n".join([*lines, "</svg>", ""])
