"""Applying the rewrites to a whole model until none has anything left to do."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from suboz.errors import SubozError
from suboz.model import rewrites
from suboz.model.graph import Graph, Model, Node, Tensor, is_static
from suboz.model.inference import Inference, infer_model
from suboz.model.ops.table import is_pure
from suboz.model.rewrites import Context, Rewrite

PASSES: Mapping[str, Rewrite] = {
    "shapes": rewrites.fold_shapes,
    "constants": rewrites.fold_constants,
    "identities": rewrites.drop_identities,
    "sliced-concatenations": rewrites.narrow_sliced_concatenation,
    "slice-sizes": rewrites.resolve_slice_sizes,
    "packs": rewrites.lower_pack,
    "fake-quant": rewrites.lower_fake_quant,
    "dynamic-slices": rewrites.lower_to_dynamic_slice,
}
DEFAULT_PASSES = tuple(name for name in PASSES if name != "dynamic-slices")  # LiteRT has no kernel for those
_MOST_ROUNDS = 10


class Optimized(NamedTuple):
    model: Model
    counts: Counter[str]  # how many nodes each pass rewrote, and under "dead" how many went unused
    inference: Inference


def optimize_model(model: Model, passes: Iterable[str] = DEFAULT_PASSES) -> Optimized:
    """Return a simpler model with the same inputs, outputs and results. The given one is not changed."""
    wanted = set(passes)
    if unknown := sorted(wanted.difference(PASSES)):
        raise SubozError(f"there is no pass called {unknown[0]!r}", fix=f"use one of {', '.join(PASSES)}")
    chosen = {name: rewrite for name, rewrite in PASSES.items() if name in wanted}
    model, counts = model.copy(), Counter[str]()
    inference = _sound_inference(model)
    for _ in range(_MOST_ROUNDS):
        before, entry_points = counts.total(), set(model.entry_points)
        for index, graph in enumerate(model.graphs):
            # Only an entry point's results may become constants: control flow swaps buffers with the others.
            computed = set() if index in entry_points else set(graph.outputs)
            _rewrite(graph, Context(graph, inference.facts, computed), chosen, counts)
            live = live_nodes(graph.nodes, graph.outputs)
            counts["dead"] += len(graph.nodes) - len(live)
            graph.nodes = live
        if counts.total() == before:
            break
        inference = _sound_inference(model)
    for tensor, fact in inference.facts.items():
        if is_static(fact.shape):
            tensor.shape, tensor.initial_shape = fact.shape, None
    return Optimized(model, +counts, inference)


def live_nodes(nodes: list[Node], results: Iterable[Tensor]) -> list[Node]:
    """The nodes that the results need, and those that do more than compute a value."""
    needed, live = set(results), []
    for node in reversed(nodes):
        if not is_pure(node) or not needed.isdisjoint(node.outputs):
            live.append(node)
            needed.update(node.operands)
    return live[::-1]


def _sound_inference(model: Model) -> Inference:
    # Older files declare a fixed shape even where it depends on data, and folding that would change results.
    inference = infer_model(model, trust_file=False)
    if inference.faults or not inference.converged:
        raise SubozError(
            "the model's types and shapes do not check, so rewriting it is not safe",
            fix="run `suboz model check` on it to see why",
        )
    return inference


def _rewrite(graph: Graph, context: Context, passes: Mapping[str, Rewrite], counts: Counter[str]) -> None:
    results = set(graph.outputs)
    aliases: dict[Tensor, Tensor] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        node.inputs = [tensor and aliases.get(tensor, tensor) for tensor in node.inputs]
        replacement = [node]
        for name, rewrite in passes.items():
            outcome = rewrite(node, context)
            if isinstance(outcome, Tensor):
                if node.outputs[0] in results:  # callers find it by its name
                    continue
                aliases[node.outputs[0]], outcome = outcome, []
                context.uses[aliases[node.outputs[0]]] += context.uses[node.outputs[0]] - 1
            if outcome is not None:
                counts[name] += 1
                replacement = outcome
                break
        for tensor in node.outputs:
            context.producers.pop(tensor, None)
        context.producers.update((tensor, each) for each in replacement for tensor in each.outputs)
        nodes += replacement
    graph.nodes = nodes
