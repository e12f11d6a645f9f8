"""Styles of register allocation: one for a whole unit, then the best for each function."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from suboz.advisors.allocation import fits_advisors
from suboz.tune.experiment import Experiment, Shift
from suboz.tune.objects import name_of
from suboz.tune.plan import THIN_LTO, is_plain_name
from suboz.tune.survey import Survey, UnitView
from suboz.tune.table import ALLOCATION, ALLOCATIONS, FAST_ALLOCATION, USUAL_ALLOCATION
from suboz.tune.unit import OPTION, SETTING, Choices

_FILE_KEY = OPTION, ALLOCATION
_FILE_PROMISE = 1.5  # percent


def _can_advise(view: UnitView) -> bool:
    """ThinLTO's threads would share the channels. And an advisor decides for every function of a unit."""
    return (
        view.unit.kind != THIN_LTO
        and ALLOCATIONS[USUAL_ALLOCATION].suits(view.family)
        and fits_advisors(view.unit.flags)
        and "regalloc-evict-interactive-channel-base" in view.unit.llvm_options
        and not any("regalloc" in word for word in view.unit.flags)
        and not any(
            view.key(name) in view.live for name, f in view.prepared.functions.items() if not f.for_size
        )
    )


def _attaching(view: UnitView) -> Choices:
    fast = filter(is_plain_name, map(name_of, view.hot.intersection(view.live)))
    return {_FILE_KEY: USUAL_ALLOCATION, **{(SETTING, name, ALLOCATION): FAST_ALLOCATION for name in fast}}


def propose_for_units(survey: Survey) -> Iterator[Experiment]:
    for view in filter(_can_advise, survey.views):
        if view.live and _FILE_KEY not in view.choices:
            index, expected = view.unit.index, sum(view.live.values()) * _FILE_PROMISE / 100
            changes = {index: _attaching(view)}
            yield Experiment(
                (index, ALLOCATION), ALLOCATION, changes, frozenset(view.live), expected, Shift.NONE
            )


def propose_for_functions(survey: Survey) -> Iterator[Experiment]:
    for view in filter(_can_advise, survey.views):
        index, usual = view.unit.index, view.choices.get(_FILE_KEY)
        attaching = {} if usual else _attaching(view)
        for name, key in view.adjustable(keeps_calls=True):
            choice, writes = (SETTING, name, ALLOCATION), frozenset([key])
            for style, row in ALLOCATIONS.items():
                if style != view.choices.get(choice, usual):
                    change = attaching | {choice: None if style == (usual or USUAL_ALLOCATION) else style}
                    expected = view.live[key] * row.promise / 100
                    yield Experiment(
                        (index, name, style), style, {index: change}, writes, expected, Shift.BACKEND
                    )


def best_styles(tried: Iterable[Experiment], least_gain: float) -> list[Experiment]:
    """The winners of a round of `propose_for_functions`. The losers' gains become relative to them.

    With an advisor attached no function keeps LLVM's own allocation. So a unit that has none yet takes the
    best style for every function, even at a loss, or else stays as it is.
    """
    by_function = defaultdict(list)
    for experiment in tried:
        (unit,) = experiment.changes
        by_function[unit, experiment.writes].append(experiment)
    by_unit = defaultdict(list)
    for (unit, _), rivals in by_function.items():
        best = max(rivals, key=lambda experiment: experiment.gain)
        if best.gain >= least_gain or _FILE_KEY in best.changes[unit]:
            by_unit[unit].append((best, rivals))
    winners = []
    for contests in by_unit.values():
        if sum(best.gain for best, _ in contests) >= least_gain:
            for best, rivals in contests:
                winners.append(best)
                for rival in rivals:
                    rival.gain -= best.gain * (rival is not best)
    return winners
