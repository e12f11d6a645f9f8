"""The three advisors side by side, and a session in which each has a policy."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from suboz.advisors import evict, inline, priority
from suboz.compiler.channel import EVICT, INLINE, PRIORITY
from suboz.compiler.command import Compile
from suboz.compiler.host import Policy, Question, Session
from suboz.compiler.probe import probe


class Advisor(NamedTuple):
    decision: str  # the reply's name in logs and in output_spec.json
    default: Policy
    legal: Callable[[Question, float], float]  # turns any number into a reply that the compiler can take


ADVISOR_TABLE = {
    INLINE: Advisor(inline.DECISION, inline.DefaultInlining(), inline.legal_inlining),
    EVICT: Advisor(evict.DECISION, evict.DefaultEviction(), evict.legal_eviction),
    PRIORITY: Advisor(priority.DECISION, priority.DefaultPriority(), priority.legal_priority),
}


def features_read(policy: Policy | None) -> Collection[str] | None:
    """A policy may name the features that it reads in `features`. None stands for all of them."""
    return getattr(policy, "features", None)


def open_session(
    command: Compile,
    advisors: Collection[str],
    inline_features: Collection[str] | None = None,
    *,
    argv: list[str] | None = None,
) -> Session:
    """Start the command with any set of advisors attached. `argv` is the same command with more flags."""
    abilities = probe(command.compiler)
    for advisor in advisors:
        abilities.require(advisor, command.compiler[-1])
    others = [advisor for advisor in advisors if advisor != INLINE]
    if INLINE in advisors:
        return inline.InlineSession(command, inline_features, argv=argv, others=others, output=command.output)
    start, words = len(command.compiler), argv or command.argv
    return Session(lambda flags: [*words[:start], *flags, *words[start:]], others, output=command.output)


def answer(session: Session, question: Question, policies: Mapping[str, Policy]) -> float:
    """Ask the policy of the question's advisor, make its reply legal, send that and return it."""
    reply = ADVISOR_TABLE[question.advisor].legal(question, policies[question.advisor].decide(question))
    session.reply(reply)
    return reply
