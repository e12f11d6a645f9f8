"""Development mode on stock clang: run one compile and write the training log that LLVM would."""

import os
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from suboz.advisors.model_policy import Folder, ModelPolicy, folders_by_advisor, load_policy
from suboz.advisors.table import ADVISOR_TABLE, answer, features_read, open_session
from suboz.compiler.channel import INLINE
from suboz.compiler.command import Compile, Declined, classify
from suboz.compiler.host import Finished, Policy, Question
from suboz.compiler.probe import DEFAULT_FEATURE, probe
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.logs.stream import Header
from suboz.logs.writer import Logger
from suboz.tensors import TensorSpec
from suboz.train.trace_deltas import Decision, recompiling, size_deltas
from suboz.train.trace_rewards import MEASURES, final_rewards, measuring_flags

REWARDS = ("none", "final", "partial")
_DELTA_SIZE = TensorSpec("delta_size", "int64_t", [1])
_ALLOCATION_REWARD = TensorSpec("reward", "float", [1])
_DEFAULT_SPEC = TensorSpec(DEFAULT_FEATURE, "int64_t", [1])


@dataclass(frozen=True)
class TraceSettings:
    advisor: str | None = None  # the one to log; by default the first policy's, or else the inliner
    policies: Sequence[Folder] = ()  # at most one for each advisor
    reward: str = "final"
    measure: str = "size"  # of a final reward
    relative: bool = False  # subtract the plain compile's measure from a final reward
    estimator: Folder | None = None  # of partial rewards; by default the shipped one
    feed_prefix: str | None = None
    output_spec: Folder | None = None  # overrides the output_spec.json of the only policy
    format: str = "stream"


class TraceResult(NamedTuple):
    finished: Finished  # the compile's; no log is written if it failed
    advisor: str
    steps: int = 0
    replaced: int = 0  # the model's replies that were not legal
    total_reward: float | None = None


def trace(
    argv: Sequence[str], log: str | os.PathLike[str], settings: TraceSettings | None = None
) -> TraceResult:
    """Run the compile `argv`, which writes its object as usual, and log one advisor's decisions."""
    settings = settings or TraceSettings()
    with Guard() as scratch, open(scratch.path("steps"), "w+b") as spool:
        command = _parse_command(argv, scratch)
        advisor, models = _load_models(command, settings)
        _check(command, os.fspath(log), advisor, settings)
        estimator = None
        if settings.reward == "partial":
            from suboz.estimator.estimate import SizeEstimator  # loads LiteRT, which is slow

            estimator = SizeEstimator(settings.estimator)
        episode = _Episode(advisor, models, spool, keep_decisions=estimator is not None)
        finished = episode.run(command, measuring_flags(settings.measure, scratch))
        if finished.status != 0:
            return TraceResult(finished, advisor)
        rewards: Sequence[float] = ()
        if estimator:
            rewards = size_deltas(recompiling(command), episode.decisions, estimator)
        elif settings.reward == "final":
            rewards = final_rewards(command, episode.contexts, settings.measure, settings.relative, scratch)
        total = _write_log(log, episode, rewards, settings)
    return TraceResult(finished, advisor, episode.steps.total(), episode.replaced, total)


class _Episode:
    """The steps of one compile. Rewards come only after it, so until then the steps wait in a file."""

    def __init__(
        self, advisor: str, models: Mapping[str, ModelPolicy], spool: BinaryIO, keep_decisions: bool
    ) -> None:
        self.advisor = advisor
        self.contexts: list[str] = []
        self.steps: Counter[int] = Counter()  # by index in `contexts`
        self.columns: list[TensorSpec] = []
        self.decisions: list[Decision] = []
        self.replaced = 0
        self._model = models.get(advisor)
        self._policies: dict[str, Policy] = {advisor: ADVISOR_TABLE[advisor].default, **models}
        self._spool = spool
        self._keep_decisions = keep_decisions

    def run(self, command: Compile, flags: list[str]) -> Finished:
        probed = probe(command.compiler).require(self.advisor, command.compiler[-1])
        assert probed.advice
        pack = struct.Struct("=" + probed.advice.struct_format).pack
        features = None if self.advisor == INLINE else features_read(self._policies.get(INLINE))
        with open_session(command, self._policies, features, argv=command.with_flags(flags)) as session:
            for question in session:
                reply = answer(session, question, self._policies)
                if question.advisor == self.advisor:
                    self.steps[len(session.contexts(self.advisor)) - 1] += 1
                    self._record(question, reply, pack(reply))
            self.contexts = session.contexts(self.advisor) or [""] * (self.advisor == INLINE)
            self._name_columns(session.headers().get(self.advisor, probed))
            return session.finish()

    def _record(self, question: Question, reply: float, packed_reply: bytes) -> None:
        # The channel sends the inliner's default as its last feature. Logs have it after the extra outputs.
        end = len(question.payload) - _DEFAULT_SPEC.nbytes * (self.advisor == INLINE)
        extras = []
        if self._model:
            extras = [values.tobytes() for values in self._model.results[1:]]
            self.replaced += self.advisor != INLINE and self._model.results[0].item() != reply
        try:
            self._spool.write(
                b"".join([question.payload[:end], *extras, question.payload[end:], packed_reply])
            )
        except OSError as error:
            raise SubozError(
                f"cannot keep the steps in a scratch file: {error.strerror}",
                fix="set TMPDIR to a folder with free space",
            ) from error
        if self._keep_decisions:
            self.decisions.append(Decision(question, bool(reply)))

    def _name_columns(self, header: Header) -> None:
        assert header.advice
        self.columns = [spec for spec in header.features if spec != _DEFAULT_SPEC]
        self.columns += self._model.extra_specs if self._model else ()
        self.columns += [_DEFAULT_SPEC, header.advice] if self.advisor == INLINE else [header.advice]

    def rows(self) -> Iterator[bytes]:
        size = sum(spec.nbytes for spec in self.columns)
        self._spool.seek(0)
        return iter(lambda: self._spool.read(size), b"")


