"""From a recorded build to what a search or a report starts with: the plain build, and the old plan's."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from suboz.compiler.host import CompilerTimeoutError
from suboz.errors import SubozError
from suboz.tune.build import run_build, shown
from suboz.tune.confirm import Built, Confirmer
from suboz.tune.prepare import Prepared, plain_pieces
from suboz.tune.program import Probed, probe_link
from suboz.tune.project import Project, load_project
from suboz.tune.resume import Inherited, prepare_and_replay
from suboz.tune.roots import images_of
from suboz.tune.state import State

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
    replayed: dict[int, Built]  # the units whose old entries still hold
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


def record_project(command: Sequence[str], folder: Path, home: Path) -> tuple[Project, Pace]:
    """Run the build plainly."""
    began = os.times()
    if status := run_build(command, folder):
        raise SubozError(f"the build {shown(command)} failed with status {status}", fix="make it pass first")
    ended, project = os.times(), load_project(folder, home)
    used = ended.children_user + ended.children_system - began.children_user - began.children_system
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
    """Units that the plan lacks are left alone unless they can start by `start_by`.

    Those that it has are all compiled, whatever the time: only then can a new plan be held against it.
    """
    units, futures = project.units, {}
    affordable = (deadline - time.time()) / _LEAST_COMPILES / max(pace.seconds_per_byte, 1e-12)
    sizes = [os.path.getsize(unit.bitcode) if unit.bitcode else affordable for unit in units]
    for index in preparing_order(sizes, [old.is_known for old in inherited], affordable):
        unit, old = units[index], inherited[index]
        limits = (math.inf, math.inf) if old.is_known else (math.inf if unit.link else start_by, deadline)
        if limits[0]:
            futures[unit.index] = pool.submit(prepare_and_replay, unit, old, *limits, pace.patience)
    probes, notes = _probe_links(project)
    prepared: dict[int, Prepared] = {}
    replayed: dict[int, Built] = {}
    for index, future in futures.items():
        try:
            prepared[index], built = future.result()
            replayed |= {index: built} if built else {}
        except CompilerTimeoutError:
            is_late = time.time() >= start_by and not inherited[index].is_known
            project.left_alone[OUT_OF_TIME if is_late else "the compiler hung on it"] += 1
        except SubozError as error:
            project.left_alone[error.cause] += 1
    project.programs = [
        p for p in project.programs if (p.units[0] in prepared if p.is_lto else p.output in probes)
    ]
    if futures and not prepared:
        reasons = "; ".join(project.left_alone)
        cure = (
            "raise --budget"
            if OUT_OF_TIME in project.left_alone
            else "see docs/tuning.md for what can be tuned"
        )
        raise SubozError(f"no file could be compiled for tuning: {reasons}", fix=cure)
    plain = [prepared[unit.index].plain if unit.index in prepared else plain_pieces(unit) for unit in units]
    images, library = images_of(project.programs, probes, units, plain)
    state = State(units, prepared, [*images, *filter(None, [library])], plain, pool)
    return Baseline(state, Confirmer(state, project.programs, probes, library), replayed, notes)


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
