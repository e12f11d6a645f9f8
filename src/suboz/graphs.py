"""Walks over call graphs. None recurses, since real call chains outrun Python's stack."""

from collections.abc import Callable, Iterable, Mapping


def reachable(starts: Iterable[str], successors: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        for successor in successors(waiting.pop()):
            if successor not in found:
                found.add(successor)
                waiting.append(successor)
    return found


def components(graph: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """Strongly connected components, callees first. Edges to nodes that `graph` lacks are ignored."""
    order: dict[str, int] = {}
    lowest: dict[str, int] = {}  # only of nodes whose component is still open
    unassigned: list[str] = []
    found = []
    for root in graph:
        path = [] if root in order else [(root, iter(graph[root]))]
        while path:
            node, successors = path[-1]
            if node not in order:
                order[node] = lowest[node] = len(order)
                unassigned.append(node)
            for successor in successors:
                if successor in lowest:
                    lowest[node] = min(lowest[node], order[successor])
                elif successor in graph and successor not in order:
                    path.append((successor, iter(graph[successor])))
                    break
            else:
                path.pop()
                if lowest[node] < order[node]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                component: list[str] = []
                while not component or component[-1] != node:
                    component.append(unassigned.pop())
                    del lowest[component[-1]]
                found.append(component)
    return found


def cycles(graph: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """The components in which a walk can go round."""
    return [group for group in components(graph) if len(group) > 1 or group[0] in graph[group[0]]]


def on_cycles(graph: Mapping[str, Iterable[str]]) -> set[str]:
    return {node for group in cycles(graph) for node in group}
