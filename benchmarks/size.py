"""How much smaller suboz makes real projects than -Oz does, on the linked image, and at what cost.

    python benchmarks/size.py --budget 300 --json host.json --plot docs/size-against-time.svg
    python benchmarks/size.py --budget 30 --variant lto lua ninja
    python benchmarks/size.py --budget 0 --rivals     # the shipped policy alone, -Os and -inline-threshold

docs/benchmarks.md gives the method. Needs Debian, with clang, lld, llvm, make, dpkg-dev and tcl;
libnewlib-dev for `thumb`; wasi-libc and libc++-dev-wasm32 for `wasm`.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from builds import LAUNCHER, VARIANTS, Build, Built, Stopwatch, suits
from plot import size_against_time
from projects import Project, add_project_options, load, shell

from suboz.files import write_atomically
from suboz.tune.plan import load_plan
from suboz.workers import core_count

THRESHOLDS = (0, 15, 25, 45)
_TIMED = 'date +%s.%N >> build-times; "$@"; status=$?; date +%s.%N >> build-times; exit $status'
_SAMPLING_SECONDS = 0.2
_MOST_BUILDS, _ENOUGH_BUILD_SECONDS = 5, 10

Row = dict[str, Any]


def resident_bytes(pid: int) -> int:
    """Of a process and all below it. Shared pages count once for each, so this errs on the high side."""
    total = 0
    with suppress(OSError):  # it has just ended
        total = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(resident_bytes(int(child)) for child in listing.read_text().split())
    return total


def tune(build: Build, budget: float) -> Row:
    command = ["suboz", "tune", f"--budget={budget}", f"--plan={build.plan}", "--"]
    command += ["sh", "-c", _TIMED, "sh", *build.command(LAUNCHER)]
    log, started, peak = build.folder / "tune.log", time.monotonic(), 0
    with log.open("w") as file:
        unwrapped = os.environ | {"COLUMNS": "1000"}
        process = subprocess.Popen(command, cwd=build.folder, env=unwrapped, stdout=file, stderr=file)
        while process.returncode is None:
            peak = max(peak, resident_bytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLING_SECONDS)
    seconds, printed = time.monotonic() - started, log.read_text()
    if process.returncode:
        raise SystemExit(f"{printed[-2000:]}\nsuboz tune failed")
    stamps = list(map(float, (build.folder / "build-times").read_text().split()))
    building = sum(stamps[1::2]) - sum(stamps[::2])
    shares = "".join(re.findall(r"^This run's saving.*?:(.*)", printed, re.MULTILINE))
    has_plan = build.plan.exists()
    return {
        "seconds": seconds,
        "build_seconds": building,
        "seconds_beyond": seconds - budget - building,
        "peak_bytes": peak,
        "plan_bytes": build.plan.stat().st_size if has_plan else 0,
        "lever_percent": {name: int(share) for name, share in re.findall(r" ([^,%]+) (-?\d+)%", shares)},
        "curve": load_plan(str(build.plan)).curve if has_plan else [],
    }


def run_times(build: Build, folders: list[Path], orders: int, shuffles: bool) -> list[float]:
    """Each image's mean CPU time over orders of its functions, since the order alone is worth some percent.

    For each order the least of a few runs counts. The images take turns, so that a busy spell slows both.
    """
    times, outputs = defaultdict[tuple[Path, int], list[float]](list), set()
    for order in range(orders):
        for folder in folders if order and shuffles else ():
            build.shuffle(folder, order)
        for folder in [*folders, *reversed(folders)]:
            stopwatch = Stopwatch()
            outputs.add(shell(build.check, folder))
            times[folder, order].append(stopwatch.read().cpu_seconds)
    if len(outputs) > 1:
        raise SystemExit(f"the smaller program prints something else for: {build.check}")
    return [statistics.mean(min(times[folder, order]) for order in range(orders)) for folder in folders]


def quickest_builds(build: Build) -> tuple[Built, Built]:
    """Plain clang's and ours, in turn. Short ones are repeated, as a single timing varies by tenths."""
    plain, ours = [build.plain], [build.measure(LAUNCHER)]
    while len(ours) < _MOST_BUILDS and sum(built.cost.seconds for built in ours) < _ENOUGH_BUILD_SECONDS:
        plain.append(build.measure())
        ours.append(build.measure(LAUNCHER))
    return min(plain, key=attrgetter("cost")), min(ours, key=attrgetter("cost"))


