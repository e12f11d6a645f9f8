"""Writing files so that a reader sees the old contents or the new, never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from suboz.errors import SubozError


@contextmanager
def atomic_writer(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block ends without an error."""
    folder, name = os.path.split(os.path.realpath(path))
    partial = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, os.path.join(folder, name))
    except OSError as error:
        raise SubozError(
            f"cannot write {os.fspath(path)}: {error.strerror}",
            fix="check that its folder exists, is writable and has free space",
        ) from error
    finally:
        with suppress(OSError):
            os.unlink(partial)


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    with atomic_writer(path) as file:
        file.write(data)
