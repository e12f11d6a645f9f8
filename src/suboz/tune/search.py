"""The search: rounds of batched experiments, each ending in one compile of its winners together."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from suboz.tune.batches import Batch, Round, by_unit, plan_round
from suboz.tune.experiment import Experiment, History, Shift, score
from suboz.tune.levers import allocation, inlining, options, settings, skips
from suboz.tune.state import Outcome, State
from suboz.tune.survey import Survey
from suboz.tune.table import ALLOCATIONS
from suboz.tune.unit import SETTING

Lever = Callable[[Survey], Iterator[Experiment]]

# These go first because they change what a call costs.
_OPENING: Sequence[Lever] = (settings.propose, options.propose, allocation.propose_for_units)
_MAIN: Sequence[Lever] = (*_OPENING, inlining.propose, skips.propose_early)
_BATCHES, _OPENING_BATCHES = 6, 4
_ROUNDS = 10  # that the budget is cut into, at least
# Shares of the budget: the most for compiling a round's units once, for the opening, and for any round.
_WINDOW_SHARE, _OPENING_SHARE, _ROUND_SHARE = 0.15, 0.12, 0.3
_MARGIN = 1.15
_LEAST_GAIN = 0.5
_SETTLED_PROMISE = 0.25  # an earlier run has had the best of a unit, so edited and new ones go first
_COMBINING_TRIES = 5
# Late skips make every other experiment cost two compiles, so they wait until a round saves less than
# _SLOW_PROGRESS of the size, or until only _LATE_SHARE of the budget is left, or _LATE_COMPILES if less.
_SLOW_PROGRESS, _LATE_SHARE, _LATE_COMPILES = 0.003, 0.45, 50
# From then on, a round holds only experiments whose compiles cost alike.
_FAMILIES = {
    Shift.BACKEND: (Shift.BACKEND,),
    Shift.SELDOM: (Shift.NONE, Shift.SELDOM),
    Shift.USUALLY: (Shift.NONE, Shift.USUALLY),
}


class Search:
    def __init__(self, state: State, workers: int, deadline: float, is_experimental: bool = False) -> None:
        self._is_experimental = is_experimental
        self.state, self.workers, self.deadline = state, workers, deadline
        self.history = History()
        self.gains: defaultdict[str, float] = defaultdict(float)  # modelled bytes, by lever
        self._budget = deadline - time.time()
        self._slowness = 1.0  # how much longer than estimated the last closing compile took
        self._is_late = False
        self._unopened = {
            unit for unit in state.trials.keys() - state.started if not state.units[unit].is_wasm
        }
        self._queue = sorted(state.trials, key=self._bytes_per_second, reverse=True)

    def _bytes_per_second(self, unit: int) -> float:
        return sum(piece.code for piece in self.state.pieces[unit].by_key.values()) / self.state.seconds[unit]

    def rounds(self) -> Iterator[None]:
        """Search until the deadline or until nothing is left to try, pausing after each round."""
        idle, window, is_opening = 0, list[int](), False
        while idle < len(self._queue) and time.time() < self.deadline:
            # A window that has just had its opening goes on to inlining, before the next has its own.
            window = window if is_opening else self._next_window()
            is_opening = not self._unopened.isdisjoint(window)
            self._unopened.difference_update(window)
            planned = self._plan(window, is_opening)
            if planned.batches:
                idle, size = 0, self.state.linked.size
                self._run(planned)
                is_full = len(window) == len(self._queue) and len(planned.batches) >= _BATCHES
                self._is_late |= is_full and self.state.linked.size > size * (1 - _SLOW_PROGRESS)
                yield
            elif not is_opening:
                idle += len(window) * self._is_late
                self._is_late = True

    def _wall_seconds(self, costs: Sequence[float]) -> float:
        return max([sum(costs) / self.workers, *costs])

    def _next_window(self) -> list[int]:
        """All units; or if a round cannot compile them a few times each, the next ones in turn."""
        room, count = self._budget * self.workers * _WINDOW_SHARE, 0
        while count < len(self._queue) and (room > 0 or count < self.workers):
            room -= self.state.seconds[self._queue[count]]
            count += 1
        window, rest = self._queue[:count], self._queue[count:]
        self._queue = rest + window
        return window

    def _plan(self, window: list[int], is_opening: bool) -> Round:
        state, left = self.state, self.deadline - time.time()
        everything = sum(state.seconds[unit] for unit in window) / self.workers
        self._is_late |= left < min(_LATE_SHARE * self._budget, _LATE_COMPILES * everything)
        survey = state.survey(window, self._is_experimental)
        proposed = [
            experiment for lever in (_OPENING if is_opening else _MAIN) for experiment in lever(survey)
        ]
        families = [(Shift.USUALLY, proposed)]
        if self._is_late and not is_opening:
            proposed += skips.propose_late(survey)
            families = [(shift, [e for e in proposed if e.shift in kin]) for shift, kin in _FAMILIES.items()]
            families.append((Shift.BACKEND, list(allocation.propose_for_functions(survey))))
        rounds = [Round([], 0, 0)]
        for experiment in {e for _, experiments in families for e in experiments} if state.settled else ():
            experiment.expected *= _SETTLED_PROMISE if state.settled.issuperset(experiment.changes) else 1
        for shift, experiments in families:
            count = _OPENING_BATCHES if is_opening else _BATCHES * (2 if shift == Shift.BACKEND else 1)
            # Long enough for all its batches, unless that would leave few rounds to build on their results.
            most = max(self._budget * (_OPENING_SHARE if is_opening else _ROUND_SHARE), 2.2 * everything)
            span = min(max(self._budget / _ROUNDS, 1.1 * count * everything), most)
            longest = max(state.cost(unit, shift) for unit in window)
            span = min(max(span, longest), left - self._closing_seconds(window, shift))
            waves = min(math.ceil(count / self.workers), int(span / longest))
            if waves > 0:
                room = waves * self.workers, span * self.workers
                rounds.append(plan_round(experiments, self.history, state.linked, *room, state.cost))
        return max(rounds, key=lambda planned: planned.rate * bool(planned.batches))

    def _closing_seconds(self, units: Sequence[int], shift: Shift) -> float:
        """The time to compile a round's winners together."""
        seconds = self._wall_seconds([self.state.cost(unit, shift, keep=True) for unit in units])
        return seconds * self._slowness * _MARGIN

    def _run(self, planned: Round) -> None:
        state, before = self.state, self.state.linked
        everything = [experiment for batch in planned.batches for experiment in batch]
        closing = self._closing_seconds(list(by_unit(everything)), max(e.shift for e in everything))
        if all(experiment.shift == Shift.BACKEND for experiment in everything):
            state.make_backends(by_unit(everything), self.deadline - closing)
        effects: dict[Experiment, dict[str, float]] = {}
        for outcome in state.compile(planned.batches, self.deadline - closing):
            score(outcome.experiments, before, outcome.linked, outcome.faults)
            settings.charge_for_run_time(outcome.experiments, before, outcome.linked)
            options.charge_for_run_time(outcome.experiments, before, outcome.linked, state.dispatchers)
            for experiment in outcome.experiments:
                if not outcome.failed.isdisjoint(experiment.changes):
                    self.history.failures[experiment.name] += 1
                elif outcome.unfinished.isdisjoint(experiment.changes):
                    effects[experiment] = {
                        key: outcome.linked.weights.get(key, 0) - before.weights.get(key, 0)
                        for key in experiment.writes
                    }
        if everything[0].kind in ALLOCATIONS:
            winners = allocation.best_styles(effects, _LEAST_GAIN)
        else:
            winners = [experiment for experiment in effects if experiment.gain >= _LEAST_GAIN]
        for experiment in effects:
            self.history.note_trial(experiment, before)
        winners.sort(key=lambda experiment: experiment.gain, reverse=True)
        while sum(e.saved for e in winners) < _LEAST_GAIN and any(e.toll < 0 for e in winners):
            winners.remove(
                min(winners, key=lambda e: e.saved)
            )  # speed is bought only out of a round's savings
        began, estimate = time.time(), closing / self._slowness
        accepted = self._combine(winners)
        self._slowness = min(max((time.time() - began) / estimate * _MARGIN, 1), 2)
        if accepted:
            are_finished = accepted.unfinished.isdisjoint
            accepted.experiments = [e for e in accepted.experiments if are_finished(e.changes)]
            saved, claimed = before.size - accepted.linked.size, sum(e.saved for e in accepted.experiments)
            state.accept(accepted)
            for experiment, regret in _regrets(accepted, effects, before.weights).items():
                self.history.note_accepted(experiment, state.linked, regret - experiment.gain)
                self.gains[experiment.lever] += experiment.saved * saved / max(claimed, _LEAST_GAIN)

    def _combine(self, winners: list[Experiment]) -> Outcome | None:
        """Gains in one function mostly add up, so first try all winners that do not contradict each other."""
        if not winners:
            return None
        disjoint = Batch()
        candidates = [
            _compatible(winners),
            [experiment for experiment in winners if disjoint.take(experiment)],
        ]
        if len(candidates[1]) == len(candidates[0]):
            del candidates[0]
        costs = [self.state.seconds[unit] for unit in by_unit(winners)]
        has_idle_cores = self._wall_seconds(costs * 2) <= _MARGIN * self._wall_seconds(costs)
        best, enough = None, self.state.linked.size - sum(e.saved for e in candidates[-1]) / 2
        for _ in range(_COMBINING_TRIES):
            now, candidates = (candidates, []) if has_idle_cores else (candidates[:1], candidates[1:])
            for outcome in self.state.compile(now, self.deadline, keep=True):
                if outcome.is_sound and outcome.linked.size < (best or self.state).linked.size - _LEAST_GAIN:
                    best = outcome
                elif outcome.faults or outcome.failed:
                    blameless = _blameless(outcome)
                    if 0 < len(blameless) < len(outcome.experiments):
                        candidates.insert(0, blameless)
                    self.history.failures.update(e.name for e in set(outcome.experiments) - set(blameless))
            if not candidates or (best and best.linked.size <= enough):
                break
        if best is None and time.time() < self.deadline:
            self.history.failures.update(experiment.name for experiment in winners)
        return best


