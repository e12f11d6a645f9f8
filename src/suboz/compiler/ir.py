"""Facts about the functions in a module, read from textual IR."""

import re
from collections import defaultdict
from typing import NamedTuple

from suboz.graphs import reachable

_NAME = r'@([-\w$.]+|"[^"]*")'
_DEFINITION = re.compile(rf"^define ([^@\n]*){_NAME}(\(.*)\{{\n((?:.*\n)*?)\}}$", re.MULTILINE)
_DECLARATION = re.compile(rf"^declare [^@\n]*{_NAME}\(.* #(\d+)", re.MULTILINE)
_GROUP = re.compile(r"^attributes #(\d+) = (.*)", re.MULTILINE)
_CALLED = re.compile(rf"{_NAME}\(")
_MENTIONED = re.compile(rf" {_NAME}(?![-\w$.(])")
_INDIRECT_CALL = re.compile(r"\b(?:call|invoke) [^@\n]*%[-\w$.]+\(")
_ASSEMBLY = re.compile(r' asm [a-z ]*"([^"]*)", "([^"]*)"')
_SECTION = re.compile(r'(?: section |"implicit-section-name"=)"([^"]*)"')
_CONSTANT_OPERAND = re.compile(r"(?:^|,)[^,{~=]*[inI-PSsXe]")
_READS_ITS_FRAME = re.compile(
    r"llvm\.(returnaddress|frameaddress|addressofreturnaddress|sponentry|eh\.dwarf)"
)
_NO_CODE = r"(?:.*(?:#dbg_|@llvm\.(?:dbg|lifetime)\.| = phi ).*\n)*"
_TAIL_CALL = re.compile(
    rf"tail call [^@\n]*(?:{_NAME}|%[-\w$.]+)\(.*\n{_NO_CODE}  (?:ret |br label %([-\w$.]+))"
)
_HEAD = re.compile(rf"[^@\n]*{_NAME}")
_TYPE = re.compile(r'^(%[-\w$.]+|%"[^"]*") = type (.*)', re.MULTILINE)
_TYPE_NAME = re.compile(r'%[-\w$.]+|%"[^"]*"')
_LONG_ARRAY = re.compile(r"\[(?:\d{3,} x|\d\d+ x [^i]|\d\d+ x i64)")
_LOCAL = re.compile(r" = alloca (.*)")
_RETURN_BLOCK = re.compile(rf"^([-\w$.]+):.*\n{_NO_CODE}  ret ", re.MULTILINE)
_LABEL = re.compile(r"^([-\w$.]+):", re.MULTILINE)
_SUCCESSOR = re.compile(r"label %([-\w$.]+)")
ANY_POINTER = ""  # stands for the unknown target of an indirect call
_STARTUP_SECTION = ".text.startup"  # where clang itself puts C++ initialisers


class Function(NamedTuple):
    linkage: str  # LLVM's word for it; "external" where the IR has none
    section: str  # the section that the user named, or ""
    is_fragile: bool  # whether it builds, or what it does, can depend on being inlined
    for_size: bool
    has_frame_pointer: bool
    uses_frame_register: bool  # its inline assembly names the x86 frame register
    calls: frozenset[str]
    calls_indirectly: bool

    @property
    def is_local(self) -> bool:
        return self.linkage in ("internal", "private")


class Block(NamedTuple):
    successors: list[str]
    calls: list[str]
    is_exceptional: bool  # it handles an exception, or never returns


