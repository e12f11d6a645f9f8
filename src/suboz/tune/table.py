"""Every option, setting and pass that a plan can name. A plan cannot carry any other compiler flag.

Except for EXPERIMENTAL, each switches an optimisation off, moves a threshold, or picks among alternatives
that LLVM holds legal. `promise` is the share of a function's size, in percent, that trying it may save: a
rounded average from the training projects on x86-64 and Cortex-M. It only orders the search.
Released names keep their meaning.
"""

X86, ARM, AARCH64, RISCV, WASM = "x86", "arm", "aarch64", "riscv", "wasm"
_FAMILIES = {
    X86: ("x86", "i386", "i486", "i586", "i686"),
    AARCH64: ("aarch64", "arm64"),
    ARM: ("arm", "thumb"),
    RISCV: ("riscv",),
    WASM: ("wasm",),
}
# WebAssembly has no registers to allocate and no block layout, so options for those do nothing there.
_NATIVE_ONLY = (
    "-regalloc-",
    "-greedy-",
    "-split-spill",
    "-apply-ext-tsp",
    "-join-",
    "-tail-merge",
    "-disable-block-",
)


def family_of(triple: str) -> str:
    return next((family for family, starts in _FAMILIES.items() if triple.startswith(starts)), "")


WITHDRAWN = {"outline-again": ARM}


def is_withdrawn(options: list[str], family: str) -> bool:
    """Whether one of these options is known to miscompile for the target, so that no plan may use it."""
    return any(WITHDRAWN.get(name) == family for name in options)


class Choice:
    """`text` is an LLVM option or a function attribute. Choices with one `group` exclude each other."""

    __slots__ = ("group", "promise", "targets", "text")

    def __init__(self, text: str, promise: float, *targets: str) -> None:
        self.text, self.promise, self.targets = text, promise, targets
        self.group = text.partition("=")[0]

    def suits(self, target: str) -> bool:
        if target == WASM and self.text.startswith(_NATIVE_ONLY):
            return False
        return not self.targets or target in self.targets


