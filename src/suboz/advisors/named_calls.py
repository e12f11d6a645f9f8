"""Caller and callee names for each inlining question, known before the reply.

Questions carry no names. But LLVM works out its own decision just before it asks, and prints a remark
when that is "no". With a threshold that nothing meets it is "no", so the question has a remark.
The price is LLVM's real decision, which `Call.is_cheap` only approximates.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from suboz.compiler.channel import INCLUDE_DEFAULT, NEVER_INLINE
from suboz.compiler.host import Session
from suboz.errors import SubozError

NAMING_OPTIONS = (INCLUDE_DEFAULT, *NEVER_INLINE)
UNNAMED = ""
REMARK_FILTER = "^inline$"
LAST_CALL_BONUS = 15000  # what LLVM takes off the cost of the only call to a local function
_MINSIZE_THRESHOLD = 5
_NEVER = 1 << 20

_REMARK = re.compile(
    rb"'([^'\n]*)' not inlined into '([^'\n]*)' because [^(\n]*\(cost=(?:(-?\d+), threshold=(-)?)?"
)


class Call(NamedTuple):
    caller: str
    callee: str
    ordinal: int  # how many questions about the same pair came before
    cost: int  # LLVM's estimate of what inlining adds: 5 an instruction
    is_cheap: bool  # what LLVM nearly always decides at -Oz


def answer_by_name(
    session: Session, decide: Callable[[Call], bool], default_feature: str = ""
) -> list[tuple[Call, bool]]:
    """Answer all of a session that has NAMING_OPTIONS and prints the missed remarks in REMARK_FILTER.

    Where `default_feature` shows that LLVM still says yes, there is no remark, and the names are UNNAMED.
    """
    answered = []
    seen: Counter[tuple[bytes, bytes]] = Counter()
    for question in session:
        printed = session.new_stderr()
        # Earlier remarks are about calls that LLVM settled without asking.
        remark = _REMARK.search(printed, printed.rfind(b"\n", 0, printed.rfind(b" not inlined into ")) + 1)
        if default_feature and question[default_feature]:
            callee, caller, cost, may_grow = b"", b"", b"-1", b"-"
        elif remark:
            callee, caller, cost, may_grow = remark.groups()  # our negative threshold, or else 0
        else:
            raise SubozError("the compiler did not name a call that it asked about", fix="use clang 17 to 22")
        call = Call(
            caller.decode(errors="surrogateescape"),
            callee.decode(errors="surrogateescape"),
            seen[caller, callee],
            int(cost) if cost else _NEVER,
            bool(may_grow) and int(cost) < _MINSIZE_THRESHOLD,
        )
        seen[caller, callee] += 1
        decision = decide(call)
        session.reply(int(decision))
        answered.append((call, decision))
    return answered
