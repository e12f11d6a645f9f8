"""The evaluator's backend for `.tflite` files. It runs a rewritten graph wherever that is faster."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from suboz.errors import SubozError
from suboz.model.batching import with_free_batch
from suboz.model.binding import Feed, Fetch, as_result
from suboz.model.graph import Array, Graph, Model, Tensor, is_static
from suboz.model.inference import fill_missing_shapes
from suboz.model.litert import FAILURES, Kernel, failure
from suboz.model.ops.table import OPS, is_pure
from suboz.model.optimize import optimize_model
from suboz.model.packing import pack_inputs
from suboz.model.reader import parse_model, read_model_bytes
from suboz.model.writer import serialize_model

_EXACT_PASSES = ("shapes", "constants", "identities", "packs")
# Packing trades a call for each input against a copy of each element.
_FEWEST_INPUTS_TO_PACK = 3
_MOST_ELEMENTS_PER_PACKED_INPUT = 64
_BATCH_SIZES = (1024, 256, 64, 16, 4, 1)
_MOST_BATCH_ELEMENTS = 2**18  # in one tensor; a larger batch falls out of the processor's cache


class TfliteModel:
    def __init__(self, model: Model, content: bytes) -> None:
        self.model = model
        self.content = content
        self.inputs = model.graphs[0].inputs
        self.outputs = model.graphs[0].outputs
        if any(tensor.shape is None for tensor in self.outputs):
            fill_missing_shapes(model)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "TfliteModel":
        content = read_model_bytes(path)
        return cls(parse_model(content, os.fspath(path)), content)

    def required_inputs(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return self.inputs

    def runner(self, feeds: Sequence[Feed], fetches: Sequence[Fetch]) -> "TfliteRunner":
        require_runnable(self.model)
        return TfliteRunner(self, feeds, fetches)


def require_runnable(model: Model) -> None:
    """Refuse the damage that LiteRT does not check for, and would crash on."""
    fix = "run `suboz model check` on it, and export it again"
    for node in (node for graph in model.graphs for node in graph.nodes):
        if node.op in OPS and (fault := OPS[node.op].arity_fault(node)):
            raise SubozError(f"the model has a damaged {node.op}: {fault}", fix)
    calls = {
        i: [callee for node in graph.nodes for callee in node.callees] for i, graph in enumerate(model.graphs)
    }
    try:
        TopologicalSorter(calls).prepare()
    except CycleError as error:
        raise SubozError(f"the model's subgraph {error.args[1][0]} calls itself", fix) from error


class Program(NamedTuple):
    graph: Graph
    feeds: list[Feed]  # one for each of the graph's inputs


def _specialize(model: Model, feeds: Sequence[Feed], positions: Sequence[int]) -> Program | None:
    """The graph for these input shapes and outputs alone, if all its shapes are then static."""
    if any(node.op not in OPS or node.callees for node in model.graphs[0].nodes):
        return None
    (graph,) = Model(model.graphs[:1]).copy().graphs
    graph.outputs = [graph.outputs[position] for position in positions]
    for tensor, feed in zip(graph.inputs, feeds, strict=True):
        tensor.shape, tensor.initial_shape = feed.shape, None
    try:
        simpler, _, inference = optimize_model(Model([graph]), _EXACT_PASSES)
    except SubozError:  # LiteRT is more lenient than the verifiers, and has the last word
        return None
    (graph,) = simpler.graphs
    if not all(is_static(fact.shape) for fact in inference.facts.values()):
        return None
    used = {*graph.outputs, *(tensor for node in graph.nodes for tensor in node.operands)}
    live = [
        replace(feed, tensor=tensor)
        for tensor, feed in zip(graph.inputs, feeds, strict=True)
        if tensor in used
    ]
    return Program(replace(graph, inputs=[feed.tensor for feed in live]), live)


def _is_worth_packing(feeds: Sequence[Feed]) -> bool:
    elements = sum(math.prod(feed.shape) for feed in feeds)
    return len(feeds) >= _FEWEST_INPUTS_TO_PACK and elements <= _MOST_ELEMENTS_PER_PACKED_INPUT * len(feeds)


def _packed(program: Program) -> Program:
    graph, feeds = pack_inputs(*program)
    (graph,) = optimize_model(Model([graph]), ["identities"]).model.graphs
    return Program(
        graph, [replace(feed, tensor=tensor) for feed, tensor in zip(feeds, graph.inputs, strict=True)]
    )


class TfliteRunner:
    def __init__(self, source: TfliteModel, feeds: Sequence[Feed], fetches: Sequence[Fetch]) -> None:
        by_tensor = {feed.tensor: feed for feed in feeds}
        self._model = source.model
        self._content = source.content
        self._feeds = [by_tensor[tensor] for tensor in source.inputs]
        self._fetches = fetches
        self._positions = [source.outputs.index(fetch.tensor) for fetch in fetches]
        self._batch_kernels: dict[int, Kernel] = {}
        # Loading the file as it is shows that LiteRT accepts it, whatever runs in the end.
        self._kernel = Kernel(self._content, [feed.shape for feed in self._feeds])
        if _is_worth_packing(feeds) and self._program and len(self._program.feeds) >= _FEWEST_INPUTS_TO_PACK:
            graph, self._feeds = self._program = _packed(self._program)
            self._content = serialize_model(Model([graph]))
            self._positions = list(range(len(fetches)))
            self._kernel = Kernel(self._content, [feed.shape for feed in self._feeds])

    @cached_property
    def _program(self) -> Program | None:
        return _specialize(self._model, self._feeds, self._positions)

    def bind(self, record: Array) -> Callable[[], list[Array]]:
        kernel = self._kernel
        set_tensor, invoke, get_tensor = (
            kernel.native.SetTensor,
            kernel.native.Invoke,
            kernel.native.GetTensor,
        )
        as_array = np.asarray  # LiteRT returns a scalar as a NumPy number
        feeds = [(i, feed.view(record)) for i, feed in zip(kernel.input_indices, self._feeds, strict=True)]
        # Most outputs leave LiteRT just as their specs describe them, and need no further call.
        fetches = [
            (
                kernel.output_indices[position],
                None if fetch.tensor.dtype == "BOOL" else fetch.spec.shape,
                fetch,
            )
            for position, fetch in zip(self._positions, self._fetches, strict=True)
        ]

        def evaluate() -> list[Array]:
            try:
                for index, value in feeds:
                    set_tensor(index, value, 0)
                invoke(0)
                results = []
                for index, ready_shape, fetch in fetches:
                    value = as_array(get_tensor(index, 0))
                    results.append(value if value.shape == ready_shape else as_result(value, fetch))
            except FAILURES as error:
                return self._evaluate_again(record, error)
            return results

        return evaluate

    def _evaluate_again(self, record: Array, error: Exception) -> list[Array]:
        """LiteRT's accelerator gives up on some valid inputs, such as those that make a tensor empty."""
        if not all(map(is_pure, self._model.graphs[0].nodes)):
            raise failure("run the model", error) from error
        kernel = Kernel(self._content, [feed.shape for feed in self._feeds], accelerated=False)
        values = kernel.run([feed.view(record) for feed in self._feeds])
        return [as_result(values[i], fetch) for i, fetch in zip(self._positions, self._fetches, strict=True)]

    @cached_property
    def _batched(self) -> tuple[bytes, list[int]] | None:
        """The model with a free batch dimension, and the batch sizes to use it with."""
        if self._program is None or (graph := with_free_batch(self._program.graph)) is None:
            return None
        for tensor, fetch in zip(graph.outputs, self._fetches, strict=True):
            if math.prod(tensor.allocated_shape) != fetch.spec.element_count:
                return None
        largest = max((math.prod(t.allocated_shape) for t in graph.tensors() if not t.is_constant), default=1)
        sizes = [size for size in _BATCH_SIZES if size == 1 or size * largest <= _MOST_BATCH_ELEMENTS]
        return serialize_model(Model([graph])), sizes

    def run_batch(self, records: Array) -> list[Array] | None:
        if self._batched is None or self._program is None:
            return None
        (content, sizes), parts = self._batched, []
        while len(records):
            size = next(size for size in sizes if size <= len(records))
            inputs = [feed.rows(records[:size]) for feed in self._program.feeds]
            if size not in self._batch_kernels:
                self._batch_kernels[size] = Kernel(content, [each.shape for each in inputs])
            parts.append(self._batch_kernels[size].run(inputs))
            records = records[size:]
        return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
