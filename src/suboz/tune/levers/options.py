"""LLVM options, for a whole unit."""

from collections.abc import Iterable, Iterator

from suboz.shipped import options as shipped
from suboz.tune.experiment import LEVERS, Experiment, Shift
from suboz.tune.image import Linked
from suboz.tune.speed import dispatcher_toll
from suboz.tune.survey import Survey, UnitView
from suboz.tune.table import AARCH64, ALL_OPTIONS, ARM, EXPERIMENTAL, OPTIONS, PASS_OPTIONS, X86, Choice
from suboz.tune.unit import OPTION, Choices

_UNDOING_PROMISE = 0.3  # of the option's own
_WASM_PROMISE = 0.25  # likewise: most of what options gain is in a code generator that it lacks
_SET_PROMISE = 2.0  # percent
_SHIPPED_TARGETS = {X86: shipped.X86_64, AARCH64: shipped.AARCH64, ARM: shipped.CORTEX_M}


def propose(survey: Survey) -> Iterator[Experiment]:
    for view in [view for view in survey.views if view.live]:
        writes, code, index = frozenset(view.live), sum(view.live.values()), view.unit.index
        weight = code * (_WASM_PROMISE if view.unit.is_wasm else 1) / 100
        offered = OPTIONS if view.unit.can_skip_passes else OPTIONS | PASS_OPTIONS
        chosen = {name: ALL_OPTIONS[name] for name in view.trial.entry.options}  # any can be undone
        usable = _usable(view, offered | chosen | (EXPERIMENTAL if survey.is_experimental else {}))
        for name, option in usable.items():
            undoes = name in chosen
            changes: dict[int, Choices] = {index: {(OPTION, option.group): None if undoes else name}}
            expected = weight * option.promise * (_UNDOING_PROMISE if undoes else 1)
            yield Experiment((index, name), (name, undoes), changes, writes, expected, Shift.USUALLY)
        if chosen.keys().isdisjoint(usable) and (change := _shipped_set(view)):
            expected = weight * _SET_PROMISE
            yield Experiment((index, "set"), "set", {index: change}, writes, expected, Shift.USUALLY)


def charge_for_run_time(
    experiments: Iterable[Experiment], before: Linked, after: Linked, dispatchers: set[str]
) -> None:
    """A dispatcher gets no choice of its own, but an option reaches it with the rest of its unit."""
    present = dispatchers & before.pieces.keys() & after.pieces.keys()
    for experiment in experiments:
        if (reached := present & experiment.writes) and experiment.lever == LEVERS[OPTION]:
            experiment.toll = sum(
                dispatcher_toll(before.pieces[k].code, after.pieces[k].code) for k in reached
            )
            experiment.gain -= experiment.toll


def _usable(view: UnitView, options: dict[str, Choice]) -> dict[str, Choice]:
    given, known = " ".join(view.unit.flags), view.unit.llvm_options
    return {
        name: option
        for name, option in options.items()
        if option.suits(view.family) and option.group.lstrip("-") in known and option.group not in given
    }


def _shipped_set(view: UnitView) -> Choices:
    """The shipped policy's options all at once, for a unit that it leaves alone, such as an LTO link."""
    texts = shipped.OPTIONS.get(_SHIPPED_TARGETS.get(view.family, ""), ())
    usable = _usable(view, OPTIONS | PASS_OPTIONS)
    return {(OPTION, option.group): name for name, option in usable.items() if option.text in texts}
