"""The policy that training changes: a small ReLU network over named features. It needs only NumPy.

    inputs = (squash(features) - shift) * scale
    score = layers(inputs)

Inlining inlines if the score is above 0. Eviction scores each column with the same weights, and takes the
first of the best legal columns. A priority is the score, moved into the range that LLVM defines.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suboz.advisors.evict import EVICT_NOTHING
from suboz.advisors.priority import HIGHEST
from suboz.compiler.channel import EVICT, INLINE
from suboz.compiler.probe import DEFAULT_FEATURE
from suboz.tensors import TensorSpec

Array = NDArray[Any]
Layers = tuple[tuple[Array, Array], ...]  # weights [inputs, units] and biases [units]; the last has one unit

LARGEST_INPUT = 1e9  # spill weights can be infinite
NAN_INPUT = 1.0  # LLVM divides a row by its maximum, so an infinite maximum arrives as NaN
PRIORITY_OFFSET, PRIORITY_SCALE = 64.0, 65536.0
COLUMNS = EVICT_NOTHING + 1
MASK = "mask"
# Inputs that LLVM does not send, since they never change. This one marks the range that wants a register.
CONSTANT_FEATURES = {"is_asking": (np.arange(COLUMNS) == EVICT_NOTHING).astype(np.float32)}

# Development mode has no default decision to offer, and clang 17 to 20 write it over the block count.
# The sizes of the call graph say more about which module this is than about the call.
_UNREAD = (DEFAULT_FEATURE, "callee_basic_block_count", "node_count", "edge_count")
_LEAST_SPREAD = 0.25  # so that a feature that hardly varied in training cannot swamp the others later


@dataclass(frozen=True, eq=False)
class Network:
    advisor: str
    features: tuple[str, ...]  # in the order of the inputs; one that a compiler lacks reads as 0
    shift: Array
    scale: Array
    layers: Layers

    def inputs(self, observations: Array) -> Array:
        """What the first layer sees of raw `observations`, whose last axis follows `features`."""
        inputs: Array = (squash(observations) - self.shift) * self.scale
        return inputs

    def scores(self, observations: Array) -> Array:
        scores: Array = forward(self.layers, self.inputs(observations))
        return scores

    def legal(self, observations: Array) -> Array:
        """Which of `scores` stand for a legal choice."""
        if self.advisor == EVICT:
            return np.asarray(observations[..., self.features.index(MASK)] != 0)
        return np.ones(observations.shape[:-1], bool)

    def replies(self, observations: Array) -> Array:
        """What the policy tells the compiler."""
        scores = self.scores(observations)
        if self.advisor == INLINE:
            return (scores > 0).astype(np.int64)
        if self.advisor == EVICT:
            return np.asarray(np.where(self.legal(observations), scores, -np.inf).argmax(axis=-1))
        return priority_of(scores)

    def with_layers(self, layers: Sequence[Sequence[Any]]) -> "Network":
        """The same inputs with other weights, which may be JAX's arrays."""
        return replace(
            self, layers=tuple((np.asarray(w, np.float32), np.asarray(b, np.float32)) for w, b in layers)
        )


def squash(values: Array) -> Array:
    """sign(x) * log(1 + |x|), as counts and costs span many orders of size."""
    values = np.asarray(values, np.float32)
    values = np.where(values == values, values, np.float32(NAN_INPUT))
    return np.asarray(np.copysign(np.log1p(np.minimum(np.abs(values), LARGEST_INPUT)), values))


def forward(layers: Layers, inputs: Any) -> Any:
    """It uses only operators, so JAX differentiates this same function."""
    for weights, biases in layers[:-1]:
        inputs = inputs @ weights + biases
        inputs = inputs * (inputs > 0)
    weights, biases = layers[-1]
    return (inputs @ weights + biases)[..., 0]


def priority_of(scores: Array) -> Array:
    return np.asarray(np.clip((scores + PRIORITY_OFFSET) * PRIORITY_SCALE, 0, HIGHEST))


def usual_features(advisor: str, offered: Sequence[TensorSpec]) -> tuple[str, ...]:
    """The inputs of a new network, given what the compiler's channel offers."""
    names = tuple(spec.name for spec in offered if spec.name not in _UNREAD)
    return (*names, *CONSTANT_FEATURES) if advisor == EVICT else names


def new_network(
    advisor: str,
    features: Sequence[str],
    examples: Array,
    random: np.random.Generator,
    hidden: Sequence[int] = (32,),
) -> Network:
    """Random weights, with inputs scaled to suit `examples`, which has one row of raw features for each."""
    squashed = squash(examples) if len(examples) else np.zeros((1, len(features)), np.float32)
    spread = np.maximum(squashed.std(axis=0, dtype=np.float64), _LEAST_SPREAD)
    shift = squashed.mean(axis=0, dtype=np.float64)
    layers = [
        (random.normal(size=(inputs, units)) * np.sqrt(1 / inputs), np.zeros(units))
        for inputs, units in pairwise([len(features), *hidden, 1])
    ]
    empty = Network(advisor, tuple(features), shift.astype(np.float32), (1 / spread).astype(np.float32), ())
    return empty.with_layers(layers)
