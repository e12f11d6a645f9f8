"""The checksum that decides whether an entry still holds: `CODE`, or `CODE+SECTIONS`.

The machine code alone is not enough. If an edit puts a function in a named section and the entry inlines
it, the code is what it was, but the function is no longer where the user put it. So the compiler also
dumps its IR before it inlines, and the second part covers which functions have such a section.
"""

from zlib import crc32

from suboz.compiler.binary import Binary
from suboz.compiler.elf import code_digest
from suboz.compiler.ir_dump import placed_functions, read_dump
from suboz.compiler.process import Guard


def covers_sections(checksum: str) -> bool:
    return "+" in checksum


def code_part(checksum: str) -> str:
    return checksum.partition("+")[0]


def checksum(objects: list[Binary], guard: Guard) -> str:
    """Of a compile that ran in `guard`. It has the second part if that had the `ir_dump.dump_options`."""
    dump = read_dump(guard)
    if dump is None:
        return code_digest(objects)
    return f"{code_digest(objects)}+{crc32(b' '.join(sorted(placed_functions(dump)))):x}"
