"""Policies side by side on a corpus, against LLVM's own decisions."""

import heapq
import os
import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from suboz.advisors.model_policy import ModelPolicy, advisor_of, load_policy
from suboz.advisors.table import ADVISOR_TABLE
from suboz.compiler.channel import INCLUDE_DEFAULT, INLINE
from suboz.compiler.command import llvm_flags
from suboz.compiler.host import Layout, Policy, Question
from suboz.compiler.probe import DEFAULT_FEATURE, probe
from suboz.errors import SubozError
from suboz.logs.stream import Header
from suboz.shipped.call_facts import FACTS
from suboz.shipped.scorer import Scorer, load_scorer
from suboz.tensors import TensorSpec
from suboz.train import checkpoint
from suboz.train.bench import SPEED, Bench
from suboz.train.deciding import NetworkPolicy, observations
from suboz.train.episode import Episode, Subject, play_policy
from suboz.train.importance import importance
from suboz.train.named import play_as_shipped, reads_facts, scorer_of
from suboz.train.network import Array, Network

BASE, SHIPPED = "default", "shipped"
SAMPLE = 2000  # decisions that the importance of features is judged on
_MODULES_AT_ONCE = 256  # bounds the samples held


@dataclass(frozen=True)
class Contender:
    """A run's network; or an inliner of the shipped kind; or else the policy folder at `name`."""

    name: str
    advisor: str
    network: Network | None = None
    scorer: Scorer | None = None

    def policy(self, compiler: str) -> "NetworkPolicy | ModelPolicy | _ScorerPolicy":
        if self.scorer:
            return _ScorerPolicy(self.scorer)
        return NetworkPolicy(self.network) if self.network else _model(self.name, compiler, self.advisor)

    def replies(self, compiler: str, layout: Layout, payloads: Sequence[bytes]) -> Array:
        if network := self.network:
            return network.replies(observations(self.advisor, network.features, layout, payloads))
        policy, legal = self.policy(compiler), ADVISOR_TABLE[self.advisor].legal
        questions = (Question(self.advisor, "", layout, payload) for payload in payloads)
        return np.array([legal(question, policy.decide(question)) for question in questions])


@dataclass
class Outcome:
    """What one policy made of a corpus. Sizes are bytes of code, data and unwind tables."""

    policy: str
    advisor: str  # "" for the base
    linked: int
    links: list[int]  # in the order of the corpus's links
    modules: list[int]  # each object on its own, in the corpus's order
    spill_cost: float | None  # for the objective "speed"
    failed: list[str] = field(default_factory=list)  # these count as in the base
    decisions: int = 0
    illegal_replies: int = 0
    importance: dict[str, float] = field(default_factory=dict)


class _Played(NamedTuple):
    episode: Episode
    decisions: int
    illegal_replies: int
    header: Header | None
    sample: list[tuple[float, bytes]]  # the payloads that drew the lowest numbers


def contender_at(path: str, compiler: str) -> Contender:
    """`path` is a run of `suboz train`; a policy folder, which must fit the compiler; or SHIPPED."""
    if path == SHIPPED:
        return Contender(path, INLINE, scorer=load_scorer())
    if os.path.isfile(os.path.join(path, checkpoint.NAME)) or os.path.basename(path) == checkpoint.NAME:
        network = checkpoint.load_network(path)
        if reads_facts(network):
            return Contender(path, INLINE, scorer=scorer_of(network))
        return Contender(path, network.advisor, network)
    if not os.path.exists(path):
        raise SubozError(f"cannot find {path}", fix="name a policy folder, or a run of `suboz train`")
    contender = Contender(path, advisor_of(path))
    reads_default = DEFAULT_FEATURE in contender.policy(compiler).features
    if reads_default and probe([compiler]).default_feature != DEFAULT_FEATURE:
        raise SubozError(
            f"{path} reads {DEFAULT_FEATURE}, which {compiler} writes over another feature",
            fix="make the corpus with clang 21 or later",
        )
    return contender


