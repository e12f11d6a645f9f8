"""Final rewards, measured on what a compile produced. Lower is better."""

from collections.abc import Sequence

from suboz.advisors.allocation_cost import read_spill_costs, spill_cost_flags
from suboz.compiler.command import Compile
from suboz.compiler.elf import read_elf
from suboz.compiler.host import run
from suboz.compiler.process import Guard
from suboz.errors import SubozError

MEASURES = ("size", "spills")
_REMARKS = "regalloc.yaml"


def measuring_flags(measure: str, scratch: Guard) -> list[str]:
    """Flags that a compile needs for `measure`. They do not change its object."""
    return spill_cost_flags(scratch.path(_REMARKS)) if measure == "spills" else []


def final_rewards(
    command: Compile, contexts: Sequence[str], measure: str, relative: bool, scratch: Guard
) -> list[float]:
    """One reward for each context: a function, or "" for the whole object."""
    rewards = _measure(command.output, contexts, measure, scratch)
    if not relative:
        return rewards
    output = scratch.path("plain.o")
    plain = run(command.private_argv(output, measuring_flags(measure, scratch)))
    if plain.status != 0:
        raise SubozError("the plain compile, which is the baseline, fails", fix="drop --relative")
    baselines = _measure(output, contexts, measure, scratch)
    return [reward - baseline for reward, baseline in zip(rewards, baselines, strict=True)]


def _measure(output: str, contexts: Sequence[str], measure: str, scratch: Guard) -> list[float]:
    if measure == "spills":
        values = read_spill_costs(scratch.path(_REMARKS))
    else:
        try:
            elf = read_elf(output)
        except SubozError as error:
            raise SubozError(error.cause, fix="sizes need an ELF target; use another reward") from error
        values = {**elf.function_sizes(), "": elf.stored_size()}
    # In IR, a name given with `asm` starts with a byte that only says not to mangle it.
    return [values.get(context.removeprefix("\x01"), 0) for context in contexts]
