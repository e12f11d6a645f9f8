"""The best choices so far, and compiling changes to them."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from suboz.compiler.host import CompilerTimeoutError
from suboz.compiler.passes import numbers_of
from suboz.errors import SubozError
from suboz.tune.backend import Backend, make_backend
from suboz.tune.batches import by_unit
from suboz.tune.experiment import Experiment, Shift, changed
from suboz.tune.image import Image, Linked, link
from suboz.tune.objects import Pieces, name_of
from suboz.tune.plan import COMPILE
from suboz.tune.prepare import Prepared, function_key
from suboz.tune.safety import Safety
from suboz.tune.speed import most_called
from suboz.tune.survey import Survey, UnitView
from suboz.tune.table import ALLOCATIONS, EARLY_PASSES, FRAME_POINTER
from suboz.tune.unit import (
    SETTING,
    SKIP,
    Choices,
    Request,
    Trial,
    Unit,
    backend_choices,
    frozen,
    named_choices,
    skipped_runs,
    try_choices,
)

# Against a whole compile that logs nothing:
_LOGGING_COST = 1.3
_BACKEND_COST = 0.45
_FOR_OWN_CODE = {FRAME_POINTER, *ALLOCATIONS}  # settings that do nothing for a copy that is inlined


@dataclass
class Outcome:
    """One set of experiments, compiled."""

    experiments: list[Experiment]
    choices: dict[int, Choices] = field(default_factory=dict)
    trials: dict[int, Trial] = field(default_factory=dict)
    failed: set[int] = field(default_factory=set)
    unfinished: set[int] = field(default_factory=set)  # the budget ran out
    linked: Linked = field(default_factory=lambda: Linked({}, {}))
    faults: set[str] = field(default_factory=set)

    @property
    def is_sound(self) -> bool:
        """It may be unfinished: the units that did compile are modelled, and can be accepted."""
        return not (self.failed or self.faults)


class State:
    def __init__(
        self,
        units: Sequence[Unit],
        prepared: Mapping[int, Prepared],
        images: Sequence[Image],
        plain: Sequence[Pieces],
        pool: Executor,
    ) -> None:
        self.units, self.prepared, self.images, self.pool = units, prepared, images, pool
        self.plain_pieces, self.plain = plain, link(images, plain)
        self.safety = Safety(units, prepared, images, plain, self.plain)
        self.trials = {index: ready.first for index, ready in prepared.items()}
        for index in [index for index in prepared if units[index].link]:
            # Our LTO pipeline is not quite LLVM's, so even its starting point must be checked.
            pieces = [*plain[:index], self.trials[index].pieces, *plain[index + 1 :]]
            if self.safety.faults(pieces, [index], self.plain, link(images, pieces)):
                del self.trials[index]
        self.choices = {
            i: frozen(self.safety.limits[i].rules | named_choices(trial.entry), trial)
            for i, trial in self.trials.items()
        }
        self.pieces = [
            self.trials[i].pieces if i in self.trials else pieces for i, pieces in enumerate(plain)
        ]
        self.linked = link(images, self.pieces)
        self.seconds = {i: t.seconds / (_LOGGING_COST if t.schedule else 1) for i, t in self.trials.items()}
        self.compiles = 0
        self.started: set[int] = set()  # the units that do not start plain
        self.settled: set[int] = set()  # those of them that an earlier run has searched
        self._roots = frozenset[str]().union(*(image.roots for image in images))
        self.dispatchers = {
            function_key(units[i], ready, name) for i, ready in prepared.items() for name in ready.dispatchers
        }
        self._hot = self._hot_functions()
        self._has_late_skips: set[int] = set()
        self._backends: dict[int, Backend] = {}

    def _hot_functions(self) -> set[str]:
        rates = {}
        for index, ready in self.prepared.items():
            key_of = partial(function_key, self.units[index], ready)
            # What slows a much-called function without adding instructions is a matter of large cores.
            for name, flow in ready.flows.items() if index not in self.safety.bare_metal else ():
                if key_of(name) in self.plain.pieces:
                    rates[key_of(name)] = {key_of(callee): rate for callee, rate in flow.calls.items()}
        return self.dispatchers | most_called(rates, {key: self.plain.pieces[key].code for key in rates})

    def resume(self, unsearched: Mapping[int, Trial] | None = None) -> None:
        """Start from the old plan or the shipped policy, in the units where that is sound.

        `unsearched` has what the units that are not searched will be in the build, if not plain.
        """
        for index, trial in (unsearched or {}).items():
            self.pieces[index] = trial.pieces
        self.linked = link(self.images, self.pieces) if unsearched else self.linked
        starts = {i: found for i in self.trials if (found := self.prepared[i].resumed)}
        outcome = self.sound_part({i: start.trial for i, start in starts.items()})
        outcome.choices = {i: starts[i].choices | self.safety.limits[i].rules for i in outcome.trials}
        if outcome.trials and outcome.linked.size < self.linked.size:
            self.accept(outcome)
            self.started = set(outcome.trials)
            self.settled = {i for i in outcome.trials if starts[i].is_exact}

    def sound_part(self, trials: Mapping[int, Trial]) -> Outcome:
        """The current state with these trials, less those that are to blame for a fault."""
        while trials and (outcome := self.model(Outcome([], trials=dict(trials)))).faults:
            sound = {i: t for i, t in trials.items() if outcome.faults.isdisjoint(t.pieces.by_key)}
            trials = sound if len(sound) < len(trials) else {}
        return outcome if trials else Outcome([], linked=self.linked)

    def survey(self, indices: Sequence[int], is_experimental: bool = False) -> Survey:
        views = [
            UnitView(
                self.units[i],
                self.prepared[i],
                self.trials[i],
                self.choices[i],
                self.safety.limits[i],
                self.linked,
                self._hot,
            )
            for i in indices
        ]
        return Survey(views, self.linked, self._roots, self.safety, is_experimental)

    def cost(self, unit: int, shift: Shift, keep: bool = False) -> float:
        """Seconds to compile a unit. Skips after a change that shifts their numbers take a second run."""
        if shift == Shift.BACKEND and not keep and self.units[unit].kind == COMPILE:
            backend = self._backends.get(unit)
            return backend.seconds / _LOGGING_COST if backend else self.seconds[unit] * _BACKEND_COST
        has_late_skips = unit in self._has_late_skips
        is_logged = self.units[unit].can_skip_passes and (
            keep or shift == Shift.SELDOM or (has_late_skips and shift > Shift.NONE)
        )
        runs = 2 if has_late_skips and shift == Shift.USUALLY else 1
        return self.seconds[unit] * runs * (_LOGGING_COST if is_logged else 1)

    def request(self, unit: int, choices: Choices, shift: Shift, deadline: float, keep: bool) -> Request:
        runs = skipped_runs(choices)
        limit = 20 + 10 * self.seconds[unit]
        if shift == Shift.BACKEND and not keep and (backend := self._backends.get(unit)):
            options = backend_choices(choices)
            return Request(
                backend.unit, options, deadline, tuple(numbers_of(runs, backend.schedule)), limit=limit
            )
        early = [run for run in runs if run[1:] in EARLY_PASSES]
        # Stale numbers would skip other passes, some of which LLVM cannot do without.
        guess = numbers_of(early if shift == Shift.USUALLY else runs, self.trials[unit].schedule or {})
        renumber = self.units[unit].can_skip_passes and (
            keep or (shift > Shift.NONE and len(early) < len(runs))
        )
        return Request(self.units[unit], choices, deadline, tuple(guess), renumber, keep, limit=limit)

    def make_backends(self, units: Iterable[int], deadline: float) -> None:
        futures = {}
        for unit in units:
            if unit not in self._backends and self.units[unit].kind == COMPILE:
                request = self.request(unit, self.choices[unit], Shift.NONE, deadline, keep=True)
                futures[unit] = self.pool.submit(make_backend, request, self.trials[unit].entry)
        for unit, future in futures.items():
            with suppress(SubozError):  # then its experiments use whole compiles
                self._backends[unit] = future.result()

    def compile(
        self, batches: list[list[Experiment]], deadline: float, keep: bool = False
    ) -> Iterator[Outcome]:
        """Compile and model each batch on top of the current choices. `keep` makes outcomes fit to accept."""
        outcomes = [Outcome(batch) for batch in batches]
        waiting: list[set[int]] = []
        futures: dict[Future[Trial], tuple[int, int]] = {}
        for number, outcome in enumerate(outcomes):
            groups = by_unit(outcome.experiments)
            waiting.append(set(groups))
            for unit in sorted(groups, key=self.seconds.__getitem__, reverse=True):
                choices = changed(self.choices[unit], (e.changes[unit] for e in groups[unit]))
                outcome.choices[unit] = choices
                request = self.request(unit, choices, max(e.shift for e in groups[unit]), deadline, keep)
                futures[self.pool.submit(try_choices, request)] = number, unit
        for future in as_completed(futures):
            number, unit = futures.pop(future)
            outcome = outcomes[number]
            try:
                trial = future.result()
                self.compiles += 1
                if trial.warnings > self.prepared[unit].first.warnings:
                    outcome.failed.add(unit)
                else:
                    outcome.trials[unit] = trial
                if trial.schedule is None and any(e.shift > Shift.BACKEND for e in outcome.experiments):
                    self.seconds[unit] += (trial.seconds - self.seconds[unit]) / 4
            except SubozError as error:
                is_late = isinstance(error, CompilerTimeoutError) and time.time() >= deadline
                (outcome.unfinished if is_late else outcome.failed).add(unit)
            waiting[number].remove(unit)
            if not waiting[number]:
                yield self.model(outcome)

    def model(self, outcome: Outcome) -> Outcome:
        pieces = [
            outcome.trials[i].pieces if i in outcome.trials else old for i, old in enumerate(self.pieces)
        ]
        outcome.linked = link(self.images, pieces)
        outcome.faults = self.safety.faults(pieces, outcome.trials, self.linked, outcome.linked)
        return outcome

    def accept(self, outcome: Outcome) -> None:
        self.linked, groups = outcome.linked, by_unit(outcome.experiments)
        for unit, trial in outcome.trials.items():
            self.trials[unit], self.pieces[unit] = trial, trial.pieces
            if any(e.shift > Shift.BACKEND for e in groups.get(unit, ())):
                self._backends.pop(unit, None)
            # Choices about functions that no longer exist do nothing, and would only pad the plan.
            present = {name_of(key) for key in trial.pieces.by_key}
            trial.entry.settings = [
                (f, name) for f, name in trial.entry.settings if name not in _FOR_OWN_CODE or f in present
            ]
            choices = outcome.choices[unit].items()
            kept = {k: v for k, v in choices if k[0] != SETTING or v not in _FOR_OWN_CODE or k[1] in present}
            self.choices[unit] = frozen(kept, trial)
            self._has_late_skips.discard(unit)
            if any(key[0] == SKIP and key[2:] not in EARLY_PASSES for key, _ in choices):
                self._has_late_skips.add(unit)