def _write_log(
    log: str | os.PathLike[str], episode: _Episode, rewards: Sequence[float], settings: TraceSettings
) -> float | None:
    """`rewards` has one for each step if they are partial, else one for each context. Returns their total."""
    score = _DELTA_SIZE if episode.advisor == INLINE else _ALLOCATION_REWARD
    has_reward, is_partial = settings.reward != "none", settings.reward == "partial"
    rows = episode.rows()
    with Logger(log, episode.columns, score if has_reward else None, format=settings.format) as logger:
        for index, context in enumerate(episode.contexts):
            logger.switch_context(context)
            for step in range(episode.steps[index]):
                logger.log_step(next(rows), rewards[step] if is_partial else None)
            if settings.reward == "final":
                logger.log_final_reward(rewards[index])
    if not has_reward:
        return None
    return sum(rewards) if is_partial else sum(rewards[index] for index in episode.steps)


def _parse_command(argv: Sequence[str], scratch: Guard) -> Compile:
    fix = "give one compile of one C, C++ or IR file, such as: clang -Oz -c main.c"
    if not argv:
        raise SubozError("there is no command to trace", fix)
    # A reward needs the object even if the user does not.
    words = [
        scratch.path("discarded.o") if (flag, word) == ("-o", os.devnull) else word
        for flag, word in zip(["", *argv], argv, strict=False)
    ]
    command = classify(words)
    if not isinstance(command, Compile):
        reason = command.reason if isinstance(command, Declined) and "-c" in words else "it has no -c"
        raise SubozError(f"cannot trace this command: {reason}", fix)
    return command


def _load_models(command: Compile, settings: TraceSettings) -> tuple[str, dict[str, ModelPolicy]]:
    if settings.advisor not in (None, *ADVISOR_TABLE):
        raise SubozError(
            f"there is no advisor {settings.advisor!r}", f"use one of {', '.join(ADVISOR_TABLE)}"
        )
    if settings.output_spec is None:
        folders = folders_by_advisor(settings.policies)
    elif len(settings.policies) == 1:
        folders = {settings.advisor or INLINE: settings.policies[0]}
    else:
        raise SubozError("an output spec override needs exactly one policy", fix="give one --policy")
    models = {
        advisor: load_policy(
            folder,
            command.compiler,
            advisor,
            feed_prefix=settings.feed_prefix,
            output_spec=settings.output_spec,
        )
        for advisor, folder in folders.items()
    }
    return settings.advisor or next(iter(models), INLINE), models


def _check(command: Compile, log: str, advisor: str, settings: TraceSettings) -> None:
    """Refuse, before compiling, whatever could not give the log that was asked for."""
    is_inliner, reward = advisor == INLINE, settings.reward
    is_spills = settings.measure == "spills"
    named = {os.path.realpath(path) for path in (command.source, command.output)}
    faults = [
        (reward not in REWARDS, f"there is no reward {reward!r}", f"use one of {', '.join(REWARDS)}"),
        (
            settings.measure not in MEASURES,
            f"there is no measure {settings.measure!r}",
            f"use one of {', '.join(MEASURES)}",
        ),
        (command.level == "-O0", "at -O0 clang asks no advisor", "add -Oz, -Os or -O2"),
        (
            os.path.realpath(log) in named,
            f"the log {log} would replace the compile's source or object",
            "name another file with -o, before the command",
        ),
        (
            os.path.exists(log) and not os.path.isfile(log),
            f"the log {log} is not a regular file",
            "name a file with -o, before the command",
        ),
        (
            reward == "partial" and not is_inliner,
            f"the {advisor} advisor has no partial reward",
            "use --reward final",
        ),
        (
            reward != "final" and (is_spills or settings.relative),
            "--measure and --relative apply only to a final reward",
            "use --reward final",
        ),
        (
            reward != "partial" and settings.estimator is not None,
            "--estimator applies only to partial rewards",
            "use --reward partial",
        ),
        (is_spills and is_inliner, "spills are a reward for register allocation", "use --measure size"),
        (
            is_spills and command.has("-fsave-optimization-record", "-foptimization-record-"),
            "measuring spills needs the compile's one optimisation record",
            "drop -fsave-optimization-record and -foptimization-record-* from the command",
        ),
        (
            bool(command.lto) and (reward == "final" or not is_inliner),
            "with -flto the compile allocates no registers and writes no machine code to measure",
            "drop -flto, or trace the inliner with --reward partial or none",
        ),
    ]
    for is_present, cause, fix in faults:
        if is_present:
            raise SubozError(cause, fix)
