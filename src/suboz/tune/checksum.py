"""The checksum that decides whether an entry still holds: `CODE`, or `CODE+SECTIONS`.

The machine code alone is not enough. If an edit puts a function in a named section and the entry inlines
it, the code is what it was, but the function is no longer where the user put it. So the compiler also
dumps its IR before it inlines, and the second part covers which functions have such a section.
"""

import os
from zlib import crc32

from suboz.compiler.binary import Binary
from suboz.compiler.elf import code_digest
from suboz.compiler.process import Guard

DUMP_OPTION = "ir-dump-directory"
_FOLDER = "ir"
_STARTUP = b' section ".text.startup"'  # clang's own, for C++ initialisers, which are named after the file


def dump_options(guard: Guard) -> list[str]:
    # The last module pass before the inliner, by when the IR has shrunk to half.
    return ["-print-before=called-value-propagation", f"-{DUMP_OPTION}={guard.path(_FOLDER)}"]


def covers_sections(checksum: str) -> bool:
    return "+" in checksum


def code_part(checksum: str) -> str:
    return checksum.partition("+")[0]


def checksum(objects: list[Binary], guard: Guard) -> str:
    """Of a compile that ran in `guard`. It has the second part if that had the `dump_options`."""
    if not os.path.isdir(guard.path(_FOLDER)):
        return code_digest(objects)
    placed = set()
    for name in os.listdir(guard.path(_FOLDER)):
        for line in guard.read(f"{_FOLDER}/{name}").split(b"\n"):
            if b"section" in line and _STARTUP not in line:
                if line.startswith(b"define ") and b' section "' in line:
                    function = line.partition(b"@")[2].partition(b"(")[0].partition(b".llvm.")[0]
                    placed.add(function + b" " + line.partition(b' section "')[2].partition(b'"')[0])
                elif line.startswith(b"attributes ") and b'"implicit-section-name"' in line:
                    placed.add(line.partition(b"{")[2])  # #pragma clang section, before clang 19
    return f"{code_digest(objects)}+{crc32(b' '.join(sorted(placed))):x}"
