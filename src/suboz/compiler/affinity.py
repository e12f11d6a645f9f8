"""Keeping a compiler and its host on one core.

The two take turns, so they need only one. Left alone, Linux wakes each on whichever core is idle, and
rousing a sleeping core twice for each question costs more than answering it.
"""

import fcntl
import os

_PROCESSOR_FIELD = 36  # of /proc/PID/stat, counting from the one after the command's name


class OneCore:
    """In the `with` block, this thread and the processes that it starts run on one core.

    No two such blocks on a machine take the same core. With none to spare, or off Linux, it does nothing.
    """

    def __enter__(self) -> None:
        self._claim = -1
        try:
            self._allowed = os.sched_getaffinity(0)
            with open("/proc/thread-self/stat", "rb") as file:
                current = int(file.read().rpartition(b")")[2].split()[_PROCESSOR_FIELD])
            for core in sorted(self._allowed, key=lambda core: core != current):
                self._claim = _claim(core)
                if self._claim >= 0:
                    os.sched_setaffinity(0, [core])
                    break
        except (AttributeError, OSError):
            pass

    def __exit__(self, *_: object) -> None:
        if self._claim >= 0:
            os.close(self._claim)
            try:  # noqa: SIM105  (contextlib is slow to import)
                os.sched_setaffinity(0, self._allowed)
            except OSError:
                pass  # those cores have been taken away since


def _claim(core: int) -> int:
    """A descriptor that holds an advisory lock, or -1. Unlike a lock file, this leaves nothing behind."""
    descriptor = os.open(f"/sys/devices/system/cpu/cpu{core}", os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return -1
    return descriptor
