"""Tasks and results as bytes, with their marked paths kept apart for the receiver to replace."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from suboz.workers.marks import AnyFolder, CompilerPath, InputPath, LocalPath

_MARKS = frozenset((AnyFolder, CompilerPath, InputPath, LocalPath))


class Parcel(NamedTuple):
    data: bytes
    paths: list[str]


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.numbers: dict[tuple[type, str], int] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in _MARKS:
            return self.numbers.setdefault((type(value), value), len(self.numbers))
        return None


class _Unpacker(pickle.Unpickler):
    paths: Sequence[str]

    def persistent_load(self, number: int) -> str:
        return self.paths[number]


def pack(value: object) -> Parcel:
    packer = _Packer(file := io.BytesIO())
    packer.dump(value)
    return Parcel(file.getvalue(), [path for _, path in packer.numbers])


def unpack(data: bytes, paths: Sequence[str]) -> Any:
    unpacker = _Unpacker(io.BytesIO(data))
    unpacker.paths = paths
    return unpacker.load()


def digest_of(contents: bytes) -> str:
    return hashlib.blake2b(contents, digest_size=20).hexdigest()
