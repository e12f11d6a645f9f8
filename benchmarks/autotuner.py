"""One round of a plain autotuner, and how long `suboz tune` takes to reach the same size.

    python benchmarks/autotuner.py --json autotuner.json

The rival flips each call site from LLVM's decision, with one compile from bitcode for each, on all cores.
It keeps every flip that shrinks the linked image. docs/benchmarks.md says what each clock covers.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, NamedTuple

from builds import LAUNCHER, Build
from projects import Project, add_project_options, load

from suboz.advisors.named_calls import NAMING_OPTIONS, REMARK_FILTER, Call, answer_by_name
from suboz.compiler.channel import INLINE
from suboz.compiler.command import llvm_flags
from suboz.compiler.host import Session
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.tune.build import run_build
from suboz.tune.flags import OBJECT_NAME
from suboz.tune.program import Program, relink
from suboz.tune.project import load_project
from suboz.tune.result import Progress
from suboz.tune.tuner import tune
from suboz.tune.unit import Unit, as_llvm_decides
from suboz.workers import core_count

SMALL_PROJECTS = ["cjson", "double-conversion", "libyaml"]
_LEAST_BUDGET = 30
_PATIENCE = 600
_NAMING = [*llvm_flags(*NAMING_OPTIONS), f"-Rpass-missed={REMARK_FILTER}"]

Site = tuple[str, str, int]  # caller, callee and ordinal
Decisions = dict[Site, bool]


class Flip(NamedTuple):
    size: float  # of the image
    compiling: float  # seconds
    linking: float


class Round(NamedTuple):
    size: int
    sites: int
    kept: int
    seconds: float
    linking_seconds: float  # the part of `seconds` that went on judging flips


def _compile(unit: Unit, decide: Callable[[Call], bool]) -> tuple[bytes, Decisions]:
    with (
        Guard() as guard,
        Session(
            lambda flags: unit.argv(guard, [*flags, *_NAMING]), [INLINE], cwd=unit.cwd, guard=guard
        ) as session,
    ):
        calls = answer_by_name(session, decide, unit.default_feature)
        if session.finish().status:
            raise SubozError(f"{unit.label} does not compile with these decisions", fix="flip other calls")
        return guard.read(OBJECT_NAME), {call[:3]: decision for call, decision in calls}


def llvm_decisions(unit: Unit) -> Decisions:
    answers = iter(as_llvm_decides(unit, _PATIENCE)[0])
    return _compile(unit, lambda _: next(answers, "") == "1")[1]


def compile_with(unit: Unit, decisions: Decisions) -> bytes:
    """A call that a flip brings into being is inlined if LLVM finds it cheap."""
    return _compile(unit, lambda call: decisions.get(call[:3], call.is_cheap))[0]


def plain_objects(units: list[Unit]) -> dict[int, bytes]:
    return {unit.index: Path(unit.plain_object).read_bytes() for unit in units}


def try_flip(
    program: Program, plain: Mapping[int, bytes], unit: Unit, decisions: Decisions, site: Site
) -> Flip:
    started = compiled = time.monotonic()
    size = math.inf
    with suppress(SubozError):
        changed = compile_with(unit, decisions | {site: not decisions[site]})
        compiled = time.monotonic()
        size = relink(program, {**plain, unit.index: changed}).stored_size()
    return Flip(size, compiled - started, time.monotonic() - compiled)


def autotune(units: list[Unit], program: Program, plain_size: int) -> Round:
    started, plain = time.monotonic(), plain_objects(units)
    with ProcessPoolExecutor(core_count()) as pool:
        defaults = list(pool.map(llvm_decisions, units))
        futures = {
            (unit.index, site): pool.submit(try_flip, program, plain, unit, defaults[unit.index], site)
            for unit in units
            for site in defaults[unit.index]
        }
        flips = {place: future.result() for place, future in futures.items()}
        kept = [place for place, flip in flips.items() if flip.size < plain_size]
        for index, site in kept:
            defaults[index][site] = not defaults[index][site]
        together = relink(program, dict(enumerate(pool.map(compile_with, units, defaults)))).stored_size()
    size = min(plain_size, together, *(flip.size for flip in flips.values()))
    linking = sum(flip.linking for flip in flips.values()) / core_count()
    return Round(int(size), len(flips), len(kept), time.monotonic() - started, linking)


def time_to_reach(build: Build, size: int, budget: float) -> dict[str, Any]:
    """The tune is stopped at the first result that the real link confirms to be no larger."""
    started, searching = time.monotonic(), math.nan
    outcome: dict[str, Any] = {"reached": False, "size": build.plain.size}

    def watch(progress: Progress) -> None:
        nonlocal searching
        now = time.monotonic()
        searching = now if math.isnan(searching) else searching
        outcome.update(seconds=now - started, search_seconds=now - searching)
        if progress.size:
            outcome.update(
                size=progress.size - progress.saved, reached=progress.size - progress.saved <= size
            )
        if outcome["reached"] or progress.stage != "search":
            raise KeyboardInterrupt  # how `tune` is told to keep what it has

    with suppress(KeyboardInterrupt):
        tune(build.command(LAUNCHER), build.plan, budget, report=watch)
    return outcome


def race(project: Project, clang: str, folder: Path) -> dict[str, Any]:
    build = Build(project, "host", clang, folder)
    with chdir(folder):
        if run_build(build.command(LAUNCHER), folder / "recording"):
            raise SystemExit(f"{project.name} does not build through suboz-cc")
        recorded = load_project(folder / "recording", folder)
        rival = autotune(recorded.units, recorded.programs[0], build.plain.size)
        # It needs a build too, and is not charged for its links, since another might judge by the object.
        charged = build.plain.cost.seconds + rival.seconds - rival.linking_seconds
        ours = time_to_reach(build, rival.size, max(charged, _LEAST_BUDGET))
    return {
        "plain_size": build.plain.size,
        "rival": rival._asdict() | {"charged_seconds": charged},
        "suboz": ours,
        "time_ratio": ours["seconds"] / charged if ours["reached"] else None,
    }


def describe(name: str, row: dict[str, Any]) -> str:
    rival, ours, plain = row["rival"], row["suboz"], row["plain_size"]
    verdict = f"{row['time_ratio']:.3f} of the time" if ours["reached"] else "it never got there"
    return (
        f"{name:18}rival: {1 - rival['size'] / plain:6.2%} smaller in {rival['charged_seconds']:.1f} s"
        f" ({rival['kept']} of {rival['sites']} flips; {rival['linking_seconds']:.1f} s more for links)\n"
        f"{'':18}suboz: {1 - ours['size'] / plain:6.2%} smaller in {ours['seconds']:.1f} s"
        f" ({ours['search_seconds']:.1f} s after its recording build): {verdict}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_project_options(parser, SMALL_PROJECTS)
    args = parser.parse_args()
    rows = {}
    for project in load(args.projects, args.sources, args.names):
        with tempfile.TemporaryDirectory() as folder:
            rows[project.name] = race(project, args.clang, Path(folder))
        print(describe(project.name, rows[project.name]), flush=True)
        if args.json:
            write_atomically(
                args.json, json.dumps({"cores": core_count(), "projects": rows}, indent=1).encode()
            )


if __name__ == "__main__":
    main()
