"""The search's current state, as the levers see it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from suboz.graphs import reachable
from suboz.tune.image import Linked
from suboz.tune.objects import name_of
from suboz.tune.plan import is_plain_name
from suboz.tune.prepare import Prepared, function_key
from suboz.tune.safety import Limits, Safety
from suboz.tune.table import family_of
from suboz.tune.unit import Choices, Trial, Unit


@dataclass
class UnitView:
    unit: Unit
    prepared: Prepared
    trial: Trial
    choices: Choices
    limits: Limits
    linked: Linked
    hot: set[str]  # the keys of the functions where a program is likely to spend its time
    _affected: dict[str, frozenset[str]] = field(default_factory=dict)

    @cached_property
    def family(self) -> str:
        return family_of(self.unit.target)

    def key(self, name: str) -> str:
        return function_key(self.unit, self.prepared, name)

    @cached_property
    def live(self) -> dict[str, int]:
        """Bytes of code in each function that the images take from this unit."""
        own = self.trial.pieces.by_key
        pieces = ((key, part.pieces[key]) for part in self.linked.each for key in own if key in part.pieces)
        return {key: piece.code for key, piece in pieces if piece.code and piece.unit == self.unit.index}

    @cached_property
    def _absorbers(self) -> Mapping[str, set[str]]:
        absorbers = defaultdict(set)
        for call, is_inlined in self.trial.calls:
            if is_inlined:
                absorbers[call.callee].add(call.caller)
        return absorbers

    def affected_by(self, name: str) -> frozenset[str]:
        """The live functions that hold this function's body: itself, and those that inlined it."""
        if name not in self._affected:
            holders = map(self.key, reachable([name], lambda callee: self._absorbers.get(callee, ())))
            self._affected[name] = frozenset(key for key in holders if key in self.live)
        return self._affected[name]

    def is_held(self, keys: Iterable[str]) -> bool:
        """Whether one of these functions is to keep its inlining as it is, for the sake of run time."""
        return any(key in self.hot and name_of(key) not in self.prepared.dispatchers for key in keys)

    def is_adjustable(self, name: str, keeps_calls: bool = False) -> bool:
        """Whether the function may have a setting or skip of its own: one that `keeps_calls`, or any."""
        barred = self.limits.untouchable if keeps_calls else self.limits.fixed_callers
        if name in barred or self.key(name) in self.hot or name not in self.prepared.functions:
            return False
        # What changes a function before it is inlined changes its callers too.
        return is_plain_name(name) and (keeps_calls or self.hot.isdisjoint(self.affected_by(name)))

    def adjustable(self, keeps_calls: bool = False) -> list[tuple[str, str]]:
        """The name and key of each live function that may."""
        return [(name, key) for key in self.live if self.is_adjustable(name := name_of(key), keeps_calls)]


@dataclass
class Survey:
    views: Sequence[UnitView]
    linked: Linked
    roots: frozenset[str]
    safety: Safety
    is_experimental: bool = False

    def may_lose_tail_calls(self, view: UnitView) -> bool:
        """The stack check counts every call as a frame, so on bare metal it would miss the difference."""
        return view.unit.index not in self.safety.bare_metal
