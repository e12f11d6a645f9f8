"""An executor over a Dask cluster that shares no file system with us.

Whatever the cluster cannot do is done on this machine, so a run's results never depend on its workers.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ParamSpec, TypeVar

import dask.config
import dask.utils
from distributed import Client

from suboz.compiler.host import CompilerTimeoutError
from suboz.errors import SubozError
from suboz.text import printable
from suboz.workers.likeness import Build, build_of
from suboz.workers.marks import CompilerPath, LocalPath
from suboz.workers.parcel import Parcel, pack, unpack
from suboz.workers.remote import POLL_SECONDS, Remote, WorkerLostError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MOST_LOSSES = 3  # after which a task may be what kills its workers
_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1TB"}  # files travel inside tasks


@dataclass
class _Task:
    parcel: Parcel
    future: Future[Any] = field(default_factory=Future)
    losses: int = 0

    def start(self) -> bool:
        return self.future.running() or self.future.set_running_or_notify_cancel()


class ClusterWorkers(Executor):
    """One thread feeds each slot of each worker from a common queue. Another watches workers come and go."""

    def __init__(
        self, client: Any, compilers: Mapping[str, Build], here: Executor, warn: Callable[[str], None]
    ) -> None:
        self._client, self._compilers, self._here, self._warn = client, compilers, here, warn
        self._changed = threading.Condition()
        self._queue: deque[_Task] = deque()
        self._known: dict[str, Remote] = {}  # being examined, admitted or refused
        self._admitted: set[Remote] = set()
        self._refusals: dict[str, SubozError] = {}
        self._warned: set[str] = set()
        self._is_started = self._is_closed = False

    @property
    def slots(self) -> int:
        with self._changed:
            return sum(remote.slots for remote in self._admitted)

    def start(self, patience: float) -> None:
        """Wait for a first worker, and for the verdict on all that are there by then."""
        _in_background(self._watch)
        with self._changed:
            self._changed.wait_for(lambda: self._known, patience)
            self._changed.wait_for(lambda: len(self._admitted) + len(self._refusals) >= len(self._known))
            if not self._admitted:
                raise next(iter(self._refusals.values()), None) or SubozError(
                    "the cluster has no workers", fix="run `dask worker ADDRESS` on each machine"
                )
            self._is_started = True
            for refusal in self._refusals.values():
                self._warn(str(refusal))

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for task in self._queue:
                task.future.cancel()
            self._queue.clear()
            for remote in list(self._known.values()):
                self._drop(remote)

    def submit(
        self, fn: Callable[_Arguments, _Result], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> Future[_Result]:
        task = _Task(pack((fn, args, kwargs)))
        if any(map(self._is_only_here, task.parcel.paths)):
            return self._here.submit(fn, *args, **kwargs)
        with self._changed:
            self._queue.append(task)
            self._hand_out()
        return task.future

    def _is_only_here(self, path: str) -> bool:
        return isinstance(path, LocalPath) or (isinstance(path, CompilerPath) and path not in self._compilers)

    def _hand_out(self) -> None:
        self._changed.notify_all()
        while self._queue and not self._admitted:
            self._warn_once("alone", "the cluster has no workers left; this machine works until one joins")
            self._run_here(self._queue.popleft())

    def _warn_once(self, topic: str, text: str) -> None:
        with self._changed:
            if self._is_started and not self._is_closed and topic not in self._warned:
                self._warned.add(topic)
                self._warn(text)

    def _watch(self) -> None:
        while not self._is_closed:
            try:
                present = self._client.nthreads()
            except Exception:  # the scheduler has gone, which Dask reports in many ways
                present = {}
            with self._changed:
                if self._is_closed:
                    return
                for address in self._known.keys() - present.keys():
                    self._drop(self._known[address])
                for address in present.keys() - self._known.keys():
                    self._known[address] = Remote(self._client, address, present[address])
                    _in_background(self._examine, self._known[address])
            time.sleep(POLL_SECONDS)

    def _examine(self, remote: Remote) -> None:
        refusal = None
        try:
            remote.admit(self._compilers)
        except SubozError as error:
            refusal = SubozError(f"the worker {remote.address} is refused: {error.cause}", error.fix)
        except Exception as error:
            time.sleep(4 * POLL_SECONDS)  # if it has left, the watcher sees that meanwhile
            cause = f"the worker {remote.address} is refused: it does not answer ({error.__cause__ or error})"
            refusal = SubozError(cause, fix="see its log, and let the scheduler reach its port")
        with self._changed:
            if remote.is_lost:
                remote.release()
            elif refusal:
                self._refusals[remote.address] = refusal
                self._warn_once(remote.address, str(refusal))
            else:
                self._admitted.add(remote)
                for _ in range(remote.slots):
                    _in_background(self._feed, remote)
            self._changed.notify_all()

    def _drop(self, remote: Remote) -> None:
        """If the worker is still there, the watcher admits it afresh."""
        if self._known.get(remote.address) is remote:
            del self._known[remote.address]
            self._refusals.pop(remote.address, None)
            if remote in self._admitted:
                self._warn_once(remote.address, f"lost the worker {remote.address}; its tasks run again")
                self._admitted.remove(remote)
            remote.release()
            self._hand_out()

    def _feed(self, remote: Remote) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or remote.is_lost)
                if remote.is_lost:
                    return
                task = self._queue.popleft()
            if task.start():
                self._run_there(task, remote)

    def _run_there(self, task: _Task, remote: Remote) -> None:
        try:
            task.future.set_result(remote.run(task.parcel))
        except CompilerTimeoutError as error:
            task.future.set_exception(error)
        except WorkerLostError:
            task.losses += 1
            with self._changed:
                self._drop(remote)
                if task.losses < _MOST_LOSSES and not self._is_closed:
                    self._queue.appendleft(task)
                    self._hand_out()
                else:
                    self._run_here(task)
        except Exception as error:  # perhaps for want of a file, such as one that `.incbin` names
            cause = error.cause if isinstance(error, SubozError) else repr(error)
            self._run_here(task, f"a task that failed on {remote.address} ran here instead: {cause}")

    def _run_here(self, task: _Task, if_it_passes: str = "") -> None:
        if not task.start():
            return
        function, args, kwargs = unpack(*task.parcel)
        try:
            future = self._here.submit(function, *args, **kwargs)
        except RuntimeError as error:  # the run is over
            task.future.set_exception(error)
        else:
            future.add_done_callback(partial(self._pass_on, task, if_it_passes))

    def _pass_on(self, task: _Task, if_it_passes: str, done: Future[Any]) -> None:
        try:
            result = done.result()
        except Exception as error:
            task.future.set_exception(error)
        else:
            if if_it_passes:
                self._warn_once("failed there", if_it_passes)
            task.future.set_result(result)


def _in_background(function: Callable[..., None], *args: object) -> None:
    threading.Thread(target=function, args=args, daemon=True).start()


@contextmanager
def cluster_workers(
    address: str, compilers: Iterable[str], here: Executor, warn: Callable[[str], None]
) -> Iterator[ClusterWorkers]:
    builds = {str(compiler): build_of(compiler) for compiler in set(compilers)}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        log = logging.getLogger("distributed")  # it prints a traceback for each loss that we handle
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL + 1)
        client = _connect(address)
        stack.callback(_disconnect, client)
        workers = stack.enter_context(closing(ClusterWorkers(client, builds, here, warn)))
        workers.start(dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))
        yield workers


def _connect(address: str) -> Any:
    try:
        return Client(address, name="suboz", set_as_default=False, direct_to_workers=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise SubozError(
            f"cannot connect to a Dask scheduler at {printable(address)}: {error.__cause__ or error}",
            fix="give the address that `dask scheduler` prints; for tls://, see docs/cluster.md",
        ) from error


def _disconnect(client: Any) -> None:
    with suppress(OSError):
        client.close()