def _compatible(winners: list[Experiment]) -> list[Experiment]:
    """All but those that change the same choice as a better one, or a body that it copies."""
    chosen, taken = [], set[object]()
    copied, rewritten = set[str](), set[str]()
    for experiment in winners:
        keys = {(unit, key) for unit, change in experiment.changes.items() for key in change}
        if experiment.kind in ALLOCATIONS:  # there is one for each function, and the rest of them agrees
            keys = set()
        elif experiment.reads:  # their settings only ever add frame pointers
            keys = {(unit, key) for unit, key in keys if key[0] != SETTING}
            if not (copied.isdisjoint(experiment.writes) and rewritten.isdisjoint(experiment.reads)):
                continue
        if taken.isdisjoint(keys):
            chosen.append(experiment)
            taken |= keys
            if experiment.reads:
                copied |= experiment.reads
                rewritten |= experiment.writes
    return chosen


def _blameless(outcome: Outcome) -> list[Experiment]:
    return [
        experiment
        for experiment in outcome.experiments
        if outcome.faults.isdisjoint(experiment.writes | experiment.reads)
        and outcome.failed.isdisjoint(experiment.changes)
    ]


def _regrets(
    accepted: Outcome, effects: dict[Experiment, dict[str, float]], before: dict[str, float]
) -> dict[Experiment, float]:
    """For each experiment, how far the functions that it shares with a better one fell short of the sum."""
    promised: defaultdict[str, float] = defaultdict(float)
    for experiment in accepted.experiments:
        for key, effect in effects[experiment].items():
            promised[key] += effect
    regrets, seen = {}, set[str]()
    for experiment in accepted.experiments:
        shared = [
            key
            for key in experiment.writes & seen
            if effects[experiment][key] and key in accepted.linked.weights
        ]
        regrets[experiment] = sum(
            accepted.linked.weights[key] - before.get(key, 0) - promised[key] for key in shared
        )
        seen.update(key for key, effect in effects[experiment].items() if effect)
    return regrets