# For a whole file.
OPTIONS = {
    "layout-for-size": Choice("-apply-ext-tsp-for-size", 1.2),
    "no-pre": Choice("-enable-pre=false", 0.5),
    "no-gvn-loads": Choice("-enable-gvn-memdep=false", 0.15),
    "avoid-saved-registers": Choice("-regalloc-csr-first-time-cost=10000", 0.2),
    "no-branch-folding": Choice("-simplifycfg-branch-fold-threshold=0", 0.15),
    "no-instcombine-sinking": Choice("-instcombine-code-sinking=false", 0.2),
    "drop-costly-lsr": Choice("-lsr-drop-solution", 0.1),
    "lsr-by-registers": Choice("-lsr-insns-cost=false", 0.05, X86),
    "jump-tables-from-8": Choice("-min-jump-table-entries=8", 0.05),
    "jump-tables-from-16": Choice("-min-jump-table-entries=16", 0.1),
    "dense-jump-tables": Choice("-optsize-jump-table-density=70", 0.03),
    "schedule-for-registers": Choice("-pre-RA-sched=list-burr", 0.12),
    "thread-across-loops": Choice("-jump-threading-across-loop-headers", 0.17),
    "no-threading-copies": Choice("-jump-threading-threshold=0", 0.03),
    "split-without-hoisting": Choice("-split-spill-mode=default", 0.12),
    "split-for-size": Choice("-split-spill-mode=size", 0.02),
    "no-branch-merging": Choice("-x86-br-merging-base-cost=-1", 0.18, X86),
    "no-bonus-instructions": Choice("-bonus-inst-threshold=0", 0.05),
    "no-common-sinking": Choice("-simplifycfg-sink-common=false", 0.1),
    "sink-common-early": Choice("-sink-common-insts", 0.08),
    "hoist-common-early": Choice("-hoist-common-insts", 0.12),
    "no-sink-splitting": Choice("-machine-sink-split=false", 0.04),
    "no-phi-splitting": Choice("-disable-phi-elim-edge-splitting", 0.08),
    "narrow-counters": Choice("-indvars-widen-indvars=false", 0.08),
    "keep-exit-tests": Choice("-disable-lftr", 0.04),
    "no-negator": Choice("-instcombine-negator-enabled=false", 0.08),
    "no-loop-idioms": Choice("-disable-loop-idiom-all", 0.04),
    "sink-addresses-as-integers": Choice("-addr-sink-using-gep=false", 0.06),
    "merge-short-tails": Choice("-tail-merge-size=1", 0.03),
    "no-global-copy-joining": Choice("-join-globalcopies=false", 0.03),
    "reverse-local-assignment": Choice("-greedy-reverse-local-assignment", 0.02),
    "few-selects": Choice("-two-entry-phi-node-folding-threshold=2", 0.02),
    "outline-again": Choice("-machine-outliner-reruns=2", 0.5, AARCH64, RISCV),
    "outline-more-choosily": Choice("-outliner-benefit-threshold=3", 0.2, ARM, AARCH64, RISCV),
    "outline-inline-functions": Choice("-enable-linkonceodr-outlining", 0.1, ARM, AARCH64, RISCV),
    "no-scheduling": Choice("-enable-misched=false", 0.3, ARM, AARCH64, RISCV),
    "no-late-scheduling": Choice("-enable-post-misched=false", 0.3, ARM, AARCH64, RISCV),
    "no-slp": Choice("-vectorize-slp=false", 0.02),
    "no-load-pre": Choice("-enable-load-pre=false", 0.3),
    "no-load-pre-in-loops": Choice("-enable-load-in-loop-pre=false", 0.25),
    "near-loads-only": Choice("-memdep-block-number-limit=4", 0.25),
    "keep-exit-values": Choice("-replexitval=never", 0.3),
    "no-licm-promotion": Choice("-disable-licm-promotion", 0.08),
    "simple-lsr": Choice("-lsr-complexity-limit=4", 0.1),
    "lsr-post-indexed": Choice("-lsr-preferred-addressing-mode=postindexed", 0.15, ARM, AARCH64),
    "lsr-pre-indexed": Choice("-lsr-preferred-addressing-mode=preindexed", 0.1, X86),
    "schedule-for-both": Choice("-pre-RA-sched=list-hybrid", 0.12, X86),
    "no-two-address-moves": Choice("-twoaddr-reschedule=false", 0.05, X86),
    "no-post-ra-scheduling": Choice("-disable-post-ra", 0.4, ARM),
    "always-machine-cse": Choice("-aggressive-machine-cse", 0.25, ARM, AARCH64, RISCV),
    "drop-preheaders": Choice("-disable-preheader-prot", 0.1, ARM),
    "no-multiply-add": Choice("-arm-use-mulops=false", 0.05, ARM),
}
# For a whole file, where the compiler cannot skip the same pass for single functions.
PASS_OPTIONS = {
    "no-machine-licm": Choice("-disable-machine-licm", 0.55),
    "no-machine-cse": Choice("-disable-machine-cse", 0.35),
    "no-machine-sink": Choice("-disable-machine-sink", 0.05),
    "no-lsr": Choice("-disable-lsr", 0.4),
    "no-block-placement": Choice("-disable-block-placement", 0.1),
    "no-shrink-wrap": Choice("-enable-shrink-wrap=false", 0.03),
    "no-cmov-conversion": Choice("-x86-cmov-converter=false", 0.04, X86),
    "no-constant-hoisting": Choice("-disable-constant-hoisting", 0.1),
}
# These leave the optimiser alone, so they cannot change what is inlined or which symbols are needed.
CODE_GENERATOR_OPTIONS = (
    *("layout-for-size", "avoid-saved-registers", "drop-costly-lsr", "lsr-by-registers", "simple-lsr"),
    *(
        "schedule-for-registers",
        "schedule-for-both",
        "no-scheduling",
        "no-late-scheduling",
        "merge-short-tails",
    ),
    *(
        "split-without-hoisting",
        "split-for-size",
        "no-branch-merging",
        "no-sink-splitting",
        "no-phi-splitting",
    ),
    *PASS_OPTIONS,
)
# For a whole file, and only with --experimental: passes that LLVM leaves off.
EXPERIMENTAL = {
    "experimental-new-gvn": Choice("-enable-newgvn", 0.6),
    "experimental-gvn-sink": Choice("-enable-gvn-sink", 0.4),
    "experimental-gvn-hoist": Choice("-enable-gvn-hoist", 0.3),
    "experimental-ipra": Choice("-enable-ipra", 0.4, X86, ARM, AARCH64, RISCV),
    "experimental-outliner": Choice("-enable-machine-outliner=always", 0.1, X86),
}
# Styles of register allocation, from advisors/allocation.py. As an option, one attaches the advisors and
# applies to the whole file; as a setting, one takes that option's place for a function.
ALLOCATION, USUAL_ALLOCATION, FAST_ALLOCATION = "allocation", "allocate-balanced", "allocate-fast"
ALLOCATIONS = {
    f"allocate-{style}": Choice(f"{ALLOCATION}={style}", promise, X86, ARM, AARCH64, RISCV)
    for style, promise in {
        "balanced": 0.6,
        "backwards": 0.4,
        "longest": 0.35,
        "busiest": 0.25,
        "densest": 0.12,
        "forwards": 0.08,
        "by-uses": 0.05,
        "greedy": 0.04,
        "fast": 0.03,
    }.items()
}
# An entry with only this option keeps clang's own code, where the shipped policy would do worse.
PLAIN = "plain"
# In full LTO, LLVM's LTO pipeline gives way to the few passes that ours lacks. The link is faster.
ONE_PIPELINE = "one-pipeline"
# It also does without the late loop passes, which each compile has run already. The link is faster still.
SHORT_PIPELINE = "short-pipeline"
_MARKS = {name: Choice(name, 0) for name in (PLAIN, ONE_PIPELINE, SHORT_PIPELINE)}
ALL_OPTIONS = OPTIONS | PASS_OPTIONS | EXPERIMENTAL | ALLOCATIONS | _MARKS

