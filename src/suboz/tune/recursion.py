"""Which functions can recurse, and which do so in constant stack only because of how LLVM compiles them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from suboz.compiler.ir import ANY_POINTER
from suboz.graphs import on_cycles
from suboz.tune.prepare import Prepared, function_key
from suboz.tune.unit import Unit

CallGraph = Mapping[str, Iterable[str]]


def recursive(units: Sequence[Unit], prepared: Mapping[int, Prepared]) -> set[str]:
    """The keys of the functions that may call themselves, by any route."""
    return _cycles(units, prepared, lambda ready: ready.calls)


def looping(units: Sequence[Unit], prepared: Mapping[int, Prepared]) -> set[str]:
    """Those on a cycle of tail calls, like an interpreter's handlers, and those that LLVM made loops of."""
    found = _cycles(units, prepared, lambda ready: ready.tail_calls)
    for index, ready in prepared.items():
        calls = ready.calls
        for name in on_cycles(calls) - on_cycles(ready.optimised_calls):
            if name in ready.optimised_calls or name in calls[name]:  # the others were merely inlined
                found.add(function_key(units[index], ready, name))
    return found


def _cycles(
    units: Sequence[Unit], prepared: Mapping[int, Prepared], edges: Callable[[Prepared], CallGraph]
) -> set[str]:
    graph = defaultdict[str, set[str]](set)
    for index, ready in prepared.items():

        def key(name: str, unit: Unit = units[index], ready: Prepared = ready) -> str:
            return name if name == ANY_POINTER else function_key(unit, ready, name)

        for caller, callees in edges(ready).items():
            graph[key(caller)].update(map(key, callees))
        graph[ANY_POINTER].update(map(key, ready.address_taken))
    return on_cycles(graph)
