"""Skipping single runs of a pass. LLVM numbers every run, and -opt-bisect takes the numbers to keep."""

import re
from collections import Counter
from collections.abc import Collection

LOOP_STRENGTH_REDUCTION = "Loop Strength Reduction"
ALL_LOOPS = 0

# (function, pass, which of its runs on that function, from 1; or ALL_LOOPS for a loop pass)
Run = tuple[str, str, int]
Schedule = dict[Run, tuple[int, ...]]


def read_schedule(log: bytes, passes: Collection[str]) -> Schedule:
    """The numbers that LLVM gave to the runs of `passes`, from the log that -opt-bisect prints."""
    # A code generator's loop pass does not name its function; the line after it does.
    names = "|".join(map(re.escape, [*passes, "mergeicmps"]))
    lines = re.findall(rf"pass \((\d+)\) ({names}) on (.*)", log.decode(errors="surrogateescape"))
    schedule: Schedule = {}
    counts: Counter[tuple[str, str]] = Counter()
    nameless: list[int] = []
    for number, name, place in lines:
        if place == "loop":
            nameless.append(int(number))
        elif place.startswith("loop "):
            run = place.rpartition(" in function ")[2], name, ALL_LOOPS
            schedule[run] = (*schedule.get(run, ()), int(number))
        else:
            function = place[len("function (") : -1] if place.startswith("function (") else place
            counts[function, name] += 1
            schedule[function, name, counts[function, name]] = (int(number),)
            if nameless:
                schedule[function, LOOP_STRENGTH_REDUCTION, ALL_LOOPS] = tuple(nameless)
                nameless.clear()
    return schedule


def numbers_of(runs: Collection[Run], schedule: Schedule) -> list[int]:
    return sorted(number for run in runs for number in schedule.get(run, ()))
