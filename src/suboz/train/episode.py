"""One compile of one module, as a task for a worker. Tasks take and return only data, and load no JAX."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from suboz.advisors.allocation_cost import read_spill_costs
from suboz.advisors.named_calls import NAMING_OPTIONS, REMARK_FILTER, Call, answer_by_name
from suboz.advisors.table import ADVISOR_TABLE
from suboz.compiler.affinity import OneCore
from suboz.compiler.binary import parse_binary
from suboz.compiler.channel import INCLUDE_DEFAULT, INLINE
from suboz.compiler.command import llvm_flags
from suboz.compiler.host import Policy, Question, Session
from suboz.compiler.probe import probe
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.train.corpus import Module, first_error
from suboz.train.deciding import NetworkPolicy, observations
from suboz.train.network import Array, Network
from suboz.tune.objects import Pieces, read_pieces
from suboz.workers import CompilerPath

TIMEOUT = 120.0
OBJECT, _REMARKS = "module.o", "regalloc.yaml"
_SECTIONS = ("-ffunction-sections", "-fdata-sections")  # so that each function lives or dies alone
_NAMING = (*llvm_flags(*NAMING_OPTIONS), f"-Rpass-missed={REMARK_FILTER}", "-fno-caret-diagnostics")


@dataclass(frozen=True)
class Subject:
    """A module, and how to compile and measure it."""

    module: Module
    compiler: CompilerPath
    unit: int = 0  # its place in the corpus, which the keys of its local symbols carry
    timeout: float = TIMEOUT
    measures_spills: bool = False


@dataclass
class Episode:
    pieces: Pieces
    spills: dict[str, float]  # by function, if the subject measures them
    # The rest has one entry for each decision, if the episode was recorded.
    observations: Array = field(default_factory=lambda: np.zeros(0))
    actions: Array = field(default_factory=lambda: np.zeros(0))
    functions: list[str] = field(default_factory=list)  # the one being allocated, or the caller
    callees: list[str] = field(default_factory=list)
    deltas: list[int] = field(default_factory=list)  # the estimator's partial rewards, if asked for


class Compilation(Session):
    """A session on a subject, with `flags` for cc1. Answer its questions, then take its `episode()`."""

    def __init__(self, subject: Subject, advisors: Sequence[str] = (), flags: Sequence[str] = ()) -> None:
        self._subject, guard = subject, Guard()
        flags = [*_SECTIONS, *flags]
        if subject.measures_spills:
            flags += _saving_remarks("^regalloc$", guard.path(_REMARKS))
        super().__init__(
            lambda channels: subject.module.argv(subject.compiler, guard.path(OBJECT), [*channels, *flags]),
            advisors,
            timeout=subject.timeout,
            guard=guard,
        )

    def __enter__(self) -> "Compilation":
        return self

    def episode(self) -> Episode:
        finished = self.finish()
        if finished.status != 0:
            ending = f"signal {-finished.status}" if finished.status < 0 else f"status {finished.status}"
            raise SubozError(
                f"the compiler ended with {ending}: {first_error(finished.stderr.decode(errors='replace'))}",
                fix="make the corpus again with this compiler, or leave the module out",
            )
        binary = parse_binary(self.guard.read(OBJECT), "its object")
        spills = read_spill_costs(self.guard.path(_REMARKS)) if self._subject.measures_spills else {}
        return Episode(read_pieces([binary], self._subject.unit), spills)


def _saving_remarks(passes: str, path: str) -> list[str]:
    return ["-opt-record-file", path, "-opt-record-passes", passes]


def play_plain(subject: Subject, flags: Sequence[str] = ()) -> Episode:
    """With no advisor at all: the baseline."""
    with Compilation(subject, flags=flags) as compilation:
        return compilation.episode()


def play_policy(subject: Subject, advisor: str, policy: Policy, flags: Sequence[str] = ()) -> Episode:
    """With any policy whose replies are legal. Nothing is recorded."""
    with OneCore(), Compilation(subject, [advisor], flags) as compilation:
        for question in compilation:
            compilation.reply(policy.decide(question))
        return compilation.episode()


def play(subject: Subject, network: Network) -> Episode:
    """With the network's best actions. Nothing is recorded."""
    return play_policy(subject, network.advisor, NetworkPolicy(network))


def play_sampled(subject: Subject, network: Network, seed: int | None, temperature: float = 1.0) -> Episode:
    """With actions drawn from the network, or its best ones if `seed` is None. Recorded, with names."""
    policy = NetworkPolicy(network, seed, temperature)
    recorder = _Recorder(policy)
    if network.advisor != INLINE:
        episode = play_policy(subject, network.advisor, recorder)
        return recorder.fill(episode, network.advisor, network.features, policy.actions)
    default_feature = probe([subject.compiler]).default_feature
    with OneCore(), Compilation(subject, [INLINE], _NAMING) as compilation:

        def decide(_: Call) -> bool:
            assert compilation.question is not None
            return bool(recorder.decide(compilation.question))

        calls = [call for call, _ in answer_by_name(compilation, decide, default_feature)]
        episode = recorder.fill(compilation.episode(), INLINE, network.features, policy.actions)
    episode.functions, episode.callees = [call.caller for call in calls], [call.callee for call in calls]
    return episode


def play_estimated(subject: Subject, network: Network, seed: int, temperature: float = 1.0) -> Episode:
    """With inlining decisions drawn from the network. Recorded, with the estimator's `deltas`."""
    from suboz.estimator.estimate import SizeEstimator  # loads LiteRT, which is slow
    from suboz.train.trace_deltas import REMARK_PASSES, Decision, size_deltas

    def recompile(module: str, remarks: str, flags: list[str]) -> list[str]:
        own = ["-emit-llvm", "-fno-caret-diagnostics", *_saving_remarks(REMARK_PASSES, remarks)]
        return subject.module.argv(subject.compiler, module, [*own, *flags])

    recorder = _Recorder(NetworkPolicy(network, seed, temperature))
    episode = play_policy(subject, INLINE, recorder)
    decisions = list(map(Decision, recorder.questions, map(bool, recorder.replies)))
    episode.deltas = size_deltas(recompile, decisions, SizeEstimator())
    return recorder.fill(episode, INLINE, network.features, recorder.replies)


def play_default(subject: Subject, advisor: str, features: Sequence[str]) -> Episode:
    """With LLVM's own inlining decisions, or the stand-in for an allocator's. Its actions are the replies."""
    is_inliner = advisor == INLINE
    recorder = _Recorder(
        _Echo(probe([subject.compiler]).default_feature) if is_inliner else ADVISOR_TABLE[advisor].default
    )
    episode = play_policy(subject, advisor, recorder, llvm_flags(INCLUDE_DEFAULT) if is_inliner else ())
    return recorder.fill(episode, advisor, features, recorder.replies)


class _Echo:
    def __init__(self, feature: str) -> None:
        self._feature = feature

    def decide(self, question: Question) -> float:
        return int(question[self._feature])


class _Recorder:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.questions: list[Question] = []
        self.replies: list[float] = []

    def decide(self, question: Question) -> float:
        self.questions.append(question)
        self.replies.append(self._policy.decide(question))
        return self.replies[-1]

    def fill(self, episode: Episode, advisor: str, features: Sequence[str], actions: list[float]) -> Episode:
        if questions := self.questions:
            payloads = [question.payload for question in questions]
            episode.observations = observations(advisor, features, questions[0].layout, payloads)
            episode.actions = np.array(actions, np.float32)
            episode.functions = [question.context for question in questions]
        return episode
