"""Counts of what decides code size but is missing from LLVM's features: widths, constants, addresses,
branch distances and register pressure.

Each count has a name, and a fitted model lists the names that it uses. Changing what a name means
needs a new DETAILS_VERSION and a new fit.
"""

import re
from collections import Counter
from itertools import accumulate

from suboz.estimator.ir import CALLS, Function, Instruction, split_call, split_operands, value_of
from suboz.estimator.layout import TypeLayouts, integer_of

DETAILS_VERSION = 1

_LOCAL = re.compile(r"%[^\s,()\[\]{}<>*]+")
_INCOMING = re.compile(r"\[ ([^\[\]]*), %([^\s\]]+) \]")
_CASE = re.compile(r" (-?\d{1,40}), label")
_TYPE = re.compile(r"\b(?:i\d+|ptr|float|double|x86_fp80|fp128|void)\b|[<{\[]")
_WIDTHS = {
    **{name: name for name in ("i1", "i8", "i16", "i32", "i64", "i128", "void")},
    **dict.fromkeys(("float", "double"), "real"),
    **dict.fromkeys("{[", "pair"),
    "ptr": "i64",
    "<": "vector",
}
_ZEROS = {"0", "null", "false", "zeroinitializer", "0.000000e+00"}
_ARITHMETIC = {
    *("add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "udiv", "sdiv", "urem", "srem"),
    *("fadd", "fsub", "fmul", "fdiv", "icmp", "fcmp"),
}
_MARKERS = ("@llvm.lifetime", "@llvm.assume", "@llvm.experimental.noalias", "@llvm.invariant")
_REGISTER_ARGUMENTS = 6
_SAVED_REGISTERS = 6
_FREE_REGISTERS = 12
_SHORT_JUMP = 32  # instructions, or about what one byte of displacement reaches


def function_details(function: Function, layouts: TypeLayouts) -> Counter[str]:
    return _Counting(function, layouts).count()


def _width(text: str) -> str:
    found = _TYPE.search(text)
    return _WIDTHS.get(found[0], "odd") if found else "pair"


def _magnitude(number: int) -> str:
    if number == 0:
        return "zero"
    return "byte" if -128 <= number < 128 else "word" if -(2**31) <= number < 2**31 else "huge"


class _Counting:
    def __init__(self, function: Function, layouts: TypeLayouts) -> None:
        self._function = function
        self._layouts = layouts
        self._definitions = function.definitions
        self._blocks = [
            [each for each in block if not (each.opcode == "call" and _is_marker(each.operands))]
            for block in function.blocks
        ]
        self._starts = list(accumulate(map(len, self._blocks), initial=0))
        self._parameters = {value_of(parameter): n for n, parameter in enumerate(function.parameters)}
        self._uses: Counter[str] = Counter()
        self._calls: list[int] = []  # positions of the calls that return here
        self._frame = 0
        self._counts: Counter[str] = Counter()

    def count(self) -> Counter[str]:
        last_uses = self._find_uses()
        for number, block in enumerate(self._blocks):
            for index, instruction in enumerate(block):
                following = block[min(index + 1, len(block) - 1)]
                self._instruction(instruction, following, self._starts[number] + index)
            self._jumps(number)
        self._pressure(last_uses)
        self._counts[f"frame {_magnitude(self._frame)}"] += 1
        self._counts["variadic"] += "..." in self._parameters
        self._counts["stack parameters"] += max(len(self._parameters) - _REGISTER_ARGUMENTS, 0)
        return +self._counts

    def _add(self, *names: str) -> None:
        for name in names:
            self._counts[name] += 1

    def _kind(self, value: str) -> str:
        """Where an operand comes from."""
        if definition := self._definitions.get(value):
            if definition.opcode == "alloca":
                return "stack"
            if definition.opcode == "getelementptr":
                return "address"
            return "loaded" if definition.opcode == "load" and self._uses[value] == 1 else "register"
        if value in self._parameters:
            return "parameter"
        if value in _ZEROS:
            return "zero"
        if (number := integer_of(value)) is not None:
            return _magnitude(number)
        if value.startswith("@") or value.endswith(")"):
            return "global"
        return {"undef": "any", "poison": "any", "true": "byte"}.get(value, "constant")

    def _address(self, pointer: str) -> str:
        definition = self._definitions.get(pointer)
        offset, indexed = 0, False
        if definition and definition.opcode == "getelementptr":
            pointer, offset, scales = self._layouts.address(definition.operands)
            indexed = bool(scales)
        kind = self._kind(pointer)
        base = kind if kind in ("stack", "global") else "register"
        if base == "stack":
            offset = self._frame
        return f"{base}{' indexed' * indexed} {_magnitude(offset)}"

    def _instruction(self, instruction: Instruction, following: Instruction, position: int) -> None:
        result, opcode, text, _ = instruction
        if opcode in CALLS:
            self._call(instruction, following, position)
            return
        if opcode == "phi":
            self._add(*(f"phi {self._kind(value)}" for value, _ in _INCOMING.findall(text)))
            return
        operands = [*split_operands(text), "", "", ""]
        first, second, third = map(value_of, operands[:3])
        width = _width(operands[0])
        if opcode == "load":
            self._add(f"load {width}", f"load from {self._address(second)}")
        elif opcode == "store":
            self._add(f"store {width} {self._kind(first)}", f"store to {self._address(second)}")
        elif opcode in _ARITHMETIC:
            self._add(
                f"{opcode} {width}", f"{opcode} of {self._kind(first)}", f"{opcode} by {self._kind(second)}"
            )
            if opcode == "icmp" and following.opcode != "br":
                self._add(f"icmp before {following.opcode}")
        elif opcode == "select":
            self._add(f"select {_width(operands[1])}", *(f"select {self._kind(v)}" for v in (second, third)))
        elif opcode == "getelementptr":
            scales = self._layouts.address(text).scales
            self._add(*("scale small" if scale in (1, 2, 4, 8) else "scale large" for scale in scales))
        elif opcode == "alloca":
            self._frame += self._layouts.size(operands[0])
        elif opcode == "switch":
            cases = [int(case) for case in _CASE.findall(text)]
            is_table = len(cases) >= 4 and max(cases) - min(cases) < 2.5 * len(cases)
            self._counts["table cases" if is_table else "compared cases"] += len(cases)
            self._counts["jump table"] += is_table
        elif opcode == "ret":
            self._add(f"ret {self._kind(first)}" if first != "void" else "ret void")
        elif " to " in operands[0]:
            source, _, target = operands[0].rpartition(" to ")
            is_loaded = self._kind(value_of(source)) == "loaded"
            self._add(f"{opcode} {width} {_width(target)}{' loaded' * is_loaded}")
        if result and self._uses[result] > 1 and opcode != "alloca":
            self._add("shared result")

    def _call(self, instruction: Instruction, following: Instruction, position: int) -> None:
        _, callee, arguments = split_call(instruction.operands)
        values = list(map(value_of, arguments))
        if callee.startswith("@llvm."):
            name = callee.split(".")[1]
            if name not in ("memcpy", "memset", "memmove") or len(values) < 3:
                self._add(f"intrinsic {name}")
                return
            length = integer_of(values[2])
            if length is not None and 0 <= length <= (128 if name == "memset" else 64):  # done in line
                moves = length // 16 + min((length % 16).bit_count(), 1 if length > 16 else 2)
                self._counts[f"{name} moves"] += moves
                self._counts[f"moves to {self._address(values[0])}"] += moves
                self._add(f"short {name}")
                return
            values = values[:3]
        is_tail = instruction.is_tail and following.opcode in ("ret", "br")
        kind = "direct" if callee.startswith("@") else "indirect"
        self._add(f"{kind} call", *([f"tail call before {following.opcode}"] if is_tail else []))
        if not (is_tail and following.opcode == "ret"):
            self._calls.append(position)
        if "...) " in instruction.operands:
            self._add("variadic call")
        for number, value in enumerate(values):
            if self._parameters.get(value) == number and len(self._calls) <= 1:
                self._add("argument in place")
            else:
                self._add(f"{'stack ' * (number >= _REGISTER_ARGUMENTS)}argument {self._kind(value)}")
        if self._uses[instruction.result or ""]:
            self._add("call result")

    def _jumps(self, block: int) -> None:
        successors = set(self._function.successors[block])
        opcode = self._blocks[block][-1].opcode
        for target in successors:
            distance = self._starts[target] - self._starts[block + 1]
            reach = "next" if target == block + 1 else "near" if abs(distance) < _SHORT_JUMP else "far"
            self._add(f"{opcode} {min(len(successors), 2)} {reach}{' back' * (distance < 0)}")
            if len(successors) == 1 and self._blocks[target][-1].opcode == "ret":
                self._add("jump to return")

    def _find_uses(self) -> dict[str, int]:
        """Count each value's uses, and give the position of its last. A phi uses it at the edge's start."""
        last: dict[str, int] = {}
        position = 0
        for block in self._blocks:
            for _, opcode, text, _ in block:
                if opcode == "phi":
                    labels = self._function.labels
                    uses = [(v, self._starts[labels.get(b, 0) + 1]) for v, b in _INCOMING.findall(text)]
                else:
                    uses = [(value, position) for value in _LOCAL.findall(text)]
                for value, place in uses:
                    self._uses[value] += 1
                    last[value] = max(place, last.get(value, 0))
                position += 1
        return last

    def _pressure(self, last_uses: dict[str, int]) -> None:
        """Take each value as live from its definition to its last use, in layout order."""
        instructions = [each for block in self._blocks for each in block]
        births = dict.fromkeys(self._parameters, -1)
        for position, (result, opcode, _, _) in enumerate(instructions):
            if result and opcode != "alloca" and not (opcode == "getelementptr" and self._uses[result] == 1):
                births[result] = position
        changes, calls_before = [0] * (len(instructions) + 2), [0] * (len(instructions) + 2)
        for position in self._calls:
            calls_before[position + 1] = 1
        calls_before = list(accumulate(calls_before))
        for value, birth in births.items():
            if (death := last_uses.get(value, -1)) > birth:
                changes[birth + 1] += 1
                changes[death] -= 1
                if calls_before[death] > calls_before[birth + 1]:
                    self._add("parameter outlives a call" if birth < 0 else "value outlives a call")
        live = list(accumulate(changes))
        saved = max((live[position] for position in self._calls), default=0)
        self._add(f"saved registers {min(saved, _SAVED_REGISTERS + 1)}" if self._calls else "leaf")
        self._counts["spilled registers"] += max(saved - _SAVED_REGISTERS, 0)
        self._counts["crowded calls"] += sum(live[position] > _SAVED_REGISTERS for position in self._calls)
        self._counts["crowded instructions"] += sum(count > _FREE_REGISTERS for count in live)
        self._counts["busy instructions"] += sum(count > _SAVED_REGISTERS for count in live)


def _is_marker(operands: str) -> bool:
    return operands.startswith("void ") and operands.startswith(_MARKERS, len("void "))
