"""Statistics of a log, gathered a batch at a time."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suboz.logs.reader import Columns
from suboz.tensors import TensorSpec


@dataclass
class ColumnSummary:
    """Over every element of a column. NaN and infinities are only counted."""

    finite: int = 0
    not_finite: int = 0
    minimum: float | None = None
    maximum: float | None = None
    _mean: float = 0.0
    _squares: float = 0.0  # the sum of squared distances from the mean

    @property
    def mean(self) -> float | None:
        return self._mean if self.finite else None

    @property
    def deviation(self) -> float | None:
        return math.sqrt(self._squares / self.finite) if self.finite else None

    def add(self, column: NDArray[Any]) -> None:
        values = column.ravel()
        if values.dtype.kind == "f":
            values = values[np.isfinite(values)]
            self.not_finite += column.size - values.size
        if not values.size:
            return
        low, high = values.min().item(), values.max().item()
        self.minimum = low if self.minimum is None else min(low, self.minimum)
        self.maximum = high if self.maximum is None else max(high, self.maximum)
        with np.errstate(over="ignore", invalid="ignore"):
            distances = values.astype(np.float64)
            mean = float(distances.mean())
            distances -= mean
            squares = float(np.einsum("i,i", distances, distances))
        # Chan's formula for merging two groups' moments.
        total, shift = self.finite + values.size, mean - self._mean
        self._squares += squares + shift * shift * self.finite * values.size / total
        self._mean += shift * values.size / total
        self.finite = total


@dataclass
class LogSummary:
    steps: int = 0
    contexts: Counter[str] = field(default_factory=Counter)  # steps in each
    features: dict[TensorSpec, ColumnSummary] = field(default_factory=dict)
    rewards: dict[TensorSpec, ColumnSummary] = field(default_factory=dict)

    def add(self, batch: Columns) -> None:
        self.steps += batch.steps
        for context, start, stop in batch.contexts:
            self.contexts[context] += stop - start
        for spec in batch.header.features:
            self.features.setdefault(spec, ColumnSummary()).add(batch.features[spec.name])
        if batch.header.score and batch.reward is not None:
            self.rewards.setdefault(batch.header.score, ColumnSummary()).add(batch.reward)
