"""A user's compile under the shipped policy. The launcher runs this for most files, so it imports little."""

from suboz.compiler.banner import read_banner
from suboz.compiler.command import Compile, llvm_flags
from suboz.compiler.ir_dump import defined_name, dump_options, lines_with, placed_functions, read_dump
from suboz.compiler.process import Guard
from suboz.shipped.options import (
    ALLOCATION_STYLES,
    FRAME_POINTER_FLAGS,
    gains_from_frame_pointer,
    options_for,
    target_of,
)

_SECONDS = 600  # past this the compiler counts as hung under our flags, and runs again plainly
# The inliner learns each call's names from remarks. These flags would show them, or change their form.
_SHOWS_REMARKS = (
    *("-R", "-fsave-optimization-record", "-foptimization-record", "--serialize-diag", "-serialize-diag"),
    *("-fdiagnostics-format", "-fdiagnostics-parseable", "-fno-diagnostics-show-option", "-fmessage-length"),
    *("-fdiagnostics-show-hotness", "-fdiagnostics-show-category", "-ftime-report", "-fproc-stat-report"),
)


class Applied:
    """What the policy did to one compile, and what the compiler printed."""

    def __init__(self, options: list[str], has_frame_pointer: bool) -> None:
        self.options, self.has_frame_pointer = options, has_frame_pointer
        self.decisions: str | None = None  # a 0 or 1 for each inlining question; None if LLVM decided
        self.stdout = self.stderr = b""


def compile_shipped(command: Compile, extra: list[str]) -> Applied | None:
    """Run `command`, with the `extra` flags. None means that it is left to LLVM, and must still be run."""
    banner = read_banner(command.compiler[-1])
    if not (target := target_of(command, banner)):
        return None
    applied = Applied(options_for(target, banner.clang_major), gains_from_frame_pointer(command, banner))
    with Guard(unfinished=(command.output,)) as guard:
        if not (style := ALLOCATION_STYLES.get(target)):
            return _run(command, extra, applied, banner.clang_major, guard)
        from suboz.advisors.allocation import Allocation

        with Allocation(guard, style, {}) as allocation:
            result = _run(
                command, [*extra, *llvm_flags(*allocation.options)], applied, banner.clang_major, guard
            )
        applied.options.append(f"allocation={style}")  # as a plan would name it
        return result


def _run(
    command: Compile, extra: list[str], applied: Applied, clang_major: int, guard: Guard
) -> Applied | None:
    flags = [*extra, *llvm_flags(*applied.options, *dump_options(guard))]
    argv = command.with_flags([*flags, *(FRAME_POINTER_FLAGS if applied.has_frame_pointer else ())])
    del argv[: len(command.compiler) - 1]  # a wrapper might compile elsewhere, without our files
    if not _wants_inliner(command):
        errors = None if guard.wait(guard.spawn(argv, cpu_seconds=_SECONDS)) else guard.read("stderr")
        return _conclude(command, applied, errors, guard)
    from suboz.shipped.inliner import compiled_with_inliner

    with compiled_with_inliner(argv, clang_major, guard, _SECONDS) as (applied.decisions, errors):
        return _conclude(command, applied, errors, guard)


def _conclude(command: Compile, applied: Applied, errors: bytes | None, guard: Guard) -> Applied | None:
    if errors is None or not _is_harmless(read_dump(guard), command, applied):
        guard.abandon()
        return None
    applied.stdout, applied.stderr = guard.read("stdout"), errors
    return applied


def _wants_inliner(command: Compile) -> bool:
    flags = (flag[0] for flag in command.flags if flag[0] != "-fmessage-length=0")
    return command.language.startswith("c++") and not any(flag.startswith(_SHOWS_REMARKS) for flag in flags)


def _is_harmless(dump: bytes | None, command: Compile, applied: Applied) -> bool:
    """Options change what LLVM finds cheap enough to inline, which a few programs depend on."""
    if dump is None or placed_functions(dump):
        return False
    if applied.has_frame_pointer and any(b"bp" in line.lower() for line in lines_with(b" asm ", dump)):
        return False
    # A C99 `inline` function may have no definition to link with. A C++ template always has one.
    elsewhere = map(defined_name, lines_with(b"define available_externally ", dump))
    if risky := {name.strip(b'"').removeprefix(b"\\01") for name in elsewhere if not name.startswith(b"_Z")}:
        from suboz.compiler.elf import read_elf

        needed = (symbol.name for symbol in read_elf(command.output).symbols() if symbol.section == 0)
        return risky.isdisjoint(name.encode(errors="surrogateescape") for name in needed)
    return True
