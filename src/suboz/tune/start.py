"""Where the search starts for a unit: from the old plan's entry, or else from the shipped policy."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from suboz.compiler.passes import numbers_of
from suboz.tune.plan import Entry, is_plain_name
from suboz.tune.table import ALL_OPTIONS, ALLOCATIONS, FAST_ALLOCATION, FRAME_POINTER
from suboz.tune.unit import (
    OPTION,
    SETTING,
    Choices,
    Request,
    Trial,
    TrialError,
    frozen,
    named_choices,
    skipped_runs,
    try_choices,
    try_entry,
)

_NAMES = {option.text: name for name, option in ALL_OPTIONS.items()}


class Shipped(NamedTuple):
    """What the shipped policy did to a compile."""

    options: list[str]  # LLVM's own words for them, or the text of a style of allocation
    has_frame_pointer: bool
    decisions: str | None  # None if LLVM decided


class Start(NamedTuple):
    trial: Trial
    choices: Choices
    is_exact: bool = False  # an earlier search ended here


def start_from_plan(request: Request, old: Entry) -> Start | None:
    """None if the entry no longer gives its code."""
    unit, code = request.unit, old.code
    with suppress(TrialError):
        if old.key == unit.key:
            trial, choices = try_entry(request, old)
            is_whole = numbers_of(skipped_runs(choices), trial.schedule or {}) == trial.entry.skips
            if is_whole and (trial.entry.code == code or not unit.has_sections):
                return Start(trial, choices, is_exact=True)
    return None


def start_from_policy(
    request: Request, shipped: Shipped, plain: Trial, callers: Collection[str], dispatchers: Collection[str]
) -> Start | None:
    """`callers` are the functions that still make calls after LLVM's own inlining."""
    entry = Entry(request.unit.kind, request.unit.key, request.unit.label)
    entry.options = sorted(_NAMES[text] for text in shipped.options if text in _NAMES)
    if shipped.has_frame_pointer:
        entry.settings += [(name, FRAME_POINTER) for name in callers if name not in dispatchers]
    if not ALLOCATIONS.keys().isdisjoint(entry.options):
        entry.settings += [(name, FAST_ALLOCATION) for name in dispatchers]
    entry.settings = sorted(setting for setting in entry.settings if is_plain_name(setting[0]))
    if shipped.decisions is None:
        return _start(request, frozen(named_choices(entry), plain))
    entry.decisions = shipped.decisions
    try:
        return Start(*try_entry(request, entry))
    except TrialError:
        return None


def start_after_edit(
    request: Request, old: Entry, inlining: Trial, functions: Collection[str]
) -> Start | None:
    """What a stale entry says by name is still a better start than nothing."""
    choices = {
        key: name
        for key, name in named_choices(old).items()
        if key[0] == OPTION or (key[0] == SETTING and key[1] in functions)
    }
    return _start(request, frozen(named_choices(inlining.entry) | choices, inlining))


def _start(request: Request, choices: Choices) -> Start | None:
    try:
        trial = try_choices(request._replace(choices=choices))
    except TrialError:
        return None
    return Start(trial, frozen(choices, trial))
