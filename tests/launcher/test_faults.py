"""The launcher on a machine in trouble: killed, short of space, without a home, or run many times at once."""

import os
import resource
import shlex
import shutil
import signal
import stat
import subprocess
import time

import pytest
from killing import SIGNALS, killed_afterwards, opened_by_a_reader
from projects import TIMEOUT, files_in, run, write_files, write_script


@pytest.mark.parametrize("cause", SIGNALS, ids=lambda cause: cause.name)
@pytest.mark.parametrize("moment", ["in the compile", "before the check", "in a recorded compile"])
def test_a_kill_leaves_nothing(project, north, tmp_path, scratch, moment, cause):
    gate, compiler, environment = project.folder / "gate", project.compiler, {}
    os.mkfifo(gate)
    if moment == "before the check":
        compiler = write_script(project.folder / "cc", f'{shlex.quote(compiler)} "$@"; cat gate')
    else:
        write_files(project.folder, {"shared.h": '#include "gate"'})
    if moment == "in a recorded compile":
        environment = {"SUBOZ_RECORD": str(scratch)}
    write_files(project.folder, {"north-notours1.o.tmp": "", "north-east.o": ""})
    before = files_in(project.folder)
    with killed_afterwards([compiler, *north], project.folder, cause, environment):
        held = opened_by_a_reader(gate)
        assert files_in(project.folder) != before, "the compiler should have begun its output"
        assert all(stat.S_IMODE(path.stat().st_mode) == 0o700 for path in scratch.iterdir())
    held.close()
    assert files_in(project.folder) == before


def test_a_kill_at_any_moment_of_a_stale_compile_leaves_the_plain_object_or_none(project, north):
    write_files(project.folder, {"shared.h": (project.folder / "shared.h").read_text().replace(" 3", " 4")})
    before, output = files_in(project.folder), project.folder / "north.o"
    started = time.monotonic()
    run(["suboz-cc", project.compiler, *north], project.folder)
    seconds, finished = time.monotonic() - started, files_in(project.folder)
    for step in range(20):
        output.unlink(missing_ok=True)
        with killed_afterwards([project.compiler, *north], project.folder, signal.SIGKILL):
            time.sleep(seconds * (step + 5) / 24)
        assert files_in(project.folder) in (before, finished)


def test_no_room_for_scratch_files_gives_the_plain_object(project, north):
    run([project.compiler, *north], project.folder)
    plain = project.objects()
    done = subprocess.run(
        ["suboz-cc", project.compiler, *north],
        cwd=project.folder,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        timeout=TIMEOUT,
    )
    assert (done.returncode, done.stderr.count(b"\n"), project.objects()) == (0, 1, plain)


def test_a_replay_needs_no_home(tuned, project, north, tmp_path):
    home = tmp_path / "home"
    home.touch()  # not even root can write below a plain file
    environment = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "SUBOZ_CACHE"), str(home))
    assert run(["suboz-cc", project.compiler, *north], project.folder, environment).stderr == ""
    assert project.objects()["north.o"] == tuned.objects()["north.o"]


def test_a_build_that_outlives_its_recording_goes_on(project, north):
    done = run(["suboz-cc", project.compiler, *north], project.folder, {"SUBOZ_RECORD": "gone"})
    assert done.stderr.startswith("suboz-cc: cannot record") and done.stderr.count("\n") == 1
    assert list(project.objects()) == ["north.o"]


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_thirty_two_at_once(tuned, project):
    names = [f"copy{index}.o" for index in range(32)]
    command = shlex.join(["suboz-cc", project.compiler, *project.flags, "-c", "north.c"])
    write_files(
        project.folder, {"Makefile": f".PHONY: all\nall: {' '.join(names)}\n%.o:\n\t{command} -o $@\n"}
    )
    assert run(["make", "-j32"], project.folder).stderr == ""
    assert project.objects() == dict.fromkeys(names, tuned.objects()["north.o"])
