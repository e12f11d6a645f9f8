"""`suboz tune` from end to end: record, search, confirm, rebuild, check, and write the plan."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from pathlib import Path

from suboz.compiler.elf import read_elf
from suboz.compiler.host import CompilerTimeoutError
from suboz.compiler.probe import probe
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.tune.build import passes_check, run_build, shown
from suboz.tune.confirm import Confirmed, Confirmer
from suboz.tune.plan import Entry
from suboz.tune.prepare import Prepared, plain_pieces, prepare
from suboz.tune.program import LinkError, Probed, probe_link
from suboz.tune.project import Project, load_project, read_notes
from suboz.tune.roots import images_of
from suboz.tune.search import Search
from suboz.tune.state import State
from suboz.tune.store import PlanStore
from suboz.tune.unit import TrialError
from suboz.workers import core_count, local_workers

_PREPARING_SHARE = 0.4  # of the budget; files not started by then are left for the next run
_CONFIRMING_SHARE = 0.05
_REBUILD = "give a command that rebuilds everything, such as `make -B` or `cmake --build build --clean-first`"


@dataclass(frozen=True)
class Progress:
    stage: str  # "search" while it runs, then "rebuild"
    deadline: float  # by time.time()
    size: int = 0
    saved: int = 0


@dataclass
class Tuned:
    project: Project
    plain: Confirmed
    best: Confirmed
    plan: Path | None = None  # where the result is, if there is one
    levers: dict[str, float] = field(default_factory=dict)  # modelled bytes that this run saved
    curve: list[tuple[float, int]] = field(default_factory=list)  # seconds and confirmed size
    compiles: int = 0
    notes: list[str] = field(default_factory=list)
    was_interrupted: bool = False


def tune(
    command: Sequence[str],
    plan: Path,
    budget: float,
    check: str | None = None,
    jobs: int | None = None,
    report: Callable[[Progress], None] = lambda _: None,
) -> Tuned:
    with PlanStore(plan, needs_check=check is not None) as store, Guard() as scratch:
        try:
            recording = Path(scratch.path("plain"))
            if status := run_build(command, recording):
                raise SubozError(
                    f"the build {shown(command)} failed with status {status}", fix="make it pass first"
                )
            started, workers = time.time(), jobs or core_count()
            report(Progress("search", started + budget))
            project = load_project(recording, store.path.parent)
            built = _sizes_on_disk(project)
            with local_workers(workers) as pool:
                tuned = _search(project, store, pool, workers, started, started + budget, report)
            report(Progress("rebuild", time.time(), tuned.plain.size, tuned.plain.size - tuned.best.size))
            if tuned.best.entries and not tuned.was_interrupted:
                _rebuild(tuned, command, check, store, scratch, built)
            return tuned
        except OSError as error:
            raise SubozError(
                f"cannot use {error.filename or 'the scratch folder'}: {error.strerror}",
                fix="free some space, or set TMPDIR to another folder; the best plan so far is kept",
            ) from error
        except BrokenProcessPool as error:
            raise SubozError(
                "a worker was killed, perhaps for lack of memory",
                fix="lower --jobs; the best plan so far is kept",
            ) from error


def _prepare_all(
    project: Project, store: PlanStore, pool: Executor, deadline: float
) -> tuple[dict[int, Prepared], dict[str, Probed], list[str]]:
    old, start_by = (
        store.old_entries(project.units),
        deadline - (deadline - time.time()) * (1 - _PREPARING_SHARE),
    )
    # Files that the plan lacks come first, so that repeated runs reach all of a large project.
    order = sorted(
        project.units,
        key=lambda u: (
            u.index in old and old[u.index].key == u.key,
            -Path(u.bitcode).stat().st_size if u.bitcode else -(1 << 62),
        ),
    )
    futures = {
        unit.index: pool.submit(prepare, unit, old.get(unit.index), start_by, deadline) for unit in order
    }
    prepared, probes, notes = {}, {}, []
    for program in project.programs:
        if not program.is_lto:
            objects = {index: Path(project.units[index].plain_object).read_bytes() for index in program.units}
            try:
                probes[program.output] = probe_link(program, objects)
            except SubozError as error:
                notes.append(f"{error.cause}. Its objects count as a library.")
    for index, future in futures.items():
        try:
            prepared[index] = future.result()
        except CompilerTimeoutError:
            project.left_alone["the budget ran out first"] += 1
        except SubozError as error:
            project.left_alone[error.cause] += 1
    project.programs = [
        p for p in project.programs if (p.units[0] in prepared if p.is_lto else p.output in probes)
    ]
    if not prepared:
        reasons = "; ".join(project.left_alone)
        raise SubozError(
            f"nothing could be searched: {reasons}", fix="raise --budget, or see docs/tuning.md for limits"
        )
    return prepared, probes, notes


def _search(
    project: Project,
    store: PlanStore,
    pool: Executor,
    workers: int,
    started: float,
    deadline: float,
    report: Callable[[Progress], None],
) -> Tuned:
    units = project.units
    prepared, probes, notes = _prepare_all(project, store, pool, deadline)
    plain = [prepared[unit.index].plain if unit.index in prepared else plain_pieces(unit) for unit in units]
    images, library = images_of(project.programs, probes, units, plain)
    state = State(units, prepared, [*images, *filter(None, [library])], plain, pool)
    state.resume()
    store.compiler = probe([units[0].compiler]).version
    store.carry_over(units, (units[index] for index in prepared))
    confirmer = Confirmer(state, project.programs, probes, library)
    tuned = Tuned(project, confirmer.plain, confirmer.plain, notes=notes)
    confirming, confirmed_at, confirmed_state = 0.0, 0.0, state.plain

    def checkpoint() -> None:
        nonlocal confirming, confirmed_at, confirmed_state
        if state.linked is not confirmed_state:
            began, confirmed_state = time.time(), state.linked
            confirmed = confirmer.confirm()
            if confirmed.size < tuned.best.size:
                store.save_progress(confirmed.entries)
                tuned.best, tuned.plan = confirmed, store.progress
                tuned.curve.append((time.time() - started, confirmed.size))
            confirming, confirmed_at = time.time() - began, time.time()
            search.deadline = deadline - 1.5 * confirming
        report(Progress("search", deadline, tuned.plain.size, tuned.plain.size - tuned.best.size))

    search = Search(state, workers, deadline)
    try:
        checkpoint()
        for _ in search.rounds():
            if (time.time() - confirmed_at) * _CONFIRMING_SHARE >= confirming:
                checkpoint()
        checkpoint()
    except KeyboardInterrupt:
        tuned.was_interrupted = True
    except (LinkError, TrialError, CompilerTimeoutError) as error:
        tuned.notes.append(f"The search stopped early, and keeps its last confirmed result: {error.cause}")
    tuned.levers, tuned.compiles = search.gains, state.compiles
    return tuned


def _sizes_on_disk(project: Project) -> dict[str, int]:
    sizes = {}
    for program in project.programs:
        try:
            sizes[program.output] = read_elf(program.output).stored_size()
        except SubozError:
            continue  # the build has moved it, or made it into something else
    return sizes


def _rebuild(
    tuned: Tuned,
    command: Sequence[str],
    check: str | None,
    store: PlanStore,
    scratch: Guard,
    built: dict[str, int],
) -> None:
    """Have the user's own command build from the plan, check the result, and publish the plan."""

    def reject(cause: str, fix: str) -> SubozError:
        store.restore()
        run_build(command, Path(scratch.path("restored")), store.text([]).partition(b"\n")[0])
        return SubozError(f"{cause}, so the plan is unchanged and the project was rebuilt plainly", fix)

    folder = Path(scratch.path("tuned"))
    if run_build(command, folder, store.text(tuned.best.entries)):
        raise reject(
            f"{shown(command)} fails with the tuned plan", "please report this, with the output above"
        )
    notes = [note for _, note in read_notes(folder) if "key" in note]
    replayed = {note["key"] for note in notes if note["tuned"]}
    compiled = {note["key"] for note in notes}
    entries: list[Entry] = tuned.best.entries
    if compiled.isdisjoint(entry.key for entry in entries):
        if check is not None:
            raise SubozError(
                f"{shown(command)} did not compile again, so the check cannot run on the tuned build",
                fix=f"{_REBUILD}; the search goes on from {store.unchecked.name}",
            )
        tuned.notes.append(
            "The build was up to date, so it is still the plain one. Rebuild from clean to apply the plan."
        )
    else:
        # Without a check, an entry that this build did not reach stays: the real link has confirmed it.
        entries = [e for e in entries if e.key in replayed or (check is None and e.key not in compiled)]
        if len(entries) < len(tuned.best.entries):
            tuned.notes.append(
                f"{len(tuned.best.entries) - len(entries)} files did not replay, and were dropped."
            )
        if all(entry.key in replayed for entry in entries):
            sizes = tuned.best.sizes | {
                output: size + tuned.plain.sizes[output] - built[output]
                for output, size in _sizes_on_disk(tuned.project).items()
                if output in built
            }
            tuned.best = replace(tuned.best, entries=entries, sizes=sizes)
        if tuned.best.size > tuned.plain.size:
            raise reject(
                "the tuned build came out larger", "check that two plain builds give the same program"
            )
        if check is not None and not passes_check(check):
            error = reject(f"the check `{check}` fails on the tuned build", "see below")
            if passes_check(check):
                raise SubozError(
                    error.cause, "it passes on the plain one: look for undefined behaviour, or report this"
                )
            raise SubozError(error.cause, "it fails on the plain build too: make it pass there first")
    store.publish(entries)
    tuned.plan = store.path
