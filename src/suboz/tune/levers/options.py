"""LLVM options, for a whole unit."""

from collections.abc import Iterator

from suboz.tune.experiment import Experiment, Shift
from suboz.tune.survey import Survey
from suboz.tune.table import ALL_OPTIONS, EXPERIMENTAL, OPTIONS, PASS_OPTIONS
from suboz.tune.unit import OPTION

_UNDOING_PROMISE = 0.3


def propose(survey: Survey) -> Iterator[Experiment]:
    for view in survey.views:
        writes, code, index = frozenset(view.live), sum(view.live.values()), view.unit.index
        given = " ".join(view.unit.flags)
        offered = OPTIONS if view.unit.can_skip_passes else OPTIONS | PASS_OPTIONS
        chosen = {name: ALL_OPTIONS[name] for name in view.trial.entry.options}  # any can be undone
        for name, option in (offered | chosen | (EXPERIMENTAL if survey.is_experimental else {})).items():
            is_usable = option.suits(view.family) and option.group.lstrip("-") in view.unit.llvm_options
            if writes and is_usable and option.group not in given:
                key = OPTION, option.group
                undoes = view.choices.get(key) == name
                change, expected = {key: None if undoes else name}, code * option.promise / 100
                expected *= _UNDOING_PROMISE if undoes else 1
                yield Experiment(
                    (index, name), (name, undoes), {index: change}, writes, expected, Shift.USUALLY
                )
