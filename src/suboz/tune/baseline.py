"""From a recorded build to what a search or a report starts with: the plain build, and the old plan's."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from suboz.compiler.binary import parse_binary, read_binary
from suboz.compiler.host import CompilerTimeoutError
from suboz.errors import SubozError
from suboz.tune.alternatives import FRAMES, PLANNED, SHIPPED
from suboz.tune.build import run_build, shown
from suboz.tune.confirm import Built, Confirmer
from suboz.tune.objects import Pieces, read_pieces
from suboz.tune.plan import Entry
from suboz.tune.prepare import Prepared
from suboz.tune.program import Probed, probe_link
from suboz.tune.project import Project, load_project
from suboz.tune.resume import Inherited, prepare_and_replay
from suboz.tune.roots import images_of
from suboz.tune.state import State
from suboz.tune.table import PLAIN
from suboz.tune.unit import Trial, Unit

# One unit counts as hung after these seconds, and this many times as long as the whole build took.
_PATIENCE_SECONDS, _PATIENCE_BUILDS = 60, 30
_LEAST_COMPILES = 12  # of a unit, that must fit in the budget for a search to be likely to pay
OUT_OF_TIME = "the budget ran out first"


class Pace(NamedTuple):
    seconds_per_byte: float  # of bitcode, to compile it
    patience: float  # seconds after which work on one unit counts as hung


@dataclass(frozen=True)
class Baseline:
    state: State
    confirmer: Confirmer
    planned: dict[int, Built]  # what a build with the old plan gives, for the units that it leaves not plain
    notes: list[str]


@contextmanager
def machine_faults_explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SubozError(
            f"cannot use {error.filename or 'the scratch folder'}: {error.strerror}",
            fix="free some space, or set TMPDIR to another folder; the best plan so far is kept",
        ) from error
    except BrokenExecutor as error:
        raise SubozError(
            "a worker was killed, perhaps for lack of memory",
            fix="lower --jobs; the best plan so far is kept",
        ) from error


def record_project(
    command: Sequence[str], folder: Path, home: Path, old_plan: bytes | None = None
) -> tuple[Project, Pace]:
    """Run the build plainly. With an `old_plan`, keep what it and the shipped policy make of each compile."""
    began = os.times()
    if status := run_build(command, folder, old_plan=old_plan):
        raise SubozError(f"the build {shown(command)} failed with status {status}", fix="make it pass first")
    ended, project = os.times(), load_project(folder, home)
    used = ended.children_user + ended.children_system - began.children_user - began.children_system
    others = sum(bool(kept.shipped) + bool(kept.planned) for kept in project.alternatives.values())
    used *= 2 / (2 + others / len(project.units))  # each unit was compiled, and turned into bitcode
    bitcode = sum(os.path.getsize(unit.bitcode) for unit in project.units if unit.bitcode)
    patience = _PATIENCE_SECONDS + _PATIENCE_BUILDS * (ended.elapsed - began.elapsed)
    return project, Pace(used / max(bitcode, 1), patience)


def preparing_order(sizes: Sequence[float], known: Sequence[bool], affordable: float) -> list[int]:
    """Files that the plan lacks come first, so that repeated runs reach all of a large project.

    Among them the largest lead, except for those that are too large to search in the time.
    """

    def rank(index: int) -> tuple[bool, bool, float]:
        is_too_large = sizes[index] > affordable and not known[index]
        return known[index], is_too_large, sizes[index] if is_too_large else -sizes[index]

    return sorted(range(len(sizes)), key=rank)


def make_baseline(
    project: Project,
    inherited: Sequence[Inherited],
    pool: Executor,
    pace: Pace,
    start_by: float = 0,
    deadline: float = math.inf,
) -> Baseline:
    """Units are left as they are unless they can start by `start_by`. With no `deadline`, as for a report,
    those that the plan has are all prepared."""
    units, left_before = project.units, project.left_alone.copy()
    futures, required = _start_preparing(project, inherited, pool, pace, start_by, deadline)
    probes, notes = _probe_links(project)
    shipped, planned = _recorded(project, inherited)
    prepared: dict[int, Prepared] = {}
    for index, future in futures.items():
        is_needed = index in required or units[index].link
        try:
            if not is_needed and time.time() >= start_by and future.cancel():
                raise CompilerTimeoutError(OUT_OF_TIME, fix="raise --budget")
            prepared[index], built = future.result()
            planned |= {index: built} if built else {}
        except CompilerTimeoutError:
            if index in required or time.time() < start_by:
                project.left_alone["the compiler hung on it"] += 1
            elif not _is_planned(project, index):
                project.left_alone[OUT_OF_TIME] += 1
        except SubozError as error:
            project.left_alone[error.cause] += 1
    project.programs = [
        p for p in project.programs if (p.units[0] in prepared if p.is_lto else p.output in probes)
    ]
    has_fallback = shipped or any(old.published for old in inherited)
    has_failed = any(reason != OUT_OF_TIME for reason in project.left_alone - left_before)
    if futures and not prepared and (has_failed or not has_fallback):
        reasons = "; ".join(project.left_alone)
        cure = (
            "raise --budget"
            if OUT_OF_TIME in project.left_alone
            else "see docs/tuning.md for what can be tuned"
        )
        raise SubozError(f"no file could be compiled for tuning: {reasons}", fix=cure)
    plain = [prepared[u.index].plain if u.index in prepared else _plain_pieces(project, u) for u in units]
    images, library = images_of(project.programs, probes, units, plain)
    state = State(units, prepared, [*images, *filter(None, [library])], plain, pool)
    return Baseline(state, Confirmer(state, project.programs, probes, library, shipped), planned, notes)


def _is_planned(project: Project, unit: int) -> bool:
    return unit in project.alternatives and bool(project.alternatives[unit].planned)


def _start_preparing(
    project: Project,
    inherited: Sequence[Inherited],
    pool: Executor,
    pace: Pace,
    start_by: float,
    deadline: float,
) -> tuple[dict[int, Future[tuple[Prepared, Built | None]]], set[int]]:
    """Also returns the units that are prepared whatever the time, or else their entries would be lost."""
    units, futures = project.units, {}
    required = {
        unit.index
        for unit, old in zip(units, inherited, strict=True)
        if old.is_unchecked or (old.published and (unit.link or deadline == math.inf))
    }
    known = [unit.index in required or _is_planned(project, unit.index) for unit in units]
    affordable = (deadline - time.time()) / _LEAST_COMPILES / max(pace.seconds_per_byte, 1e-12)
    sizes = [os.path.getsize(unit.bitcode) if unit.bitcode else affordable for unit in units]
    for index in sorted(preparing_order(sizes, known, affordable), key=lambda index: index not in required):
        unit, kept = units[index], project.alternatives.get(index)
        limits = (
            (math.inf, math.inf) if index in required else (math.inf if unit.link else start_by, deadline)
        )
        if limits[0]:
            task = unit, inherited[index], kept and kept.shipped, *limits, pace.patience
            futures[index] = pool.submit(prepare_and_replay, *task)
    return futures, required


def _recorded(project: Project, inherited: Sequence[Inherited]) -> tuple[dict[int, Built], dict[int, Built]]:
    """The units as the shipped policy builds them, and as the old plan and that policy do together."""

    def built(index: int, suffix: str, entry: Entry) -> Built:
        data = project.alternatives[index].path(suffix).read_bytes()
        trial = Trial(read_pieces([parse_binary(data)], index), 0, 0, entry, output=data)
        return Built(trial, trial, is_shipped=suffix == SHIPPED)

    shipped, planned = {}, {}
    for index, kept in project.alternatives.items():
        if kept.shipped:
            shipped[index] = built(index, SHIPPED, Entry("", ""))
        entry = next((entry for entry in inherited[index].published if entry.code == kept.planned), None)
        if entry and PLAIN not in entry.options:
            planned[index] = built(index, PLANNED, entry)
        elif kept.shipped and not entry:
            planned[index] = shipped[index]
    return shipped, planned


def _plain_pieces(project: Project, unit: Unit) -> Pieces:
    """For a unit that is not searched."""
    if not unit.plain_object:
        return Pieces()
    kept = project.alternatives[unit.index]
    return read_pieces(
        [read_binary(str(kept.path(FRAMES)) if kept.has_frames else unit.plain_object)], unit.index
    )


def _probe_links(project: Project) -> tuple[dict[str, Probed], list[str]]:
    probes, notes = {}, []
    for program in project.programs:
        if not program.is_lto:
            objects = {index: Path(project.units[index].plain_object).read_bytes() for index in program.units}
            try:
                probes[program.output] = probe_link(program, objects)
            except SubozError as error:
                notes.append(f"{error.cause}. Its objects count as a library.")
    return probes, notes
