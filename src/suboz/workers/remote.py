"""One Dask worker, seen from the client: admitting it, sending each file once, and running a task on it."""

import asyncio
import os
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, wait
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from distributed import KilledWorker

from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.workers import station
from suboz.workers.likeness import Build, source_digest
from suboz.workers.marks import InputPath
from suboz.workers.parcel import Parcel, digest_of, unpack

POLL_SECONDS = 0.25
_SAME_SUBOZ = "install the same suboz on the scheduler and on every worker, and restart them"


class WorkerLostError(Exception):
    """The worker has gone, or has lost this run's files. It says nothing about the task."""


class Remote:
    """Tasks are tied to a worker by address, since Dask would otherwise move or drop its copies of files."""

    def __init__(self, client: Any, address: str, slots: int) -> None:
        self.address, self.slots = address, slots
        self.is_lost = False
        self._client, self._name = client, uuid.uuid4().hex
        self._sent: set[str] = set()
        self._sending = threading.Lock()
        self._lease: Any = None

    def admit(self, compilers: Mapping[str, Build]) -> None:
        """Raises SubozError if the worker is unfit, or else WorkerLostError."""
        try:
            if self._client.run(source_digest, workers=[self.address])[self.address] != source_digest():
                raise SubozError("it has a different suboz", fix=_SAME_SUBOZ)
        except (ImportError, AttributeError) as error:
            raise SubozError("it has no suboz, or an older one", fix=_SAME_SUBOZ) from error
        except (OSError, KeyError, CancelledError) as error:
            raise WorkerLostError from error
        self._lease = self._submit(station.open_station, compilers, self.slots)
        if error_there := self._wait(self._lease.exception):
            if isinstance(error_there, SubozError):
                raise error_there
            raise SubozError(f"it cannot start a task: {error_there}", fix=_SAME_SUBOZ)

    def release(self) -> None:
        self.is_lost = True
        if self._lease is not None:
            self._lease.release()

    def run(self, task: Parcel) -> Any:
        digests = {path: _digest(path) for path in task.paths if isinstance(path, InputPath)}
        with self._sending:
            if files := {d: Path(path).read_bytes() for path, d in digests.items() if d not in self._sent}:
                self._call(station.store_files, files)
                self._sent.update(files)
        reply: station.Reply = self._call(station.run_task, task, digests, time.time())
        for path, contents in reply.new_files.items():
            write_atomically(path, contents)
            self._sent.add(digest_of(contents))
        return unpack(*reply.result)

    def _submit(self, function: Callable[..., object], *args: object) -> Any:
        # Inside a partial, Dask does not search the arguments for names of other tasks.
        key, call = f"suboz-{function.__name__}-{uuid.uuid4().hex}", partial(function, self._name, *args)
        try:
            return self._client.submit(call, key=key, workers=[self.address])
        except Exception as error:  # a closed client raises several kinds, plain Exception among them
            raise WorkerLostError from error

    def _call(self, function: Callable[..., object], *args: object) -> Any:
        future = self._submit(function, *args)
        try:
            return self._wait(future.result)
        finally:
            future.release()

    def _wait(self, outcome: Callable[[], Awaitable[Any]]) -> Any:
        """Dask would wait for ever for a worker that has left, and its timeouts cut transfers short."""

        async def in_dasks_loop() -> Any:
            return await outcome()

        waiting = asyncio.run_coroutine_threadsafe(in_dasks_loop(), self._client.loop.asyncio_loop)
        while not (self.is_lost or waiting.done()):
            wait([waiting], POLL_SECONDS)
        waiting.cancel()
        try:
            return waiting.result()
        except (BrokenExecutor, CancelledError, KilledWorker) as error:
            raise WorkerLostError from error


def _digest(path: str) -> str:
    status = os.stat(path)
    return _digest_of_version(path, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=1 << 17)
def _digest_of_version(path: str, *_: int) -> str:
    return digest_of(Path(path).read_bytes())
