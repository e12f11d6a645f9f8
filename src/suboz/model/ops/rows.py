"""How to run an op on a batch.

Each function sees a node whose computed tensors all have static shapes that start with 1. It returns a node
that does the same to every row when that 1 grows, or None if rows would mix.
"""

from dataclasses import replace

import numpy as np

from suboz.model.graph import Node, Tensor


def _rank(tensor: Tensor) -> int:
    return len(tensor.allocated_shape)


def _only_first_is_computed(node: Node) -> bool:
    return all(tensor.is_constant for tensor in node.operands[1:])


def elementwise(node: Node) -> Node | None:
    ranks = {_rank(tensor) for tensor in node.operands if not tensor.is_constant}
    return node if ranks == {_rank(node.outputs[0])} else None


def layer(node: Node) -> Node | None:
    return node if _only_first_is_computed(node) and _rank(node.operands[0]) > 1 else None


def along_operand(node: Node) -> Node | None:
    """For an op whose second operand lists the axes that it works along."""
    axes = node.operands[1].value
    return layer(node) if axes is not None and np.all(axes % _rank(node.operands[0])) else None


def joining(node: Node) -> Node | None:
    if any(tensor.is_constant for tensor in node.operands):
        return None
    return node if node.options.get("axis", 0) % _rank(node.outputs[0]) else None


def gather(node: Node) -> Node | None:
    source, axis = node.operands[0], node.options.get("axis", 0)
    if node.options.get("batch_dims"):
        return None
    if source.is_constant:
        return node if axis == 0 else None
    return layer(node) if axis % _rank(source) else None


def one_hot(node: Node) -> Node | None:
    return (
        node
        if _only_first_is_computed(node) and node.options.get("axis", 0) % _rank(node.outputs[0])
        else None
    )


def strided_slicing(node: Node) -> Node | None:
    """For a slice that spells its first axis as a bare colon."""
    masks = [
        node.options.get(f"{name}_mask", 0) & 1
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    ]
    strides = node.operands[3].value
    takes_all = masks == [1, 1, 0, 0, 0] and strides is not None and strides[:1].tolist() == [1]
    return layer(node) if takes_all else None


def reshaping(node: Node) -> Node | None:
    if not _only_first_is_computed(node):
        return None
    sizes = Tensor.constant([-1, *node.outputs[0].allocated_shape[1:]], np.int32)
    return Node("RESHAPE", [node.operands[0], sizes], node.outputs)


def slicing(node: Node) -> Node | None:
    if not _only_first_is_computed(node):
        return None
    source, begin, size = node.operands
    sizes = Tensor.constant([-1, *node.outputs[0].allocated_shape[1:]], size.dtype.lower())
    return replace(node, inputs=[source, begin, sizes])
