"""The little that a corpus must know about a bitcode file, read without a compiler."""

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager

from suboz.errors import SubozError

MAGIC = b"BC\xc0\xde"
_WRAPPER_MAGIC = b"\xde\xc0\x17\x0b"  # Apple targets put a header first
_CLANG_VERSION = r"clang version (\d+)(?:\.\d+)*"
_ENTER_BLOCK, _PLAIN_RECORD = 1, 3
_MODULE_BLOCK, _TRIPLE_RECORD = 8, 2


def clang_version(banner: str) -> str:
    """The "clang version N.N.N" in a banner; "" if there is none."""
    match = re.search(_CLANG_VERSION, banner)
    return match[0] if match else ""


def major_version(banner: str) -> str:
    match = re.search(_CLANG_VERSION, banner)
    return match[1] if match else ""


def producer_of(path: str) -> str:
    """The version of the clang that wrote the file, which its metadata holds as text; else ""."""
    with _mapped(path) as data:
        match = re.search(_CLANG_VERSION.encode(), data)
        return match[0].decode() if match else ""


def require_bitcode(path: str) -> None:
    with _mapped(path):
        pass


def triple_of(path: str) -> str:
    """The module's target; "" if it names none."""
    with _mapped(path) as data:
        start = int.from_bytes(data[8:12], "little") if data[:4] == _WRAPPER_MAGIC else 0
        try:
            return _find_triple(_Bits(data, start + len(MAGIC)))
        except (EOFError, ValueError):
            raise _not_bitcode(path) from None


@contextmanager
def _mapped(path: str) -> Iterator[mmap.mmap]:
    try:
        with open(path, "rb") as file:
            if file.read(4) not in (MAGIC, _WRAPPER_MAGIC):
                raise _not_bitcode(path)
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise SubozError(f"cannot read {path}: {error.strerror}", fix="check the path") from error
    with data:
        yield data


def _not_bitcode(path: str) -> SubozError:
    return SubozError(f"{path} is not whole LLVM bitcode", fix="make it again")


class _Bits:
    def __init__(self, data: mmap.mmap, start: int) -> None:
        self.data, self.position = data, start * 8

    def fixed(self, width: int) -> int:
        first, skipped = divmod(self.position, 8)
        self.position += width
        if self.position > len(self.data) * 8 or width > 32:
            raise EOFError
        return int.from_bytes(self.data[first : first + 5], "little") >> skipped & ((1 << width) - 1)

    def variable(self, width: int) -> int:
        value, more = 0, 1 << (width - 1)
        for shift in range(0, 64, width - 1):
            chunk = self.fixed(width)
            value |= (chunk & (more - 1)) << shift
            if not chunk & more:
                return value
        raise EOFError


def _find_triple(bits: _Bits) -> str:
    """LLVM writes the triple before the module's first abbreviation, so only plain records need reading."""
    width = 2
    while True:
        kind = bits.fixed(width)
        if kind == _ENTER_BLOCK:
            block, inner_width = bits.variable(8), bits.variable(4)
            bits.position += -bits.position % 32
            words = bits.fixed(32)
            if block == _MODULE_BLOCK:
                width = inner_width
            else:
                bits.position += 32 * words
        elif kind == _PLAIN_RECORD:
            code, count = bits.variable(6), bits.variable(6)
            values = [bits.variable(6) for _ in range(count)]
            if code == _TRIPLE_RECORD:
                return bytes(values).decode()
        else:
            return ""
