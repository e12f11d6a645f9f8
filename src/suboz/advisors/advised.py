"""A user's compile under policy folders. Whatever they decide, the program must link and behave as it did."""

import os
from collections.abc import Collection, Mapping

from suboz.advisors.inline import DefaultInlining
from suboz.advisors.model_policy import ModelPolicy, folders_by_advisor, load_policy
from suboz.advisors.named_calls import NAMING_OPTIONS, Call, answer_by_name
from suboz.advisors.safeguards import new_needs, sensitive_functions, with_callees
from suboz.advisors.table import answer, open_session
from suboz.compiler.channel import INLINE
from suboz.compiler.command import NO_OPTIMISER, Compile, llvm_flags
from suboz.compiler.elf import read_elf
from suboz.compiler.host import Finished, Session, run
from suboz.compiler.ir import read_functions
from suboz.compiler.probe import DEFAULT_FEATURE
from suboz.compiler.process import Guard
from suboz.compiler.remark_file import ONE_LINE_REMARKS
from suboz.errors import SubozError

_UNOPTIMISED_IR = ["-S", "-emit-llvm", *NO_OPTIMISER, "-g0", "-w"]
# A call is named only if LLVM would refuse it. One that cannot return has a threshold of 0 whatever the
# options say, which free instructions keep it from undercutting.
_REFUSE_ALL = llvm_flags(*NAMING_OPTIONS, "-inline-instr-cost=0", "-inline-call-penalty=0")
_NAMING = ["-emit-llvm", "-w", "-Rpass-missed=^inline(-ml)?$", *ONE_LINE_REMARKS, *_REFUSE_ALL]
_PLAIN_OBJECT = "plain.o"
_GROWTH_LIMIT_REMARK = b"module size grew too much"


def compile_with_policy(command: Compile, argv: list[str], folders: list[str], guard: Guard) -> Finished:
    """Run `argv`, which is the command with perhaps more flags, with a policy for each advisor in `folders`.

    Calls into and out of sensitive functions keep LLVM's decisions. The object is then compared with a plain
    compile's, which `guard` runs meanwhile: if it needs any new symbol, LLVM decides more, or everything.
    """
    found = folders_by_advisor(folders)
    # Started first, so that it runs while the models load.
    plain_compile = guard.spawn(command.private_argv(guard.path(_PLAIN_OBJECT))) if INLINE in found else None
    policies = {advisor: load_policy(folder, command.compiler, advisor) for advisor, folder in found.items()}
    if plain_compile is None:
        return _compile(command, argv, policies)
    front_end = run(command.private_argv("-", _UNOPTIMISED_IR))
    if front_end.status != 0:
        return front_end
    ir_text = front_end.stdout.decode(errors="replace")
    functions = read_functions(ir_text)
    kept = with_callees(sensitive_functions(ir_text, functions), functions)
    finished = _compile_keeping(kept, command, argv, policies)
    is_comparable = guard.wait(plain_compile) == 0
    if finished and finished.status == 0 and is_comparable:
        if not (needed := _new_needs(command, guard)):
            return finished
        users = {name for name, function in functions.items() if name in needed or function.calls & needed}
        if users - kept:
            finished = _compile_keeping(kept | with_callees(users, functions), command, argv, policies)
            if finished and finished.status == 0 and not _new_needs(command, guard):
                return finished
    del policies[INLINE]
    return _compile(command, argv, policies)


def _new_needs(command: Compile, guard: Guard) -> set[str]:
    try:
        return new_needs(read_elf(command.output), read_elf(guard.path(_PLAIN_OBJECT)))
    except SubozError as error:
        raise SubozError(
            "only an ELF object can be checked after an inlining policy", fix="unset SUBOZ_POLICY"
        ) from error


def _compile(command: Compile, argv: list[str], policies: Mapping[str, ModelPolicy]) -> Finished:
    features = policies[INLINE].features if INLINE in policies else ()
    with open_session(command, policies, features, argv=argv) as session:
        for question in session:
            answer(session, question, policies)
        return session.finish()


def _compile_keeping(
    kept: Collection[str], command: Compile, argv: list[str], policies: Mapping[str, ModelPolicy]
) -> Finished | None:
    """Compile with LLVM's decision where the caller or the callee is in `kept`; None if that fails.

    A compiler that names its calls cannot also give its own decisions, so two run in step.
    """
    if not kept:
        return _compile(command, argv, policies)
    with (
        open_session(command, policies, {DEFAULT_FEATURE, *policies[INLINE].features}, argv=argv) as session,
        Session(lambda flags: command.private_argv(os.devnull, [*flags, *_NAMING]), [INLINE]) as namer,
    ):

        def decide(call: Call) -> bool:
            question = session.next_question()
            if question is None or question.advisor != INLINE:
                raise _out_of_step()
            is_kept = call.caller.removeprefix("\x01") in kept or call.callee.removeprefix("\x01") in kept
            return bool(answer(session, question, {INLINE: DefaultInlining()} if is_kept else policies))

        answer_by_name(namer, decide)
        named = namer.finish()
        if named.status != 0 or _GROWTH_LIMIT_REMARK in named.stderr:  # past it, LLVM inlines nothing more
            return None
        for question in session:
            if question.advisor == INLINE:
                raise _out_of_step()
            answer(session, question, policies)
        return session.finish()


def _out_of_step() -> SubozError:
    return SubozError("two runs of one compile asked different questions", fix="unset SUBOZ_POLICY")
