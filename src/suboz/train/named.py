"""Inlining episodes in which each call is known by name, so that one choice can be changed at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from suboz.advisors.named_calls import NAMING_OPTIONS, REMARK_FILTER, Call, answer_by_name
from suboz.compiler.channel import INLINE
from suboz.compiler.command import llvm_flags
from suboz.compiler.host import Question
from suboz.compiler.ir_dump import dump_options
from suboz.compiler.probe import probe
from suboz.compiler.process import Guard
from suboz.shipped.call_facts import FACTS, CallFacts
from suboz.shipped.growth import Growth
from suboz.shipped.inliner import NAMING_REFUSALS, Adviser, answer_refusals, facts_of
from suboz.shipped.scorer import Scorer
from suboz.train.deciding import observations
from suboz.train.episode import Compilation, Episode, Subject
from suboz.train.network import Array, Network
from suboz.tune.objects import Pieces

Site = tuple[str, str, int]  # caller, callee, and how many such calls came before
_QUIET = "-fno-caret-diagnostics"
_DIGITS = 4  # of a shipped weight


@dataclass
class NamedEpisode:
    pieces: Pieces
    decisions: dict[Site, bool]
    seen: dict[Site, Array]  # the observation of each call that the network decided


def reads_facts(network: Network) -> bool:
    """Whether it is the shipped kind of inliner, which decides only the calls that LLVM refuses."""
    return network.features[-len(FACTS) :] == FACTS


def play_named(subject: Subject, network: Network, fixed: Mapping[Site | str, bool]) -> NamedEpisode:
    """`fixed` has the decisions for some sites, and for other calls to some callees."""
    has_facts, guard, seen = reads_facts(network), Guard(), dict[Site, Array]()
    options = [*NAMING_OPTIONS, *(dump_options(guard) if has_facts else ())]
    flags = [*llvm_flags(*options), f"-Rpass-missed={REMARK_FILTER}", _QUIET]

    @cache
    def facts() -> CallFacts:
        return facts_of(guard)

    @cache
    def growth() -> Growth:
        return Growth(facts())

    def observe(call: Call, question: Question) -> Array | None:
        if has_facts and not (facts().is_open(*call[:2]) and facts().is_safe(*call[:2])):
            return None
        (row,) = observations(INLINE, network.features, question.layout, [question.payload])
        if has_facts:
            row[-len(FACTS) :] = facts().values(*call[:2])
        return np.asarray(row)

    def choose(call: Call) -> bool:
        if call.callee in fixed:
            return fixed[call.callee]
        assert compilation.question is not None
        if (row := observe(call, compilation.question)) is None:
            return False
        seen[call[:3]] = row
        return bool(network.scores(row) > 0)

    def decide(call: Call) -> bool:
        if call[:3] in fixed:
            return fixed[call[:3]]
        if not has_facts:
            return choose(call)
        assert compilation.question is not None
        return call.is_cheap or growth().decide(
            call.caller, call.callee, call.cost, compilation.question, lambda: choose(call)
        )

    with guard, Compilation(subject, [INLINE], flags) as compilation:
        calls = answer_by_name(compilation, decide, probe([subject.compiler]).default_feature)
        return NamedEpisode(compilation.episode().pieces, {call[:3]: made for call, made in calls}, seen)


def play_as_shipped(subject: Subject, scorer: Scorer) -> Episode:
    """Just as the launcher would."""
    with Guard() as guard:
        flags = [*NAMING_REFUSALS, *llvm_flags(*dump_options(guard)), _QUIET]
        with Compilation(subject, [INLINE], flags) as compilation:
            default_feature = probe([subject.compiler]).default_feature
            answer_refusals(compilation, default_feature, lambda: Adviser(facts_of(guard), scorer))
            return compilation.episode()


def scorer_of(network: Network) -> Scorer:
    """The launcher's form of a network that `reads_facts`, with the scaling folded into its first layer."""
    (weights, biases), *rest = network.layers
    weights = weights * network.scale[:, None]
    layers = [
        [(_short(bias), list(map(_short, column))) for bias, column in zip(b, w.T, strict=True)]
        for w, b in [(weights, biases - network.shift @ weights), *rest]
    ]
    return Scorer(network.features[: -len(FACTS)], layers)


def _short(number: float) -> float:
    return round(float(number), _DIGITS)
