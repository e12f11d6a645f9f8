"""Signalling the launcher at a chosen moment."""

import os
import select
import signal
import subprocess
import time
from contextlib import contextmanager

from projects import TIMEOUT

SIGNALS = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP]


@contextmanager
def killed_afterwards(argv, folder, cause, environment=None):
    """Start the launcher. After the block, signal it alone, and wait until all that it started has gone."""
    all_ended, inherited = os.pipe()
    with subprocess.Popen(
        ["suboz-cc", *argv],
        cwd=folder,
        env={**os.environ, **(environment or {})},
        pass_fds=[inherited],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: [signal.signal(number, signal.SIG_DFL) for number in SIGNALS[1:]],
    ) as launcher:
        os.close(inherited)
        try:
            yield
        finally:
            launcher.send_signal(cause)
    with open(all_ended, "rb") as pipe:
        assert select.select([pipe], [], [], TIMEOUT)[0], "a process outlived the launcher"


def opened_by_a_reader(gate):
    """Wait until a process opens the pipe. It then blocks for as long as the result stays open."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            return open(os.open(gate, os.O_WRONLY | os.O_NONBLOCK), "wb")
        except OSError:
            assert time.monotonic() < deadline
            time.sleep(0.005)
