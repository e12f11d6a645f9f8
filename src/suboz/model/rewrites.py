"""Local rewrites. Each looks at one node and returns what should stand in its place, or None."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate

import numpy as np

from suboz.model.graph import NUMPY_TYPES, Array, Graph, Node, Shape, Tensor, is_static
from suboz.model.inference import evaluate_node
from suboz.model.ops.facts import Fact, with_size
from suboz.model.ops.table import OPS, is_pure, options_of

RESHAPING_OPS = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_SMALL_CONSTANT_BYTES = 4096
_JOINABLE_TYPES = ("BOOL", "FLOAT32", "INT8", "INT16", "INT32", "INT64", "UINT8")  # in LiteRT's kernel


class Context:
    """What a rewrite may ask about the graph around its node."""

    def __init__(self, graph: Graph, facts: Mapping[Tensor, Fact], must_be_computed: set[Tensor]) -> None:
        self.facts = facts
        self.producers = graph.producers()
        self.uses = Counter([*graph.outputs, *(tensor for node in graph.nodes for tensor in node.operands)])
        self.must_be_computed = must_be_computed

    def shape(self, tensor: Tensor) -> Shape:
        return self.facts.get(tensor, tensor).shape


# New nodes that write the same results, or an existing tensor that equals the one result.
Rewrite = Callable[[Node, Context], list[Node] | Tensor | None]


def make_node(op: str, inputs: list[Tensor], result: Tensor, **options: object) -> Node:
    return Node(op, list(inputs), [result], options, OPS[op].options_table)


def _like(tensor: Tensor, role: str, shape: Shape) -> Tensor:
    return Tensor(f"{tensor.name}/{role}", tensor.dtype, shape, quantization=tensor.quantization)


def _same_encoding(*tensors: Tensor) -> bool:
    """Whether elements can move between the tensors unchanged, to any position."""
    first = tensors[0]
    per_tensor = first.quantization is None or len(first.quantization.scales) == 1
    return per_tensor and all((t.dtype, t.quantization) == (first.dtype, first.quantization) for t in tensors)


def is_plain_concatenation(node: Node) -> bool:
    return (
        node.op == "CONCATENATION"
        and options_of(node)["fused_activation_function"] == "NONE"
        and _same_encoding(*node.outputs, *node.operands)
    )


def _become_constants(node: Node, values: list[Array]) -> list[Node]:
    for tensor, value in zip(node.outputs, values, strict=True):
        tensor.data, tensor.shape, tensor.initial_shape = Tensor.constant(value).data, value.shape, None
    return []


def fold_shapes(node: Node, context: Context) -> list[Node] | None:
    """SHAPE of a static tensor, and a known dimension taken from a shape that is only partly known."""
    if not is_pure(node) or context.must_be_computed.intersection(node.outputs):
        return None
    values = [context.facts[tensor].value for tensor in node.outputs if tensor in context.facts]
    known = [value for value in values if value is not None]
    return _become_constants(node, known) if len(known) == len(node.outputs) else None


def fold_constants(node: Node, context: Context) -> list[Node] | None:
    if not is_pure(node) or context.must_be_computed.intersection(node.outputs):
        return None
    if any(tensor.value is None for tensor in node.operands):
        return None
    results = [Fact(tensor.dtype, context.shape(tensor)) for tensor in node.outputs]
    size = 0
    for fact in results:
        if fact.dtype not in NUMPY_TYPES or not is_static(fact.shape):
            return None
        size += math.prod(fact.shape) * NUMPY_TYPES[fact.dtype].itemsize
    # Folding TILE, or DEQUANTIZE of weights, would undo what keeps the file small.
    if size > max(_SMALL_CONSTANT_BYTES, sum(len(t.data) for t in node.operands if t.data is not None)):
        return None
    values = evaluate_node(node, [tensor.value if tensor else None for tensor in node.inputs], results)
    return None if values is None else _become_constants(node, values)


def drop_identities(node: Node, context: Context) -> list[Node] | Tensor | None:
    if node.op not in OPS or len(node.outputs) != 1 or not node.operands:
        return None
    source, (result,) = node.operands[0], node.outputs
    if source.is_variable or not _same_encoding(source, result):
        return None
    shape = context.shape(result)
    if node.op == "TRANSPOSE" and (order := node.operands[1].value) is not None:
        return source if np.array_equal(order % max(len(order), 1), range(len(order))) else None
    if node.op == "CAST" or (
        len(node.operands) == 1 and is_plain_concatenation(node) and context.shape(source)
    ):
        return source
    if node.op not in (*RESHAPING_OPS, "SLICE") or not is_static(shape):
        return None
    if shape == context.shape(source):
        return source
    earlier = context.producers.get(source)
    if node.op != "SLICE" and earlier and earlier.op in RESHAPING_OPS:
        origin = earlier.operands[0]
        if _same_encoding(origin, result) and not origin.is_variable:
            return [make_node("RESHAPE", [origin, Tensor.constant(shape, np.int32)], result)]
    return None


def narrow_sliced_concatenation(node: Node, context: Context) -> list[Node] | None:
    """Leave out of a concatenation the operands that a slice of it does not reach."""
    join = context.producers.get(node.operands[0]) if node.op == "SLICE" else None
    if join is None or not is_plain_concatenation(join):
        return None
    (whole, begin, _), sizes = node.operands, context.shape(node.outputs[0])
    if begin.value is None or not is_static(sizes) or 0 in sizes or any(t.is_variable for t in join.operands):
        return None
    axis = options_of(join)["axis"] % len(sizes)
    extents = [(context.shape(part) or (None,) * len(sizes))[axis] for part in join.operands]
    if None in extents:
        return None
    edges = list(accumulate((extent or 0 for extent in extents), initial=0))
    start = int(begin.value[axis])
    needed = [i for i in range(len(extents)) if edges[i] < start + sizes[axis] and edges[i + 1] > start]
    if len(needed) == len(extents) or (len(needed) > 1 and context.uses[whole] > 1):
        return None
    source, nodes = join.operands[needed[0]], []
    if len(needed) > 1:
        shape = with_size(context.shape(whole) or (), axis, edges[needed[-1] + 1] - edges[needed[0]])
        source = _like(whole, "needed", shape)
        nodes.append(replace(join, inputs=[join.inputs[i] for i in needed], outputs=[source]))
    shifted = begin.value.copy()
    shifted[axis] -= edges[needed[0]]
    bounds = [Tensor.constant(shifted), Tensor.constant(sizes, shifted.dtype)]
    return [*nodes, replace(node, inputs=[source, *bounds])]


def lower_pack(node: Node, context: Context) -> list[Node] | None:
    if node.op != "PACK" or not _same_encoding(*node.outputs, *node.operands):
        return None
    (result,), shape = node.outputs, context.shape(node.outputs[0])
    if result.dtype not in _JOINABLE_TYPES or shape is None:
        return None
    axis = options_of(node)["axis"] % len(shape)
    parts = [_like(result, f"part_{i}", with_size(shape, axis, 1)) for i in range(len(node.operands))]
    position = Tensor.constant(axis, np.int32)
    nodes = [
        make_node("EXPAND_DIMS", [old, position], new) for old, new in zip(node.operands, parts, strict=True)
    ]
    return [*nodes, make_node("CONCATENATION", parts, result, axis=axis)]


def _explicit_sizes(node: Node, context: Context) -> tuple[int, ...] | None:
    """A slice's constant sizes, with each -1 replaced by what it stands for."""
    if node.op != "SLICE" or node.operands[2].value is None:
        return None
    sizes = context.shape(node.outputs[0])
    ranked = all(context.shape(tensor) is not None for tensor in node.operands)
    return sizes if ranked and is_static(sizes) else None


