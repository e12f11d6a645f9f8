"""The executor seam: where compiles run."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib.util import find_spec
from typing import NamedTuple

from suboz.errors import SubozError
from suboz.workers.local import core_count, local_workers
from suboz.workers.marks import AnyFolder, CompilerPath, InputPath, LocalPath, client_time

__all__ = [
    "AnyFolder",
    "CompilerPath",
    "InputPath",
    "LocalPath",
    "Workers",
    "client_time",
    "core_count",
    "local_workers",
    "open_workers",
]


class Workers(NamedTuple):
    pool: Executor
    size: int  # tasks that can run at once


def _print_warning(text: str) -> None:
    print(f"suboz: {text}", file=sys.stderr)


@contextmanager
def open_workers(
    jobs: int | None = None,
    cluster: str | None = None,
    compilers: Iterable[str] = (),
    warn: Callable[[str], None] = _print_warning,
) -> Iterator[Workers]:
    """`jobs` processes here; or the workers of the Dask scheduler at `cluster` that have all `compilers`.

    A task is a module-level function. It may run more than once, so it must have no effect but its result.
    """
    count = jobs or core_count()
    with local_workers(count) as here:
        if not cluster:
            yield Workers(here, count)
            return
        if find_spec("distributed") is None:
            raise SubozError("--cluster needs Dask distributed", fix="install suboz with its `cluster` extra")
        from suboz.workers.cluster import cluster_workers

        with cluster_workers(cluster, compilers, here, warn) as remote:
            yield Workers(remote, remote.slots)
