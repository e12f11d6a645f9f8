"""Proximal policy optimisation.

Each module is played several times, and an episode's baseline is the mean of that group. The compiler is
deterministic, so this is both exact and cheaper than learning a value function.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

from suboz.compiler.channel import EVICT, INLINE, PRIORITY
from suboz.errors import SubozError
from suboz.train.algorithm import Algorithm, State, option
from suboz.train.credit import function_costs
from suboz.train.episode import Episode, Subject, play_estimated, play_sampled
from suboz.train.gradients import Descent, entropy, log_probability, minibatches
from suboz.train.network import Array, Layers, Network, forward

_BATCH = 1024
_LARGEST_DELTA = 500  # bytes; the growth limit's penalty is 2**31
# Hundreds of allocation decisions share one reward, so they need less noise and shorter steps.
_BOLDNESS = {INLINE: 1.0, PRIORITY: 0.5, EVICT: 0.25}
_SCALED = "priority takes half of it, and evict a quarter"


@dataclass(frozen=True)
class Settings:
    reward: str = option(
        "final", "measured in the object, or estimated at each inlining", ("final", "partial")
    )
    modules: int = option(8, "modules in a step")
    episodes: int = option(2, "of each module in a step; at least 2")
    temperature: float = option(2.0, f"of the sampled actions; {_SCALED}")
    updates: int = option(20, "gradient updates in a step")
    learning_rate: float = option(0.002, f"of Adam; {_SCALED}")
    clip: float = option(0.3, "how far a step may move an action's probability, as a ratio")
    entropy: float = option(0.003, "weight of the bonus for staying undecided")

    def __post_init__(self) -> None:
        if self.episodes < 2 or not self.temperature:
            raise SubozError(
                "PPO learns by comparing episodes that differ",
                fix="keep --episodes at 2 or more, and --temperature above 0",
            )


class Ppo(Algorithm[Settings]):
    Settings = Settings
    steps = 60

    def start(self, warm: Network | None, random: np.random.Generator) -> State:
        if self.settings.reward == "partial" and self.advisor != INLINE:
            raise SubozError(f"the {self.advisor} advisor has no partial reward", fix="use --reward final")
        return super().start(warm, random)

    def step(self, state: State, random: np.random.Generator) -> tuple[State, dict[str, float]]:
        network = state.network
        episodes, advantages = [], []
        for subject, group in self._play(network, random):
            episodes += group
            advantages += self._advantages(subject, group)
        if not any(each.any() for each in advantages):
            return state, {}
        advantage = np.concatenate(advantages)
        matters = advantage != 0
        seen = np.concatenate([episode.observations for episode in episodes])[matters]
        actions = np.concatenate([episode.actions for episode in episodes])[matters]
        advantage = (advantage[matters] / advantage[matters].std(mean=np.zeros(1))).astype(np.float32)
        examples = network.inputs(seen), network.legal(seen), actions, network.scores(seen), advantage
        batches = minibatches(examples, _BATCH, self.settings.updates, random)
        network, memory, figures = self._descent.run(network, state.memory, batches)
        return State(network, memory), {**figures, "decisions": len(matters), "credited": len(advantage)}

    def _play(self, network: Network, random: np.random.Generator) -> list[tuple[Subject, list[Episode]]]:
        """The episodes of each module that had decisions to make and did not fail."""
        settings, size = self.settings, self.settings.episodes
        player = play_estimated if settings.reward == "partial" else play_sampled
        subjects = self.bench.draw(settings.modules, random)
        played = self.bench.run(
            [
                (subject, partial(player, network=network, seed=int(seed), temperature=self._temperature))
                for subject in subjects
                for seed in random.integers(1 << 62, size=size)
            ]
        )
        groups = [
            [episode for episode in played[start : start + size] if episode and len(episode.actions)]
            for start in range(0, len(played), size)
        ]
        return [
            (subject, group) for subject, group in zip(subjects, groups, strict=True) if len(group) == size
        ]

    def _advantages(self, subject: Subject, group: list[Episode]) -> list[Array]:
        """For each episode, how much better than usual each of its decisions turned out."""
        if self.settings.reward == "partial":  # not inlining earns exactly 0, which is the baseline
            return [-np.clip(episode.deltas, -_LARGEST_DELTA, _LARGEST_DELTA) for episode in group]
        costs = function_costs(group, [self.bench.costs(subject, episode) for episode in group])
        # The square root keeps a few huge functions from drowning out the rest.
        gains = {name: (c.mean() - c) / np.sqrt(c.std()) for name, c in costs.items() if np.ptp(c) > 1e-6}
        return [
            np.array([gains[name][index] if name in gains else 0.0 for name in episode.functions])
            for index, episode in enumerate(group)
        ]

    @property
    def _temperature(self) -> float:
        return self.settings.temperature * _BOLDNESS[self.advisor]

    @cached_property
    def _descent(self) -> Descent:
        advisor, settings = self.advisor, self.settings

        def loss(layers: Layers, batch: Any) -> tuple[Any, dict[str, Any]]:
            inputs, legal, actions, old_scores, advantages = batch
            scores = forward(layers, inputs)
            log_ratio = log_probability(advisor, scores, legal, actions, self._temperature)
            log_ratio -= log_probability(advisor, old_scores, legal, actions, self._temperature)
            ratio = jnp.exp(jnp.minimum(log_ratio, 10))
            clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
            gain = jnp.minimum(ratio * advantages, clipped * advantages).mean()
            doubt = entropy(advisor, scores / self._temperature, legal).mean()
            figures = {
                "entropy": doubt,
                "kl": (ratio - 1 - log_ratio).mean(),
                "clip_fraction": (ratio != clipped).mean(),
            }
            return -gain - settings.entropy * doubt, figures

        return Descent(
            optax.chain(
                optax.clip_by_global_norm(1.0), optax.adam(settings.learning_rate * _BOLDNESS[advisor])
            ),
            loss,
        )
