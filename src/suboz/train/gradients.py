"""What the algorithms take from JAX and Optax. Workers never import this."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from suboz.compiler.channel import EVICT, INLINE
from suboz.train.network import Array, Layers, Network

Loss = Callable[[Layers, Any], tuple[Any, Mapping[str, Any]]]  # of a batch; also figures to log

_ILLEGAL = -1e9


def log_probability(advisor: str, scores: Any, legal: Any, actions: Any, temperature: float = 1.0) -> Any:
    """Of each action, as a sampled episode draws them. For priorities it is off by a constant."""
    if advisor == INLINE:
        return jax.nn.log_sigmoid(jnp.where(actions > 0, scores, -scores) / temperature)
    if advisor == EVICT:
        chosen = actions.astype(jnp.int32)[:, None]
        return jnp.take_along_axis(_column_logs(scores / temperature, legal), chosen, axis=-1)[:, 0]
    return -0.5 * ((actions - scores) / temperature) ** 2


def entropy(advisor: str, scores: Any, legal: Any) -> Any:
    """Zero for priorities, whose spread is the temperature alone."""
    if advisor == INLINE:
        return jax.nn.softplus(scores) - scores * jax.nn.sigmoid(scores)
    if advisor == EVICT:
        logs = _column_logs(scores, legal)
        return -(jnp.exp(logs) * logs).sum(axis=-1)
    return jnp.zeros_like(scores)


def _column_logs(scores: Any, legal: Any) -> Any:
    return jax.nn.log_softmax(jnp.where(legal, scores, _ILLEGAL))


class Descent:
    """An Optax optimiser on one loss. Its memory goes in and out as named arrays, to fit a checkpoint."""

    def __init__(self, optimiser: Any, loss: Loss) -> None:
        def update(layers: Layers, state: Any, batch: Any) -> Any:
            (value, figures), gradient = jax.value_and_grad(loss, has_aux=True)(layers, batch)
            changes, state = optimiser.update(gradient, state, layers)
            return optax.apply_updates(layers, changes), state, {"loss": value, **figures}

        self._optimiser, self._update = optimiser, jax.jit(update)

    def run(
        self, network: Network, memory: Mapping[str, Array], batches: Iterator[Any]
    ) -> tuple[Network, dict[str, Array], dict[str, float]]:
        """One update for each batch. Returns the network, `memory` brought up to date, and mean figures.

        Keep the batches to one shape, as each new one is compiled.
        """
        layers = network.layers
        fresh, structure = jax.tree.flatten(self._optimiser.init(layers))
        names = [f"optimiser{index}" for index in range(len(fresh))]
        state = jax.tree.unflatten(structure, list(map(memory.get, names, fresh)))
        logged = []
        for batch in batches:
            layers, state, figures = self._update(layers, state, batch)
            logged.append(figures)
        kept = dict(zip(names, map(np.asarray, jax.tree.leaves(state)), strict=True))
        means = {name: float(np.mean([row[name] for row in logged])) for name in logged[0]} if logged else {}
        return network.with_layers(layers), {**memory, **kept}, means


def minibatches(
    columns: tuple[Array, ...], size: int, count: int, random: np.random.Generator
) -> Iterator[tuple[Array, ...]]:
    """`count` batches of exactly `size` rows. Every row is used once before any is used again."""
    order = np.empty(0, np.int64)
    for _ in range(count if len(columns[0]) else 0):
        while len(order) < size:
            order = np.concatenate([order, random.permutation(len(columns[0]))])
        rows, order = order[:size], order[size:]
        yield tuple(column[rows] for column in columns)
