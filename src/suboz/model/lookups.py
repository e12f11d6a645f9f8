"""Replacing per-feature bucketising with one table.

A policy sends each feature through BUCKETIZE and a few ops on the bucket's number. However many those are,
their results depend on the bucket alone, so LiteRT computes them once for every bucket. An integer feature
with a narrow range then needs no search either: its value, clamped, is the row of the table.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from suboz.model.batching import with_free_batch
from suboz.model.graph import Array, Graph, Model, Node, Tensor
from suboz.model.litert import Kernel
from suboz.model.optimize import live_nodes
from suboz.model.writer import serialize_model

# Row numbers are computed in float32, which is exact below 2**24.
_LARGEST_DIRECT_VALUE = 2**22
_MOST_DIRECT_ROWS = 2**19
_MOST_ELEMENTS = 2**23


class Lane:
    """One scalar input, its BUCKETIZE, and the tensors that follow from the bucket alone."""

    def __init__(self, feature: Tensor, bucket: Tensor, boundaries: Array) -> None:
        self.feature = feature
        self.bucket = bucket
        self.results: list[Tensor] = []
        self.distinct = np.unique(boundaries)
        self.reachable_buckets = np.append(0, np.searchsorted(boundaries, self.distinct, "right"))
        # The key is the feature's value if direct, and otherwise its place among the distinct boundaries.
        self.is_direct = False
        self.keys = range(len(self.distinct) + 1)

    def direct_keys(self) -> range | None:
        low, high = self.distinct[[0, -1]].tolist()
        if self.feature.dtype == "FLOAT32" or max(abs(low), abs(high)) >= _LARGEST_DIRECT_VALUE:
            return None
        return range(math.floor(low) - 1, math.ceil(high) + 1)


def _choose_direct(lanes: Sequence[Lane]) -> None:
    """Spend the rows on the narrowest features first."""
    candidates = [(keys, lane) for lane in lanes if (keys := lane.direct_keys())]
    spent = 0
    for keys, lane in sorted(candidates, key=lambda candidate: len(candidate[0])):
        if (spent := spent + len(keys)) <= _MOST_DIRECT_ROWS:
            lane.is_direct, lane.keys = True, keys


@dataclass(frozen=True)
class Table:
    rows: Array  # each lane's rows in turn, one for each of its keys
    columns: Mapping[Tensor, range]  # where each result lies when one row of every lane is laid end to end


def tabulate(nodes: Sequence[Node], lanes: Sequence[Lane]) -> Table | None:
    """Run the lanes' nodes on every bucket. None if the table would be too large."""
    _choose_direct(lanes)
    count = max(len(lane.distinct) for lane in lanes) + 1
    width = max(sum(math.prod(result.allocated_shape) for result in lane.results) for lane in lanes)
    if max(sum(len(lane.keys) for lane in lanes), count * len(lanes)) * width > _MOST_ELEMENTS:
        return None
    buckets = [lane.bucket for lane in lanes]
    results = [result for lane in lanes for result in lane.results]
    starts = set(buckets)
    needed = live_nodes([node for node in nodes if starts.isdisjoint(node.outputs)], results)
    if (batched := with_free_batch(Graph(buckets, results, needed))) is None:
        return None
    inputs = [
        np.resize(lane.reachable_buckets.astype(np.int32), (count, *lane.bucket.allocated_shape[1:]))
        for lane in lanes
    ]
    kernel = Kernel(serialize_model(Model([batched])), [each.shape for each in inputs])
    values = {
        result: value.reshape(count, -1) for result, value in zip(results, kernel.run(inputs), strict=True)
    }
    blocks, columns = [], {}
    for index, lane in enumerate(lanes):
        block = np.zeros((count, width), values[lane.results[0]].dtype)
        start = 0
        for result in lane.results:
            stop = start + values[result].shape[1]
            block[:, start:stop] = values[result]
            columns[result] = range(index * width + start, index * width + stop)
            start = stop
        keys = np.arange(lane.keys.start, lane.keys.stop)
        blocks.append(
            block.take(np.searchsorted(lane.distinct, keys, "right") if lane.is_direct else keys, 0)
        )
    return Table(np.concatenate(blocks), columns)
