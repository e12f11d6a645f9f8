"""However a tune ends, it leaves a sound plan, one clear message, no process and no litter."""

import errno
import os
import signal
import sys

import pytest
from projects import BUILD, OUTPUT, TIMEOUT, entries_in, run, run_tune
from tuned_samples import (
    PAUSE,
    paused_tune,
    processes_in,
    tune_until,
    tuned_copy,
    use_faulty_compiler,
    wait_until,
)

from suboz.cli.main import main
from suboz.tune import baseline
from suboz.tune.plan import load_plan

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it finds processes through /proc")
OWN_FILES = {"suboz.plan", "suboz.plan.unchecked"}


@pytest.fixture
def tuned(tmp_path_factory, clang, tmp_path):
    project = tuned_copy(tmp_path_factory, clang, tmp_path / "project")
    use_faulty_compiler(project, tmp_path)
    return project


def assert_tidy(project, printed):
    scratch = project.folder.parent / "scratch"
    wait_until(lambda: not processes_in(project.folder.parent) and not any(scratch.glob("*")))
    assert "Traceback" not in printed and "Warning" not in printed
    assert {path.name for path in project.folder.glob("*suboz*")} <= OWN_FILES


def stop(tune, number):
    """A terminal sends Ctrl-C to the whole foreground group. `kill` reaches only one process."""
    (os.killpg if number == signal.SIGINT else os.kill)(tune.pid, number)
    printed = tune.communicate(timeout=TIMEOUT)[0]
    assert tune.returncode == (-number if number == signal.SIGKILL else 128 + number), printed
    return printed


SIGNALS = pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
STAGES = {
    "recording": {"command": ["sh", "-c", f"({PAUSE}) & wait"]},
    "preparing": {"env": {"FAULT": PAUSE}},
    "rebuilding": {"command": ["sh", "-c", f"test -e program && {PAUSE}; sh build.sh"]},
    "checking": {},
}


@SIGNALS
@pytest.mark.parametrize("stage", STAGES)
def test_a_signal_at_any_stage_keeps_the_old_plan(tuned, tmp_path, stage, number):
    old = tuned.plan.read_bytes()
    budget = f"--budget={100 if stage == 'preparing' else 0.001}"
    with paused_tune(tuned, tmp_path / "scratch", budget, "--check", PAUSE, **STAGES[stage]) as tune:
        printed = stop(tune, number)
    assert_tidy(tuned, printed)
    assert tuned.plan.read_bytes() == old
    assert number == signal.SIGKILL or "nterrupted" in printed


@SIGNALS
def test_a_signal_during_the_search_keeps_what_it_has_found(tuned, tmp_path, number):
    tuned.plan.unlink()
    with paused_tune(tuned, tmp_path / "scratch", env={"FAULT": f"test -e suboz.plan && {PAUSE}"}) as tune:
        printed = stop(tune, number)
    assert_tidy(tuned, printed)
    plain = tuned.size()
    assert tuned.build().stderr == ""
    assert tuned.size() < plain and tuned.output() == OUTPUT
    assert number == signal.SIGKILL or f"{plain:,} -> {tuned.size():,} bytes" in printed


def test_unchecked_progress_survives_a_kill_but_is_not_yet_the_plan(tuned, tmp_path):
    tuned.plan.unlink()
    fault = {"FAULT": f"test -e suboz.plan.unchecked && {PAUSE}"}
    with paused_tune(tuned, tmp_path / "scratch", "--check", "true", env=fault) as tune:
        assert_tidy(tuned, stop(tune, signal.SIGKILL))
    assert not tuned.plan.exists()
    found = load_plan(f"{tuned.plan}.unchecked").curve[-1][1]
    assert run_tune(tuned.folder, BUILD, "--check", "true", budget=0.001).returncode == 0
    assert tuned.size() <= found and list(tuned.folder.glob("*suboz*")) == [tuned.plan]


def test_a_second_tune_is_refused_and_a_killed_worker_is_explained(tuned, tmp_path):
    old = tuned.plan.read_bytes()
    with paused_tune(tuned, tmp_path / "scratch", env={"FAULT": PAUSE}) as tune:
        second = run_tune(tuned.folder, ["touch", "ran"])
        assert second.returncode == 1 and "another `suboz tune`" in second.stderr
        assert [path.stat().st_mode & 0o777 for path in (tmp_path / "scratch").iterdir()] == [0o700] * 2
        (worker,) = [pid for pid, words in processes_in(tuned.folder).items() if "suboz.workers" in words]
        os.kill(worker, signal.SIGKILL)
        printed = tune.communicate(timeout=TIMEOUT)[0]
    assert tune.returncode == 1 and "a worker was killed" in printed
    assert_tidy(tuned, printed)
    assert tuned.plan.read_bytes() == old and not (tuned.folder / "ran").exists()


