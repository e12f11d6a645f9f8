"""A run's presence on one Dask worker: its files, its compilers, and the processes that do its tasks.

Tasks run in processes of their own, so Dask's threads do not share one interpreter lock, and the end of a
run stops its compiles at once.
"""

import os
import tempfile
import time
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from suboz.compiler.process import Guard
from suboz.files import write_atomically
from suboz.workers.likeness import Build, find_same
from suboz.workers.local import local_workers
from suboz.workers.marks import AnyFolder, CompilerPath, InputPath, set_clock_lead
from suboz.workers.parcel import Parcel, digest_of, pack, unpack


class Reply(NamedTuple):
    result: Parcel  # its paths are the client's
    new_files: dict[str, bytes]


class _Station:
    def __init__(self, compilers: Mapping[str, Build], slots: int) -> None:
        self.compilers = {name: find_same(name, build) for name, build in compilers.items()}
        self.resources = ExitStack()
        self.folder = self.resources.enter_context(Guard()).folder
        self.pool = self.resources.enter_context(local_workers(slots))


_stations: dict[str, _Station] = {}


class Lease:
    """Dask holds this for the client. However the client ends, Dask drops it, which closes the station."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Lease, ()


def open_station(name: str, compilers: Mapping[str, Build], slots: int) -> Lease:
    _stations[name], lease = _Station(compilers, slots), Lease()
    weakref.finalize(lease, lambda: _stations.pop(name).resources.close())
    return lease


def _station(name: str) -> _Station:
    if name not in _stations:
        raise BrokenExecutor("the worker has dropped this run's files")
    return _stations[name]


def store_files(name: str, files: Mapping[str, bytes]) -> None:
    for digest, contents in files.items():
        Path(_station(name).folder, digest).write_bytes(contents)


def run_task(name: str, task: Parcel, digests: Mapping[str, str], sent_at: float) -> Reply:
    """`sent_at` is by the client's clock. The time in transit can only make a deadline late, never early."""
    station, clock_lead = _station(name), sent_at - time.time()
    if not all(os.path.exists(os.path.join(station.folder, digest)) for digest in digests.values()):
        raise BrokenExecutor("the worker has lost some of this run's files")
    arguments = task, digests, station.folder, station.compilers, clock_lead
    return station.pool.submit(_run_here, *arguments).result()


def _run_here(
    task: Parcel, digests: Mapping[str, str], store: str, compilers: Mapping[str, str], clock_lead: float
) -> Reply:
    set_clock_lead(clock_lead)
    with tempfile.TemporaryDirectory(dir=store) as scratch:
        paths: list[str] = []
        for number, path in enumerate(task.paths):
            if isinstance(path, CompilerPath):
                paths.append(CompilerPath(compilers[path]))
                continue
            os.mkdir(folder := os.path.join(scratch, str(number)))
            if isinstance(path, InputPath):
                paths.append(InputPath(os.path.join(folder, os.path.basename(path))))
                os.symlink(os.path.join(store, digests[path]), paths[-1])
            else:
                paths.append(AnyFolder(folder))
        function, args, kwargs = unpack(task.data, paths)
        return _reply(function(*args, **kwargs), paths, task.paths, store)


def _reply(value: Any, ours: Sequence[str], theirs: Sequence[str], store: str) -> Reply:
    result, originals = pack(value), dict(zip(ours, theirs, strict=True))
    folders = {os.path.dirname(a): os.path.dirname(b) for a, b in originals.items() if type(a) is InputPath}
    new_files = {}
    for path in result.paths:
        if path not in originals:
            folder, name = os.path.split(path)
            originals[path] = InputPath(os.path.join(folders[folder], name))
            new_files[originals[path]] = contents = Path(path).read_bytes()
            write_atomically(os.path.join(store, digest_of(contents)), contents)
    return Reply(Parcel(result.data, [originals[path] for path in result.paths]), new_files)
