"""The eviction decision: which physical register, if any, to take from the live ranges that hold it.

Every feature but `progress` is a row of 33 columns. Columns 0 to 31 are registers in allocation order,
each describing the ranges that would lose it. Column 32 is the range that wants a register, and choosing
it evicts nothing. `mask` marks the legal columns; any other reply can crash the compiler.
"""

import math

from suboz.advisors.allocation import EVICT_NOTHING as EVICT_NOTHING
from suboz.compiler.host import Question

DECISION = "index_to_evict"


class DefaultEviction:
    """A stand-in for LLVM's heuristic, which the channel does not expose: evict what is cheapest to lose."""

    features = ("mask", "use_def_density", "nr_urgent", "nr_broken_hints", "is_hint")

    def decide(self, question: Question) -> int:
        mask, densities, urgent, broken_hints, is_hint = (question[name] for name in self.features)
        # A row is divided by its maximum, so an infinite spill weight arrives as NaN.
        weights = [math.inf if math.isnan(density) else density for density in densities]
        best, best_cost = EVICT_NOTHING, None
        for column in range(EVICT_NOTHING):
            if not mask[column] or (mask[EVICT_NOTHING] and weights[column] >= weights[EVICT_NOTHING]):
                continue
            cost = urgent[column], broken_hints[column], weights[column]
            if best_cost is None or cost < best_cost:
                best, best_cost = column, cost
                if is_hint[column]:
                    break
        return best


def legal_eviction(question: Question, reply: float) -> int:
    """`reply` if it names a legal column, or else the stand-in's choice."""
    if 0 <= reply <= EVICT_NOTHING and reply == int(reply) and question["mask"][int(reply)]:
        return int(reply)
    return DefaultEviction().decide(question)
