"""Types, shapes and small constants for every tensor of a model, and the faults found on the way."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from suboz.errors import SubozError
from suboz.model.graph import Array, Dims, Graph, Model, Node, Tensor, format_shape, is_static
from suboz.model.litert import run_graph
from suboz.model.ops.facts import HOLE, Fact, OpFault, Site, compatible, product, require, same_size
from suboz.model.ops.table import OPS, is_pure, options_of
from suboz.text import printable

MAX_SWEEPS = 10
MAX_NESTING = 32
_MOST_VISITS_PER_GRAPH = 256
_LARGEST_TRACKED_VALUE = 64  # elements; enough for any computation on shapes
# These only copy elements from their leading operands, so a hole passes through unchanged.
_COPIED_OPERANDS = {
    **dict.fromkeys(["EXPAND_DIMS", "GATHER", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "UNPACK"], 1),
    **dict.fromkeys(["CAST", "CONCATENATION", "PACK"], _LARGEST_TRACKED_VALUE),
}


class Fault(NamedTuple):
    graph: int
    subject: Node | Tensor
    message: str


@dataclass
class Inference:
    facts: dict[Tensor, Fact] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    converged: bool = True


def infer_model(
    model: Model, input_shapes: Mapping[Tensor, Dims] | None = None, *, trust_file: bool = True
) -> Inference:
    """Infer from each entry point. `input_shapes` replaces the shapes of some of their inputs.

    With `trust_file`, the shapes that the file declares are checked, and stand in where an op has no rule.
    """
    input_shapes = input_shapes or {}
    for tensor, shape in input_shapes.items():
        if tensor.shape is not None and len(shape) != len(tensor.shape):
            raise SubozError(
                f"input '{printable(tensor.name)}' is {format_shape(tensor.shape)}, "
                f"so it cannot take the shape {format_shape(shape)}",
                fix=f"give {len(tensor.shape)} dimensions",
            )
    # The shapes in the file were worked out for its own inputs, and say nothing about different ones.
    trust_file &= all(compatible(tensor.shape, shape) for tensor, shape in input_shapes.items())
    entry_points = dict.fromkeys(model.entry_points)
    variables: dict[str, Fact] = {}
    for _ in range(MAX_SWEEPS):  # a variable can be read before the sweep has met every write to it
        before = dict(variables)
        sweep = _Sweep(model, variables, trust_file)
        for index in (*entry_points, *range(len(model.graphs))):
            inputs = model.graphs[index].inputs
            if index in entry_points:
                sweep.call(index, [Fact(each.dtype, input_shapes.get(each, each.shape)) for each in inputs])
            elif not sweep.visits[index]:  # nothing calls it, or only an op without a rule
                sweep.call(index, [Fact(each.dtype, each.shape if trust_file else None) for each in inputs])
        if variables == before:
            return sweep.result()
    return replace(sweep.result(), converged=False)


def fill_missing_shapes(model: Model) -> None:
    """Infer the shapes that the file leaves out. Older converters did that for every scalar."""
    missing = [tensor for graph in model.graphs for tensor in graph.tensors() if tensor.shape is None]
    with suppress(SubozError):  # past inference's limits they stay unknown
        facts = infer_model(model).facts if missing else {}
        for tensor in missing:
            tensor.shape = facts.get(tensor, tensor).shape


def infer_node(
    node: Node,
    operands: Sequence[Fact | None],
    call: Callable[[int, Sequence[Fact]], list[Fact]],
    variables: dict[str, Fact],
) -> list[Fact]:
    """Apply the op's rule. Raises `OpFault` if the node breaks it."""
    rule = OPS[node.op]
    if fault := rule.arity_fault(node):
        raise OpFault(fault)
    inferred = rule.infer(Site(node, rule.names, operands, options_of(node), call, variables))
    results = [inferred] if isinstance(inferred, Fact) else inferred
    same_size(len(results), "the op's number of results", len(node.outputs), "the node's")
    return results


def evaluate_node(node: Node, values: Sequence[Array | None], results: Sequence[Fact]) -> list[Array] | None:
    """Run one node on LiteRT's kernel. None if LiteRT has no kernel for these operands."""
    operands = [
        replace(Tensor.constant(value), quantization=tensor.quantization)
        if tensor and value is not None
        else None
        for tensor, value in zip(node.inputs, values, strict=True)
    ]
    outputs = [
        Tensor("", fact.dtype, fact.shape, quantization=tensor.quantization)
        for tensor, fact in zip(node.outputs, results, strict=True)
    ]
    try:
        return run_graph(Graph([], outputs, [replace(node, inputs=list(operands), outputs=outputs)]))
    except SubozError:
        return None


