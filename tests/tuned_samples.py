"""One tuned project for many tests to copy, and ways to make a tune go wrong at a chosen moment."""

import functools
import os
import shlex
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from projects import BUILD, CXX_FILES, TIMEOUT, entries_in, run_tune, write_project

# It builds like the real compiler, but runs the script in $FAULT before each of the search's trials.
_FAULTY_COMPILER = """#!/bin/sh
case " $* " in *" -x ir "*) case "$*" in *-Rpass-missed*) eval "$FAULT" ;; esac ;; esac
exec {clang} "$@"
"""
PAUSE = "{ : > paused; sleep 600; }"


@functools.cache
def _sample(root, clang):
    project = write_project(root / "tuned-sample", clang, CXX_FILES)

    def has_inlined_both(done):
        inlining = {entry.label for entry in entries_in(project.folder) if "11" in entry.decisions}
        return done.returncode == 0 and inlining >= {"north.cpp", "south.cpp"}

    return project, tune_until(has_inlined_both, project.folder, budgets=(4, 15, 60))


def tuned_copy(tmp_path_factory, clang, folder):
    """A C++ project whose plan inlines in north.cpp and south.cpp, and nothing built."""
    return tuned_original(tmp_path_factory, clang)[0].copy(folder)


def tuned_original(tmp_path_factory, clang):
    """The project that those are copies of, and what its tune printed. Tests must not change it."""
    return _sample(tmp_path_factory.getbasetemp(), clang)


def use_faulty_compiler(project, folder):
    wrapper = folder / Path(project.compiler).name
    wrapper.write_text(_FAULTY_COMPILER.format(clang=shlex.quote(shutil.which(project.compiler))))
    wrapper.chmod(0o755)
    edit(project.folder / "build.sh", shlex.quote(project.compiler), shlex.quote(str(wrapper)))


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def tune_until(is_done, folder, command=BUILD, *options, env=None, budgets=(1.5, 6, 20, 60)):
    """For an outcome that needs the search to find something, which takes a busy machine longer."""
    for budget in budgets:
        if is_done(done := run_tune(folder, command, *options, budget=budget, env=env)):
            return done
    raise AssertionError(done.stdout + done.stderr)


def wait_until(is_done):
    deadline = time.monotonic() + TIMEOUT / 5
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def processes_in(folder):
    """The command line of each process that works in `folder`, by its id."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if Path(os.readlink(process / "cwd")).is_relative_to(folder):
                found[int(process.name)] = (process / "cmdline").read_text()
    return found


@contextmanager
def paused_tune(project, scratch, *options, command=BUILD, env=None):
    """A tune in a session of its own, once its build, compiler or check has run PAUSE."""
    scratch.mkdir()
    with subprocess.Popen(
        ["suboz", "tune", "--jobs", "1", "--budget", "100", *options, "--", *command],
        cwd=project.folder,
        env={**os.environ, "TMPDIR": str(scratch), **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as tune:
        try:
            wait_until(lambda: (project.folder / "paused").exists() or tune.poll() is not None)
            assert tune.poll() is None, tune.communicate()[0]
            (project.folder / "paused").unlink()
            yield tune
        finally:
            tune.kill()
