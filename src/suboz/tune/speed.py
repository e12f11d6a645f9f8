"""Where a few bytes would cost much run time. The search has no profile, so this goes by the code's shape."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from suboz.compiler.ir import read_blocks, read_definitions
from suboz.graphs import components, cycles

_MANY_CASES = 32
_TURNS, _NESTING = 8, 2  # what a loop is taken to make, and how many loops deep that is believed
_CALL_DEPTH = 3  # a guess that is passed down more calls than this is no better
_HOT_SHARE = 0.1  # of the code. On three training projects, that much took 59 to 85% of all calls
_CALL_BYTES = 30  # added to a size, or the smallest functions would come first however seldom they run
_PLAIN_PROLOGUE = 4  # bytes of code that a frame pointer always adds
_BYTES_PER_SLOW_BYTE = 2
HOT_FRAME_POINTER_TOLL = 64  # bytes; more than one ever saves

Graph = dict[str, list[str]]


class Flow(NamedTuple):
    """A guess at what one run of a function does."""

    calls: dict[str, float]  # how often it calls each function
    dispatches: bool  # it has a large switch or a computed goto in a loop, as an interpreter does


def read_flows(ir_text: str) -> dict[str, Flow]:
    return {name: _flow(text) for name, text in read_definitions(ir_text).items()}


def _flow(definition: str) -> Flow:
    """Each way out of a block is as likely as any other, unless it leads to an exception or an abort."""
    blocks = read_blocks(definition)
    usual = {label for label, block in blocks.items() if not block.is_exceptional}
    graph = {label: [s for s in block.successors if s in usual] for label, block in blocks.items()}
    wide = {label for label, block in blocks.items() if len(block.successors) >= _MANY_CASES}
    turns, dispatches = _open_loops(graph, wide)
    chances = defaultdict(float, dict.fromkeys(list(blocks)[:1], 1.0))
    calls = defaultdict[str, float](float)
    for label in (label for group in reversed(components(graph)) for label in reversed(group)):
        for successor in graph[label]:
            chances[successor] += chances[label] / len(graph[label])
        for callee in blocks[label].calls:
            calls[callee] += chances[label] * turns[label]
    return Flow(dict(calls), dispatches)


def _open_loops(graph: Graph, wide: set[str]) -> tuple[dict[str, float], bool]:
    """Cut the edges back to each loop's head. Returns each block's turns, and whether a loop dispatches."""
    turns, dispatches = dict.fromkeys(graph, 1.0), False
    position = {label: number for number, label in enumerate(graph)}
    for _ in range(_NESTING):
        for loop in cycles(graph):
            head = min(loop, key=position.__getitem__)
            ways = max((len(graph[label]) for label in wide.intersection(loop)), default=0)
            dispatches |= ways > 0
            for label in loop:  # in an interpreter, any one case may run as often as a loop's body
                turns[label] = max(turns[label], _TURNS * ways) if ways else turns[label] * _TURNS
                graph[label] = [successor for successor in graph[label] if successor != head]
    return turns, dispatches


def most_called(calls: Mapping[str, Mapping[str, float]], code: Mapping[str, int]) -> set[str]:
    """A guess at the functions that take most calls for their bytes of `code`.

    `calls` has how often one run of each function calls each other.
    """
    runs = dict.fromkeys(calls, 1.0)
    for _ in range(_CALL_DEPTH):
        before, runs = runs, dict.fromkeys(calls, 1.0)
        for caller, callees in calls.items():
            for callee in callees.keys() & runs.keys():
                runs[callee] += before[caller] * callees[callee]
    hot, room = set(), sum(code[name] for name in runs) * _HOT_SHARE
    for name in sorted(runs, key=lambda name: runs[name] / (code[name] + _CALL_BYTES), reverse=True):
        room -= code[name]
        if room >= 0 and runs[name] > _TURNS:
            hot.add(name)
    return hot


def frame_pointer_toll(code_with: int, code_without: int) -> float:
    """Bytes that a frame pointer must save, on top of those that it adds.

    Where it adds more than its own prologue, a quick path that needed no frame now sets one up.
    """
    return _BYTES_PER_SLOW_BYTE * max(code_with - code_without - _PLAIN_PROLOGUE, 0)


def dispatcher_toll(code_before: int, code_after: int) -> float:
    """Bytes to take off the gain of an option for a whole file, so that what it saves here counts against it.

    Options that shrink an interpreter's loop by a tenth can slow the whole program by 5%.
    """
    return _BYTES_PER_SLOW_BYTE * max(code_before - code_after, 0)
