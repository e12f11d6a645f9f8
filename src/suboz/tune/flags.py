"""Turning a plan entry into compiler flags, the same way for the search and for the launcher."""

import os

from suboz.advisors.allocation import Allocation
from suboz.compiler.channel import NEVER_INLINE
from suboz.compiler.command import linker_flags, llvm_flags
from suboz.compiler.process import Guard
from suboz.compiler.response import join_response
from suboz.tune.plan import COMPILE, FULL_LTO, THIN_LTO, Entry
from suboz.tune.table import ALL_OPTIONS, ALLOCATIONS, ATTRIBUTES, ONE_PIPELINE, SHORT_PIPELINE

OBJECT_NAME = "unit.o"
_LAST_PASS = 2**31 - 1
_LONGEST_WORD = 100_000  # Linux refuses a word of 128 KiB

# The inliner in LLVM's full-LTO pipeline cannot be advised. So it is told to refuse everything, and
# the -Oz pipeline, whose inliner can be, runs on the whole program afterwards.
_PIPELINES = {FULL_LTO: "forceattrs,lto<O2>,default<Oz>", THIN_LTO: "forceattrs,thinlto<O2>"}
_WHOLE_PROGRAM = "forceattrs,globaldce,ipsccp,globalopt,cgscc(function-attrs,argpromotion)"
# A pre-link pipeline is the inliner and what simplifies around it. It leaves coroutines for later.
_FINISH = (
    "cgscc(coro-split),coro-cleanup,elim-avail-extern,rpo-function-attrs,"
    "function(lower-constant-intrinsics,instsimplify,div-rem-pairs,tailcallelim,simplifycfg),"
    "globaldce,constmerge,rel-lookup-table-converter"
)
_FULL_LTO_PIPELINES = {  # by the option that asks for it
    SHORT_PIPELINE: f"{_WHOLE_PROGRAM},thinlto-pre-link<Oz>,{_FINISH}",
    ONE_PIPELINE: f"{_WHOLE_PROGRAM},default<Oz>",
}


def flags_for(entry: Entry, options: list[str], guard: Guard, log_passes: bool = False) -> list[str]:
    """Driver flags that apply `entry` and the LLVM `options`, which attach its advisors.

    An LTO link also leaves its machine code in the guard's folder, for `generated_objects`.
    """
    options = [*options, *llvm_options(entry)]
    if rows := [f"{f},{ATTRIBUTES[name].text}\n" for f, name in entry.settings if name in ATTRIBUTES]:
        options.append("-forceattrs-csv-path=" + guard.write("settings.csv", "".join(rows).encode()))
    if entry.skips or log_passes:
        options += [f"-opt-bisect={_all_but(entry.skips)}", f"-opt-bisect-verbose={int(log_passes)}"]
    if entry.kind == COMPILE:
        flags = llvm_flags(*options)
    else:
        options += NEVER_INLINE * (entry.kind == FULL_LTO)
        pipeline = f"--lto-newpm-passes={_pipeline(entry)}"
        flags = linker_flags(*llvm_flags(*options), pipeline, f"--lto-obj-path={guard.path(OBJECT_NAME)}")
    if max(map(len, flags), default=0) > _LONGEST_WORD:
        return ["@" + guard.write("flags.rsp", join_response(flags))]
    return flags


def _pipeline(entry: Entry) -> str:
    asked = [passes for name, passes in _FULL_LTO_PIPELINES.items() if name in entry.options]
    return asked[0] if asked and entry.kind == FULL_LTO else _PIPELINES[entry.kind]


def llvm_options(entry: Entry) -> list[str]:
    """Those of its options that are LLVM's own. The others are for suboz to act on."""
    return [text for name in entry.options if (text := ALL_OPTIONS[name].text).startswith("-")]


def allocation_for(entry: Entry, guard: Guard) -> Allocation:
    """The host of the allocation advisors, which is idle unless the entry has a style for the whole unit."""
    styles = {name: row.text.partition("=")[2] for name, row in ALLOCATIONS.items()}
    usual = next((styles[name] for name in entry.options if name in styles and entry.kind != THIN_LTO), "")
    return Allocation(guard, usual, {f: styles[name] for f, name in entry.settings if name in styles})


def generated_objects(guard: Guard) -> list[bytes]:
    """The objects in the guard's folder: one, or from a ThinLTO link one for each module."""
    names = [name for name in os.listdir(guard.folder) if name.startswith(OBJECT_NAME)]
    objects = [guard.read(name) for name in sorted(names, key=lambda name: (len(name), name))]
    return [data for data in objects if data]


def _all_but(skips: list[int]) -> str:
    intervals, first = [], 1
    for number in [*sorted(set(skips)), _LAST_PASS]:
        if number > first:
            intervals.append(f"{first}-{number - 1}" if number - 1 > first else str(first))
        first = number + 1
    return ",".join(intervals)
