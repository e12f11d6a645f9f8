"""A trained network as a policy folder: what a development-mode LLVM loads, and SUBOZ_POLICY names."""

import math
import os
from collections.abc import Sequence

import numpy as np

from suboz.advisors.priority import HIGHEST
from suboz.advisors.table import ADVISOR_TABLE
from suboz.compiler.channel import EVICT, INLINE
from suboz.model.builder import GraphBuilder
from suboz.model.graph import Tensor
from suboz.model.llvm_rules import FEED_PREFIX
from suboz.tensors import TensorSpec
from suboz.train.network import (
    COLUMNS,
    CONSTANT_FEATURES,
    LARGEST_INPUT,
    MASK,
    NAN_INPUT,
    PRIORITY_OFFSET,
    PRIORITY_SCALE,
    Array,
    Network,
)

ILLEGAL_SCORE = float(np.finfo(np.float32).min)


def write_policy(network: Network, offered: Sequence[TensorSpec], folder: str | os.PathLike[str]) -> None:
    """Write `model.tflite` and `output_spec.json` for a compiler whose advisor sends `offered`.

    The graph follows `Network.replies` step by step.
    """
    graph, width = GraphBuilder(), column_count(network)
    fed = {
        spec.name: graph.input(spec.renamed(FEED_PREFIX + spec.name)) for spec in read_specs(network, offered)
    }

    def row(name: str) -> Tensor:
        if name not in fed:
            return Tensor.constant(unsent_row(network, name))
        values = graph.reshape(graph.cast(fed[name], np.float32), [1, math.prod(fed[name].allocated_shape)])
        return values if values.shape == (1, width) else graph.op("TILE", values, [1, width])

    rows = {name: row(name) for name in network.features}
    values = graph.op("TRANSPOSE", graph.concatenate(list(rows.values()), axis=0), [1, 0])
    values = graph.op("MUL", graph.op("SUB", _squash(graph, values), network.shift), network.scale)
    for weights, biases in network.layers[:-1]:
        values = graph.dense(values, weights, biases, "RELU")
    scores = graph.reshape(graph.dense(values, *network.layers[-1]), [width])
    if network.advisor == INLINE:
        decision = graph.cast(graph.op("GREATER", scores, 0.0), np.int64)
    elif network.advisor == EVICT:
        legal = graph.op("SELECT_V2", graph.op("NOT_EQUAL", rows[MASK], 0.0), scores, ILLEGAL_SCORE)
        decision = graph.op("ARG_MAX", legal, 1, output_type="INT64")
    else:
        priority = graph.op("MUL", graph.op("ADD", scores, PRIORITY_OFFSET), PRIORITY_SCALE)
        decision = graph.op("MINIMUM", graph.op("MAXIMUM", priority, 0.0), HIGHEST)
    graph.save(folder, {ADVISOR_TABLE[network.advisor].decision: decision})


def _squash(graph: GraphBuilder, values: Tensor) -> Tensor:
    values = graph.op("SELECT_V2", graph.op("EQUAL", values, values), values, NAN_INPUT)
    size = graph.op("MINIMUM", graph.op("ABS", values), LARGEST_INPUT)
    return graph.op("MUL", graph.op("SIGN", values), graph.op("LOG", graph.op("ADD", size, 1.0)))


def column_count(network: Network) -> int:
    """How many scores one question takes."""
    return COLUMNS if network.advisor == EVICT else 1


def read_specs(network: Network, offered: Sequence[TensorSpec]) -> list[TensorSpec]:
    """The model's inputs. LLVM refuses a model that wants a feature which it does not send."""
    return [spec for spec in offered if spec.name in network.features]


def unsent_row(network: Network, name: str) -> Array:
    """What stands for a feature that the compiler does not send."""
    return np.full((1, column_count(network)), CONSTANT_FEATURES.get(name, 0), np.float32)
