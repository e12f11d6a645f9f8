"""Behavioural cloning: learn to make LLVM's own decisions, so that other algorithms start level with it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

from suboz.advisors.allocation import NOT_DEFERRED
from suboz.compiler.channel import INLINE, PRIORITY
from suboz.errors import SubozError
from suboz.train.algorithm import Algorithm, State, option
from suboz.train.bench import Bench
from suboz.train.episode import play_default
from suboz.train.gradients import Descent, log_probability, minibatches
from suboz.train.network import Array, Layers, Network, forward, new_network, usual_features

_BATCH = 256
_MOST_UNITS, _MOST_LAYERS = 1024, 8
_DEFERRAL, _PRIORITY_UNIT = 10.0, 2.0


@dataclass(frozen=True)
class Settings:
    modules: int = option(64, "modules whose decisions are copied")
    hidden: int = option(32, "units in each hidden layer")
    layers: int = option(1, "hidden layers")
    updates: int = option(1000, "gradient updates in a step")
    learning_rate: float = option(0.003, "of Adam")
    weight_decay: float = option(0.002, "keeps scores soft, so that later training can move them")

    def __post_init__(self) -> None:
        if self.hidden > _MOST_UNITS or self.layers > _MOST_LAYERS:
            raise SubozError(
                "that network is too large to answer a compiler",
                fix=f"keep to {_MOST_LAYERS} layers of {_MOST_UNITS} units",
            )


class Cloning(Algorithm[Settings]):
    Settings = Settings
    steps = 3
    evaluates_start = False  # random weights can inline so much that compiles crawl

    def start(self, warm: Network | None, random: np.random.Generator) -> State:
        if warm is None:
            seen, _ = self._demonstrations
            rows = seen.reshape(-1, len(self._features))
            hidden = [self.settings.hidden] * self.settings.layers
            warm = new_network(self.advisor, self._features, rows[rows.any(axis=1)], random, hidden)
        elif warm.features != self._features:
            raise SubozError("the run to start from reads other features", fix="drop --from")
        return State(warm, {})

    def step(self, state: State, random: np.random.Generator) -> tuple[State, dict[str, float]]:
        seen, replies = self._demonstrations
        actions = _priority_scores(replies) if self.advisor == PRIORITY else replies
        examples = state.network.inputs(seen), state.network.legal(seen), actions
        batches = minibatches(examples, _BATCH, self.settings.updates, random)
        network, memory, figures = self._descent.run(state.network, state.memory, batches)
        if self.advisor != PRIORITY:
            figures["agreement"] = float(np.mean(network.replies(seen) == replies))
        return State(network, memory), figures

    @cached_property
    def _features(self) -> tuple[str, ...]:
        return usual_features(self.advisor, self.offered)

    @cached_property
    def _demonstrations(self) -> tuple[Array, Array]:
        """Observations and the heuristic's replies. They depend on the seed alone, so need no checkpoint."""
        subjects = self.bench.sample(self.settings.modules, np.random.default_rng(self.seed))
        task = partial(play_default, advisor=self.advisor, features=self._features)
        played = self.bench.run([(subject, task) for subject in subjects])
        episodes = [episode for episode in played if episode and len(episode.actions)]
        if not episodes:
            wanted = "calls to their own functions" if self.advisor == INLINE else "larger functions"
            raise SubozError(
                f"the compiler asked no {self.advisor} question about {self.bench.corpus.folder}",
                fix=f"train on modules that are compiled with -Oz, -Os or -O2, and have {wanted}",
            )
        return np.concatenate([e.observations for e in episodes]), np.concatenate(
            [e.actions for e in episodes]
        )

    @cached_property
    def _descent(self) -> Descent:
        def loss(layers: Layers, batch: Any) -> tuple[Any, dict[str, Any]]:
            inputs, legal, actions = batch
            surprise = -log_probability(self.advisor, forward(layers, inputs), legal, actions).mean()
            size = sum(jnp.sum(weights**2) for weights, _ in layers)
            return surprise + self.settings.weight_decay * size, {"surprise": surprise}

        return Descent(optax.adam(self.settings.learning_rate), loss)


def _priority_scores(replies: Array) -> Array:
    """Scores in the same order as the stand-in's priorities, and on a scale that a network can learn."""
    is_early, size = np.divmod(replies, NOT_DEFERRED)
    return np.asarray((np.log1p(size) + _DEFERRAL * (is_early - 1)) / _PRIORITY_UNIT)


def clone(bench: Bench, advisor: str, seed: int, random: np.random.Generator) -> Network:
    """A whole run of cloning, with the usual settings."""
    cloning = Cloning(bench, advisor, Settings(), seed)
    state = cloning.start(None, random)
    for _ in range(cloning.steps):
        state, _figures = cloning.step(state, random)
    return state.network
