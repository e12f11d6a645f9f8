"""Keeping account of what the policy adds to each function.

That bounds the harm of a wrong choice, and tells the calls that LLVM would have folded, had their callee not
grown. Those are inlined all the same: a program may link only because folding drops a call to a missing
function.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from suboz.graphs import reachable
from suboz.shipped.call_facts import CallFacts

_THRESHOLD, _SLACK = 5, 10  # LLVM's at -Oz; costs add up only roughly
_MOST_COPIED = 200  # in cost, for one callee. Beyond it the network's choices lose as much as they gain


class Growth:
    """Takes each refused call of a module, in order, with the cost that LLVM gave it."""

    def __init__(self, facts: CallFacts) -> None:
        self._facts = facts
        self._added: Counter[str] = Counter()
        self._copied: Counter[str] = Counter()
        self._refused: set[tuple[str, str]] = set()
        self._give_constants: set[str] = set()

    def decide(
        self, caller: str, callee: str, cost: int, features: Mapping[str, int], choose: Callable[[], bool]
    ) -> bool:
        """Whether to inline: yes if that is owed, or else as `choose` says."""
        decision = True
        if self._is_owed(callee, cost, features):
            self._added[caller] += self._inside(callee)
            self._give_constants.add(caller)
        else:
            copies = self._facts.copies(caller, callee, features["callee_users"])
            is_bounded = copies <= 0 or self._copied[callee] + cost * copies <= _MOST_COPIED
            if decision := is_bounded and choose():
                self._added[caller] += max(cost, 1)
                self._copied[callee] += cost * (copies > 0)
        self._refused.add((caller, callee))
        return decision

    def _is_owed(self, callee: str, cost: int, features: Mapping[str, int]) -> bool:
        if not self._added:
            return False
        has_result, is_constant = self._facts.result_of(callee)
        is_constant |= callee in self._give_constants or features["constant_args"] > 0
        if not (features["dead_blocks"] or (has_result and is_constant)):
            return False
        added = self._inside(callee)
        return added > 0 and cost - added < _THRESHOLD + _SLACK

    def _inside(self, function: str) -> int:
        """What the policy has added to it, and to all that LLVM has inlined there."""

        def absorbed(caller: str) -> list[str]:
            return [callee for callee in self._facts.callees(caller) if (caller, callee) not in self._refused]

        return sum(map(self._added.__getitem__, reachable([function], absorbed)))
