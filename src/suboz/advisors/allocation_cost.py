"""The spill and copy cost of each function: a reward for both allocation advisors. Lower is better.

Only builds of LLVM with TFLite compute its own score. This applies the same weights to the allocator's
remarks, which leave out rematerialisation and the program's own loads and stores.
"""

from suboz.compiler.remark_file import read_remarks, remark_flags

_LOAD, _STORE, _COPY = 4.0, 1.0, 0.2
_WEIGHTS = {
    "TotalReloadsCost": _LOAD,
    "TotalFoldedReloadsCost": _LOAD,
    "TotalSpillsCost": _STORE,
    "TotalFoldedSpillsCost": _STORE,
    "TotalCopiesCost": _COPY,
}
_WHOLE_FUNCTION = "SpillReloadCopies"  # it includes the remarks on single loops


def spill_cost_flags(path: str) -> list[str]:
    """Flags that make a compile write the file that `read_spill_costs` reads."""
    return remark_flags("^regalloc$", path)


def read_spill_costs(path: str) -> dict[str, float]:
    """Costs by function, weighted by block frequency. A function with no spill or copy is left out."""
    return {
        remark.function: sum(weight * float(remark.arguments.get(key, 0)) for key, weight in _WEIGHTS.items())
        for remark in read_remarks(path)
        if remark.name == _WHOLE_FUNCTION
    }
