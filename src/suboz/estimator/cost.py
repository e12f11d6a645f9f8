"""LLVM's code-size cost of each instruction on x86-64, which the first feature sums.

Only `opt` prints the real costs and users may have only clang, so the rules for scalar code are restated
here. A vector operation costs the same as a scalar one. docs/estimator.md says how closely they agree.
"""

import re
from collections.abc import Iterator, Mapping

from suboz.estimator.ir import CALLS, Function, Instruction, Module, split_call, split_operands, value_of
from suboz.estimator.layout import TypeLayouts

_EXPENSIVE = 4
_FIXED = {
    **dict.fromkeys(["phi", "extractvalue", "freeze", "trunc", "ptrtoint", "inttoptr", "ptrtoaddr"], 0),
    **dict.fromkeys(["udiv", "sdiv", "urem", "srem", "frem"], _EXPENSIVE),
}
_INTRINSICS = {  # by the first word after "llvm."; the others cost 1
    **dict.fromkeys(["lifetime", "assume", "invariant", "experimental", "threadlocal", "expect", "is"], 0),
    **dict.fromkeys(["objectsize", "launder", "strip", "sideeffect", "var", "ptr", "annotation"], 0),
    **dict.fromkeys(["smax", "smin", "umax", "umin", "fabs", "copysign", "fmuladd", "ctlz"], 2),
    **dict.fromkeys(["memcpy", "umul", "usub", "vector"], _EXPENSIVE),
    "abs": 3,
    "ctpop": 15,
}
# LLVM expects these to become an instruction or so, not a call.
_INLINED_LIBRARY_CALL = re.compile(
    r"@(?:(?:copysign|fabs|fmin|fmax|a?(?:sin|cos|tan)|(?:sin|cos|tan)h|atan2|sqrt|pow|exp2|exp10)[fl]?"
    r"|floorf?|ceil|round|ffsl?|l?l?abs)"
)
_VARIABLE_COUNT = re.compile(r", i\d+ %")
_SCALES = (1, 2, 4, 8)  # of an index register in an address


class CostModel:
    def __init__(self, module: Module, layouts: TypeLayouts) -> None:
        self._preemptible = module.preemptible
        self._layouts = layouts

    def of_function(self, function: Function) -> Iterator[int]:
        """The cost of each instruction, in layout order."""
        definitions = function.definitions
        for number, block in enumerate(function.blocks):
            for _, opcode, operands, _ in block:
                if opcode in _FIXED:
                    yield _FIXED[opcode]
                elif opcode in CALLS:
                    yield _call_cost(operands)
                elif opcode == "getelementptr":
                    yield 0 if self._fits_an_address(operands) else 1
                elif opcode == "store":
                    yield 2 if self._stores_by_index(operands, definitions) else 1
                elif opcode in ("zext", "sext", "bitcast"):
                    yield 0 if _is_free_cast(opcode, operands, definitions) else 1
                elif opcode == "alloca":
                    yield 0 if number == 0 and not _VARIABLE_COUNT.search(operands) else 1
                elif opcode == "select":
                    yield 3 if ", float " in operands or ", double " in operands else 1
                else:
                    yield 1

    def _fits_an_address(self, operands: str) -> bool:
        """Whether a getelementptr is a base, a constant and at most one scaled register."""
        base, _, scales = self._layouts.address(operands)
        return not scales or (len(scales) == 1 and scales[0] in _SCALES and base not in self._preemptible)

    def _stores_by_index(self, operands: str, definitions: Mapping[str, Instruction]) -> bool:
        pointer = definitions.get(value_of("".join(split_operands(operands)[1:2])))
        if pointer is None or pointer.opcode != "getelementptr":
            return False
        return bool(self._layouts.address(pointer.operands).scales)


def _call_cost(operands: str) -> int:
    before, callee, arguments = split_call(operands)
    if _INLINED_LIBRARY_CALL.fullmatch(callee):
        return 1
    if callee.startswith("@llvm."):
        return _INTRINSICS.get(callee.split(".")[1], 1)
    if callee.startswith("@") and before.endswith("...) "):  # only a known callee's fixed parameters count
        return len(split_operands(before.rpartition(" (")[2]))
    return 1 + len(arguments)


def _is_free_cast(opcode: str, operands: str, definitions: Mapping[str, Instruction]) -> bool:
    operand, _, rest = operands.removeprefix("nneg ").rpartition(" to ")
    source, _, value = operand.rpartition(" ")
    target = rest.partition(", !")[0]
    if opcode == "bitcast":
        return source == target or source.endswith("*")
    if (opcode, source, target) == ("zext", "i32", "i64"):
        return True
    definition = definitions.get(value)
    return definition is not None and definition.opcode == "load" and source in ("i8", "i16", "i32")
