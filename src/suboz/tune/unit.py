"""A unit of tuning, one compile or one LTO link, and compiling it under a set of choices.

Everything here runs in a worker.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from suboz.advisors.inline import DefaultInlining, InlineSession
from suboz.advisors.named_calls import NAMING_OPTIONS, REMARK_FILTER, Call, answer_by_name
from suboz.compiler.binary import parse_binary
from suboz.compiler.channel import INLINE, channel_options
from suboz.compiler.command import Compile, classify, linker_flags, llvm_flags
from suboz.compiler.host import CompilerTimeoutError, Session
from suboz.compiler.ir_dump import DUMP_OPTION, dump_options
from suboz.compiler.link import PrivateLink
from suboz.compiler.passes import Run, Schedule, numbers_of, read_schedule
from suboz.compiler.probe import probe
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.tune.checksum import checksum
from suboz.tune.flags import OBJECT_NAME, allocation_for, flags_for, generated_objects
from suboz.tune.objects import Pieces, read_pieces
from suboz.tune.plan import COMPILE, FULL_LTO, THIN_LTO, Entry
from suboz.tune.table import ALL_OPTIONS, ALLOCATION, SETTINGS, SKIPPABLE, WASM, family_of
from suboz.workers import client_time

# What the search has chosen for a unit. The keys are
#   (OPTION, group): name            (SETTING, function, group): name     (SKIP, function, pass, run): True
#   (CALLEE, function): inline it?   (CALL, caller, callee, ordinal): inline it?
OPTION, SETTING, SKIP, CALLEE, CALL = "option", "setting", "skip", "callee", "call"
Choices = dict[tuple[Any, ...], Any]

SECTION_FLAGS = ("-ffunction-sections", "-fdata-sections")
IMAGE_NAME = "image"
_RENUMBERING_TRIES = 4
_SKIPPABLE_NAMES = sorted({name for name, _ in SKIPPABLE})


@cache
def _llvm_options(compiler: str) -> frozenset[str]:
    return probe([compiler]).options


@dataclass(frozen=True)
class Unit:
    index: int
    kind: str
    key: str
    label: str
    cwd: str
    compiler: str
    target: str  # the triple
    default_feature: str
    flags: tuple[str, ...] = ()  # of a compile; for an LTO link, its own and all LTO compiles', only to heed
    bitcode: str = ""
    plain_object: str = ""
    link: PrivateLink | None = None  # of an LTO link

    @property
    def is_wasm(self) -> bool:
        return family_of(self.target) == WASM

    @property
    def has_sections(self) -> bool:
        """Whether the user's own flags give each function and datum a section, as trials do."""
        return (
            self.kind != COMPILE
            or self.is_wasm
            or all(
                [word for word in self.flags if word in (flag, "-fno-" + flag[2:])][-1:] == [flag]
                for flag in SECTION_FLAGS
            )
        )

    @property
    def llvm_options(self) -> frozenset[str]:
        return _llvm_options(self.compiler)

    @property
    def can_skip_passes(self) -> bool:
        """ThinLTO's threads share the counter that numbers the passes."""
        return self.kind != THIN_LTO and "opt-bisect" in self.llvm_options

    def argv(self, guard: Guard, extra: list[str]) -> list[str]:
        if self.link:
            return self.link.argv(guard, guard.path(IMAGE_NAME), {}, extra)
        quiet = [
            "-Qunused-arguments",
            "-Wno-override-module",
            "-fno-caret-diagnostics",
            "-fno-color-diagnostics",
        ]
        words = [*self.flags, *quiet, *extra, "-c", "-o", guard.path(OBJECT_NAME), "-x", "ir", self.bitcode]
        return [self.compiler, *words]


class Request(NamedTuple):
    unit: Unit
    choices: Choices
    deadline: float  # by time.time()
    skips: tuple[int, ...] = ()  # the best guess at the numbers of the runs that `choices` skips
    renumber: bool = False  # check that guess against LLVM's log, and correct it
    keep: bool = False  # return all that a plan needs, and not just sizes
    as_given: bool = False  # use the user's section flags
    limit: float = math.inf  # seconds for one run of the compiler, past which it counts as hung


@dataclass
class Trial:
    pieces: Pieces
    seconds: float  # of one run of the compiler
    warnings: int
    entry: Entry
    calls: list[tuple[Call, bool]] = field(default_factory=list)
    schedule: Schedule | None = None
    output: bytes = b""  # the object, or an LTO link's image


class TrialError(SubozError):
    """The compiler failed under these choices."""


class UnsettledError(TrialError):
    """Skipping these passes keeps changing their own numbers."""


def time_left(deadline: float, limit: float = math.inf) -> float:
    left = deadline - client_time()
    if left <= 0:
        raise CompilerTimeoutError("the budget ran out", fix="raise --budget")
    return min(left, limit)


def skipped_runs(choices: Choices) -> list[Run]:
    return [key[1:] for key in choices if key[0] == SKIP]


def backend_choices(choices: Choices) -> Choices:
    """Those that optimised IR does not hold already, but for skips."""
    return {
        key: name
        for key, name in choices.items()
        if key[0] == OPTION or (key[0] == SETTING and key[2] == ALLOCATION)
    }


