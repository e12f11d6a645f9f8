"""LLVM's three interactive channels: their flags, and replaying recorded replies with no host."""

import os

from suboz.compiler.command import llvm_flags

# LLVM stops asking, silently, once a module has doubled. Its own heuristic has no such limit.
_GROWTH_LIMIT = "-ml-advisor-size-increase-threshold=16"
# After the last reply clang would spin for ever, so replays end in zeros. A sparse file holds them for free.
_REPLAY_BYTES = 1 << 30

INLINE, EVICT, PRIORITY = "inline", "evict", "priority"
_OPTIONS = {
    INLINE: ("-inliner-interactive-channel-base", "-enable-ml-inliner=release", _GROWTH_LIMIT),
    EVICT: ("-regalloc-evict-interactive-channel-base", "-regalloc-enable-advisor=release"),
    PRIORITY: ("-regalloc-priority-interactive-channel-base", "-regalloc-enable-priority-advisor=release"),
}
ADVISORS = tuple(_OPTIONS)
INCLUDE_DEFAULT = "-inliner-interactive-include-default"
# These make LLVM's own heuristic refuse every call, but for a few that cannot return and cost nothing.
NEVER_INLINE = tuple(
    f"-{kind}-threshold=-1000000" for kind in ("inline", "inlinehint", "hot-callsite", "locally-hot-callsite")
)


def channel_options(advisor: str, base: str) -> list[str]:
    """LLVM options that send `advisor`'s questions to BASE.out and read the replies from BASE.in."""
    base_option, *others = _OPTIONS[advisor]
    return [f"{base_option}={base}", *others]


def channel_flags(advisor: str, base: str) -> list[str]:
    return llvm_flags(*channel_options(advisor, base))


def replay_inlining(base: str, decisions: str) -> list[str]:
    """Prepare files that answer with `decisions`, a string of 0 and 1, then "no"; return the LLVM options."""
    replies = bytearray(8 * len(decisions))
    replies[::8] = decisions.encode().replace(b"0", b"\0")
    with open(f"{base}.in", "wb") as file:
        file.write(replies)
        file.truncate(_REPLAY_BYTES)
    os.symlink(os.devnull, f"{base}.out")
    return channel_options(INLINE, base)