def test_a_compiler_that_sometimes_crashes_does_not_stop_the_search(tuned):
    tuned.plan.unlink()
    fault = "echo >> ../trials; n=$(wc -l < ../trials); test $n -gt 6 -a $((n % 7)) = 0 && kill -SEGV $$"
    done = tune_until(
        lambda _: entries_in(tuned.folder), tuned.folder, env={"FAULT": f"ulimit -c 0; {fault}"}
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr
    assert tuned.build().stderr == "" and tuned.output() == OUTPUT


def test_a_compiler_that_always_crashes_gets_one_message(tuned):
    old = tuned.plan.read_bytes()
    done = run_tune(tuned.folder, budget=100, env={"FAULT": "ulimit -c 0; kill -SEGV $$"})
    assert done.returncode == 1 and done.stderr.count("suboz: error") == 1
    assert "does not build under suboz" in done.stderr and tuned.plan.read_bytes() == old
    assert_tidy(tuned, done.stderr)


def test_a_compiler_that_hangs_in_the_search_is_given_up_on(tuned):
    fault = "echo >> ../trials; test $(wc -l < ../trials) -gt 7 && sleep 6000"
    old = load_plan(str(tuned.plan)).curve[-1][1]
    done = run_tune(tuned.folder, budget=3, env={"FAULT": fault})
    assert done.returncode == 0 and tuned.size() <= old
    assert_tidy(tuned, done.stderr)


def test_a_compiler_that_hangs_on_the_old_plan_is_given_up_on(tuned, monkeypatch, capfd):
    old = tuned.plan.read_bytes()
    monkeypatch.chdir(tuned.folder)
    monkeypatch.setenv("FAULT", "sleep 6000")
    monkeypatch.setattr(baseline, "_PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(baseline, "_PATIENCE_BUILDS", 0)
    assert main(["tune", "--jobs=1", "--budget=100", "--", *BUILD]) == 1
    assert "the compiler hung" in capfd.readouterr().err and tuned.plan.read_bytes() == old


def test_a_full_disk_under_the_plan_keeps_the_old_one(tuned, monkeypatch, capfd):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    tuned.plan.write_bytes(old := tuned.plan.read_bytes() + b"# so that it must be written again\n")
    monkeypatch.chdir(tuned.folder)
    monkeypatch.setattr(os, "fsync", fail)
    assert main(["tune", "--jobs=1", "--budget=0.001", "--", *BUILD]) == 1
    assert "No space left on device" in capfd.readouterr().err
    assert tuned.plan.read_bytes() == old and list(tuned.folder.glob("*suboz*")) == [tuned.plan]


def test_a_full_scratch_disk_keeps_the_old_plan(tuned, tmp_path):
    """The build may write what it likes, but suboz and its compilers no file over 512 bytes."""
    old = tuned.plan.read_bytes()
    (tmp_path / "scratch").mkdir()
    script = "ulimit -S -f 1; exec suboz tune -j1 --budget 5 -- sh -c 'ulimit -S -f unlimited; sh build.sh'"
    done = run(["sh", "-c", script], tuned.folder, {"TMPDIR": str(tmp_path / "scratch")}, check=False)
    assert done.returncode == 1 and done.stderr.count("suboz: error") == 1 and "space" in done.stderr
    assert tuned.plan.read_bytes() == old
    assert_tidy(tuned, done.stderr)


@pytest.mark.parametrize(
    ("start", "message"),
    [("<<<<<<< HEAD\nsuboz plan 1", "merge-conflict"), ("suboz plan 2", "upgrade suboz")],
)
def test_an_unreadable_plan_stops_a_tune_before_the_build(tuned, start, message):
    tuned.plan.write_text(text := tuned.plan.read_text().replace("suboz plan 1", start))
    done = run_tune(tuned.folder)
    assert done.returncode == 1 and message in done.stderr
    assert tuned.plan.read_text() == text and not tuned.objects()


def test_a_plan_saved_on_windows_is_gone_on_from(tuned):
    old = tuned.plan.read_bytes()
    tuned.plan.write_bytes(b"\xef\xbb\xbf" + old.replace(b"\n", b"\r\n"))
    assert run_tune(tuned.folder, budget=0.001).returncode == 0
    assert tuned.plan.read_bytes() == old


@pytest.mark.parametrize("plan", ["missing/suboz.plan", "."])
def test_a_plan_that_cannot_be_written_is_refused_before_the_build(tuned, plan):
    done = run_tune(tuned.folder, BUILD, "--plan", plan)
    assert done.returncode == 1 and "cannot write the plan" in done.stderr and not tuned.objects()
