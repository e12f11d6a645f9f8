"""LLVM options, for a whole unit."""

from collections.abc import Iterator

from suboz.tune.experiment import Experiment, Shift
from suboz.tune.survey import Survey
from suboz.tune.table import ALL_OPTIONS, OPTIONS
from suboz.tune.unit import OPTION


def propose(survey: Survey) -> Iterator[Experiment]:
    for view in survey.views:
        writes, code, index = frozenset(view.live), sum(view.live.values()), view.unit.index
        given = " ".join(view.unit.flags)
        for name, option in (OPTIONS if view.unit.can_skip_passes else ALL_OPTIONS).items():
            is_usable = option.suits(view.family) and option.group.lstrip("-") in view.unit.llvm_options
            if writes and is_usable and option.group not in given:
                key = OPTION, option.group
                change = {key: None if view.choices.get(key) == name else name}
                yield Experiment(
                    (index, name), name, {index: change}, writes, code * option.promise / 100, Shift.USUALLY
                )