def _with_values(node: Node, operands: Sequence[Fact | None], results: list[Fact]) -> list[Fact]:
    """Add the values of results that may go on to be shapes, axes or indices."""
    values: list[Array | None] = []
    has_holes = False
    for index, fact in enumerate(operands):
        if fact is None or fact.value is not None:
            values.append(None if fact is None else fact.value)
        elif fact.partial_value is not None and index < _COPIED_OPERANDS.get(node.op, 0):
            values.append(fact.partial_value)
            has_holes = True
        else:
            return results
    small = all(
        fact.dtype in ("INT32", "INT64")
        and is_static(fact.shape)
        and (product(fact.shape) or 0) <= _LARGEST_TRACKED_VALUE
        for fact in results
    )
    if not (small and is_pure(node) and (computed := evaluate_node(node, values, results))):
        return results
    return [
        replace(fact, partial_value=value) if has_holes and HOLE in value else replace(fact, value=value)
        for fact, value in zip(results, computed, strict=True)
    ]


class _Sweep:
    def __init__(self, model: Model, variables: dict[str, Fact], trust_file: bool) -> None:
        self._model = model
        self._variables = variables
        self._trust_file = trust_file
        self._facts: dict[Tensor, Fact] = {}
        self._faults: dict[Node | Tensor, Fault] = {}
        self._calls: dict[tuple[int, tuple[Fact, ...]], list[Fact]] = {}
        self._stack: list[int] = []
        self.visits = [0] * len(model.graphs)

    def result(self) -> Inference:
        return Inference(self._facts, list(self._faults.values()))

    def call(self, index: int, arguments: Sequence[Fact]) -> list[Fact]:
        graph = self._model.graphs[index]
        require(index not in self._stack, f"subgraph {index} calls itself, but LiteRT has no recursion")
        if len(self._stack) > MAX_NESTING:
            raise SubozError(f"control flow is nested more than {MAX_NESTING} deep", fix="flatten the model")
        same_size(len(arguments), "the number of arguments", len(graph.inputs), f"that of subgraph {index}")
        for position, (tensor, fact) in enumerate(zip(graph.inputs, arguments, strict=True)):
            require(
                tensor.dtype == fact.dtype,
                f"argument {position} is {fact}, but subgraph {index} takes {tensor.dtype}",
            )
        if self.visits[index] > _MOST_VISITS_PER_GRAPH:  # keeps nested loops from taking exponential time
            arguments = [Fact(fact.dtype, None) for fact in arguments]
        key = index, tuple(fact.without_value() for fact in arguments)
        if key not in self._calls:
            self.visits[index] += 1
            self._stack.append(index)
            self._calls[key] = self._visit(index, graph, key[1])
            self._stack.pop()
        return self._calls[key]

    def _visit(self, index: int, graph: Graph, arguments: Sequence[Fact]) -> list[Fact]:
        known = dict(zip(graph.inputs, arguments, strict=True))
        producers = graph.producers()

        def report(subject: Node | Tensor, message: str) -> None:
            self._faults.setdefault(subject, Fault(index, subject, message))

        def read(tensor: Tensor, reader: Node | Tensor) -> Fact:
            if tensor not in known:
                if tensor in producers:
                    report(reader, f"it reads '{tensor.name}', but the node that writes that runs later")
                elif tensor.data is None and not (tensor.is_variable or tensor.extras):
                    report(reader, f"it reads '{tensor.name}', but nothing gives that a value")
                known[tensor] = Fact.of(tensor)
            return known[tensor]

        for node in graph.nodes:
            operands = [read(tensor, node) if tensor else None for tensor in node.inputs]
            for tensor in node.outputs:
                if tensor.is_constant or producers[tensor] is not node or tensor in known:
                    report(node, f"it writes '{tensor.name}', but that has its value from elsewhere")
            try:
                results = self._results(node, operands)
            except OpFault as fault:
                report(node, str(fault))
                results = [self._declared(tensor).without_value() for tensor in node.outputs]
            known.update(zip(node.outputs, results, strict=True))
        results = [read(tensor, tensor).without_value() for tensor in graph.outputs]
        for tensor, fact in known.items():
            earlier = self._facts.get(tensor)
            self._facts[tensor] = fact if earlier is None or tensor.is_constant else earlier.widened(fact)
        return results

    def _declared(self, tensor: Tensor) -> Fact:
        # A loop's body runs on whatever shapes it is given, whichever its file happens to record.
        trusted = self._trust_file and len(self._stack) == 1
        return Fact(tensor.dtype, tensor.shape if trusted else None)

    def _results(self, node: Node, operands: Sequence[Fact | None]) -> list[Fact]:
        if node.op not in OPS:
            return list(map(self._declared, node.outputs))
        results = infer_node(node, operands, self.call, self._variables)
        for tensor, fact in zip(node.outputs, results, strict=True):
            declared = self._declared(tensor)
            agrees = declared.dtype == fact.dtype and compatible(declared.shape, fact.shape)
            require(agrees, f"the result is declared as {Fact.of(tensor)}, but the operands give {fact}")
        if node.op == "SHAPE":
            return results
        return _with_values(node, operands, results)
