"""What the commands that run a user's build have in common."""

import argparse
import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from suboz.tune.plan import DEFAULT_NAME

ROWS = 12
_MOST_SECONDS = 1e6
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def seconds(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number <= _MOST_SECONDS:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number above zero and up to {_MOST_SECONDS:,.0f}"
        )
    return number


def count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def add_build_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--plan", metavar="FILE", help=f"default: the one suboz-cc would use, or ./{DEFAULT_NAME}")
    add("--jobs", "-j", type=count, metavar="N", help="compiles at once (default: all cores)")
    add("--rows", type=count, metavar="N", help=f"rows in each table (default: {ROWS})")


@contextmanager
def stoppable() -> Iterator[list[int]]:
    """Makes SIGTERM and SIGHUP act like Ctrl-C, and yields the list of signals that came.

    A second signal kills at once. That is safe, as the guards tidy up after any kill.
    """
    received: list[int] = []
    before = {n: handler for n in _STOPPING if (handler := signal.getsignal(n)) != signal.SIG_IGN}

    def stop(number: int, _: object) -> None:
        received.append(number)
        for each in before:
            signal.signal(each, signal.SIG_DFL)
        raise KeyboardInterrupt

    for number in before:
        signal.signal(number, stop)
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
