"""Opening an object or a linked image, whichever format it has."""

from suboz.compiler import elf
from suboz.compiler.elf import Binary as Binary
from suboz.compiler.elf import Elf, read_bytes


def is_binary(data: bytes) -> bool:
    """Judged by the first eight bytes."""
    return data.startswith(elf.MAGIC)


def parse_binary(data: bytes, label: str = "the file") -> Binary:
    return Elf(data, label)


def read_binary(path: str) -> Binary:
    return parse_binary(read_bytes(path), path)
