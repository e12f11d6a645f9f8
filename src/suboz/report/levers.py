"""What each lever of a plan saves, measured by adding them to the plain build one after another."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from suboz.graphs import reachable
from suboz.report.data import Saving, with_rest
from suboz.report.demangle import demangle
from suboz.tune.baseline import Baseline
from suboz.tune.confirm import Confirmed
from suboz.tune.image import Linked, link
from suboz.tune.objects import name_of
from suboz.tune.table import ALLOCATION
from suboz.tune.unit import OPTION, Choices, Request, Trial, frozen, named_choices, try_choices

_UNMODELLED = "(alignment and linker tables)"


def measure_levers(
    baseline: Baseline, tuned: Confirmed, patience: float
) -> tuple[list[Saving], list[Saving]]:
    """The saving by lever, and the inlining lever's saving by callee."""
    state = baseline.state
    # A unit that only the recording compiled took no time here. Its saving is the shipped policy's.
    final = {index: built.modelled for index, built in tuned.built.items() if built.modelled.seconds}
    first = {index: state.prepared[index].first for index in final}
    chosen = {index: named_choices(trial.entry) for index, trial in final.items()}
    named = {i: {key: name for key, name in chosen[i].items() if key[-1] != ALLOCATION} for i in final}
    options = {i: {key: name for key, name in named[i].items() if key[0] == OPTION} for i in final}
    stages: dict[str, dict[int, Choices]] = {
        "options": {i: frozen(options[i], first[i]) for i in final},
        "function settings": {i: frozen(named[i], first[i]) for i in final},
        "inlining": {i: frozen(named[i], final[i]) for i in final},
        "register allocation": {i: frozen(chosen[i], final[i]) for i in final},
    }

    def linked(trials: Mapping[int, Trial]) -> Linked:
        pieces = [trials[i].pieces if i in trials else plain for i, plain in enumerate(state.plain_pieces)]
        return link(state.images, pieces)

    steps, trials = {"": state.plain}, dict(first)
    previous = {i: frozen({}, first[i]) for i in final}
    for lever, choices in stages.items():
        futures = {
            i: state.pool.submit(try_choices, Request(state.units[i], choices[i], math.inf, limit=patience))
            for i in final
            if choices[i] != previous[i]
        }
        trials |= {index: future.result() for index, future in futures.items()}
        steps[lever], previous = linked(trials), choices
    steps["skipped passes"] = linked(final)
    if len(final) < len(tuned.built):
        steps["shipped policy"] = tuned.linked
    sizes = [round(step.size) for step in steps.values()]
    saved = {lever: sizes[n] - sizes[n + 1] for n, lever in enumerate(list(steps)[1:])}
    levers = with_rest(
        map(Saving._make, saved.items()), baseline.confirmer.plain.size - tuned.size, _UNMODELLED
    )
    decisions = _by_callee(first, final, steps["function settings"], steps["inlining"])
    return levers, with_rest(decisions, saved["inlining"], "(data and side effects)")


def _by_callee(
    first: Mapping[int, Trial], final: Mapping[int, Trial], before: Linked, after: Linked
) -> list[Saving]:
    """Each function's change is shared equally among the changed decisions that reach it."""
    calls = Counter[tuple[str, bool]]()
    causes = defaultdict[str, set[tuple[str, bool]]](set)
    for index, trial in final.items():
        by_llvm = {call[:3]: decision for call, decision in first[index].calls}
        absorbers = defaultdict[str, set[str]](set)
        for call, is_inlined in [*first[index].calls, *trial.calls]:
            if is_inlined:
                absorbers[call.callee].add(call.caller)
        for call, is_inlined in trial.calls:
            if is_inlined != by_llvm.get(call[:3], call.is_cheap):
                calls[call.callee, is_inlined] += 1
                for name in {call.callee, *reachable([call.caller], absorbers.__getitem__)}:
                    causes[name].add((call.callee, is_inlined))
    paid = defaultdict[tuple[str, bool], float](float)
    for key in before.weights.keys() | after.weights.keys():
        for cause in (shared := causes.get(name_of(key), ())):
            paid[cause] += (before.weights.get(key, 0) - after.weights.get(key, 0)) / len(shared)
    return [
        Saving(_decision(callee, is_inlined, calls[callee, is_inlined]), round(saved))
        for (callee, is_inlined), saved in paid.items()
    ]


def _decision(callee: str, is_inlined: bool, calls: int) -> str:
    return f"{'inline' if is_inlined else 'keep'} {calls:,} call{'s' * (calls > 1)} to {demangle(callee)}"
