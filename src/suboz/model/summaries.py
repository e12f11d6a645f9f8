"""One line's worth of facts about each node, from a chain of builders: canonical, TFLite, custom op."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from suboz.model.graph import Graph, Node, Shape, Tensor
from suboz.model.ops.table import OPS
from suboz.model.schema import OPERATORS, default_options

_LONGEST_VECTOR_SHOWN = 8
# An option at its default value is left out, unless that value is as much a choice as any other.
_ALWAYS_SHOWN = ("axis", "padding", "output_type", "out_type", "subgraph_index")


@dataclass
class Summary:
    op: str
    arguments: list[tuple[str, object]]  # a Tensor or None is an operand; anything else is an attribute
    results: list[Tensor] = field(default_factory=list)
    is_complete: bool = True  # the arguments are all there is to know
    comments: list[str] = field(default_factory=list)
    node: Node | None = None


class Listing:
    """A graph's nodes in a fixed order. Inputs, constants and outputs are nodes too."""

    def __init__(self, graph: Graph) -> None:
        self.summaries = list(_summaries(graph))
        self.positions: dict[Tensor | Node, int] = {}
        self._suffixes: dict[Tensor | Node, str] = {}
        for position, summary in enumerate(self.summaries):
            if summary.node:
                self.positions[summary.node] = position
            for index, tensor in enumerate(summary.results):
                self.positions.setdefault(tensor, position)
                self._suffixes.setdefault(tensor, f"#{index}" if len(summary.results) > 1 else "")

    def symbol(self, subject: Tensor | Node | None) -> str:
        if subject is None or subject not in self.positions:
            return "(null)"
        return f"%{self.positions[subject]}{self._suffixes.get(subject, '')}"


def spaced_shape(shape: Shape) -> str:
    return " x ".join("?" if size is None else str(size) for size in shape or ())


def _summaries(graph: Graph) -> Iterator[Summary]:
    defined = {*graph.inputs, *graph.producers()}

    def sources(tensors: list[Tensor]) -> Iterator[Summary]:
        for tensor in tensors:
            if tensor not in defined:
                defined.add(tensor)
                yield _canonical_source(tensor)

    for index, tensor in enumerate(graph.inputs):
        yield Summary("canonical.Pull", [("index", index)], [tensor])
    for node in graph.nodes:
        yield from sources(node.operands)
        yield _tflite(node) or _custom(node) or _default(node)
    yield from sources(graph.outputs)
    for index, tensor in enumerate(graph.outputs):
        yield Summary("canonical.Push", [("index", index), ("from", tensor)])


def _canonical_source(tensor: Tensor) -> Summary:
    value = tensor.value
    if value is not None and value.size <= _LONGEST_VECTOR_SHOWN:
        return Summary(
            "canonical.ConstGen", [("value", value if value.ndim < 2 else value.ravel())], [tensor]
        )
    op = "canonical.Variable" if tensor.is_variable else "canonical.ConstGen"
    shape = np.array(tensor.allocated_shape, np.int64)
    return Summary(op, [("shape", shape)], [tensor], is_complete=tensor.is_variable)


def _with_options(op: str, node: Node, operand_names: list[str]) -> Summary:
    summary = Summary(op, list(zip(operand_names, node.inputs, strict=True)), node.outputs, node=node)
    defaults = default_options(node.options_table)
    for name, value in node.options.items():
        if value is None:
            continue
        if np.size(value) > _LONGEST_VECTOR_SHOWN:
            summary.is_complete = False
            summary.comments.append(f"{name}: {np.size(value)} values from {value[0]!s} to {value[-1]!s}")
        elif name.endswith(_ALWAYS_SHOWN) or np.ndim(value) or value != defaults.get(name):
            summary.arguments.append((name, value))
    return summary


def _tflite(node: Node) -> Summary | None:
    if node.op not in OPS:
        return None
    return _with_options(
        f"tfl.{node.op}", node, [OPS[node.op].operand_name(i) for i in range(len(node.inputs))]
    )


def _custom(node: Node) -> Summary | None:
    if node.op != "CUSTOM":
        return None
    summary = _with_options("COp.Call", node, [f"input_{index}" for index in range(len(node.inputs))])
    summary.comments.append(f"custom op {node.custom_code}")
    attributes, summary.is_complete = _custom_attributes(node.custom_options)
    summary.arguments += attributes.items()
    return summary


def _custom_attributes(encoded: bytes) -> tuple[Mapping[str, Any], bool]:
    """The simple entries of a FlexBuffers map, and whether that is all. An op may use any encoding."""
    if not encoded:
        return {}, True
    attributes = {}
    try:
        entries = flexbuffers.GetRoot(encoded).AsMap
        keys, values = entries.Keys, entries.Values
        for index in range(min(len(values), 100)):
            if (entry := values[index]).IsNumeric or entry.IsBool or entry.IsString:
                attributes[keys[index].AsKey] = entry.Value
        return attributes, len(attributes) == len(values)
    except (TypeError, ValueError, LookupError, OverflowError, AssertionError, struct.error):
        return {}, False


def _default(node: Node) -> Summary:
    is_named = node.op in OPERATORS
    op = f"tfl.{node.op}" if is_named else "tfl.Invalid"
    summary = _with_options(op, node, [f"arg{index}" for index in range(len(node.inputs))])
    summary.is_complete = False
    summary.comments.append(
        f"default builder: suboz has no rule for {'' if is_named else 'opcode '}{node.op}"
    )
    return summary
