"""Everything that can be found wrong with a model without running it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from suboz.errors import SubozError
from suboz.model.binding import name_and_port
from suboz.model.graph import Dims, Model, Node, Tensor, format_shape
from suboz.model.inference import Fault, infer_model
from suboz.model.ops.facts import Fact
from suboz.model.ops.table import OPS
from suboz.model.summaries import Listing
from suboz.text import printable


@dataclass(frozen=True)
class CheckReport:
    faults: list[str]  # each starts with the node's symbol in the listing of `render_linear`
    unchecked: Counter[str]  # ops without a rule; their results are taken as the file declares them
    outputs: list[tuple[str, Fact]]  # of the first subgraph
    converged: bool


def check_model(model: Model, input_shapes: Mapping[str, Dims] | None = None) -> CheckReport:
    """`input_shapes` goes by an input's name, with or without its port, or by its number."""
    shapes = {_find_input(model, key): shape for key, shape in (input_shapes or {}).items()}
    inference = infer_model(model, shapes)
    faults = [*inference.faults, *_quantization_faults(model)]
    listings = {index: Listing(model.graphs[index]) for index in {fault.graph for fault in faults}}
    faults.sort(key=lambda fault: (fault.graph, listings[fault.graph].positions.get(fault.subject, 0)))
    nodes = [node for graph in model.graphs for node in graph.nodes]
    return CheckReport(
        [printable(f"{_place(model, listings[fault.graph], fault)}: {fault.message}") for fault in faults],
        Counter(printable(_op_title(node)) for node in nodes if node.op not in OPS),
        [(printable(tensor.name), inference.facts[tensor]) for tensor in model.graphs[0].outputs],
        inference.converged,
    )


def require_sound(model: Model) -> None:
    if faults := check_model(model).faults:
        raise SubozError(
            f"the model has faults, first {faults[0]}", fix="run `suboz model check` to see them all"
        )


def _op_title(node: Node) -> str:
    return f"custom op {node.custom_code}" if node.op == "CUSTOM" else f"tfl.{node.op}"


def _place(model: Model, listing: Listing, fault: Fault) -> str:
    subject = fault.subject
    title = _op_title(subject) if isinstance(subject, Node) else f"tensor '{subject.name}'"
    where = f"subgraph {fault.graph}, " if len(model.graphs) > 1 else ""
    return f"{where}{listing.symbol(subject)} {title}"


def _find_input(model: Model, key: str) -> Tensor:
    inputs = [tensor for index in model.entry_points for tensor in model.graphs[index].inputs]
    for position, tensor in enumerate(inputs):
        if key in (tensor.name, name_and_port(tensor)[0], str(position)):
            return tensor
    names = printable(", ".join(tensor.name for tensor in inputs[:50]))
    raise SubozError(f"the model has no input {key!r}", fix=f"use one of: {names}")


def _quantization_faults(model: Model) -> Iterator[Fault]:
    for index, graph in enumerate(model.graphs):
        readers = {tensor: node for node in reversed(graph.nodes) for tensor in node.operands}
        nodes = readers | graph.producers()
        for tensor in graph.tensors():
            if not (problem := _quantization_problem(tensor)):
                continue
            if node := nodes.get(tensor):
                yield Fault(index, node, f"'{tensor.name}' {problem}")
            else:
                yield Fault(index, tensor, f"it {problem}")


def _quantization_problem(tensor: Tensor) -> str | None:
    quantization, shape = tensor.quantization, tensor.allocated_shape
    if quantization is None or quantization.extras:
        return None
    count, axis = len(quantization.scales), quantization.axis
    if len(quantization.zero_points) not in (1, count):
        return f"has {count} scales, but {len(quantization.zero_points)} zero points"
    if axis < 0 or axis >= len(shape) > 0:
        return f"is quantised along axis {axis}, but its shape {format_shape(shape)} has no such axis"
    if shape and count not in (1, shape[axis]):
        return (
            f"has {count} scales, but axis {axis} of its shape {format_shape(shape)} has size {shape[axis]}"
        )
    for scale in quantization.scales:
        if not 0 <= scale < math.inf:
            return f"has the scale {scale:g}, but a scale must be finite and not negative"
    return None
