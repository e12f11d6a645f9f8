"""The inlining decision. Any non-zero reply inlines; LLVM asks only where inlining is legal."""

import os
from collections.abc import Collection, Sequence

from suboz.compiler.channel import INCLUDE_DEFAULT, INLINE
from suboz.compiler.command import Compile, llvm_flags
from suboz.compiler.host import DEFAULT_TIMEOUT, Layout, Question, Session
from suboz.compiler.probe import DEFAULT_FEATURE, probe
from suboz.compiler.process import Guard
from suboz.errors import SubozError

DECISION = "inlining_decision"


class DefaultInlining:
    """LLVM's own heuristic, as a policy."""

    features = (DEFAULT_FEATURE,)

    def decide(self, question: Question) -> int:
        return int(question[DEFAULT_FEATURE])


def legal_inlining(question: Question, reply: float) -> int:
    return int(reply != 0)


class InlineSession(Session):
    """A session whose inlining questions hold right values on every clang.

    Some versions write the default decision over another feature. If `features`, the names that will be
    read (None for all), includes both, a second compiler gets the same replies and supplies the lost value.

    It runs `argv` (by default the command as given), to which it adds its flags after the compiler's name.
    If `argv` writes the command's own object, name that as `output`.
    """

    def __init__(
        self,
        command: Compile,
        features: Collection[str] | None = None,
        *,
        argv: list[str] | None = None,
        others: Sequence[str] = (),
        cwd: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        guard: Guard | None = None,
        output: str | None = None,
    ) -> None:
        abilities = probe(command.compiler)
        abilities.require(INLINE, command.compiler[-1])
        wants_default = features is None or DEFAULT_FEATURE in features
        if wants_default and not abilities.default_feature:
            raise SubozError(
                f"{command.compiler[-1]} does not report its own inlining decision", fix="use clang 17 to 22"
            )
        is_misplaced = wants_default and abilities.default_feature != DEFAULT_FEATURE
        self._overwritten = abilities.default_feature if is_misplaced else ""
        self._twin: Session | None = None
        self._aliased: Layout | None = None
        self._asked_twin = False
        start, words = len(command.compiler), argv or command.argv
        extra = llvm_flags(INCLUDE_DEFAULT) if wants_default else []
        super().__init__(
            lambda flags: [*words[:start], *flags, *extra, *words[start:]],
            [INLINE, *others],
            cwd=cwd,
            timeout=timeout,
            guard=guard,
            output=output if argv or guard else command.output,
        )
        if self._overwritten and (features is None or self._overwritten in features):
            try:
                self._twin = Session(
                    lambda flags: command.private_argv(os.devnull, [*flags, "-emit-llvm"]),
                    [INLINE],
                    cwd=cwd,
                    timeout=timeout,
                )
            except BaseException:
                self.close()
                raise

    def next_question(self) -> Question | None:
        question = super().next_question()
        if question is None or question.advisor != INLINE or not self._overwritten:
            return question
        if self._twin:
            intact = self._twin.next_question()
            if intact is None:
                raise SubozError(
                    "two runs of one compile asked different questions", fix="use clang 21 or later"
                )
            self._asked_twin = True
            question.payload = intact.payload + question.raw(self._overwritten)
        else:
            if self._aliased is None:
                self._aliased = Layout(question.layout.header)
                self._aliased.fields[DEFAULT_FEATURE] = self._aliased.fields.pop(self._overwritten)
            question.layout = self._aliased
        return question

    def reply(self, value: float) -> None:
        super().reply(value)
        if self._twin and self._asked_twin:
            self._twin.reply(value)
            self._asked_twin = False

    def close(self) -> None:
        if self._twin:
            self._twin.close()
        super().close()