def rivals(build: Build) -> dict[str, int]:
    """The sizes from two things that a user could try for free."""
    sizes = {}
    for option in (f"-inline-threshold={threshold}" for threshold in THRESHOLDS):
        sizes[option] = build.measure("", f"EXTRA=-mllvm {option}", f"LINK_EXTRA=-Wl,-mllvm,{option}").size
    best = min(sizes, key=sizes.__getitem__)
    return {"-Os": build.measure("", "LEVEL=-Os").size, best: sizes[best]}


def measure(project: Project, args: argparse.Namespace, folder: Path) -> Row:
    build = Build(project, args.variant, args.clang, folder)
    kept = shutil.copytree(folder, folder.with_name("plain"))
    row: Row = {"tune": tune(build, args.budget)} if args.budget else {}
    plain, smaller = quickest_builds(build)
    row |= {  # each pair is plain clang's figure, then ours
        "size": [plain.size, smaller.size],
        "code": [plain.code, smaller.code],
        "build_seconds": [plain.cost.seconds, smaller.cost.seconds],
        "build_cpu_seconds": [plain.cost.cpu_seconds, smaller.cost.cpu_seconds],
    }
    if build.check:
        # An LTO link with another flag would not match its plan.
        row["run_cpu_seconds"] = run_times(build, [kept, folder], args.runs, args.variant == "host")
    return row | ({"rivals": rivals(build)} if args.rivals else {})


def ratio(row: Row, figure: str) -> float:
    before, after = row[figure]
    return float(after / before)


def describe(name: str, row: Row) -> str:
    before, after = row["size"]
    costs = f"builds x{ratio(row, 'build_seconds'):.2f} (CPU x{ratio(row, 'build_cpu_seconds'):.2f})"
    lines = [
        f"{name:18}{before:10,} ->{after:10,}{1 - after / before:8.2%} smaller"
        f" (code {1 - ratio(row, 'code'):.2%})",
        costs + (f"; runs x{ratio(row, 'run_cpu_seconds'):.2f}" if "run_cpu_seconds" in row else ""),
    ]
    if tuning := row.get("tune"):
        lines.append(
            f"tuned in {tuning['seconds']:.0f} s, {tuning['seconds_beyond']:+.1f} s on budget plus builds;"
            f" peak {tuning['peak_bytes'] / 1e6:,.0f} MB; plan {tuning['plan_bytes'] / 1e3:.0f} kB"
        )
        lines.append(", ".join(f"{lever} {share}%" for lever, share in tuning["lever_percent"].items()))
    lines.append(
        "; ".join(f"{flag} saves {1 - size / before:.2%}" for flag, size in row.get("rivals", {}).items())
    )
    return f"\n{'':20}".join(filter(None, lines))


def summary(rows: list[Row]) -> dict[str, float]:
    """Geometric means of our figure over plain clang's, and the worst size."""
    figures = ("size", "code", "build_seconds", "build_cpu_seconds")
    means = {figure: statistics.geometric_mean(ratio(row, figure) for row in rows) for figure in figures}
    return means | {"worst_size": max(ratio(row, "size") for row in rows)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_project_options(parser)
    parser.add_argument("--budget", type=float, default=300, help="0 measures the shipped policy alone")
    parser.add_argument("--variant", choices=VARIANTS, default="host")
    parser.add_argument("--rivals", action="store_true", help="also measure -Os and -inline-threshold")
    parser.add_argument("--runs", type=int, default=10, help="orders of linking to time each program in")
    parser.add_argument("--plot", type=Path, metavar="SVG", help="draw size against time")
    args = parser.parse_args()
    projects = [p for p in load(args.projects, args.sources, args.names) if suits(p, args.variant)]
    if not projects:
        raise SystemExit(f"none of these projects builds for {args.variant}")
    compiler = shell([args.clang, "--version"], Path.cwd()).partition("\n")[0]
    rows: dict[str, Row] = {}
    results = {"variant": args.variant, "budget": args.budget, "compiler": compiler, "cores": core_count()}
    for project in projects:
        with tempfile.TemporaryDirectory() as folder:
            (work := Path(folder, "work")).mkdir()
            rows[project.name] = measure(project, args, work)
        print(describe(project.name, rows[project.name]), flush=True)
        results |= {"projects": rows, "ratios": (means := summary(list(rows.values())))}
        if args.json:  # after each project, so that a run which is cut short loses nothing
            write_atomically(args.json, json.dumps(results, indent=1).encode())
        if args.plot and args.budget:
            write_atomically(args.plot, size_against_time(results).encode())
    print(
        f"geometric mean: {1 - means['size']:.2%} smaller, code {1 - means['code']:.2%},"
        f" builds x{means['build_seconds']:.2f} (CPU x{means['build_cpu_seconds']:.2f});"
        f" worst: {1 - means['worst_size']:.2%} smaller"
    )


if __name__ == "__main__":
    main()
