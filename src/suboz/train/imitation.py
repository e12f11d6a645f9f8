"""Imitation of search. Each step plays some links with the current policy, measures what reversing its
choices would save, and fits the network to the better choices, each weighted by its bytes."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import optax

from suboz.compiler.channel import INLINE
from suboz.compiler.probe import probe
from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.shipped.call_facts import FACTS
from suboz.shipped.scorer import FILE_NAME
from suboz.train.algorithm import Algorithm, State, option
from suboz.train.episode import Episode, Subject
from suboz.train.gradients import Descent, log_probability
from suboz.train.named import play_as_shipped, play_named, reads_facts, scorer_of
from suboz.train.named_flips import Flip, measure_flips
from suboz.train.network import Array, Layers, Network, forward, new_network, usual_features

_BATCH = 512
_MOST_EXAMPLES = 200_000
_SITES_PER_FLIP = 6
_MOST_BYTES = 1000  # that one flip counts for
_MODULES_FOR_SCALING = 48


@dataclass(frozen=True)
class Settings:
    modules: int = option(24, "least number of modules in a step; links are taken whole")
    batches: int = option(5, "compiles of each module that try other choices")
    updates: int = option(600, "gradient updates in a step")
    learning_rate: float = option(0.003, "of Adam")
    weight_decay: float = option(0.8, "of AdamW; examples are few, so it is strong")
    fading: float = option(0.97, "what is left of an example's weight after a step")
    shipped: bool = option(False, f"train the launcher's kind of inliner, and export it as {FILE_NAME}")


class Imitation(Algorithm[Settings]):
    Settings = Settings
    advisors = (INLINE,)
    steps = 12
    evaluate_every = 2

    def start(self, warm: Network | None, random: np.random.Generator) -> State:
        if warm and reads_facts(warm) != self.settings.shipped:
            raise SubozError(
                "only one of this run and the run to start from has --shipped", fix="drop --from"
            )
        if warm or not self.settings.shipped:
            return super().start(warm, random)
        offered = probe([self.bench.compiler]).require(INLINE, self.bench.compiler).features
        features = (*usual_features(INLINE, offered), *FACTS)

        def refusing(examples: Array) -> Network:
            """This kind only adds to LLVM's decisions, so saying no is its clone."""
            network = new_network(INLINE, features, examples, random)
            weights, biases = network.layers[-1]
            return network.with_layers([*network.layers[:-1], (weights * 0, biases - 1)])

        task = partial(play_named, network=refusing(np.zeros(0)), fixed={})
        played = self.bench.run([(each, task) for each in self.bench.sample(_MODULES_FOR_SCALING, random)])
        return State(refusing(np.array([row for each in played if each for row in each.seen.values()])), {})

    def step(self, state: State, random: np.random.Generator) -> tuple[State, dict[str, float]]:
        network, memory = state.network, dict(state.memory)
        rows, worths, flips = [], [], list[Flip]()
        for image in self._next_links(memory, random):
            measured, linked = measure_flips(self.bench, image, network, self.settings.batches, random)
            flips += measured
            for flip in measured:
                # Between counting every byte alike, and every project alike.
                worth = np.clip(flip.gain, -_MOST_BYTES, _MOST_BYTES) / math.sqrt(linked.size)
                chosen = random.permutation(len(flip.seen))[: _SITES_PER_FLIP if flip.gain else 0]
                rows += [flip.seen[index] for index in chosen]
                worths += [(worth if flip.inlines else -worth) / len(chosen) for _ in chosen]
        new = np.array(rows, np.float32).reshape(-1, len(network.features))
        seen = np.concatenate([memory.get("seen", new[:0]), new])[-_MOST_EXAMPLES:]
        faded = memory.get("worth", np.zeros(0)) * self.settings.fading
        memory |= {"seen": seen, "worth": np.concatenate([faded, worths])[-_MOST_EXAMPLES:]}
        network, memory, figures = self._descent.run(network, memory, self._batches(network, memory, random))
        figures |= {"flips": len(flips), "bytes_missed": sum(max(flip.gain, 0) for flip in flips)}
        return State(network, memory), figures

    def player(self, network: Network) -> Callable[[Subject], Episode]:
        if reads_facts(network):
            return partial(play_as_shipped, scorer=scorer_of(network))
        return super().player(network)

    def export(self, network: Network, folder: str, saved_model: str | None) -> None:
        if not reads_facts(network):
            return super().export(network, folder, saved_model)
        os.makedirs(folder, exist_ok=True)
        return write_atomically(os.path.join(folder, FILE_NAME), scorer_of(network).to_json())

    def _next_links(self, memory: dict[str, Array], random: np.random.Generator) -> list[Any]:
        """Each link has its turn before any has another."""
        images, waiting, chosen = self.bench.sizes.images, list(memory.get("waiting", ())), list[int]()
        while len(chosen) < len(images) and sum(len(images[i].units) for i in chosen) < self.settings.modules:
            waiting = waiting or list(random.permutation(len(images)))
            chosen.append(waiting.pop())
        memory["waiting"] = np.array(waiting, np.int64)
        return [images[index] for index in chosen]

    def _batches(
        self, network: Network, memory: dict[str, Array], random: np.random.Generator
    ) -> Iterator[Any]:
        """Drawing examples by their weight is steadier than weighting them in the loss."""
        inputs, worth = network.inputs(memory["seen"]), memory["worth"]
        if len(worth):
            chances = np.abs(worth) / np.abs(worth).sum()
            for rows in random.choice(len(worth), (self.settings.updates, _BATCH), p=chances):
                yield inputs[rows], worth[rows] > 0

    @cached_property
    def _descent(self) -> Descent:
        def loss(layers: Layers, batch: Any) -> tuple[Any, dict[str, Any]]:
            inputs, should_inline = batch
            return -log_probability(INLINE, forward(layers, inputs), None, should_inline).mean(), {}

        def rate(update: Any) -> Any:
            """It falls to nothing within each step, so that the next plays a settled policy."""
            return settings.learning_rate * (1 - update % settings.updates / settings.updates)

        settings = self.settings
        return Descent(optax.adamw(rate, weight_decay=settings.weight_decay), loss)