def try_choices(request: Request) -> Trial:
    choices = request.choices

    def decide(call: Call) -> bool:
        decision: bool | None = choices.get((CALL, *call[:3]))
        return choices.get((CALLEE, call.callee), call.is_cheap) if decision is None else decision

    entry = Entry(request.unit.kind, request.unit.key, request.unit.label)
    entry.options = sorted(name for key, name in choices.items() if key[0] == OPTION)
    entry.settings = sorted((key[1], name) for key, name in choices.items() if key[0] == SETTING)
    entry.skips = list(request.skips)
    runs = skipped_runs(choices)
    for _ in range(_RENUMBERING_TRIES):
        trial = _compile(request, entry, decide)
        if trial.schedule is None or (numbers := numbers_of(runs, trial.schedule)) == entry.skips:
            return (
                trial if request.keep else Trial(trial.pieces, trial.seconds, trial.warnings, Entry("", ""))
            )
        entry.skips = numbers
    raise UnsettledError("the numbers of LLVM's passes did not settle", fix="skip fewer passes")


def try_entry(request: Request, entry: Entry) -> tuple[Trial, Choices]:
    """Compile as a plan's entry says, and work out the choices, by name, that amount to the same."""
    decisions = iter(entry.decisions)
    trial = _compile(
        request._replace(renumber=request.renumber or bool(entry.skips)),
        entry,
        lambda _: next(decisions, "") == "1",
    )
    choices = named_choices(entry)
    skipped = set(entry.skips)
    choices |= {
        (SKIP, *run): True for run, numbers in (trial.schedule or {}).items() if numbers[0] in skipped
    }
    return trial, frozen(choices, trial)


def named_choices(entry: Entry) -> Choices:
    choices: Choices = {(OPTION, ALL_OPTIONS[name].group): name for name in entry.options}
    choices |= {(SETTING, function, SETTINGS[name].group): name for function, name in entry.settings}
    return choices


def frozen(choices: Choices, trial: Trial) -> Choices:
    """`choices` with every decision of `trial` fixed, so that a later change has only local effects."""
    others = {key: value for key, value in choices.items() if key[0] != CALL}
    return others | {(CALL, *call[:3]): decision for call, decision in trial.calls}


def as_llvm_decides(unit: Unit, timeout: float) -> tuple[str, str]:
    """What LLVM's own heuristic answers in a compile, and the optimised IR that results."""
    with Guard() as guard:
        command = classify(unit.argv(guard, []))
        assert isinstance(command, Compile)
        argv, policy, decisions = [*command.argv, "-S", "-emit-llvm"], DefaultInlining(), []
        with InlineSession(
            command, policy.features, argv=argv, cwd=unit.cwd, timeout=timeout, guard=guard
        ) as session:
            for question in session:
                decisions.append(policy.decide(question))
                session.reply(decisions[-1])
            if session.finish().status:
                raise TrialError(f"{unit.label} does not compile from bitcode", fix="none is needed")
            return "".join(map(str, decisions)), guard.read(OBJECT_NAME).decode(errors="surrogateescape")


def _compile(request: Request, entry: Entry, decide: Callable[[Call], bool]) -> Trial:
    unit, started = request.unit, time.monotonic()
    timeout = time_left(request.deadline, request.limit)
    with Guard() as guard, allocation_for(entry, guard) as allocation:
        options, extra = list(allocation.options), list[str]()
        if unit.kind != THIN_LTO:
            options += [*channel_options(INLINE, guard.path(INLINE)), *NAMING_OPTIONS]
        if request.keep and DUMP_OPTION in unit.llvm_options:
            options += dump_options(guard)
        if unit.kind == COMPILE:
            extra += [f"-Rpass-missed={REMARK_FILTER}", "-fstack-size-section"]
            extra += [] if request.as_given else SECTION_FLAGS
        else:
            extra += linker_flags(*llvm_flags("-stack-size-section"))
            options += [f"-pass-remarks-missed={REMARK_FILTER}"] * (unit.kind == FULL_LTO)
        argv = unit.argv(guard, [*extra, *flags_for(entry, options, guard, request.renumber)])
        if unit.link:  # lld prints remarks on standard output
            argv = ["/bin/sh", "-c", 'exec "$@" >&2', "sh", *argv]
        with Session(lambda _: argv, [INLINE], cwd=unit.cwd, timeout=timeout, guard=guard) as session:
            calls = answer_by_name(session, decide, unit.default_feature)
            finished = session.finish()
            if finished.status:
                errors = [
                    line for line in finished.stderr.splitlines() if b"error" in line.partition(b"'")[0]
                ]
                cause = (errors or [b"status %d" % finished.status])[0].decode(errors="replace")
                raise TrialError(f"{unit.label} does not build under suboz: {cause}", fix="none is needed")
            generated = generated_objects(guard)
            output = guard.read(IMAGE_NAME) if unit.link else generated[0]
            objects = [parse_binary(data, unit.label) for data in generated]
            entry.code = checksum(objects, guard)
    entry.decisions = "".join(["01"[decision] for _, decision in calls])
    pieces = read_pieces(objects, unit.index, is_lto=unit.kind != COMPILE)
    schedule = read_schedule(finished.stderr, _SKIPPABLE_NAMES) if request.renumber else None
    warnings = finished.stderr.count(b"warning: ")
    return Trial(pieces, time.monotonic() - started, warnings, entry, calls, schedule, output)
