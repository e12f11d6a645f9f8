"""The priority decision: how early a live range gets a register. Higher goes first.

The features are `li_size` (16 for each instruction spanned), `stage` and `weight`, which may be infinite.
"""

import math

from suboz.advisors.allocation import NOT_DEFERRED, STAGE_SPLIT
from suboz.compiler.host import Question

DECISION = "priority"
HIGHEST = float(2**32 - 256)  # LLVM converts to a 32-bit unsigned; this is the last float32 that fits


class DefaultPriority:
    """A stand-in for LLVM's heuristic, which the channel does not expose: long ranges first, and those
    that wait to be split last."""

    features = ("li_size", "stage")

    def decide(self, question: Question) -> float:
        size = min(question["li_size"], NOT_DEFERRED - 1)
        return float(size if question["stage"] == STAGE_SPLIT else size + NOT_DEFERRED)


def legal_priority(question: Question, reply: float) -> float:
    """`reply` clamped to the range that LLVM defines; for NaN, the stand-in's choice."""
    return DefaultPriority().decide(question) if math.isnan(reply) else min(max(float(reply), 0.0), HIGHEST)
