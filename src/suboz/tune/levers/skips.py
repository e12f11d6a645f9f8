"""Skipping one run of one pass for one function, on compilers that can."""

from collections.abc import Iterator, Mapping

from suboz.tune.experiment import Experiment, Shift
from suboz.tune.survey import Survey, UnitView
from suboz.tune.table import EARLY_PASSES, MACHINE_PASSES, MIDDLE_PASSES, PREPARE_PASS
from suboz.tune.unit import SKIP

# Skipping a middle pass now and then changes how many loops there are, and so the numbers after it.
# Each such function costs one more compile, and a large unit would have too many.
_MOST_FUNCTIONS_FOR_MIDDLE = 300


def propose_early(survey: Survey) -> Iterator[Experiment]:
    for view in survey.views:
        yield from _propose(survey, view, EARLY_PASSES, Shift.USUALLY)


def propose_late(survey: Survey) -> Iterator[Experiment]:
    for view in survey.views:
        yield from _propose(survey, view, MACHINE_PASSES, Shift.BACKEND)
        if len(view.live) <= _MOST_FUNCTIONS_FOR_MIDDLE:
            yield from _propose(survey, view, MIDDLE_PASSES, Shift.SELDOM)


def _propose(
    survey: Survey, view: UnitView, passes: Mapping[tuple[str, int], float], shift: Shift
) -> Iterator[Experiment]:
    schedule, index = view.trial.schedule, view.unit.index
    if not schedule:
        return
    adjustable = {keeps_calls: view.adjustable(keeps_calls) for keeps_calls in (False, True)}
    for run, promise in passes.items():
        if run == PREPARE_PASS and not survey.may_lose_tail_calls(view):
            continue
        for name, key in adjustable[shift == Shift.BACKEND and run != PREPARE_PASS]:
            if (name, *run) in schedule:
                writes = frozenset([key]) if shift == Shift.BACKEND else view.affected_by(name)
                choice, expected = (SKIP, name, *run), view.live[key] * promise / 100
                change = {choice: None if choice in view.choices else True}
                yield Experiment((index, choice), run, {index: change}, writes, expected, shift)
