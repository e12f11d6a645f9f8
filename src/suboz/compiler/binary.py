"""Opening an object or a linked image, whichever format it has."""

from suboz.compiler import elf
from suboz.compiler.elf import Binary as Binary
from suboz.compiler.elf import Elf, read_bytes

_WASM_MAGIC = b"\0asm"


def is_wasm(data: bytes) -> bool:
    return data.startswith(_WASM_MAGIC)


def is_binary(data: bytes) -> bool:
    """Judged by the first four bytes."""
    return data.startswith(elf.MAGIC) or is_wasm(data)


def parse_binary(data: bytes, label: str = "the file") -> Binary:
    if is_wasm(data):
        from suboz.compiler.wasm import Wasm  # the launcher imports only what it needs

        return Wasm(data, label)
    return Elf(data, label)


def read_binary(path: str) -> Binary:
    return parse_binary(read_bytes(path), path)
