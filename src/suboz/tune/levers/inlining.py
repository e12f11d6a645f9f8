"""Inlining: a callee everywhere at once, single call sites, and chains of functions with one caller."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from suboz.advisors.named_calls import LAST_CALL_BONUS, Call
from suboz.tune.experiment import Experiment, Shift, upside
from suboz.tune.levers.settings import can_set, has_frame_pointer, with_frame_pointer
from suboz.tune.objects import name_of
from suboz.tune.plan import THIN_LTO
from suboz.tune.survey import Survey, UnitView
from suboz.tune.table import INLINE_ALWAYS, SETTINGS
from suboz.tune.unit import CALL, CALLEE, SETTING, Choices

# Rough figures that only order the experiments. Each kind is then rescaled by what it really pays.
_BYTES_PER_COST = 0.55
_CALL_COST = 35  # what LLVM credits a call with
_FUNCTION_BYTES = 25  # entry, exit and unwind data
_WORTH_A_FRAME_POINTER = 60  # in cost
_FEW_CALLS = 3
_CHANCE_OF_FOLDING = 0.02  # that a body folds away in its callers, although LLVM cannot foresee it


class Site(NamedTuple):
    view: UnitView
    call: Call
    is_inlined: bool
    holders: frozenset[str]  # the live functions that the call ends up in

    @property
    def cost(self) -> int:
        cost = self.call.cost
        return cost + LAST_CALL_BONUS if cost < -LAST_CALL_BONUS // 15 else cost

    @property
    def bytes(self) -> float:
        """What inlining adds to the image."""
        return self.cost * _BYTES_PER_COST * len(self.holders)


def propose(survey: Survey) -> Iterator[Experiment]:
    by_callee: defaultdict[str, list[Site]] = defaultdict(list)
    pinned = set()  # callees that keep a call whatever is flipped
    for view in survey.views:
        if view.unit.kind == THIN_LTO:
            yield from _by_attribute(survey, view)
        for call, is_inlined in view.trial.calls:
            if call.caller not in view.limits.fixed_callers and call.callee not in view.limits.fixed_callees:
                site = Site(view, call, is_inlined, view.affected_by(call.caller))
                if not view.is_held(site.holders):
                    by_callee[view.key(call.callee)].append(site)
                elif not is_inlined:
                    pinned.add(view.key(call.callee))
    only_calls = []
    for callee, sites in by_callee.items():
        made = [site for site in sites if not site.is_inlined]
        inlined = [site for site in sites if site.is_inlined and _may_be_called(survey, site)]
        if any(site.holders for site in made) and callee not in pinned:
            yield _flip(survey, ("inline", callee), callee, made, is_whole=True)
            if sum(len(site.holders) for site in made) == 1 and _can_vanish(survey, callee, made[0]):
                only_calls.append((callee, made))
        if any(site.holders for site in inlined):
            yield _flip(survey, ("outline", callee), callee, inlined, is_whole=True)
        # A C++ inline function has the same call site in every file that holds a copy of it.
        by_site = defaultdict(list)
        for site in made + inlined:
            if site.holders:
                by_site[site.view.key(site.call.caller), site.call.ordinal, site.is_inlined].append(site)
        for (caller, ordinal, is_inlined), copies in by_site.items():
            is_part = len(copies) < len(inlined if is_inlined else made) and len(by_site) > 1
            if is_part or (callee in pinned and not is_inlined):
                yield _flip(
                    survey, (caller, callee, ordinal), callee, copies, is_whole=False, others=len(made)
                )
    yield from _chains(survey, only_calls)


def _may_be_called(survey: Survey, site: Site) -> bool:
    function = site.view.prepared.functions.get(site.call.callee)
    is_elsewhere = function is not None and function.linkage == "available_externally"
    return not is_elsewhere or survey.safety.is_linkable(site.call.callee, site.view.unit.index)


def _can_vanish(survey: Survey, callee: str, site: Site) -> bool:
    return callee not in survey.roots and site.call.callee not in site.view.prepared.address_taken


def _flip(
    survey: Survey, name: tuple[object, ...], callee: str, sites: list[Site], is_whole: bool, others: int = 0
) -> Experiment:
    """Reverse `sites`, which all have the same decision."""
    first = sites[0]
    to_inline, is_live = not first.is_inlined, callee in survey.linked.weights
    changes: defaultdict[int, Choices] = defaultdict(dict)
    for site in sites:
        change = changes[site.view.unit.index]
        change[CALL, *site.call[:3]] = to_inline
        if is_whole:
            change[CALLEE, site.call.callee] = to_inline
        # A function that gains a large body will want a frame pointer just as that body's owner did.
        if to_inline and has_frame_pointer(site.view, site.call.callee):
            for holder in site.holders:
                change |= with_frame_pointer(site.view, name_of(holder))
        elif not to_inline and not is_live and site.cost > _WORTH_A_FRAME_POINTER:
            change |= with_frame_pointer(site.view, site.call.callee)
    added = sum(site.bytes for site in sites)
    writes = frozenset[str]().union(*(site.holders for site in sites))
    if to_inline:
        vanishes = is_whole and _can_vanish(survey, callee, first)
        mean = survey.linked.weights.get(callee, 0) * vanishes - added
    else:
        vanishes = not is_live
        mean = added - ((first.cost + _CALL_COST) * _BYTES_PER_COST + _FUNCTION_BYTES) * vanishes
    if is_whole or vanishes or others <= _FEW_CALLS:
        writes |= {callee}
    copies = sum(len(site.holders) for site in sites)
    # With one copy, the body's size cancels out. With more, any error in it is multiplied.
    uncertain = abs(added) * (copies - vanishes) / copies
    spread = 4 + 2 * copies**0.7 + 0.3 * uncertain + abs(added) ** 0.5
    if vanishes and copies == 1:
        mean = _FUNCTION_BYTES if to_inline else -_FUNCTION_BYTES
    kind = ("callee" if is_whole else "site", to_inline, vanishes, copies == 1)
    expected = upside(mean, spread)
    if to_inline and vanishes and copies <= _FEW_CALLS:
        expected = max(expected, survey.linked.weights.get(callee, 0) * _CHANCE_OF_FOLDING)
    return Experiment(name, kind, dict(changes), writes, expected, Shift.USUALLY, frozenset([callee]))


def _chains(survey: Survey, only_calls: list[tuple[str, list[Site]]]) -> Iterator[Experiment]:
    """Inlining a function's only call nearly always pays, so try all that lead to one caller together."""
    owner = {callee: next(key for site in sites for key in site.holders) for callee, sites in only_calls}
    groups = defaultdict(list)
    for callee, sites in only_calls:
        top, seen = callee, set()
        while top in owner and top not in seen:
            seen.add(top)
            top = owner[top]
        groups[top].append(_flip(survey, (), callee, sites, is_whole=True))
    for top, members in groups.items():
        if len(members) > 1:
            changes: defaultdict[int, Choices] = defaultdict(dict)
            for member in members:
                for unit, change in member.changes.items():
                    changes[unit] |= change
            writes = frozenset[str]().union(*(member.writes for member in members))
            expected = sum(member.expected for member in members)
            yield Experiment(
                ("chain", top), "chain", dict(changes), writes, expected, Shift.USUALLY, writes - {top}
            )


