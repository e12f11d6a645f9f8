"""Limits that a CI job holds a report to."""

from typing import NamedTuple

from suboz.report.data import Report


class Limits(NamedTuple):
    size: float | None = None  # bytes
    growth: float | None = None  # bytes; below zero, it demands a saving
    stale: float | None = None  # percent


def breaches(report: Report, limits: Limits) -> list[str]:
    found, total, stale = [], report.total, report.stale_percent
    if total and limits.size is not None and total.after > limits.size:
        found.append(f"The size, {total.after:,} bytes, is over the limit of {limits.size:,}.")
    if total and limits.growth is not None and -total.saved > limits.growth:
        found.append(f"The growth, {-total.saved:,} bytes, is over the limit of {limits.growth:,}.")
    if stale is not None and limits.stale is not None and stale > limits.stale:
        found.append(
            f"The stale share, {stale:.1f}%, is over the limit of {limits.stale:g}%: run suboz tune."
        )
    return found
