"""`suboz tune` from end to end: record, search, confirm, rebuild, check, and write the plan."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from suboz.compiler.probe import probe
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.tune.baseline import Baseline, machine_faults_explained, make_baseline, record_project
from suboz.tune.confirm import Built, Confirmed
from suboz.tune.plan import format_plan
from suboz.tune.program import LinkError
from suboz.tune.project import Project
from suboz.tune.rebuild import Rebuild, sizes_on_disk
from suboz.tune.result import Progress, Tuned
from suboz.tune.resume import inherit
from suboz.tune.search import Search
from suboz.tune.store import PlanStore
from suboz.tune.table import EXPERIMENTAL
from suboz.workers import open_workers

# Shares of the budget:
_PREPARING_SHARE = 0.4  # files not started by then are left for the next run
_CONFIRMING_SHARE = 0.05

_CONFIRMING_MARGIN = 1.5
_WORTH_SAVING_AT_ONCE = (
    0.995  # of the size to beat; a start from the shipped policy differs from it by a hair
)


def tune(
    command: Sequence[str],
    plan: Path,
    budget: float,
    check: str | None = None,
    jobs: int | None = None,
    report: Callable[[Progress], None] = lambda _: None,
    cluster: str | None = None,
    is_experimental: bool = False,
) -> Tuned:
    """KeyboardInterrupt ends it early: with the result so far, or by being raised if there is none yet."""
    with machine_faults_explained(), PlanStore(plan, check is not None) as store, Guard() as scratch:
        _require_check_if_experimental(is_experimental, store, check)
        old_plan = store.original or format_plan([], "")
        project, pace = record_project(command, Path(scratch.path("plain")), store.path.parent, old_plan)
        rebuild = Rebuild(command, check, store, Path(scratch.folder), sizes_on_disk(project))
        compilers = project.portable_compilers
        with open_workers(jobs, cluster if compilers else None, compilers) as (pool, workers):
            started = time.time()
            deadline = started + budget
            report(Progress("search", deadline))
            inherited = inherit(project.units, store.published.entries, store.pending)
            start_by = started + budget * _PREPARING_SHARE
            baseline = make_baseline(project, inherited, pool, pace, start_by, deadline)
            tuned = _starting_point(project, baseline, store)
            if cluster and not compilers:
                tuned.notes.append("The cluster was not used: all of this build needs this machine's files.")
            try:
                _resume(baseline, tuned.best)
                search = Search(baseline.state, workers, deadline, is_experimental)
                if baseline.confirmer.shipped and not store.published.entries:
                    search.gains["shipped policy"] = max(
                        baseline.state.plain.size - baseline.state.linked.size, 0
                    )
                _search(tuned, baseline, store, search, started, report)
            except KeyboardInterrupt:
                tuned.was_interrupted = True
        if not tuned.was_interrupted:
            try:
                report(Progress("rebuild", time.time(), tuned.plain.size, tuned.plain.size - tuned.best.size))
                _finish(tuned, baseline, rebuild)
            except KeyboardInterrupt:
                tuned.was_interrupted = True
        return tuned


def _require_check_if_experimental(is_asked: bool, store: PlanStore, check: str | None) -> None:
    entries = [*store.published.entries, *store.pending]
    is_inherited = any(name in EXPERIMENTAL for entry in entries for name in entry.options)
    if (is_asked or is_inherited) and check is None:
        raise SubozError(
            f"{'--experimental tries' if is_asked else 'the plan has'} passes that LLVM leaves off,"
            " which may miscompile",
            fix='add a command that tests the build, as in --check "make test"',
        )


def _starting_point(project: Project, baseline: Baseline, store: PlanStore) -> Tuned:
    units, plain = project.units, baseline.confirmer.plain
    store.compiler = probe([units[0].compiler]).version
    # The recording has shown which of the compiles' entries still hold, and those come back with `old`.
    store.carry_over(units, (u for u in units if u.index in baseline.state.prepared or not u.link))
    old = _sound_result(baseline, baseline.planned)
    shipped = baseline.confirmer.shipped
    rivals = [_sound_result(baseline, shipped)] if shipped and shipped != baseline.planned else []
    best = min([old, *rivals], key=lambda confirmed: confirmed.size)
    is_published = best is old and old.entries and store.published.entries
    tuned = Tuned(project, plain, old, best, store.path if is_published else None, notes=baseline.notes)
    if store.unseen:
        tuned.notes.append(
            f"The plan keeps its entries for {store.unseen} files that this build did not compile."
            " What they save is not counted here."
        )
    return tuned


def _sound_result(baseline: Baseline, built: Mapping[int, Built]) -> Confirmed:
    """A result to beat: the safe part of `built`, or the plain build if that is unlinkable or no gain."""
    confirmer = baseline.confirmer
    sound = baseline.state.sound_part({index: unit.modelled for index, unit in built.items()}).trials
    with suppress(LinkError):
        if sound and (result := confirmer.measure({i: built[i] for i in sound})).size < confirmer.plain.size:
            return result
    return confirmer.measure({})


def _resume(baseline: Baseline, best: Confirmed) -> None:
    unsearched = {i: built for i, built in best.built.items() if i not in baseline.state.trials}
    baseline.confirmer.unsearched = unsearched
    baseline.state.resume({index: built.modelled for index, built in unsearched.items()})


def _search(
    tuned: Tuned,
    baseline: Baseline,
    store: PlanStore,
    search: Search,
    started: float,
    report: Callable[[Progress], None],
) -> None:
    state, deadline = baseline.state, search.deadline
    confirming, confirmed_at = 0.0, 0.0
    is_ahead = state.linked.size < tuned.best.linked.size * _WORTH_SAVING_AT_ONCE
    confirmed_state = state.plain if is_ahead or store.pending else state.linked

    def checkpoint() -> bool:
        """Confirm the state and save it if it is the best. False if the real tools refuse it."""
        nonlocal confirming, confirmed_at, confirmed_state
        if state.linked is not confirmed_state:
            began, confirmed_state = time.time(), state.linked
            try:
                confirmed = baseline.confirmer.confirm()
            except SubozError as error:
                tuned.notes.append(
                    f"The search stopped early, and keeps its last confirmed result: {error.cause}"
                )
                return False
            if confirmed.size < tuned.best.size:
                curve = [*tuned.curve, (time.time() - started, confirmed.size)]
                store.save_progress(_plan_text(replace(tuned, best=confirmed, curve=curve), store))
                tuned.best, tuned.curve, tuned.plan = confirmed, curve, store.progress
            confirming, confirmed_at = time.time() - began, time.time()
        search.deadline = deadline - _CONFIRMING_MARGIN * baseline.confirmer.most_seconds(search.workers)
        report(Progress("search", deadline, tuned.plain.size, tuned.plain.size - tuned.best.size))
        return True

    try:
        if not checkpoint():
            return
        for _ in search.rounds():
            if (time.time() - confirmed_at) * _CONFIRMING_SHARE >= confirming and not checkpoint():
                return
        checkpoint()
    finally:
        tuned.levers, tuned.compiles = search.gains, state.compiles


def _finish(tuned: Tuned, baseline: Baseline, rebuild: Rebuild) -> None:
    store = rebuild.store
    if tuned.best.entries or tuned.best.built:
        rebuild.verify(tuned, baseline.confirmer)
    # With nothing to add, an old plan must still lose the entries that no longer hold or pay.
    store.publish(
        _plan_text(tuned, store) if tuned.best.entries or store.published.entries else store.original
    )
    tuned.plan = store.path if tuned.best.entries else None


def _plan_text(tuned: Tuned, store: PlanStore) -> bytes:
    return store.text(tuned.best.entries, store.curve(tuned.plain.size, tuned.points()))
