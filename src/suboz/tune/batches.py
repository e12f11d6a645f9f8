"""Choosing what to try next: experiments packed into batches, and batches cut into compiles that pay."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from suboz.tune.experiment import Experiment, History, Shift
from suboz.tune.image import Linked

_LEAST_WORTH = 0.01  # bytes
_LEAST_SHARE_OF_BEST_RATE = 0.2
_ROOM_OF_A_FUNCTION = 40  # added to its size: even a tiny function has experiments to run


@dataclass
class Batch:
    """Experiments that affect different functions. It takes one compile of each unit that they change."""

    experiments: list[Experiment] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)

    def take(self, experiment: Experiment) -> bool:
        writes = experiment.writes
        if (
            self.written.isdisjoint(writes)
            and self.read.isdisjoint(writes)
            and self.written.isdisjoint(experiment.reads)
        ):
            self.experiments.append(experiment)
            self.written |= writes
            self.read |= experiment.reads
            return True
        return False


@dataclass
class Round:
    batches: list[list[Experiment]]
    worth: float  # bytes expected
    seconds: float  # of compiling, on one core

    @property
    def rate(self) -> float:
        return self.worth / self.seconds if self.seconds else 0


def by_unit(experiments: Iterable[Experiment]) -> dict[int, list[Experiment]]:
    groups = defaultdict(list)
    for experiment in experiments:
        for unit in experiment.changes:
            groups[unit].append(experiment)
    return groups


def plan_round(
    experiments: Iterable[Experiment],
    history: History,
    linked: Linked,
    count: int,
    seconds: float,
    cost: Callable[[int, Shift], float],
) -> Round:
    """At most `count` batches that take at most `seconds`, where `cost` gives the time of one compile."""
    worths = {e: worth for e in experiments if (worth := history.worth(e, linked)) > _LEAST_WORTH}

    def density(experiment: Experiment) -> float:
        room = sum(linked.weights.get(key, 0) + _ROOM_OF_A_FUNCTION for key in experiment.writes)
        return worths[experiment] / room

    batches = [Batch() for _ in range(count)]
    shuffler = random.Random(len(history.failures) + history.failures.total())
    for experiment in sorted(worths, key=density, reverse=True):
        # Those that were in a compile that failed are scattered, so that only the culprit fails every time.
        is_suspect = bool(history.failures) and experiment.name in history.failures
        for batch in shuffler.sample(batches, count) if is_suspect else batches:
            if batch.take(experiment):
                break
    return _affordable([batch.experiments for batch in batches], worths, seconds, cost)


def _affordable(
    batches: list[list[Experiment]],
    worths: Mapping[Experiment, float],
    seconds: float,
    cost: Callable[[int, Shift], float],
) -> Round:
    compiles = []
    for number, batch in enumerate(batches):
        for unit, experiments in by_unit(batch).items():
            worth = sum(worths[e] / len(e.changes) for e in experiments)
            compiles.append((worth, cost(unit, max(e.shift for e in experiments)), number, unit))
    chosen, total_worth, total_seconds = set(), 0.0, 0.0
    for worth, time, number, unit in sorted(compiles, key=lambda row: row[0] / row[1], reverse=True):
        if total_seconds and worth / time < _LEAST_SHARE_OF_BEST_RATE * total_worth / total_seconds:
            break
        if total_seconds + time <= seconds:
            chosen.add((number, unit))
            total_worth, total_seconds = total_worth + worth, total_seconds + time
    kept = [
        [e for e in batch if all((number, unit) in chosen for unit in e.changes)]
        for number, batch in enumerate(batches)
    ]
    if not any(kept) and chosen:  # all that pays spans many files
        first = batches[min(chosen)[0]]
        whole = sum(cost(unit, Shift.USUALLY) for unit in by_unit(first))
        kept = [first] * (whole <= seconds)
    return Round([batch for batch in kept if batch], total_worth, total_seconds)
