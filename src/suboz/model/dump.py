"""Rendering a model: as a linear listing, as JSON, and as a Graphviz picture."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from suboz.model.graph import Graph, Model, Quantization, Tensor
from suboz.model.summaries import Listing, Summary, spaced_shape
from suboz.text import printable


def _element_name(dtype: str) -> str:
    if integer := re.fullmatch(r"(U?)INT(\d+)", dtype):
        return (integer[1] or "S") + integer[2]
    return dtype if dtype[0].isalpha() else "Unknown"


def _type(tensors: list[Tensor]) -> str:
    """Empty if no shape is known."""
    if all(tensor.shape is None for tensor in tensors):
        return ""
    types = [
        "?"
        if tensor.shape is None
        else f"Tensor<{spaced_shape(tensor.shape)}, {_element_name(tensor.dtype)}>"
        for tensor in tensors
    ]
    return types[0] if len(types) == 1 else f"({', '.join(types)})"


def _attribute(value: object) -> str:
    if isinstance(value, np.ndarray | list | tuple) and np.ndim(value):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, np.ndarray):
        return _attribute(value[()])
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, bytes):
        return f'"{value.decode(errors="surrogateescape")}"'
    if isinstance(value, float) and abs(value) < 1e38 and float(np.float32(value)) == value:
        return str(np.float32(value))  # options are stored in 32 bits, and 0.1 should print as 0.1
    return str(value)


def _call(summary: Summary, listing: Listing) -> str:
    arguments = [
        f"{name}: {listing.symbol(value) if isinstance(value, Tensor | None) else _attribute(value)}"
        for name, value in summary.arguments
    ]
    return f"{summary.op}({', '.join(arguments if summary.is_complete else [*arguments, '...'])})"


def _quantization_comment(quantization: Quantization) -> str:
    if len(quantization.scales) == len(quantization.zero_points) == 1:
        return (
            f"quantised: scale {_attribute(quantization.scales[0])}, zero point {quantization.zero_points[0]}"
        )
    return f"quantised: {len(quantization.scales)} scales along axis {quantization.axis}"


def _linear_lines(graph: Graph, with_names: bool) -> Iterator[str]:
    for side, tensors in (("In", graph.inputs), ("Out", graph.outputs)):
        for index, tensor in enumerate(tensors):
            shape = "?" if tensor.shape is None else f"[ {spaced_shape(tensor.shape)} ]".replace("  ", " ")
            yield f"{side} #{index} {{ name: {tensor.name}, shape: {shape} }}"
    if graph.inputs or graph.outputs:
        yield ""
    listing = Listing(graph)
    for position, summary in enumerate(listing.summaries):
        comments = [
            tensor.name for tensor in summary.results if with_names and tensor.name
        ] + summary.comments
        comments += [
            _quantization_comment(each.quantization) for each in summary.results if each.quantization
        ]
        yield from (f"; {comment}" for comment in comments)
        shown_type = _type(summary.results)
        yield f"%{position}{shown_type and ' : '}{shown_type} = {_call(summary, listing)}"


def _title(model: Model, index: int) -> str:
    name = model.graphs[index].name
    keys = [f", signature {signature.key}" for signature in model.signatures if signature.graph == index]
    return f"subgraph {index}{name and ': '}{name}{''.join(keys)}"


def render_linear(model: Model, with_names: bool = False) -> str:
    blocks = []
    for index, graph in enumerate(model.graphs):
        heading = [f"; {_title(model, index)}"] if len(model.graphs) > 1 else []
        blocks.append("\n".join(map(printable, [*heading, *_linear_lines(graph, with_names)])))
    return "\n\n".join(blocks)


def _plain(value: object) -> object:
    """The value in JSON's own types. JSON has no infinity and no NaN, so those become strings."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int | str) else str(value)


def _tensor_json(tensor: Tensor, listing: Listing) -> dict[str, object]:
    entry = {
        "symbol": listing.symbol(tensor),
        "name": tensor.name,
        "type": tensor.dtype,
        "shape": tensor.shape,
    }
    if not (found := tensor.quantization):
        return {**entry}
    return {
        **entry,
        "quantization": {
            "scales": _plain(found.scales),
            "zero_points": found.zero_points,
            "axis": found.axis,
        },
    }


def _graph_json(graph: Graph) -> dict[str, object]:
    listing, nodes = Listing(graph), []
    for position, summary in enumerate(listing.summaries):
        operands: dict[str, str | None] = {}
        attributes = dict(summary.node.options if summary.node else {})
        for name, value in summary.arguments:
            if value is None or isinstance(value, Tensor):
                operands[name] = listing.symbol(value) if value else None
            else:
                attributes[name] = value
        nodes.append(
            {
                "symbol": f"%{position}",
                "op": summary.op,
                "custom_code": summary.node and summary.node.custom_code,
                "operands": operands,
                "attributes": {name: _plain(value) for name, value in attributes.items()},
                "results": [_tensor_json(tensor, listing) for tensor in summary.results],
            }
        )
    return {
        "name": graph.name,
        "inputs": [_tensor_json(tensor, listing) for tensor in graph.inputs],
        "outputs": [_tensor_json(tensor, listing) for tensor in graph.outputs],
        "nodes": nodes,
    }


def render_json(model: Model, with_names: bool = True) -> str:
    signatures = [
        {
            "key": signature.key,
            "subgraph": signature.graph,
            "inputs": {key: tensor.name for key, tensor in signature.inputs.items()},
            "outputs": {key: tensor.name for key, tensor in signature.outputs.items()},
        }
        for signature in model.signatures
    ]
    graphs = list(map(_graph_json, model.graphs))
    return json.dumps(
        {"description": model.description, "signatures": signatures, "subgraphs": graphs}, indent=1
    )


def _dot_label(*lines: str) -> str:
    """Graphviz reads both backslash escapes and HTML entities in a quoted label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line[:200]).translate(escapes) for line in lines if line) + '"'


def _dot_lines(model: Model, index: int, with_names: bool) -> Iterator[str]:
    listing = Listing(model.graphs[index])
    yield f"  subgraph cluster_{index} {{"
    yield f"    label={_dot_label(_title(model, index))};"
    for position, summary in enumerate(listing.summaries):
        operands = [(name, value) for name, value in summary.arguments if isinstance(value, Tensor)]
        details = [f"{k}: {_attribute(v)}" for k, v in summary.arguments if not isinstance(v, Tensor | None)]
        is_edge = summary.op in ("canonical.Pull", "canonical.Push")
        named = summary.results or [tensor for _, tensor in operands if is_edge]
        names = [tensor.name for tensor in named if is_edge or with_names]
        label = _dot_label(
            f"%{position} {summary.op}", *names, *summary.comments, *details, _type(summary.results)
        )
        colour = "lightblue" if is_edge else "white" if summary.node else "gray92"
        yield f"    n{index}_{position} [label={label}, fillcolor={colour}];"
        for name, tensor in operands:
            role = _dot_label(name if len(operands) > 1 else "")
            yield f"    n{index}_{listing.positions[tensor]} -> n{index}_{position} [label={role}];"
    yield "  }"


def render_dot(model: Model, with_names: bool = False) -> str:
    lines = [line for index in range(len(model.graphs)) for line in _dot_lines(model, index, with_names)]
    style = '  node [shape=box, style="rounded,filled", fontname=monospace];'
    return "\n".join(["digraph model {", style, *lines, "}"])


RENDERERS: Mapping[str, Callable[[Model, bool], str]] = {
    "text": render_linear,
    "json": render_json,
    "dot": render_dot,
}
