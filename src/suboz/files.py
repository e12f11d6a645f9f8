"""Writing files so that a reader sees the old contents or the new, never a part."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from suboz.errors import SubozError


@contextmanager
def atomic_writer(path: str | os.PathLike[str], mode: int | None = None) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block ends without an error.

    It has the permissions in `mode`, or else the old file's. A device or a pipe is written, not replaced.
    """
    try:
        with open(path, "ab") if _is_stream(path) else _replacement(os.path.realpath(path), mode) as file:
            yield file
    except OSError as error:
        raise SubozError(
            f"cannot write {os.fspath(path)}: {error.strerror}",
            fix="check that its folder exists, is writable and has free space",
        ) from error


def _is_stream(path: str | os.PathLike[str]) -> bool:
    names_descriptor = os.fspath(path).startswith(("/dev/fd/", "/dev/std"))  # which may lead to a plain file
    return names_descriptor or (os.path.exists(path) and not os.path.isfile(path))


def _partial_prefix(path: str) -> str:
    folder, name = os.path.split(path)  # the name itself may be too long to add to
    return os.path.join(folder, f".suboz-{zlib.crc32(os.fsencode(name)):08x}-")


def remove_partial_files(path: str | os.PathLike[str]) -> None:
    """Remove what killed writers of `path` left behind. No other writer of it may be running."""
    folder, prefix = os.path.split(_partial_prefix(os.path.realpath(path)))
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(prefix):
                os.unlink(os.path.join(folder, name))


@contextmanager
def _replacement(path: str, mode: int | None) -> Iterator[BinaryIO]:
    partial = f"{_partial_prefix(path)}{os.urandom(6).hex()}.tmp"
    try:
        with open(partial, "xb") as file:
            with suppress(FileNotFoundError, PermissionError):  # some file systems have no permissions
                os.fchmod(file.fileno(), os.stat(path).st_mode & 0o777 if mode is None else mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def write_atomically(path: str | os.PathLike[str], data: bytes, mode: int | None = None) -> None:
    with atomic_writer(path, mode) as file:
        file.write(data)
