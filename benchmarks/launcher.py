"""What suboz-cc adds to a compile: when it only passes the command through, and when it replays a plan.

usage: python benchmarks/launcher.py [--clang CLANG] [--runs N] [--imports]

Each figure is the median wall time of runs that alternate between plain clang and the launcher.
Tuning shrinks these sources a lot, which also saves the code generator time: the smallest one shows
the launcher's own cost best.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from suboz.compiler.toolchain import find_clang

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from projects import C_FILES, SIZE_FLAGS, run, tune_until_saved, write_project

PASS_THROUGH_LIMIT_MS, REPLAY_LIMIT = 25, 1.3
COPIES = {"tiny.c": 1, "small.c": 8, "medium.c": 40}  # of north.c's two functions
SLOWEST_IMPORTS = 8


def source(copies: int) -> str:
    return "".join(C_FILES["north.c"].replace("north", f"north{copies}_{index}") for index in range(copies))


def milliseconds(argv: list[str], folder: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, check=True, capture_output=True)
    if done.stderr:  # such as a note that the plan was not replayed
        sys.exit(done.stderr.decode())
    return 1000 * (time.perf_counter() - start)


def median_times(argv: list[str], folder: Path, runs: int) -> tuple[float, float]:
    """Milliseconds without and with the launcher."""
    pairs = [(milliseconds(argv, folder), milliseconds(["suboz-cc", *argv], folder)) for _ in range(runs)]
    return statistics.median(plain for plain, _ in pairs), statistics.median(ours for _, ours in pairs)


def print_imports(argv: list[str], folder: Path) -> None:
    """The modules that load after Python's own start-up, by their own time."""
    lines = run(["suboz-cc", *argv], folder, {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    rows = [[field.strip() for field in line.partition(":")[2].split("|")] for line in lines[1:]]
    rows = rows[[name for *_, name in rows].index("site") + 1 :]
    print(f"    {len(rows)} imports, {sum(int(own) for own, *_ in rows) / 1000:.1f} ms")
    for own, _, name in sorted(rows, key=lambda row: -int(row[0]))[:SLOWEST_IMPORTS]:
        print(f"    {int(own) / 1000:5.2f} ms  {name}")


def measure(clang: str, folder: Path, runs: int, with_imports: bool) -> None:
    # Without its main function and with every symbol exported, the project is a library.
    files = {"shared.h": C_FILES["shared.h"], **{name: source(copies) for name, copies in COPIES.items()}}
    write_project(folder, clang, files, [*SIZE_FLAGS, "-fPIC"], ["-shared"])
    tune_until_saved(folder, entries=len(COPIES))
    cases = {
        "passed through (-O2)": (["-O2"], "tiny.c"),
        "not in the plan (-Os)": (["-Os"], "tiny.c"),
        "shipped policy, C": (["-Oz"], "tiny.c"),
        "shipped policy, C++": (["-Oz", "-xc++"], "tiny.c"),
    }
    for name, text in files.items():
        if name in COPIES:
            cases[f"replayed, {len(text.splitlines())} lines"] = [*SIZE_FLAGS, "-fPIC"], name
    start_up = statistics.median(milliseconds([sys.executable, "-c", ""], folder) for _ in range(runs))
    print(f"Python alone starts and ends in {start_up:.1f} ms")
    print(f"{'':24}{'plain':>9}{'suboz-cc':>11}{'added':>10}{'ratio':>7}  target")
    for label, (flags, name) in cases.items():
        argv = [clang, *flags, "-c", name, "-o", "timed.o"]
        plain, ours = median_times(argv, folder, runs)
        if label.startswith(("replayed", "shipped")):
            target, is_met = f"ratio at most {REPLAY_LIMIT}", ours <= REPLAY_LIMIT * plain
        else:
            target, is_met = f"at most {PASS_THROUGH_LIMIT_MS} ms", ours - plain <= PASS_THROUGH_LIMIT_MS
        figures = f"{plain:6.1f} ms{ours:8.1f} ms{ours - plain:7.1f} ms{ours / plain:7.2f}"
        print(f"{label:24}{figures}  {target}: {'met' if is_met else 'MISSED'}")
        if with_imports and name == "tiny.c":
            print_imports(argv, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--clang", default=None)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--imports", action="store_true", help="also list the slowest imports")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # As in an installed copy, the first run caches the bytecode.
        for name in ("PYTHONDONTWRITEBYTECODE", "SUBOZ_PLAN", "SUBOZ_POLICY"):
            os.environ.pop(name, None)
        os.environ["PYTHONPYCACHEPREFIX"] = os.path.join(scratch, "bytecode")
        os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        measure(args.clang or find_clang(), Path(scratch, "project"), args.runs, args.imports)


if __name__ == "__main__":
    main()
