"""Tasks for tests of workers, which import this module to run them."""

import os
import subprocess
import time
from pathlib import Path

from suboz.errors import SubozError
from suboz.workers import InputPath, client_time


def host():
    """The folder of the Dask worker that runs this, or None on the client."""
    return os.path.dirname(clang) if "worker" in (clang := os.environ.get("SUBOZ_CLANG", "")) else None


def look(nested):
    path = nested["files"][0]
    return host(), Path(path).read_bytes(), str(path), os.stat(path).st_mtime_ns, path


def shout(path):
    Path(louder := f"{path}.loud").write_bytes(Path(path).read_bytes().upper())
    return InputPath(louder)


def banner(compiler, folder):
    printed = subprocess.check_output([compiler, "--version"], cwd=folder)
    return str(compiler), os.listdir(folder), printed.splitlines()[0]


def clocks(*_):
    return host(), client_time(), time.time()


def read_plain_path(path):
    if host():
        raise FileNotFoundError("only the client has it")
    return Path(path).read_text()


def fail():
    raise SubozError("no good", fix="try again")


def stall_on(worker, value):
    """Never ends on that worker."""
    if host() == worker:
        Path(worker, "stalled").touch()
        time.sleep(600)
    return value


def end_own_process():
    if host():
        os._exit(1)
    return "done here"
