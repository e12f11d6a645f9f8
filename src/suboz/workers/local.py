"""Workers on this machine.

`multiprocessing` would leave semaphores and warnings behind a kill, and its workers print a traceback
if Ctrl-C finds them starting. These are plain processes, out of the terminal's reach, that share nothing.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; from suboz.workers.local import serve; serve(int(sys.argv[1]))"
)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _LocalWorkers(Executor):
    """One thread waits on each process. A task whose process dies raises BrokenExecutor."""

    def __init__(self, count: int) -> None:
        self._watched, self._lifeline = os.pipe()
        self._threads = ThreadPoolExecutor(count)
        self._own = threading.local()
        self._processes: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def submit(
        self, fn: Callable[_Arguments, _Result], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> Future[_Result]:
        return self._threads.submit(self._call, (fn, args, kwargs))

    def _call(self, task: object) -> Any:
        if not hasattr(self._own, "process"):
            self._own.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(self._watched), *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[self._watched],
                process_group=0,
            )
            self._processes.put(self._own.process)
        process = self._own.process
        try:
            process.stdin.write(pickle.dumps(task))
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError) as cause:
            raise BrokenExecutor("a worker process ended") from cause
        if error:
            raise error
        return result

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        os.close(self._lifeline)
        self._threads.shutdown()
        while not self._processes.empty():
            with suppress(BrokenPipeError), self._processes.get() as process:
                process.wait()
        os.close(self._watched)


@contextmanager
def local_workers(count: int) -> Iterator[Executor]:
    """Worker processes that end at once, mid-task if need be, when the block or this process does."""
    workers = _LocalWorkers(count)
    try:
        yield workers
    finally:
        workers.close()


def serve(lifeline: int) -> None:
    """A worker's life: run the tasks on standard input until the parent lets go of `lifeline`."""

    def end_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(0)

    os.set_inheritable(lifeline, False)
    threading.Thread(target=end_with_parent, daemon=True).start()
    tasks, results = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
        while True:
            function, args, kwargs = pickle.load(tasks)
            try:
                reply = pickle.dumps((function(*args, **kwargs), None))
            except Exception as error:
                error.add_note(f"In a worker:\n{traceback.format_exc()}")
                reply = pickle.dumps((None, error))
            results.write(reply)
            results.flush()
    os._exit(0)
