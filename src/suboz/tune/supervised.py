"""Running a user's command so that, however we end, it and all that it started end too."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from suboz.compiler.process import cannot_run

# It leads the command's process group, and waits on a pipe that only we hold. SIGTERM comes first, so
# that make can delete a half-written target.
_WATCHER = 'trap "" HUP INT TERM; echo; read -r done || { kill -TERM 0; sleep 1; kill -KILL 0; }'
_SECONDS_TO_TIDY = 5


def _never_stop() -> None:
    """A background group that touches the terminal is stopped, which would hang the tune without a word."""
    for number in (signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)


def run_supervised(command: Sequence[str], environment: Mapping[str, str] | None = None) -> int:
    """The exit status. The command gets no input, as only the terminal's own process group may read that."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHER, "suboz-watcher"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
        process_group=0,
    ) as watcher:
        assert watcher.stdout
        watcher.stdout.readline()  # its traps are set
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                env=environment,
                process_group=watcher.pid,
                preexec_fn=_never_stop,
            )
        except OSError as error:
            watcher.kill()
            raise cannot_run(command[0], error) from error
        try:
            status = child.wait()
        except BaseException:
            os.killpg(watcher.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_SECONDS_TO_TIDY)
            os.killpg(watcher.pid, signal.SIGKILL)
            child.wait()
            raise
        watcher.kill()  # a server that a finished build leaves running is the user's own affair
        return status
