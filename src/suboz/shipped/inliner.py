"""The shipped inliner. It inlines all that LLVM would, so code that relies on that still builds and links,
and asks a network about each call that LLVM refuses."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from suboz.compiler.channel import INCLUDE_DEFAULT, INLINE
from suboz.compiler.command import llvm_flags
from suboz.compiler.host import Question, Session
from suboz.compiler.ir_dump import read_dump
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.shipped.call_facts import CallFacts
from suboz.shipped.growth import Growth
from suboz.shipped.scorer import Scorer, load_scorer

# LLVM works out its own decision just before it asks, and names the call if that is "no".
NAMING_REFUSALS = (*llvm_flags(INCLUDE_DEFAULT), "-Rpass-missed=^inline$")
_REFUSAL = re.compile(
    rb"'([^'\n]*)' not inlined into '([^'\n]*)' because (?:too costly[^(\n]*\(cost=(-?\d+))?"
)
_REMARK_TAG = b"[-Rpass-missed=inline]"
_END_OF_COLOUR = b"\x1b[0m"
_SUMMARY = re.compile(rb"\d+ warnings? generated\.\n\Z")
_WARNING = re.compile(rb"^(?![ \d]+\| ).*warning: ", re.MULTILINE)
_LAST_CLANG_THAT_MISPLACES_DEFAULT = 20


@contextmanager
def compiled_with_inliner(
    argv: list[str], clang_major: int, guard: Guard, timeout: float
) -> Iterator[tuple[str, bytes | None]]:
    """Gives the replies, and what the user should see on standard error: None if it must run plainly."""
    is_misplaced = clang_major <= _LAST_CLANG_THAT_MISPLACES_DEFAULT  # a probe costs more than a compile
    default_feature = "callee_basic_block_count" if is_misplaced else "inlining_default"
    with Session(
        lambda flags: [argv[0], *flags, *NAMING_REFUSALS, *argv[1:]], [INLINE], guard=guard, timeout=timeout
    ) as session:
        try:
            replies = answer_refusals(
                session, default_feature, lambda: Adviser(facts_of(guard), load_scorer())
            )
            finished = session.finish()
            yield replies, None if finished.status else without_remarks(finished.stderr)
        except BaseException:
            guard.abandon()
            raise


def answer_refusals(session: Session, default_feature: str, make_adviser: "Callable[[], Adviser]") -> str:
    """Answer all of a session that has NAMING_REFUSALS. Returns the replies."""
    adviser = cache(make_adviser)
    replies = []
    for question in session:
        decision = question[default_feature]
        if not decision:
            printed = session.new_stderr()
            # Earlier remarks are about calls that LLVM settled without asking.
            line = printed.rfind(b"\n", 0, printed.rfind(b"' not inlined into '")) + 1
            refusal = _REFUSAL.search(printed, line)
            if refusal and refusal[3]:
                callee, caller = (name.decode(errors="surrogateescape") for name in refusal.group(1, 2))
                decision = adviser().wants(question, caller, callee, int(refusal[3]))
        elif decision != 1:
            raise SubozError(
                "the compiler does not report its own inlining decision", fix="use clang 19 to 22"
            )
        session.reply(int(decision))
        replies.append("01"[decision])
    return "".join(replies)


def facts_of(guard: Guard) -> CallFacts:
    return CallFacts((read_dump(guard) or b"").decode(errors="surrogateescape"))


class Adviser:
    """The network's verdict on the calls that LLVM refuses in one module."""

    def __init__(self, facts: CallFacts, scorer: Scorer) -> None:
        self._facts, self._scorer, self._growth = facts, scorer, Growth(facts)

    def wants(self, question: Question, caller: str, callee: str, cost: int) -> bool:
        """Ask about each refused call once, in order."""
        facts = self._facts

        def choose() -> bool:
            return (
                facts.is_open(caller, callee)
                and self._scorer.score(question, facts.values(caller, callee)) > 0
                and facts.is_safe(caller, callee)
            )

        return self._growth.decide(caller, callee, cost, question, choose)


def without_remarks(printed: bytes) -> bytes | None:
    """What a plain compile would have printed; None if the optimiser's own warnings lie among the remarks."""
    first = printed.find(_REMARK_TAG)
    if first < 0:
        return printed
    if b"warning: " in printed[first:] and _WARNING.search(printed, first):
        return None
    before = printed[: printed.rfind(b"\n", 0, first) + 1].splitlines(keepends=True)
    while before and b"In file included from " in before[-1] and before[-1].endswith(b":\n"):
        before.pop()
    shown = b"".join(before)
    if shown and printed.startswith(_END_OF_COLOUR, len(shown)):  # it follows the last warning's newline
        shown += _END_OF_COLOUR
    summary = _SUMMARY.search(printed, len(printed) - 100)
    return shown + (summary[0] if summary else b"")
