"""A treemap's geometry."""

from collections.abc import Sequence
from typing import NamedTuple


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


def tile(weights: Sequence[float], box: Box) -> list[Box]:
    """Fill `box` with one nearly square box for each weight. The weights are positive, largest first."""
    boxes: list[Box] = []
    left = sum(weights)
    while (start := len(boxes)) < len(weights):
        long, short = max(box.width, box.height), min(box.width, box.height)
        end, strip = start + 1, weights[start]
        # A strip across the short side takes boxes for as long as that makes its worst one squarer.
        stretch = long / (short * left)
        while end < len(weights) and _worst(
            weights[start], weights[end], strip + weights[end], stretch
        ) <= _worst(weights[start], weights[end - 1], strip, stretch):
            strip, end = strip + weights[end], end + 1
        depth, offset = long * strip / left, 0.0
        is_wide = box.width >= box.height
        for weight in weights[start:end]:
            length = short * weight / strip
            boxes.append(
                Box(box.x, box.y + offset, depth, length)
                if is_wide
                else Box(box.x + offset, box.y, length, depth)
            )
            offset += length
        left -= strip
        if is_wide:
            box = Box(box.x + depth, box.y, box.width - depth, box.height)
        else:
            box = Box(box.x, box.y + depth, box.width, box.height - depth)
    return boxes


def _worst(largest: float, smallest: float, strip: float, stretch: float) -> float:
    square = strip * strip * stretch  # the weight whose box in this strip would be a square
    return max(largest / square, square / smallest)
