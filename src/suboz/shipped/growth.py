"""Telling the calls that LLVM refuses only because the policy has made their callee larger.

Those are inlined all the same: a program may link only because LLVM folds a branch of a small helper away.
"""

from collections import Counter

from suboz.graphs import reachable
from suboz.shipped.call_facts import CallFacts

_THRESHOLD, _SLACK = 5, 10  # LLVM's at -Oz; costs add up only roughly


class Growth:
    """Takes each refused call of a module, in order, with the cost that LLVM gave it."""

    def __init__(self, facts: CallFacts) -> None:
        self._facts = facts
        self._added: Counter[str] = Counter()
        self._refused: set[tuple[str, str]] = set()

    def is_owed(self, callee: str, cost: int) -> bool:
        added = self._inside(callee)
        return added > 0 and cost - added < _THRESHOLD + _SLACK

    def note(self, caller: str, callee: str, cost: int, is_inlined: bool) -> None:
        if is_inlined:
            self._added[caller] += self._inside(callee) if self.is_owed(callee, cost) else max(cost, 1)
        self._refused.add((caller, callee))

    def _inside(self, function: str) -> int:
        """What the policy has added to it, and to all that LLVM has inlined there."""

        def absorbed(caller: str) -> list[str]:
            return [callee for callee in self._facts.callees(caller) if (caller, callee) not in self._refused]

        return sum(map(self._added.__getitem__, reachable([function], absorbed))) if self._added else 0