# For one function.
FRAME_POINTER, NO_TAIL_CALLS = "frame-pointer", "no-tail-calls"
INLINE_ALWAYS = "inline-always"
ATTRIBUTES = {
    # With a frame pointer, unwind tables need not describe each push and pop.
    FRAME_POINTER: Choice("frame-pointer=non-leaf", 4.8, X86),
    NO_TAIL_CALLS: Choice("disable-tail-calls=true", 0.5),
    "no-jump-tables": Choice("no-jump-tables=true", 0.3),
    # Tuning changes which instructions are preferred, never which are allowed.
    "tune-btver2": Choice("tune-cpu=btver2", 0.3, X86),
    "tune-k8": Choice("tune-cpu=k8", 0.1, X86),
    "tune-atom": Choice("tune-cpu=atom", 0.05, X86),
    # ThinLTO's parallel inliners cannot share a channel, but they honour this, and still check legality.
    INLINE_ALWAYS: Choice("function-inline-threshold=1000000", 0),
}
SETTINGS = ATTRIBUTES | ALLOCATIONS

# Runs of a pass to skip for one function: (pass, which run) -> promise. They are grouped by what
# skipping does to the numbers of later runs. Early ones come before the inliner.
EARLY_PASSES = {
    ("instcombine", 1): 0.3,
    ("simplifycfg", 1): 0.16,
    ("early-cse", 1): 0.09,
    ("sroa", 1): 0.07,
    ("simplifycfg", 2): 0.06,
}
MIDDLE_PASSES = {
    ("indvars", 0): 0.25,
    ("instsimplify", 1): 0.2,
    ("reassociate", 1): 0.12,
    ("gvn", 1): 0.12,
    ("jump-threading", 2): 0.06,
    ("slp-vectorizer", 1): 0.05,
}
PREPARE_PASS = ("codegenprepare", 1)  # also finds tail calls
MACHINE_PASSES = {
    PREPARE_PASS: 0.35,
    ("machine-cse", 1): 0.6,
    ("Loop Strength Reduction", 0): 1.0,
    ("early-machinelicm", 1): 0.47,
    ("x86-fixup-leas", 1): 0.2,
    ("machine-sink", 1): 0.19,
    ("x86-optimize-leas", 1): 0.1,
    ("block-placement", 1): 0.08,
    ("postra-machine-sink", 1): 0.07,
    ("machine-cp", 1): 0.07,
    ("shrink-wrap", 1): 0.06,
    ("x86-cmov-conversion", 1): 0.05,
    ("branch-folder", 1): 0.04,
    ("x86-cf-opt", 1): 0.02,
    ("machine-scheduler", 1): 0.02,
    ("consthoist", 1): 0.02,
    ("postmisched", 1): 0.1,
    ("if-converter", 1): 0.1,
    ("arm-prera-ldst-opt", 1): 0.1,
    ("type-promotion", 1): 0.1,
}
SKIPPABLE = EARLY_PASSES | MIDDLE_PASSES | MACHINE_PASSES
