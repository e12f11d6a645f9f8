"""What a task says about its needs, so that it means the same on any machine.

The marks are found at any depth in a task's arguments. Joining or slicing one gives a plain string.
"""

import time

_clock_lead = 0.0


class InputPath(str):
    """A file that a task only reads. A worker on another machine gets a copy, and that copy's path.

    A task may write a new file beside it. If its result holds that file's InputPath, the file comes back.
    """


class CompilerPath(str):
    """A compiler that a task runs. A worker on another machine uses its own, which must be the same."""


class AnyFolder(str):
    """A folder for a task to run in. A worker on another machine uses an empty one."""


class LocalPath(str):
    """A file or folder that only this machine has. A task that holds one runs here."""


def client_time() -> float:
    """`time.time()` on the machine that gave the task. Tasks hold their deadlines against this."""
    return time.time() + _clock_lead


def set_clock_lead(seconds: float) -> None:
    global _clock_lead
    _clock_lead = seconds