def _by_attribute(survey: Survey, view: UnitView) -> Iterator[Experiment]:
    """In ThinLTO only callees can be flipped, and only the objects show who calls them."""
    callers = defaultdict(set)
    for key in view.live:
        for ref in survey.linked.pieces[key].refs:
            callers[ref].add(key)
    counts = Counter({key: len(keys) for key, keys in callers.items()})
    for name, key in view.adjustable() if can_set(view) else ():
        if (
            counts[key]
            and name not in view.limits.fixed_callees
            and key not in survey.roots
            and not view.is_held(callers[key])
        ):
            code = view.live[key]
            mean = survey.linked.weights[key] - counts[key] * max(code - _FUNCTION_BYTES // 2, 0)
            change: Choices = {(SETTING, name, SETTINGS[INLINE_ALWAYS].group): INLINE_ALWAYS}
            for caller in callers[key] if has_frame_pointer(view, name) else ():
                change |= with_frame_pointer(view, name_of(caller))
            writes, expected = (
                frozenset([key, *callers[key]]),
                upside(mean, 8 + 0.2 * code * counts[key] ** 0.5),
            )
            index = view.unit.index
            yield Experiment(
                ("inline", key), "attribute", {index: change}, writes, expected, Shift.NONE, frozenset([key])
            )