def resolve_slice_sizes(node: Node, context: Context) -> list[Node] | None:
    if (sizes := _explicit_sizes(node, context)) is None:
        return None
    given = node.operands[2].value
    if given is None or -1 not in given:
        return None
    return [replace(node, inputs=[*node.inputs[:2], Tensor.constant(sizes, given.dtype)])]


def lower_to_dynamic_slice(node: Node, context: Context) -> list[Node] | None:
    if not (sizes := _explicit_sizes(node, context)):
        return None
    source, begin, _ = node.operands
    starts = [_like(begin, f"axis_{axis}", ()) for axis in range(len(sizes))]
    return [
        replace(make_node("UNPACK", [begin], starts[0], num=len(starts)), outputs=starts),
        make_node("STABLEHLO_DYNAMIC_SLICE", [source, *starts], node.outputs[0], slice_sizes=sizes),
    ]


def lower_fake_quant(node: Node, context: Context) -> list[Node] | None:
    """Round to a grid that is nudged to contain zero. As in TensorFlow, ties go up and all is float32."""
    if node.op != "FAKE_QUANT":
        return None
    options, (result,) = options_of(node), node.outputs
    low, high, half = np.array([options["min"], options["max"], 0.5], np.float32)
    first, last = np.array([options["narrow_range"], 2 ** options["num_bits"] - 1], np.float32)
    step, inverse = (high - low) / (last - first), (last - first) / (high - low)
    zero_point = np.clip(np.floor(first - low / step + half), first, last)
    low, high = (first - zero_point) * step, (last - zero_point) * step
    steps = [
        ("MINIMUM", high),
        ("MAXIMUM", low),
        ("SUB", low),
        ("MUL", inverse),
        ("ADD", half),
        ("FLOOR", None),
        ("MUL", step),
        ("ADD", low),
    ]
    nodes, value = [], node.operands[0]
    for index, (op, number) in enumerate(steps):
        operands = [value] if number is None else [value, Tensor.constant(number, np.float32)]
        value = result if index == len(steps) - 1 else _like(result, f"step_{index}", context.shape(result))
        nodes.append(make_node(op, operands, value))
    return nodes
