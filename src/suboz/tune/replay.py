"""Replaying a plan entry in the user's build.

The entry counts only if the machine code that comes out is exactly the code that was tuned and checked.
So a stale entry costs one wasted compile, and can never give wrong code.
"""

from suboz.compiler.banner import read_banner
from suboz.compiler.binary import parse_binary, read_binary
from suboz.compiler.channel import replay_inlining
from suboz.compiler.command import Command, linker_flags, llvm_flags
from suboz.compiler.ir_dump import dump_options
from suboz.compiler.process import Guard
from suboz.compiler.triple import lacks_system
from suboz.tune.checksum import checksum, covers_sections
from suboz.tune.flags import allocation_for, flags_for, generated_objects, llvm_options
from suboz.tune.plan import COMPILE, THIN_LTO, Entry
from suboz.tune.table import (
    ALLOCATIONS,
    CODE_GENERATOR_OPTIONS,
    PLAIN,
    WITHDRAWN,
    family_of,
    is_withdrawn,
)

# Choices made for other code could send the compiler into a loop. CPU time ignores the machine's load.
COMPILE_CPU_SECONDS, _LINK_CPU_SECONDS = 60, 600
# ThinLTO's modules each look for every function, and say which they lack.
_NOISE = b"Function in CSV file at line "


def replay(command: Command, entry: Entry, extra: list[str]) -> tuple[bytes, bytes] | None:
    """Run `command` as `entry` says. Return its output and errors, or None if it must run again plainly."""
    # Finding the target can take a run of the compiler.
    if WITHDRAWN.keys() & entry.options and is_withdrawn(entry.options, family_of(target_of(command))):
        return None
    cpu_seconds = COMPILE_CPU_SECONDS if entry.kind == COMPILE else _LINK_CPU_SECONDS
    cpu_seconds += (len(entry.decisions) + len(entry.settings)) // 10
    with Guard(unfinished=(command.output,)) as guard, allocation_for(entry, guard) as allocation:
        options = list(allocation.options)
        if entry.kind != THIN_LTO and PLAIN not in entry.options:
            options += replay_inlining(guard.path("inline"), entry.decisions)
        options += dump_options(guard) if covers_sections(entry.code) else []
        printed = _run(command, [*extra, *flags_for(entry, options, guard)], guard, cpu_seconds)
        if printed is None or not _is_tuned(command, entry, guard):
            guard.abandon()
            return None
        return printed


def salvage(command: Command, stale: Entry, extra: list[str]) -> tuple[bytes, bytes] | None:
    """Run an LTO link with LLVM's own optimiser, and the code generator's choices from a stale entry.

    Those suit any program. But they may deepen the stack, which on bare metal only a tune can check.
    """
    entry = Entry(stale.kind, stale.key)
    entry.options = [name for name in stale.options if name in CODE_GENERATOR_OPTIONS or name in ALLOCATIONS]
    entry.settings = stale.settings
    if not entry.options or lacks_system(target_of(command), command.words):
        return None
    with Guard(unfinished=(command.output,)) as guard, allocation_for(entry, guard) as allocation:
        flags = linker_flags(*llvm_flags(*allocation.options, *llvm_options(entry)))
        printed = _run(command, [*extra, *flags], guard, _LINK_CPU_SECONDS)
        if printed is None:
            guard.abandon()
        return printed


def target_of(command: Command) -> str:
    return command.given_target or read_banner(command.compiler[-1]).target


def _run(command: Command, flags: list[str], guard: Guard, cpu_seconds: int) -> tuple[bytes, bytes] | None:
    argv = command.with_flags(flags)
    del argv[: len(command.compiler) - 1]  # a wrapper might compile elsewhere, without our files
    if guard.wait(guard.spawn(argv, cpu_seconds=cpu_seconds)) != 0:
        return None
    errors = [line for line in guard.read("stderr").splitlines(keepends=True) if _NOISE not in line]
    return guard.read("stdout"), b"".join(errors)


def _is_tuned(command: Command, entry: Entry, guard: Guard) -> bool:
    objects = (
        [read_binary(command.output)]
        if entry.kind == COMPILE
        else list(map(parse_binary, generated_objects(guard)))
    )
    return checksum(objects, guard) == entry.code
