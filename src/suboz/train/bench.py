"""A corpus on a pool of workers: runs episodes, skips the modules that fail, and prices the results."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor
from typing import TypeVar

import numpy as np

from suboz.errors import SubozError
from suboz.train.corpus import Corpus
from suboz.train.episode import TIMEOUT, Episode, Subject, play_plain
from suboz.train.sizes import LinkedSizes
from suboz.tune.objects import Pieces, name_of
from suboz.workers import CompilerPath

SIZE, SPEED = "size", "speed"
OBJECTIVES = (SIZE, SPEED)
Result = TypeVar("Result")


class Bench:
    """Making one compiles every module plainly. `warn` is told of each module that fails."""

    def __init__(
        self,
        corpus: Corpus,
        compiler: str,
        workers: Executor,
        warn: Callable[[str], None],
        objective: str = SIZE,
        timeout: float = TIMEOUT,
    ) -> None:
        self.corpus, self.compiler, self.objective = corpus, CompilerPath(compiler), objective
        self.skipped: set[str] = set()  # modules that have failed
        self.compiles = 0
        self._workers, self._warn = workers, warn
        self._all = [
            Subject(module, self.compiler, unit, timeout, objective == SPEED)
            for unit, module in enumerate(corpus.modules)
        ]
        played = self.run([(subject, play_plain) for subject in self._all])
        self.plain = [episode or Episode(Pieces(), {}) for episode in played]  # by unit
        self.sizes = LinkedSizes(corpus, [episode.pieces for episode in self.plain])
        self.plain_measure = self.measure_of(self.plain)
        if not self.sizes.plain.size:
            raise self._nothing_left()

    @property
    def subjects(self) -> list[Subject]:
        return [subject for subject in self._all if subject.module.name not in self.skipped]

    def sample(self, most: int, random: np.random.Generator) -> list[Subject]:
        """Up to `most` different modules. One that has failed is left out, and not replaced."""
        if not self.subjects:
            raise self._nothing_left()
        drawn = (self._all[index] for index in random.permutation(len(self._all))[:most])
        return [subject for subject in drawn if subject.module.name not in self.skipped]

    def draw(self, count: int, random: np.random.Generator) -> list[Subject]:
        """Exactly `count` modules, with repeats if there are too few."""
        subjects: list[Subject] = []
        while len(subjects) < count:
            subjects += self.sample(len(self._all), random)
        return subjects[:count]

    def run(self, tasks: Sequence[tuple[Subject, Callable[[Subject], Result]]]) -> list[Result | None]:
        """Call each function on its subject in a worker. Results keep that order; None marks a failure."""
        futures = [self._workers.submit(function, subject) for subject, function in tasks]
        self.compiles += len(futures)
        results: list[Result | None] = []
        for (subject, _), future in zip(tasks, futures, strict=True):
            try:
                results.append(future.result())
            except SubozError as error:
                results.append(None)
                if subject.module.name not in self.skipped:
                    self.skipped.add(subject.module.name)
                    self._warn(f"skipping {subject.module.name}: {error.cause}")
            except BrokenExecutor as error:
                raise SubozError(
                    f"a worker was lost on {subject.module.name}: {error}",
                    fix="free memory or lower --jobs, and run the same command to go on",
                ) from error
        return results

    def costs(self, subject: Subject, episode: Episode) -> dict[str, float]:
        """What training lowers, by function: its share of the link's bytes, or log(1 + its spill cost)."""
        if self.objective == SIZE:
            return self.sizes.shares(subject.unit, episode.pieces)
        return {function: math.log1p(cost) for function, cost in episode.spills.items()}

    def measure(self, function: Callable[[Subject], Episode]) -> float:
        """Play every module. Returns the linked bytes, or the geometric mean of 1 + each function's spill
        cost. A module that fails counts as it does in the plain build."""
        episodes, subjects = list(self.plain), self.subjects
        for subject, episode in zip(subjects, self.run([(each, function) for each in subjects]), strict=True):
            episodes[subject.unit] = episode or episodes[subject.unit]
        return self.measure_of(episodes)

    def measure_of(self, episodes: Sequence[Episode]) -> float:
        linked = self.sizes.link([episode.pieces for episode in episodes])
        if self.objective == SIZE:
            return math.fsum(linked.weights.values())  # unlike `sum`, it does not depend on their order
        logs = [
            math.log1p(episodes[piece.unit].spills.get(name_of(key), 0))
            for image in linked.each
            for key, piece in image.pieces.items()
            if piece.code
        ]
        return math.exp(math.fsum(logs) / max(len(logs), 1))

    def _nothing_left(self) -> SubozError:
        return SubozError(
            f"no module of {self.corpus.folder} gives code to measure",
            fix="see the failures above, if any; make the corpus again, or raise --timeout",
        )