def read_functions(ir_text: str) -> dict[str, Function]:
    """Every defined function, by its symbol's name."""
    groups = dict(_GROUP.findall(ir_text))
    forbidden = {
        name for name, group in _DECLARATION.findall(ir_text) if '"dontcall-' in groups.get(group, "")
    }
    functions = {}
    for prefix, name, signature, body in _DEFINITION.findall(ir_text):
        group = re.search(r"\) [^()]*?#(\d+)", signature)
        attributes = signature + (groups.get(group[1], "") if group else "")
        section = _SECTION.search(attributes)
        assembly = _ASSEMBLY.findall(body) if " asm " in body else []
        calls = set(_CALLED.findall(body))
        linkage = re.match(r"(internal|private|available_externally|linkonce\w*|weak\w*) ", prefix)
        functions[_symbol(name)] = Function(
            linkage=linkage[1] if linkage else "external",
            section=section[1] if section and section[1] != _STARTUP_SECTION else "",
            is_fragile=bool(calls & forbidden)
            or any(_READS_ITS_FRAME.match(callee) for callee in calls)
            or any(_CONSTANT_OPERAND.search(constraints) for _, constraints in assembly),
            for_size=" optsize" in attributes or " minsize" in attributes,
            has_frame_pointer=bool(re.search(r'"frame-pointer"="(?!none)', attributes)),
            uses_frame_register=any("bp" in (code + constraints).lower() for code, constraints in assembly),
            calls=frozenset(_symbol(callee) for callee in calls if not callee.startswith("llvm.")),
            calls_indirectly=bool(_INDIRECT_CALL.search(body)),
        )
    return functions


def read_tail_calls(ir_text: str) -> dict[str, set[str]]:
    """What each function of optimised IR calls as its last act."""
    return {name: tail_calls(text) for name, text in read_definitions(ir_text).items()}


def tail_calls(definition: str) -> set[str]:
    returns = {"", *_RETURN_BLOCK.findall(definition)}
    return {_symbol(callee) for callee, next_block in _TAIL_CALL.findall(definition) if next_block in returns}


def read_definitions(ir_text: str) -> dict[str, str]:
    """The text of every defined function, by its symbol's name."""
    texts = (text[: text.find("\n}\n") + 3] for text in f"\n{ir_text}\n".split("\ndefine ")[1:])
    return {_symbol(head[1]): f"define {text}" for text in texts if (head := _HEAD.match(text))}


def read_blocks(definition: str) -> dict[str, Block]:
    """By label, in the order of the text. The entry may have none, and then has the empty one."""
    entry, *parts = _LABEL.split(definition.partition("\n")[2])
    texts = ({"": entry} if entry.strip() else {}) | dict(zip(parts[::2], parts[1::2], strict=True))
    return {
        label: Block(
            list(dict.fromkeys(_SUCCESSOR.findall(text))),
            [_symbol(callee) for callee in _CALLED.findall(text) if not callee.startswith("llvm.")],
            "\n  unreachable" in text or " = landingpad " in text,
        )
        for label, text in texts.items()
    }


def instruction_count(definition: str) -> int:
    """Nearly. It is the same with -g."""
    return definition.count("\n  ") - definition.count("\n    #dbg_")


def read_bulky_types(ir_text: str) -> set[str]:
    """The named types that hold a long array, at any depth."""
    types = _TYPE.findall(ir_text.partition("\ndefine ")[0])
    holders = defaultdict(list)
    for name, members in types:
        for member in _TYPE_NAME.findall(members):
            holders[member].append(name)
    return reachable((name for name, members in types if _LONG_ARRAY.search(members)), holders.__getitem__)


def has_bulky_local(definition: str, bulky_types: set[str]) -> bool:
    """Whether it has a long array on its stack, or an array whose length is not part of its type."""
    return any(
        _LONG_ARRAY.search(local) or ", i" in local or not bulky_types.isdisjoint(_TYPE_NAME.findall(local))
        for local in _LOCAL.findall(definition)
    )


def call_graph(functions: dict[str, Function]) -> dict[str, frozenset[str]]:
    return {name: f.calls | {ANY_POINTER} if f.calls_indirectly else f.calls for name, f in functions.items()}


def read_addresses(ir_text: str) -> set[str]:
    """The symbols that are used other than by calling them."""
    return set(map(_symbol, set(_MENTIONED.findall(ir_text))))


def _symbol(name: str) -> str:
    if not name.startswith('"'):
        return name
    raw = re.sub(rb"\\([0-9A-F]{2})", lambda match: bytes.fromhex(match[1].decode()), name[1:-1].encode())
    return raw.removeprefix(b"\1").decode(errors="surrogateescape")  # \1 marks an asm label
