"""Dominators and loops of a control-flow graph, given as each block's successors. Block 0 is the entry."""

from collections.abc import Sequence
from typing import NamedTuple


class FlowShape(NamedTuple):
    dominator_depth: int  # the entry is at depth 0
    outermost_loops: int


def flow_shape(successors: Sequence[Sequence[int]]) -> FlowShape:
    if len(successors) == 1:
        return FlowShape(0, 0)
    parents, predecessors = _depth_first(successors)
    dominators = _immediate_dominators(parents, predecessors)
    depths = [0] * len(parents)
    for block in range(1, len(parents)):
        depths[block] = depths[dominators[block]] + 1
    return FlowShape(max(depths), _outermost_loops(dominators, predecessors))


def _depth_first(successors: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """Renumber the reachable blocks in preorder, and give each one's tree parent and predecessors."""
    numbers: dict[int, int] = {}
    parents: list[int] = []
    stack = [(0, 0)]
    while stack:
        block, parent = stack.pop()
        if block not in numbers:
            numbers[block] = len(parents)
            stack += [(successor, len(parents)) for successor in successors[block]]
            parents.append(parent)
    predecessors: list[list[int]] = [[] for _ in parents]
    for block, number in numbers.items():
        for successor in successors[block]:
            predecessors[numbers[successor]].append(number)
    return parents, predecessors


def _immediate_dominators(parents: list[int], predecessors: list[list[int]]) -> list[int]:
    """Lengauer and Tarjan's algorithm. The simpler iterative one is quadratic on long chains of checks."""
    count = len(parents)
    semi, best, ancestors, dominators = list(range(count)), list(range(count)), [-1] * count, [0] * count
    buckets: list[list[int]] = [[] for _ in parents]

    def lowest_on_path(block: int) -> int:
        path, top = [], block
        while ancestors[top] >= 0 and ancestors[ancestors[top]] >= 0:
            path.append(top)
            top = ancestors[top]
        for node in reversed(path):
            above = ancestors[node]
            if semi[best[above]] < semi[best[node]]:
                best[node] = best[above]
            ancestors[node] = ancestors[above]
        return best[block]

    for block in range(count - 1, 0, -1):
        semi[block] = min(semi[lowest_on_path(other)] for other in predecessors[block])
        buckets[semi[block]].append(block)
        parent = ancestors[block] = parents[block]
        while buckets[parent]:
            waiting = buckets[parent].pop()
            lowest = lowest_on_path(waiting)
            dominators[waiting] = lowest if semi[lowest] < semi[waiting] else parent
    for block in range(1, count):
        if dominators[block] != semi[block]:
            dominators[block] = dominators[dominators[block]]
    return dominators


def _outermost_loops(dominators: list[int], predecessors: list[list[int]]) -> int:
    # A block dominates exactly those whose start lies in its own range, so that test takes constant time.
    count = len(dominators)
    sizes, starts, next_free = [1] * count, [0] * count, [1] * count
    for block in range(count - 1, 0, -1):
        sizes[dominators[block]] += sizes[block]
    for block in range(1, count):
        starts[block] = next_free[dominators[block]]
        next_free[dominators[block]] += sizes[block]
        next_free[block] = starts[block] + 1

    loops, in_loop = 0, [False] * count
    for header in range(count):  # preorder meets outer loops first
        body = [
            other for other in predecessors[header] if 0 <= starts[other] - starts[header] < sizes[header]
        ]
        if body and not in_loop[header]:
            loops += 1
            in_loop[header] = True
            while body:
                block = body.pop()
                if not in_loop[block]:
                    in_loop[block] = True
                    body += predecessors[block]
    return loops
