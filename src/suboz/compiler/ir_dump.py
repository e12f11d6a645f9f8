"""Having a compile write out its IR just before it inlines, and what can be read there without parsing."""

import os

from suboz.compiler.process import Guard

DUMP_OPTION = "ir-dump-directory"
_FOLDER = "ir"
_STARTUP = b' section ".text.startup"'  # clang's own, for C++ initialisers, which are named after the file


def dump_options(guard: Guard) -> list[str]:
    # The last module pass before the inliner, by when the IR has shrunk to half.
    return ["-print-before=called-value-propagation", f"-{DUMP_OPTION}={guard.path(_FOLDER)}"]


def read_dump(guard: Guard) -> bytes | None:
    """All modules that the compile in `guard` has dumped; None if it has dumped none."""
    if not os.path.isdir(guard.path(_FOLDER)):
        return None
    return b"\n".join([guard.read(f"{_FOLDER}/{name}") for name in os.listdir(guard.path(_FOLDER))])


def lines_with(mark: bytes, dump: bytes) -> list[bytes]:
    lines, end = [], 0
    while (found := dump.find(mark, end)) >= 0:
        end = dump.find(b"\n", found) + 1 or len(dump)
        lines.append(dump[dump.rfind(b"\n", 0, found) + 1 : end].rstrip(b"\n"))
    return lines


def defined_name(line: bytes) -> bytes:
    return line.partition(b"@")[2].partition(b"(")[0]


def placed_functions(dump: bytes) -> set[bytes]:
    """A line for each function that the user has put in a named section."""
    placed = set()
    for line in lines_with(b"section", dump):
        if line.startswith(b"define ") and b' section "' in line and _STARTUP not in line:
            function = defined_name(line).partition(b".llvm.")[0]
            placed.add(function + b" " + line.partition(b' section "')[2].partition(b'"')[0])
        elif line.startswith(b"attributes ") and b'"implicit-section-name"' in line:
            placed.add(line.partition(b"{")[2])  # #pragma clang section, before clang 19
    return placed
