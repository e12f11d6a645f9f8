"""Evolution strategies: move the weights towards the random changes that made modules cheaper.

Each change is tried both ways on the same module, so that only its own effect remains. Nothing is recorded
and nothing is differentiated: the policy that is measured is the one that will be used.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from suboz.train.algorithm import Algorithm, State, option
from suboz.train.episode import play
from suboz.train.gradients import Descent
from suboz.train.network import Layers, Network

_STEPS_AT_FULL_RATE = 15  # noise in the slope makes the weights wander, so steps shrink as they go on


@dataclass(frozen=True)
class Settings:
    pairs: int = option(12, "changes tried in a step, each both ways on one module")
    noise: float = option(0.08, "standard deviation of the change to each weight")
    learning_rate: float = option(0.15, "of the first step, in units of the noise; later steps are shorter")
    momentum: float = option(0.5, "of gradient descent")


class EvolutionStrategies(Algorithm[Settings]):
    Settings = Settings
    steps = 100
    evaluate_every = 20

    def step(self, state: State, random: np.random.Generator) -> tuple[State, dict[str, float]]:
        network = state.network
        subjects = self.bench.draw(self.settings.pairs, random)
        changes = [
            jax.tree.map(lambda array: random.normal(0, self.settings.noise, array.shape), network.layers)
            for _ in subjects
        ]
        played = self.bench.run(
            [
                (subject, partial(play, network=_moved(network, change, sign)))
                for subject, change in zip(subjects, changes, strict=True)
                for sign in (1, -1)
            ]
        )
        rises = np.zeros(len(subjects))
        for index, subject in enumerate(subjects):
            if (up := played[2 * index]) and (down := played[2 * index + 1]):
                costs = [math.fsum(self.bench.costs(subject, episode).values()) for episode in (up, down)]
                rises[index] = costs[0] - costs[1]
        if not rises.any():
            return state, {}
        # The root keeps one huge module, or one ruinous change, from deciding the whole step.
        weights = np.sign(rises) * np.abs(rises) ** 0.25
        weights /= np.linalg.norm(weights)
        slope = jax.tree.map(lambda *arrays: np.tensordot(weights, arrays, 1), *changes)
        network, memory, _ = self._descent.run(network, state.memory, iter([slope]))
        return State(network, memory), {"mean_difference": float(np.abs(rises).mean())}

    @cached_property
    def _descent(self) -> Descent:
        def plane(layers: Layers, slope: Layers) -> tuple[Any, dict[str, Any]]:
            """A loss whose gradient is the slope that the episodes measured."""
            return sum(jax.tree.leaves(jax.tree.map(jnp.vdot, layers, slope))), {}

        def rate(step: Any) -> Any:
            return self.settings.learning_rate / jnp.sqrt(1 + step / _STEPS_AT_FULL_RATE)

        return Descent(optax.sgd(rate, self.settings.momentum), plane)


def _moved(network: Network, change: Layers, sign: int) -> Network:
    return network.with_layers(jax.tree.map(lambda array, by: array + sign * by, network.layers, change))
