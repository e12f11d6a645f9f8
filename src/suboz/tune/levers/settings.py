"""Attributes that change how one function is compiled."""

from collections.abc import Iterable, Iterator

from suboz.tune.experiment import Experiment, Shift
from suboz.tune.image import Linked
from suboz.tune.objects import name_of
from suboz.tune.speed import HOT_FRAME_POINTER_TOLL, frame_pointer_toll
from suboz.tune.survey import Survey, UnitView
from suboz.tune.table import ATTRIBUTES, FRAME_POINTER, NO_TAIL_CALLS, SETTINGS
from suboz.tune.unit import SETTING, Choices

UNDO = "undo"
_UNDO_FOR_SPEED = (UNDO, "hot", FRAME_POINTER)
_FRAME_POINTER_BYTES = 12  # its saving hardly grows with the function
_UNDOING_PROMISE = 0.2  # the shipped policy gives every function a frame pointer, and most gain by it


def can_set(view: UnitView) -> bool:
    return "forceattrs-csv-path" in view.unit.llvm_options


def with_frame_pointer(view: UnitView, name: str) -> Choices:
    """The change that gives a function a frame pointer; empty if it may not have one."""
    setting = SETTINGS[FRAME_POINTER]
    is_allowed = (
        view.limits.allows_frame_pointer
        and setting.suits(view.family)
        and view.is_adjustable(name, keeps_calls=True)
    )
    return {(SETTING, name, setting.group): FRAME_POINTER} if is_allowed and can_set(view) else {}


def has_frame_pointer(view: UnitView, name: str) -> bool:
    return (SETTING, name, SETTINGS[FRAME_POINTER].group) in view.choices


def charge_for_run_time(experiments: Iterable[Experiment], before: Linked, after: Linked) -> None:
    """Correct the gains of those that add or remove a frame pointer."""
    for experiment in experiments:
        if experiment.kind == _UNDO_FOR_SPEED:
            experiment.toll = -HOT_FRAME_POINTER_TOLL
            experiment.gain -= experiment.toll
        elif experiment.kind in (FRAME_POINTER, (UNDO, FRAME_POINTER)):
            (key,) = experiment.writes
            if key in before.pieces and key in after.pieces:
                old, new = before.pieces[key].code, after.pieces[key].code
                adds = experiment.kind == FRAME_POINTER
                experiment.toll = frame_pointer_toll(new, old) if adds else -frame_pointer_toll(old, new)
                experiment.gain -= experiment.toll


def propose(survey: Survey) -> Iterator[Experiment]:
    for view in filter(can_set, survey.views):
        yield from _off_hot_functions(view)
        index = view.unit.index
        is_tuned_by_user = any(word.startswith(("-mtune", "-march", "-mcpu")) for word in view.unit.flags)
        usable = {
            label: setting
            for label, setting in ATTRIBUTES.items()
            if setting.promise
            and setting.suits(view.family)
            and not (is_tuned_by_user and setting.group == "tune-cpu")
        }
        for label, setting in usable.items():
            if label == NO_TAIL_CALLS and not survey.may_lose_tail_calls(view):
                continue
            for name, key in view.adjustable(keeps_calls=label == FRAME_POINTER):
                writes, shift = view.affected_by(name), Shift.USUALLY
                expected = view.live[key] * setting.promise / 100
                if label == FRAME_POINTER:
                    if not with_frame_pointer(view, name):
                        continue
                    writes, shift = frozenset([key]), Shift.NONE
                    expected = min(expected, _FRAME_POINTER_BYTES) + expected / 4
                choice = SETTING, name, setting.group
                undoes = view.choices.get(choice) == label
                change, kind = {choice: None if undoes else label}, (UNDO, label) if undoes else label
                expected *= _UNDOING_PROMISE if undoes else 1
                yield Experiment((index, name, label), kind, {index: change}, writes, expected, shift)


def _off_hot_functions(view: UnitView) -> Iterator[Experiment]:
    """The search starts with the shipped policy's frame pointers, which go by no guess at what is hot."""
    index = view.unit.index
    for key in view.live:
        if key in view.hot and has_frame_pointer(view, name := name_of(key)):
            changes: dict[int, Choices] = {index: {(SETTING, name, SETTINGS[FRAME_POINTER].group): None}}
            writes, expected = frozenset([key]), HOT_FRAME_POINTER_TOLL
            yield Experiment(
                (index, name, FRAME_POINTER), _UNDO_FOR_SPEED, changes, writes, expected, Shift.NONE
            )
