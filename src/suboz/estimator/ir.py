"""Just enough of a reader for LLVM's textual IR, as LLVM prints it: functions, blocks and opcodes.

Stock clang offers no library to call, and must not be replaced by one tied to a single LLVM version.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from suboz.errors import SubozError

# Numbered as in LLVM 13, whatever version printed the IR.
_OPCODES = """
    ret br switch indirectbr invoke resume unreachable cleanupret catchret catchswitch callbr
    fneg add fadd sub fsub mul fmul udiv sdiv fdiv urem srem frem shl lshr ashr and or xor
    alloca load store getelementptr fence cmpxchg atomicrmw
    trunc zext sext fptoui fptosi uitofp sitofp fptrunc fpext ptrtoint inttoptr bitcast addrspacecast
    cleanuppad catchpad icmp fcmp phi call select userop1 userop2 va_arg
    extractelement insertelement shufflevector extractvalue insertvalue landingpad freeze
"""
OPCODES = {name: number for number, name in enumerate(_OPCODES.split(), 1)}
OPCODES["ptrtoaddr"] = OPCODES["ptrtoint"]
TERMINATORS = frozenset(name for name, number in OPCODES.items() if number <= OPCODES["callbr"])
CALLS = frozenset({"call", "invoke", "callbr"})

_STRING_OR_COMMENT = re.compile(r'"[^"\n]*"|;.*')
_DEFINE = re.compile(r"\s*define (?:(\w+) )?[^@]*@([^\s(]+)\s*\((.*)\{\s*$")
_TYPE = re.compile(r"\s*(%\S+) = type (.*\S)")
_PREEMPTIBLE = re.compile(r"(@\S+) = (?!(?:\w+ ){0,2}(?:private|internal|dso_local|hidden|protected) )")
_TARGET = re.compile(r"\s*target triple = (§\d+)")
_INSTRUCTION = re.compile(r"(?:(%\S+)\s*=\s*)?(?:notail |(tail |musttail ))?(\w+)\s*(.*)")
_CONTINUATION = re.compile(r"(?:to|unwind) label |(?:catch|filter) |cleanup\b|i\d+ |\]")
_LABEL_USE = re.compile(r"\blabel %([^\s,\]]+)")
_DEBUG_CALL = re.compile(r"void @llvm\.(?:dbg\.|pseudoprobe)")
_CALLEE = re.compile(r"([@%][^\s(),]+|§\d+|\)|\bnull|\bundef|\bpoison)\(")
_BRACKET = re.compile(r"[][(){}<>]")
_PUNCTUATION = re.compile(r"[][(){}<>,]")


class Instruction(NamedTuple):
    result: str | None
    opcode: str
    operands: str  # the rest of its text, with each quoted string replaced by § and a number
    is_tail: bool


@dataclass
class Function:
    name: str
    linkage: str
    parameters: list[str]
    blocks: list[list[Instruction]] = field(default_factory=list)  # in layout order; no debug intrinsics
    successors: list[list[int]] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)  # block numbers; the entry may have no label

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block

    @cached_property
    def definitions(self) -> dict[str, Instruction]:
        return {each.result: each for each in self.instructions() if each.result}


@dataclass
class Module:
    functions: list[Function] = field(default_factory=list)  # those that have a body
    types: dict[str, str] = field(default_factory=dict)
    preemptible: set[str] = field(default_factory=set)  # global variables that another library may define
    triple: str = ""


def parse_ir(text: str, source: str = "the IR") -> Module:
    """Read a module, or dumps of single functions. Lines outside functions are mostly skipped."""
    strings: dict[str, str] = {}

    def hide(found: re.Match[str]) -> str:
        return strings.setdefault(found[0], f"§{len(strings)}") if found[0][0] == '"' else ""

    lines = enumerate(_STRING_OR_COMMENT.sub(hide, text).split("\n"), 1)
    hidden = {token: string[1:-1] for string, token in strings.items()}
    module = Module()
    for number, line in lines:
        if found := _DEFINE.match(line):
            name = _unescaped(hidden.get(found[2], found[2]))
            function = Function(name, found[1] or "", split_operands(found[3]))
            module.functions.append(_read_body(function, lines, source))
        elif line.lstrip().startswith("define "):
            raise _unreadable(source, number, "a function's first line must end with {")
        elif found := _TYPE.match(line):
            module.types[found[1]] = found[2]
        elif found := _PREEMPTIBLE.match(line):
            module.preemptible.add(found[1])
        elif found := _TARGET.match(line):
            module.triple = hidden.get(found[1], "")
    return module


def split_operands(text: str) -> list[str]:
    """Split at the commas outside brackets, and stop at a bracket that closes none."""
    if not _BRACKET.search(text):
        return [part.strip() for part in text.split(",")] if text else []
    parts, depth, start, end = [], 0, 0, len(text)
    for mark in _PUNCTUATION.finditer(text):
        if mark[0] in "([{<":
            depth += 1
        elif mark[0] != ",":
            depth -= 1
            if depth < 0:
                end = mark.start()
                break
        elif not depth:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    last = text[start:end].strip()
    return [*parts, last] if last else parts


def value_of(operand: str) -> str:
    """The value in an operand such as `i32 noundef %x`."""
    return operand.rpartition(" ")[2]


def split_call(operands: str) -> tuple[str, str, list[str]]:
    """The text before a call's callee, the callee, and the arguments."""
    found = _CALLEE.search(operands)
    if not found:
        return operands, "", []
    return operands[: found.start()], found[1], split_operands(operands[found.end() :])