def compare(bench: Bench, contenders: Sequence[Contender]) -> list[Outcome]:
    """The base first, then each contender."""
    subjects, base = bench.subjects, _outcome(bench, BASE, "", bench.plain)
    base.failed = sorted(bench.skipped)
    return [base, *(_contend(bench, subjects, contender) for contender in contenders)]


def _contend(bench: Bench, subjects: Sequence[Subject], contender: Contender) -> Outcome:
    episodes, failed, sample = list(bench.plain), [], list[tuple[float, bytes]]()
    decisions, illegal_replies, header = 0, 0, None
    for start in range(0, len(subjects), _MODULES_AT_ONCE):
        tasks = [(each, partial(_play, contender)) for each in subjects[start : start + _MODULES_AT_ONCE]]
        for (subject, _), played in zip(tasks, bench.run(tasks), strict=True):
            if played is None:
                failed.append(subject.module.name)
                continue
            episodes[subject.unit], header = played.episode, played.header or header
            decisions += played.decisions
            illegal_replies += played.illegal_replies
            sample = sorted(sample + played.sample)[:SAMPLE]
    outcome = _outcome(bench, contender.name, contender.advisor, episodes)
    outcome.failed, outcome.decisions, outcome.illegal_replies = failed, decisions, illegal_replies
    if header:
        layout, features = Layout(header), contender.policy(bench.compiler).features
        replies = partial(contender.replies, bench.compiler, layout)
        outcome.importance = importance(contender.advisor, features, layout, [p for _, p in sample], replies)
    return outcome


def _outcome(bench: Bench, policy: str, advisor: str, episodes: Sequence[Episode]) -> Outcome:
    links = [round(image.size) for image in bench.sizes.link([each.pieces for each in episodes]).each]
    modules = [round(sum(piece.size for piece in each.pieces.by_key.values())) for each in episodes]
    spill_cost = bench.measure_of(episodes) if bench.objective == SPEED else None
    return Outcome(policy, advisor, sum(links), links, modules, spill_cost)


@cache
def _model(folder: str, compiler: str, advisor: str) -> ModelPolicy:
    return load_policy(folder, [compiler], advisor)


class _Watched:
    """Makes a policy's replies legal, and keeps its questions."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.questions: list[Question] = []
        self.illegal_replies = 0

    def decide(self, question: Question) -> float:
        self.questions.append(question)
        wish = self._policy.decide(question)
        reply = ADVISOR_TABLE[question.advisor].legal(question, wish)
        self.illegal_replies += reply != wish
        return reply


class _ScorerPolicy:
    """A scorer, for questions that hold the facts about the call after LLVM's features."""

    def __init__(self, scorer: Scorer) -> None:
        self.features = (*scorer.features, *FACTS)
        self._scorer = Scorer(scorer.features, scorer.layers)  # once used, a scorer no longer pickles

    def decide(self, question: Question) -> float:
        return self._scorer.score(question, [question[name] for name in FACTS]) > 0


class _AskingScorer(Scorer):
    """Joins each question and its facts into one, for a policy to decide."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._joined: Layout | None = None

    def score(self, question: Question, facts: Sequence[int]) -> float:
        if self._joined is None:
            specs = (*question.specs, *(TensorSpec(name, "int64_t", [1]) for name in FACTS))
            self._joined = Layout(Header(specs, None, question.layout.header.advice))
        payload = question.payload + struct.pack(f"={len(facts)}q", *facts)
        return self._policy.decide(Question(INLINE, "", self._joined, payload))


def _play(contender: Contender, subject: Subject) -> _Played:
    watched = _Watched(policy := contender.policy(subject.compiler))
    if contender.scorer:
        episode = play_as_shipped(subject, _AskingScorer(watched))
    else:
        flags = llvm_flags(INCLUDE_DEFAULT) if DEFAULT_FEATURE in policy.features else []
        episode = play_policy(subject, contender.advisor, watched, flags)
    questions, draw = watched.questions, random.Random(subject.unit).random
    sample = heapq.nsmallest(SAMPLE, [(draw(), question.payload) for question in questions])
    header = questions[0].layout.header if questions else None
    return _Played(episode, len(questions), watched.illegal_replies, header, sample)
