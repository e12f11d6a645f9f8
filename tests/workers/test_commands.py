"""`--cluster`, with a worker killed in the middle of a run."""

import os
import subprocess
from importlib.util import find_spec

import pytest
from projects import BUILD, OUTPUT, SIZE_FLAGS, TIMEOUT, entries_in, files_in, run, write_project
from searching import lld_flags
from tuned_samples import edit, wait_until


def run_and_kill_a_worker(cluster, argv, folder, after):
    """One of two workers is killed in its compile number `after`. Their clocks are out in opposite ways."""
    fault = f'home=$(dirname "$0"); [ $(wc -l < "$home/compiles") -ge {after} ] && sleep 600'
    doomed, survivor = cluster.add_worker(fault=fault), cluster.add_worker(clock_lead=-86400)
    environment = {**os.environ, "TMPDIR": str(cluster.private)}
    with subprocess.Popen(
        argv, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as client:
        wait_until(lambda: doomed.compiles >= after or client.poll() is not None)
        before = survivor.compiles
        doomed.process.kill()
        printed = client.communicate(timeout=TIMEOUT)[0]
    assert client.returncode == 0 and printed.count("lost the worker") == 1, printed
    assert "Traceback" not in printed and "ran here instead" not in printed
    assert survivor.compiles > before
    wait_until(lambda: not doomed.scratch_files() and not survivor.scratch_files())
    return printed


def test_a_tune_that_loses_a_worker_gives_the_same_program(cluster, clang):
    """The budget is never reached: the search runs out of things to try."""
    tune = ["suboz", "tune", "--budget", "500"]
    here = write_project(cluster.private / "here", clang)
    for name in ("south", "main"):  # fewer things to try
        edit(here.folder / "build.sh", f"-c {name}", f"-O1 -c {name}")
    there = here.copy(cluster.private / "there")
    run([*tune, "--jobs", "2", "--", *BUILD], here.folder)
    run_and_kill_a_worker(cluster, [*tune, "--cluster", cluster.address, "--", *BUILD], there.folder, 8)
    assert entries_in(there.folder) and there.build().stderr == ""
    assert (there.size(), there.output()) == (here.size(), OUTPUT)


@pytest.mark.parametrize("flag", ["-flto", "-march=native"])
def test_a_build_that_needs_this_machine_never_connects(tmp_path, clang, flag):
    link_flags = (flag, *lld_flags(clang))
    project = write_project(tmp_path, clang, flags=(*SIZE_FLAGS, flag), link_flags=link_flags)
    argv = ["suboz", "tune", "--budget", "2", "--cluster", "nonsense://x", "--", *BUILD]
    assert "The cluster was not used" in run(argv, project.folder).stdout


@pytest.mark.skipif(find_spec("jax") is None, reason="the train extra is not installed")
def test_training_that_loses_a_worker_gives_the_same_policy(cluster, clang):
    folder = write_project(cluster.private / "project", clang).folder
    run(["suboz", "corpus", "make", "-o", "corpus", "--", *BUILD], folder)
    train = [
        "suboz",
        "train",
        "ppo",
        "corpus",
        "--no-held-out",
        "--steps=2",
        "--modules=3",
        "--compiler",
        clang,
    ]
    run([*train, "-o", "here", "--jobs", "1"], folder)
    run_and_kill_a_worker(cluster, [*train, "-o", "there", "--cluster", cluster.address], folder, 8)
    here, there = (files_in(folder / name / "policy") for name in ("here", "there"))
    assert here and there == here
