"""Giving a graph that was exported for one row a free batch dimension."""

from dataclasses import replace

from suboz.model.graph import Graph, Model, Node, Tensor, is_static
from suboz.model.ops.table import OPS, is_pure


def _is_one_row(tensor: Tensor) -> bool:
    return is_static(tensor.shape) and tensor.shape[:1] == (1,) and 0 not in tensor.shape


def batched_node(node: Node) -> Node | None:
    """A node that does to each row of a batch what this one does to its single row, if there is one."""
    rule = OPS[node.op].batch if is_pure(node) else None
    computed = [tensor for tensor in node.operands if not tensor.is_constant]
    return rule(node) if rule and computed and all(map(_is_one_row, [*computed, *node.outputs])) else None


def with_free_batch(graph: Graph) -> Graph | None:
    """A copy whose inputs and outputs take any number of rows. None if rows could affect each other."""
    nodes = [batched for node in graph.nodes if (batched := batched_node(node))]
    edges = [*graph.inputs, *graph.outputs]
    if len(nodes) < len(graph.nodes) or not all(_is_one_row(t) and not t.is_constant for t in edges):
        return None
    (batched_graph,) = Model([replace(graph, nodes=nodes)]).copy().graphs
    for tensor in batched_graph.tensors():
        if not tensor.is_constant:
            tensor.shape, tensor.initial_shape = (None, *tensor.allocated_shape[1:]), None
    return batched_graph
