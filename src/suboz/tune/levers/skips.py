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
    for name, key, _ in view.adjustable():
        writes = frozenset([key]) if shift == Shift.BACKEND else view.affected_by(name)
        for run, promise in passes.items():
            if (name, *run) in schedule and (run != PREPARE_PASS or survey.may_lose_tail_calls(view)):
                choice = SKIP, name, *run
                change = {choice: None if choice in view.choices else True}
                yield Experiment(
                    (index, choice), run, {index: change}, writes, view.live[key] * promise / 100, shift
                )
