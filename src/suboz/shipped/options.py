"""Which compiles the shipped policy takes on, and the options that it gives each target.

benchmarks/shipped_options.py measures them on the training projects.
"""

from suboz.compiler.banner import Banner
from suboz.compiler.command import Compile

X86_64, AARCH64, CORTEX_M = "x86-64", "aarch64", "cortex-m"
OLDEST_CLANG = 19

_EVERYWHERE = (
    "-apply-ext-tsp-for-size",
    "-disable-machine-licm",
    "-enable-pre=false",
    "-lsr-drop-solution",
    "-split-spill-mode=size",
    "-tail-merge-size=1",
)
_NO_BRANCH_FOLDING = "-simplifycfg-branch-fold-threshold=0"
OPTIONS = {
    X86_64: (*_EVERYWHERE, _NO_BRANCH_FOLDING, "-min-jump-table-entries=8", "-x86-br-merging-base-cost=-1"),
    AARCH64: _EVERYWHERE,
    CORTEX_M: (
        *_EVERYWHERE,
        _NO_BRANCH_FOLDING,
        "-replexitval=never",
        "-disable-post-ra",
        "-enable-shrink-wrap=false",
        "-two-entry-phi-node-folding-threshold=2",
    ),
}
# A style from advisors/allocation.py. On the other targets it saves too little for the time that it takes.
ALLOCATION_STYLES = {CORTEX_M: "balanced"}
_FIRST_CLANG = {"-apply-ext-tsp-for-size": 20}
# With a frame pointer, unwind tables need not describe each push and pop.
FRAME_POINTER_FLAGS = ("-fno-omit-frame-pointer", "-momit-leaf-frame-pointer")

_INSTRUMENTING = (
    "-fsanitize",
    "-pg",
    "-finstrument",
    "-fprofile",
    "-fcs-profile",
    "-fxray",
    "-fauto-profile",
)
_NO_FRAME_POINTER = (
    *("-fomit-frame-pointer", "-fno-omit-frame-pointer", "-momit-leaf-", "-mno-omit-leaf-", "-ffixed-"),
    *("--config", "-mkernel"),
    *("-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-ffreestanding"),
)
_NOT_ELF = ("apple", "darwin", "macho", "windows", "mingw", "w64", "cygwin", "uefi")
_M_PROFILES = ("v6m", "v6-m", "v6sm", "v7m", "v7-m", "v7em", "v7e-m", "v8m", "v8-m", "v8.1m", "v8.1-m")


def target_of(command: Compile, banner: Banner) -> str:
    """A key of OPTIONS; or "" where the policy has not been shown to help."""
    is_measured = command.level == "-Oz" and not command.lto and banner.clang_major >= OLDEST_CLANG
    triple = command.given_target or banner.target
    if not is_measured or command.has(*_INSTRUMENTING, "-m16", "-m32", "-mx32", "-arch"):
        return ""
    if command.language == "ir" or any(mark in triple for mark in _NOT_ELF):
        return ""
    if triple.startswith("x86_64"):
        return X86_64
    if triple.startswith(("aarch64", "arm64")):
        return AARCH64
    processor = " ".join(
        [triple, *(flag[0] for flag in command.flags if flag[0].startswith(("-march", "-mcpu")))]
    )
    is_m_profile = any(mark in processor for mark in (*_M_PROFILES, "cortex-m"))
    return CORTEX_M if triple.startswith(("arm", "thumb")) and is_m_profile else ""


def options_for(target: str, clang_major: int) -> list[str]:
    return [option for option in OPTIONS[target] if clang_major >= _FIRST_CLANG.get(option, 0)]


def gains_from_frame_pointer(command: Compile, banner: Banner) -> bool:
    """Where unwind tables are on, the pointer is off by default, and the user has chosen neither."""
    triple = command.given_target or banner.target
    is_default_off = triple.startswith("x86_64") and "linux" in triple and "android" not in triple
    is_chosen = command.has(*_NO_FRAME_POINTER) or any(
        "-mframe-pointer" in flag[-1] for flag in command.flags
    )
    return is_default_off and not is_chosen and not banner.has_configuration_file
