"""Partial rewards: how much each inlining changed the estimated size.

The channel does not show the IR. So the decisions are replayed in a second compile, which prints each
function before and after the inliner works on it. One run of the inliner may inline several calls into a
function; the change is then known only for all of them together, and is shared out.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple, TextIO

from suboz.compiler.channel import replay_inlining
from suboz.compiler.command import Compile, llvm_flags
from suboz.compiler.host import Question
from suboz.compiler.process import Guard
from suboz.compiler.remark_file import ONE_LINE_REMARKS, Remark, read_remarks, remark_flags
from suboz.errors import SubozError
from suboz.estimator.ir import parse_ir
from suboz.estimator.samples import Samples

if TYPE_CHECKING:
    from suboz.estimator.estimate import SizeEstimator

GROWTH_LIMIT_REWARD = 2**31 - 1  # LLVM's, for the inlining that makes the module too large

_KEPT, _DELETED, _STOPPED = "InliningSuccess", "InliningSuccessWithCalleeDeleted", "ForceStop"
# coro-split is the last pass over each function, so it shows a callee as the inliner later finds it.
_DUMPS = llvm_flags("-print-before=inline", "-print-after=inline,coro-split")
# The saved remarks say what happened. Printed among the dumps too, they say in which run of the inliner.
_PRINTED_REMARKS = ["-Rpass=inline-ml", "-Rpass-missed=inline-ml"]
_PRINTED_REMARK = re.compile(r"\[-Rpass(?:-missed)?=inline-ml[],]")
_NAME = re.compile(r'@([\w.$-]+)\(|@"')
_BATCH_CHARACTERS = 4 << 20

REMARK_PASSES = "inline-ml"
# Takes the file for textual IR, the file for the remarks of REMARK_PASSES, and more flags; returns a command.
Recompile = Callable[[str, str, list[str]], list[str]]


class Decision(NamedTuple):
    question: Question
    inline: bool


class _Inlining(NamedTuple):
    step: int | None  # None if it was mandatory, and so not a decision
    callee: str  # its IR
    deletes_callee: bool


class _Change(NamedTuple):
    """What one run of the inliner did to one function."""

    before: str
    after: str
    inlinings: list[_Inlining]


def size_deltas(recompile: Recompile, decisions: Sequence[Decision], estimator: "SizeEstimator") -> list[int]:
    """The `delta_size` of each decision of a compile. Negative means smaller."""
    deltas = [0] * len(decisions)
    if not any(decision.inline for decision in decisions):
        return deltas
    with Guard() as guard:
        _replay(recompile, decisions, guard)
        remarks = list(_with_steps(read_remarks(guard.path("remarks")), decisions))
        with _open_text(guard.path("module")) as module:
            declarations = "".join(line for line in module if line.startswith(("%", "@", "target ")))
        with _open_text(guard.path("stderr")) as dumps:
            for batch in _batches(_changes(dumps, iter(remarks))):
                sizes = _estimate(batch, declarations, estimator)
                for change in batch:
                    for inlining, delta in zip(change.inlinings, _share(change, sizes), strict=True):
                        if inlining.step is not None:
                            deltas[inlining.step] = delta
    if any(remark.name == _STOPPED for _, remark in remarks):
        step, last = [(step, remark) for step, remark in remarks if remark.name in (_KEPT, _DELETED)][-1]
        if step is not None and last.name == _KEPT:
            deltas[step] = GROWTH_LIMIT_REWARD
    return deltas


def _open_text(path: str) -> TextIO:
    return open(path, encoding="utf-8", errors="surrogateescape", newline="\n")


def recompiling(command: Compile) -> Recompile:
    def recompile(module: str, remarks: str, flags: list[str]) -> list[str]:
        own = ["-S", "-emit-llvm", "-g0", "-w", "-fdiagnostics-show-option", *ONE_LINE_REMARKS]
        argv = command.private_argv(module, [*own, *_PRINTED_REMARKS, *remark_flags(REMARK_PASSES, remarks)])
        return [
            argv[0],
            *flags,
            *argv[1:],
        ]  # as in the traced compile, the user's growth limit overrides ours

    return recompile


def _replay(recompile: Recompile, decisions: Sequence[Decision], guard: Guard) -> None:
    replies = "".join("01"[decision.inline] for decision in decisions)
    flags = [*llvm_flags(*replay_inlining(guard.path("replay"), replies)), *_DUMPS, *_PRINTED_REMARKS]
    argv = recompile(guard.path("module"), guard.path("remarks"), flags)
    if guard.wait(guard.spawn(argv)) != 0:
        raise _cannot_replay("the compiler failed")


def _cannot_replay(problem: str) -> SubozError:
    return SubozError(
        f"cannot replay the compile to estimate sizes: {problem}",
        fix="check that TMPDIR has free space and that the sources are not changing, or use --reward final",
    )


def _with_steps(
    remarks: Iterable[Remark], decisions: Sequence[Decision]
) -> Iterator[tuple[int | None, Remark]]:
    """Each remark, cut down to its callee, with the number of the decision that it reports, if any."""
    step = 0
    for remark in remarks:
        is_decision = step < len(decisions) and _reports(remark, decisions[step])
        callee = remark.arguments.get("Callee", "").removeprefix("\x01")
        yield step if is_decision else None, remark._replace(arguments={"Callee": callee})
        step += is_decision
    if step < len(decisions):
        raise _cannot_replay(f"it did not ask question {step} again")


def _reports(remark: Remark, decision: Decision) -> bool:
    """A mandatory inlining has a remark too, but that repeats the features of the decision before it."""
    question, arguments = decision.question, remark.arguments
    return arguments.get("ShouldInline") == ("true" if decision.inline else "false") and all(
        int(arguments[name]) == question[name] for name in question if name in arguments
    )


def _changes(dumps: Iterator[str], remarks: Iterator[tuple[int | None, Remark]]) -> Iterator[_Change]:
    latest: dict[str, str] = {}  # each function's IR, as last printed
    inlinings: defaultdict[str, list[_Inlining]] = defaultdict(list)  # by caller, in the current run
    for line in dumps:
        if line.startswith("define "):
            name, text = _function_name(line), line + "".join(iter(dumps.__next__, "}\n")) + "}\n"
            if name in inlinings:
                yield _Change(latest[name], text, inlinings.pop(name))
            latest[name] = text
        elif _PRINTED_REMARK.search(line):
            step, remark = next(remarks)
            if remark.name in (_KEPT, _DELETED):
                callee, is_deleted = remark.arguments["Callee"], remark.name == _DELETED
                if is_deleted:  # in a recursive group, what it took in during this run moves on with it
                    inlinings[remark.function] += inlinings.pop(callee, [])
                inlinings[remark.function].append(_Inlining(step, latest[callee], is_deleted))
    if inlinings or list(remarks):
        raise _cannot_replay("the compiler did not print every function that it changed")


def _function_name(first_line: str) -> str:
    if (found := _NAME.search(first_line)) and found[1]:
        return found[1]
    return parse_ir(first_line + "unreachable\n}").functions[0].name  # it has quotes and escapes


def _texts(change: _Change) -> list[str]:
    return [change.before, change.after, *(inlining.callee for inlining in change.inlinings)]


def _batches(changes: Iterable[_Change]) -> Iterator[list[_Change]]:
    batch, size = [], 0
    for change in changes:
        batch.append(change)
        size += len(change.before) + len(change.after)
        if size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _estimate(changes: Iterable[_Change], declarations: str, estimator: "SizeEstimator") -> dict[str, int]:
    """The size of each version of a function, by its IR."""
    texts = list(dict.fromkeys(text for change in changes for text in _texts(change)))
    samples = Samples.of(parse_ir("".join([declarations, *texts]), "the inliner's IR"))
    return dict(zip(texts, estimator.estimate(samples).tolist(), strict=True))


def _share(change: _Change, sizes: dict[str, int]) -> list[int]:
    """Each inlining adds a copy of its callee. The rest, mostly the calls removed, is split evenly."""
    callees = [sizes[inlining.callee] for inlining in change.inlinings]
    growth = sizes[change.after] - sizes[change.before]
    rest = (growth - sum(callees)) / len(callees)
    # Rounding the running total keeps the sum exact.
    ends = [round(end) for end in accumulate((callee + rest for callee in callees), initial=0.0)]
    return [
        end - start - callee * inlining.deletes_callee
        for (start, end), callee, inlining in zip(pairwise(ends), callees, change.inlinings, strict=True)
    ]