def _read_body(function: Function, lines: Iterator[tuple[int, str]], source: str) -> Function:
    labels = function.labels
    block: list[Instruction] = []
    tail: list[str] = []  # the further lines of the last instruction, kept only for a terminator
    targets: list[list[str]] = []
    number = 0
    for number, raw in lines:
        line = raw.strip()
        if not line or line.startswith(("#dbg_", "uselistorder")):
            continue
        if line == "}" or line.endswith(":"):
            if block:
                if block[-1].opcode not in TERMINATORS:
                    raise _unreadable(source, number, "the block before it has no terminator")
                block[-1] = block[-1]._replace(operands=" ".join([block[-1].operands, *tail]))
                function.blocks.append(block)
                targets.append(_LABEL_USE.findall(block[-1].operands))
                block = []
            if line == "}":
                break
            labels[line[:-1]] = len(function.blocks)
            continue
        found = _INSTRUCTION.match(line)
        if found and found[3] in OPCODES:
            if block and block[-1].opcode in TERMINATORS:
                raise _unreadable(source, number, "a block has no label")
            if not (found[3] == "call" and _DEBUG_CALL.match(found[4])):
                block.append(Instruction(found[1], found[3], found[4], bool(found[2])))
                tail = []
        elif block and _CONTINUATION.match(line):
            tail.append(line)
        else:
            raise _unreadable(source, number, f"{line[:40]!r} is not a known instruction")
    else:
        raise _unreadable(source, number, f"function {function.name!r} is cut off")
    count = len(function.blocks)
    if not count or any(labels.get(label, count) == count for names in targets for label in names):
        raise _unreadable(source, number, f"function {function.name!r} lacks a block that it needs")
    function.successors = [[labels[label] for label in names] for names in targets]
    return function


def _unescaped(name: str) -> str:
    r"""The symbol for an IR name: \XX is a byte, and a first byte of 1 only says not to mangle it."""
    if "\\" not in name:
        return name
    escaped = name.replace("%", "%25").replace("\\\\", "%5C").replace("\\", "%")
    return unquote(escaped, errors="surrogateescape").removeprefix("\x01")


def _unreadable(source: str, line: int, problem: str) -> SubozError:
    return SubozError(
        f"cannot read {source} at line {line}: {problem}",
        fix="give IR as LLVM prints it, such as the output of `clang -S -emit-llvm`",
    )
