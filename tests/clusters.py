"""A real Dask scheduler and workers on loopback, which behave like other machines.

A worker cannot open the client's files or hand them to its compiler, and its clock is far out.
"""

import json
import os
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from projects import write_script
from tuned_samples import wait_until

_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_OTHER_MACHINE = """
import os, sys, time

def keep_out(event, arguments):
    if event == "open" and str(arguments[0]).startswith({private!r}):
        print(arguments[0], file=open({trespasses!r}, "a"), flush=True)
        raise FileNotFoundError(arguments[0])

sys.addaudithook(keep_out)
real_time = time.time
time.time = lambda: real_time() + {clock_lead}
"""
_COMPILER = """
case "$PWD $*" in *{private}*) echo "$PWD $*" >> {trespasses}; exit 1 ;; esac
case " $* " in *" -x ir "*) echo >> compiles ;; esac
{fault}
exec {clang} "$@"
"""


class Worker(NamedTuple):
    process: subprocess.Popen
    folder: Path

    @property
    def compiles(self):
        return len((self.folder / "compiles").read_bytes())

    def scratch_files(self):
        return list((self.folder / "tmp").glob("suboz-*"))


class Cluster(ExitStack):
    """The client keeps its files under `private`."""

    def __init__(self, folder, clang, environment=None, options=()):
        super().__init__()
        self.folder, self.private, self.trespasses = folder, folder / "client", folder / "trespasses"
        self._clang, self._environment, self._count = clang, environment or {}, 0
        self.private.mkdir()
        card = folder / "scheduler.json"
        words = ["scheduler", "--port", "0", "--scheduler-file", card, *options]
        self.scheduler = self._start(words, folder, {})
        wait_until(lambda: self._printed(self.scheduler, folder, "Scheduler at") and card.exists())
        wait_until(lambda: card.read_text().rstrip().endswith("}"))
        self.address = json.loads(card.read_text())["address"]

    def _start(self, words, folder, environment):
        with open(folder / "log", "wb") as log:
            process = subprocess.Popen(
                ["dask", *words, *_ON_LOOPBACK],
                cwd=folder,
                env={**os.environ, **self._environment, **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    @staticmethod
    def _printed(process, folder, text):
        assert process.poll() is None, (folder / "log").read_text()
        return text in (folder / "log").read_text()

    def add_worker(self, clock_lead=86400, fault=""):
        """`fault` is a script that runs before each of the worker's compiles."""
        self._count += 1
        (folder := self.folder / f"worker{self._count}").mkdir()
        (folder / "tmp").mkdir()
        (folder / "compiles").touch()
        names = {"private": str(self.private), "trespasses": str(self.trespasses)}
        (folder / "sitecustomize.py").write_text(_OTHER_MACHINE.format(clock_lead=clock_lead, **names))
        quoted = {key: shlex.quote(v) for key, v in {**names, "clang": shutil.which(self._clang)}.items()}
        script = _COMPILER.format(fault=fault, **quoted)
        script = script.replace(">> compiles", f">> {shlex.quote(str(folder))}/compiles")
        clang = write_script(folder / "clang", script)
        write_script(folder / "clang++", script.replace('"$@"', '--driver-mode=g++ "$@"'))
        paths = [str(folder), str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {
            "SUBOZ_CLANG": clang,
            "TMPDIR": str(folder / "tmp"),
            "PYTHONPATH": os.pathsep.join(paths),
        }
        process = self._start(["worker", self.address, "--no-nanny", "--nthreads", "1"], folder, environment)
        wait_until(lambda: self._printed(process, folder, "Registered to"))
        return Worker(process, folder)
