"""Experiments: small changes to the choices, with the functions that they can affect.

Experiments that affect different functions share a compile and are scored separately.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from suboz.graphs import reachable
from suboz.tune.image import Linked
from suboz.tune.table import ALLOCATION
from suboz.tune.unit import OPTION, SETTING, SKIP, Choices

_MAX_FAILURES = 3
LEVERS = {OPTION: "options", SETTING: "function settings", SKIP: "skipped passes"}


class Shift(IntEnum):
    """What an experiment does to the numbers of the passes that run after it."""

    BACKEND = 0  # nothing, and the optimiser need not even run
    NONE = 1
    SELDOM = 2
    USUALLY = 3


@dataclass(slots=True, eq=False)
class Experiment:
    name: Hashable  # the same for the experiment that would undo it
    kind: Hashable  # experiments of a kind are expected to pay alike
    changes: dict[int, Choices]  # by unit; None removes a choice
    writes: frozenset[str]  # the functions whose size it can change
    expected: float  # bytes
    shift: Shift
    reads: frozenset[str] = frozenset()  # the functions whose bodies it copies, or stops copying
    gain: float = 0
    toll: float = 0  # bytes that were taken off the gain for run time; negative if it buys speed
    is_new: bool = True

    @property
    def saved(self) -> float:
        return self.gain + self.toll

    @property
    def lever(self) -> str:
        first_key = next(key for change in self.changes.values() for key in change)
        if not self.reads and first_key[-1] == ALLOCATION:
            return "register allocation"
        return "inlining" if self.reads else LEVERS[first_key[0]]


def changed(choices: Choices, changes: Iterable[Choices]) -> Choices:
    result = dict(choices)
    for change in changes:
        for key, value in change.items():
            if value is None:
                result.pop(key, None)
            else:
                result[key] = value
    return result


def upside(mean: float, spread: float) -> float:
    """The expected gain of a normally distributed result that is kept only if it pays."""
    if spread <= 0:
        return max(mean, 0)
    z = mean / spread
    return mean * (1 + math.erf(z / math.sqrt(2))) / 2 + spread * math.exp(-z * z / 2) / math.sqrt(math.tau)


def score(experiments: Sequence[Experiment], before: Linked, after: Linked, faults: set[str]) -> None:
    """Set the gain of each experiment in one batch: minus infinity if it is to blame for a fault."""
    claimed = {key for experiment in experiments for key in experiment.writes}
    died = before.weights.keys() - after.weights.keys() - claimed
    born = after.weights.keys() - before.weights.keys() - claimed
    # Strings, tables and functions that came or went are shared out among the experiments that led to them.
    reached = {e: _reached(e.writes, before, died) | _reached(e.writes, after, born) for e in experiments}
    shares = Counter(key for keys in reached.values() for key in keys)
    for experiment, keys in reached.items():
        experiment.gain = sum((before.weights.get(k, 0) - after.weights.get(k, 0)) / shares[k] for k in keys)
        if not (faults.isdisjoint(keys) and faults.isdisjoint(experiment.reads)):
            experiment.gain = -math.inf


def _reached(starts: frozenset[str], linked: Linked, among: set[str]) -> set[str]:
    if not among:
        return set(starts)
    return reachable(
        starts, lambda key: among.intersection(linked.pieces[key].refs) if key in linked.pieces else ()
    )


class History:
    """What experiments gave, and so what they are worth trying, or trying again."""

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[float, int, int]] = {}  # gain, bytes of code affected, tries
        self._promised: defaultdict[Hashable, float] = defaultdict(float)
        self._paid: defaultdict[Hashable, float] = defaultdict(float)
        self.failures: Counter[Hashable] = Counter()

    def worth(self, experiment: Experiment, linked: Linked) -> float:
        result = self._results.get(experiment.name)
        if self.failures and self.failures[experiment.name] >= _MAX_FAILURES:
            return 0
        if result is None:
            return (
                experiment.expected
                * (self._paid[experiment.kind] + 20)
                / (self._promised[experiment.kind] + 20)
            )
        experiment.is_new = False
        gain, code, tries = result
        if gain == -math.inf:
            return 0
        # A result ages as the code around it changes. One that changed nothing tends to stay so.
        spread = math.sqrt(abs(_code(experiment, linked) - code)) / tries
        return upside(gain - 0.5, spread) * (0.03 if gain == 0 else 1 if gain > 0 else 0.3) / tries

    def note_trial(self, experiment: Experiment, linked: Linked) -> None:
        if experiment.is_new:
            self._promised[experiment.kind] += experiment.expected
            self._paid[experiment.kind] += max(experiment.gain, 0)
        tries = self._results.get(experiment.name, (0, 0, 0))[2] + 1
        self._results[experiment.name] = experiment.gain, _code(experiment, linked), tries

    def note_accepted(self, experiment: Experiment, linked: Linked, undoing_gains: float) -> None:
        self._results[experiment.name] = (
            undoing_gains,
            _code(experiment, linked),
            self._results[experiment.name][2],
        )


def _code(experiment: Experiment, linked: Linked) -> int:
    return sum(piece.code for key in experiment.writes if (piece := linked.pieces.get(key)))
