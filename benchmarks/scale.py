"""Does a tune of 2,000 files keep to its budget, and do time and memory outside the search grow linearly?

usage: python benchmarks/scale.py [--budget SECONDS] [--clang CLANG]

Each tune runs in a process of its own. Memory is that process's peak, which holds all of the search's state.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from generated import write_project

from suboz.compiler.toolchain import find_clang
from suboz.tune.tuner import tune
from suboz.workers import core_count

SIZES, LIMIT = (200, 2000), 12


def measure(files: int, budget: float, clang: str) -> tuple[float, float]:
    """Returns the seconds outside the search, and megabytes."""
    stages: dict[str, float] = {}
    os.environ.pop("SUBOZ_POLICY", None)
    with tempfile.TemporaryDirectory() as scratch:
        write_project(folder := Path(scratch, "project"), files)
        command = ["make", "-sB", f"-j{core_count()}", "-C", str(folder), f"CC=suboz-cc {clang}"]
        began = time.monotonic()
        tuned = tune(
            command,
            folder / "suboz.plan",
            budget,
            report=lambda progress: stages.setdefault(progress.stage, time.monotonic()),
        )
        search = stages["rebuild"] - stages["search"]
        outside = time.monotonic() - began - search
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{files:5,} files: search {search:.1f} s of {budget:g}, outside {outside:.1f} s, {megabytes:.0f} MB;"
        f" {len(tuned.best.entries):,} entries, {tuned.plain.size:,} -> {tuned.best.size:,} bytes",
        flush=True,
    )
    return outside, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--budget", type=float, default=20)
    parser.add_argument("--clang")
    args = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        clang = args.clang or find_clang()
        small, large = (pool.submit(measure, files, args.budget, clang).result() for files in SIZES)
    for name, before, after in zip(("time", "memory"), small, large, strict=True):
        print(f"{name}: {after / before:.1f} times, against at most {LIMIT}")


if __name__ == "__main__":
    main()
