"""Rewriting a graph with many small inputs so that it reads a whole record at once.

Each input costs a call from Python, and each op on a single number costs far more than its arithmetic. So the
inputs become one row for each element type, and the concatenation that gathers the features is rebuilt from
whole-row ops: a table lookup for bucketised features, a selection for the ones used as they are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from suboz.model.batching import batched_node
from suboz.model.binding import Feed
from suboz.model.builder import GraphBuilder
from suboz.model.graph import NUMPY_TYPES, Graph, Node, Quantization, Tensor
from suboz.model.lookups import Lane, tabulate
from suboz.model.ops.table import options_of
from suboz.model.optimize import live_nodes
from suboz.model.rewrites import RESHAPING_OPS, is_plain_concatenation, make_node

_PACKED_TYPES = ("FLOAT32", "INT32", "INT64")
_MOST_LEAVES = 4096


class Columns(NamedTuple):
    """Some consecutive elements of a tensor of shape [1, n]."""

    row: Tensor
    span: range


def _size(tensor: Tensor) -> int:
    return math.prod(tensor.allocated_shape)


def pack_inputs(graph: Graph, feeds: Sequence[Feed]) -> tuple[Graph, list[Feed]]:
    """An equivalent graph, and the parts of the record that feed it. Every shape must be static."""
    packer = _Packer(graph, feeds)
    join = packer.widest_join()
    nodes = packer.unpack_inputs()
    for node in graph.nodes:
        nodes += (node is join and packer.rebuild(node)) or [node]
    nodes = live_nodes(nodes, graph.outputs)
    used = {*graph.outputs, *(tensor for node in nodes for tensor in node.operands)}
    new_feeds = [feed for feed in packer.feeds if feed.tensor in used]
    return Graph([feed.tensor for feed in new_feeds], graph.outputs, nodes), new_feeds


class _Packer:
    def __init__(self, graph: Graph, feeds: Sequence[Feed]) -> None:
        self._graph = graph
        self._builder = GraphBuilder()
        self._casts: dict[tuple[Tensor, str], Tensor] = {}
        self._inputs: dict[Tensor, Columns] = {}
        self.feeds = self._group(feeds)
        self._copies = {tensor: tensor for tensor in self._inputs}  # tensors that hold an input's numbers
        self._lanes: dict[Tensor, Lane] = {}
        self._joins: dict[Tensor, Node] = {}
        for node in graph.nodes:
            self._classify(node)

    def _group(self, feeds: Sequence[Feed]) -> list[Feed]:
        """One feed spans all inputs of a type and alignment. What lies between them is never selected."""
        groups: dict[tuple[str, int], list[Feed]] = {}
        packed = []
        for feed in sorted(feeds, key=lambda feed: feed.offset):
            dtype = feed.tensor.dtype
            if dtype in _PACKED_TYPES and feed.tensor.quantization is None and feed.end > feed.offset:
                groups.setdefault((dtype, feed.offset % NUMPY_TYPES[dtype].itemsize), []).append(feed)
            else:
                packed.append(feed)
        for (dtype, _), members in groups.items():
            start, step = members[0].offset, NUMPY_TYPES[dtype].itemsize
            shape = (1, (members[-1].end - start) // step)
            row = Tensor(f"packed_{len(packed)}", dtype, shape)
            packed.append(Feed(row, shape, start))
            for feed in members:
                span = range((feed.offset - start) // step, (feed.end - start) // step)
                self._inputs[feed.tensor] = Columns(row, span)
        return packed

    def _classify(self, node: Node) -> None:
        computed = [tensor for tensor in node.operands if not tensor.is_constant]
        if not computed or len(node.outputs) != 1:
            return
        (result,), origin = node.outputs, self._copies.get(node.operands[0])
        lanes = {self._lanes.get(tensor) for tensor in computed}
        if origin and (node.op in RESHAPING_OPS or (node.op == "CAST" and result.dtype == "FLOAT32")):
            self._copies[result] = origin
        elif origin and node.op == "BUCKETIZE" and _size(origin) == 1 and result.shape:
            boundaries = np.asarray(node.options["boundaries"], np.float32)
            if len(boundaries) and not np.isnan(boundaries).any():
                self._lanes[result] = Lane(origin, result, boundaries)
        elif len(lanes) == 1 and (lane := lanes.pop()) and batched_node(node):
            self._lanes[result] = lane
        elif is_plain_concatenation(node):
            shape = result.allocated_shape
            if shape[-1] == _size(result) > 0 and options_of(node)["axis"] % len(shape) == len(shape) - 1:
                self._joins[result] = node

    def widest_join(self) -> Node | None:
        """The concatenation, with those nested in it, that gathers the most features."""
        features: dict[Tensor, int] = {}
        leaves: dict[Tensor, int] = {}
        for result, node in self._joins.items():
            leaves[result] = sum(leaves.get(part, 1) for part in node.operands)
            features[result] = sum(
                features.get(p, p in self._lanes or p in self._copies) for p in node.operands
            )
        worthwhile = [
            result for result in self._joins if features[result] > 1 and leaves[result] <= _MOST_LEAVES
        ]
        return self._joins[max(worthwhile, key=features.__getitem__)] if worthwhile else None

    def unpack_inputs(self) -> list[Node]:
        """Nodes that compute the old inputs from the packed ones, for whatever still reads them."""
        for tensor, columns in self._inputs.items():
            self._finish_as(tensor, self._select([columns]))
        return self._take_nodes()

    def rebuild(self, join: Node) -> list[Node] | None:
        (result,) = join.outputs
        leaves, pending = [], [result]
        while pending:
            if (tensor := pending.pop()) in self._joins:
                pending += reversed(self._joins[tensor].operands)
            elif _size(tensor):
                leaves.append(tensor)
        if (sources := self._look_up(leaves, result.quantization)) is None:
            return None
        for leaf in leaves:
            if leaf in self._copies:
                sources[leaf] = self._input_as(self._copies[leaf], leaf.dtype)
            elif leaf not in sources:
                row = self._builder.reshape(leaf, (1, _size(leaf)))
                row.quantization = leaf.quantization
                sources[leaf] = Columns(row, range(_size(leaf)))
        self._finish_as(result, self._select([sources[leaf] for leaf in leaves]))
        return self._take_nodes()

    def _look_up(
        self, leaves: list[Tensor], quantization: Quantization | None
    ) -> dict[Tensor, Columns] | None:
        for leaf in dict.fromkeys(leaves):
            if leaf in self._lanes:
                self._lanes[leaf].results.append(leaf)
        lanes = list(dict.fromkeys(self._lanes[leaf] for leaf in leaves if leaf in self._lanes))
        if not lanes:
            return {}
        lane_nodes = [node for node in self._graph.nodes if any(t in self._lanes for t in node.outputs)]
        if (table := tabulate(lane_nodes, lanes)) is None:
            return None
        builder, rows = self._builder, Tensor.constant(table.rows)
        found = builder.op("GATHER", rows, self._row_numbers(lanes))
        row = builder.reshape(found, (1, _size(found)))
        rows.quantization = found.quantization = row.quantization = quantization
        return {leaf: Columns(row, span) for leaf, span in table.columns.items()}

    def _row_numbers(self, lanes: list[Lane]) -> Tensor:
        builder = self._builder
        keys = {lane: self._input_as(lane.feature, "FLOAT32") for lane in lanes if lane.is_direct}
        if searched := [lane for lane in lanes if not lane.is_direct]:
            places = [
                builder.op("BUCKETIZE", self._select([self._inputs[lane.feature]]), boundaries=lane.distinct)
                for lane in searched
            ]
            row = builder.cast(builder.concatenate(places), np.float32)
            keys |= {lane: Columns(row, range(index, index + 1)) for index, lane in enumerate(searched)}
        first = np.array([lane.keys[0] for lane in lanes], np.float32)
        counts = np.array([len(lane.keys) for lane in lanes], np.float32)
        # LiteRT has vector kernels for these ops in float32, but not for integers.
        numbers = builder.op("MAXIMUM", self._select([keys[lane] for lane in lanes]), first)
        numbers = builder.op("MINIMUM", numbers, first + counts - 1)
        return builder.cast(builder.op("ADD", numbers, np.cumsum(counts) - counts - first), np.int32)

    def _input_as(self, tensor: Tensor, dtype: str) -> Columns:
        row, span = self._inputs[tensor]
        if (row, dtype) not in self._casts:
            self._casts[row, dtype] = self._builder.cast(row, NUMPY_TYPES[dtype])
        return Columns(self._casts[row, dtype], span)

    def _select(self, wanted: Sequence[Columns]) -> Tensor:
        """One row that holds the wanted elements in order."""
        starts, width = {}, 0
        for row in dict.fromkeys(columns.row for columns in wanted):
            starts[row], width = width, width + _size(row)
        indices = [starts[row] + index for row, span in wanted for index in span]
        selected = whole = self._builder.concatenate(list(starts))
        if len(indices) != width or indices != list(range(width)):
            selected = self._builder.op("GATHER", whole, indices, axis=1)
        whole.quantization = selected.quantization = wanted[0].row.quantization
        return selected

    def _finish_as(self, tensor: Tensor, row: Tensor) -> None:
        shape = Tensor.constant(tensor.allocated_shape, np.int32)
        self._builder.nodes.append(make_node("RESHAPE", [row, shape], tensor))

    def _take_nodes(self) -> list[Node]:
        nodes, self._builder.nodes = self._builder.nodes, []
        return nodes
