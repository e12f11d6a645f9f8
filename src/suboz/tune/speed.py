"""Where a few bytes would cost much run time. The search has no profile, so this goes by the code's shape."""

import re

from suboz.compiler.ir import read_definitions
from suboz.graphs import on_cycles

_MANY_CASES = 32
_BLOCK = re.compile(r"^([-\w$.]+):", re.MULTILINE)
_SUCCESSOR = re.compile(r"label %([-\w$.]+)")
_PLAIN_PROLOGUE = 4  # bytes of code that a frame pointer always adds
_BYTES_PER_SLOW_BYTE = 2


def dispatchers(ir_text: str) -> set[str]:
    """Functions with a large switch or a computed goto in a loop. An interpreter spends its time in one."""
    return {name for name, text in read_definitions(ir_text).items() if _dispatches(text)}


def _dispatches(definition: str) -> bool:
    if definition.count("label %") < _MANY_CASES or not (
        " switch " in definition or " indirectbr " in definition
    ):
        return False
    _, *parts = _BLOCK.split(definition)
    graph = {label: _SUCCESSOR.findall(body) for label, body in zip(parts[::2], parts[1::2], strict=True)}
    wide = {label for label, successors in graph.items() if len(set(successors)) >= _MANY_CASES}
    return bool(wide and wide & on_cycles(graph))


def frame_pointer_toll(code_with: int, code_without: int) -> float:
    """Bytes that a frame pointer must save, on top of those that it adds.

    Where it adds more than its own prologue, a quick path that needed no frame now sets one up.
    """
    return _BYTES_PER_SLOW_BYTE * max(code_with - code_without - _PLAIN_PROLOGUE, 0)
