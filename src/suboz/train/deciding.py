"""A network as a policy on a live channel. The compiler waits on every call here, so each does little."""

from collections.abc import Sequence

import numpy as np

from suboz.compiler.channel import EVICT, INLINE
from suboz.compiler.host import Layout, Question
from suboz.train.network import COLUMNS, CONSTANT_FEATURES, Array, Network, priority_of


def observations(advisor: str, features: Sequence[str], layout: Layout, payloads: Sequence[bytes]) -> Array:
    """Raw features as a network takes them: [steps, features], or for eviction [steps, columns, features]."""
    shape = (len(payloads), COLUMNS) if advisor == EVICT else (len(payloads), 1)
    table = np.zeros((*shape, len(features)), np.float32)
    rows = np.frombuffer(
        b"".join(payloads), [(spec.name, spec.dtype, spec.element_count) for spec in layout.header.features]
    )
    for index, name in enumerate(features):
        if name in layout.fields:
            table[..., index] = rows[name]
        elif name in CONSTANT_FEATURES:
            table[..., index] = CONSTANT_FEATURES[name]
    return table if advisor == EVICT else table[:, 0]


class NetworkPolicy:
    """Takes the best action; or, given a `seed`, draws one. `actions` has what it took, for a gradient."""

    def __init__(self, network: Network, seed: int | None = None, temperature: float = 1.0) -> None:
        self.features = network.features
        self.actions: list[float] = []
        self._network, self._temperature = network, temperature
        self._random = None if seed is None else np.random.default_rng(seed)

    def decide(self, question: Question) -> float:
        network, random = self._network, self._random
        (seen,) = observations(network.advisor, network.features, question.layout, [question.payload])
        scores = network.scores(seen)
        if network.advisor == INLINE:
            action = int(scores + (random.logistic(0, self._temperature) if random else 0) > 0)
        elif network.advisor == EVICT:
            scores = scores + (random.gumbel(0, self._temperature, COLUMNS) if random else 0)
            action = int(np.where(network.legal(seen), scores, -np.inf).argmax())
        else:
            scores = scores + (random.normal(0, self._temperature) if random else 0)
            self.actions.append(float(scores))
            return float(priority_of(scores))
        self.actions.append(action)
        return action
