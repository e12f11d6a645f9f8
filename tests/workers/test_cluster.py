"""The executor on a real Dask cluster."""

import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import cluster_tasks as tasks
import pytest
from clusters import Cluster
from manual import page
from projects import TIMEOUT, run
from tuned_samples import processes_in, wait_until

from suboz import SubozError, workers
from suboz.workers import AnyFolder, CompilerPath, InputPath, LocalPath, open_workers

PAGE = page("cluster")
OTHER_CLANG = 'case $1 in --version) echo "clang version 18.1.8"; exit ;; esac'


@pytest.fixture(scope="module")
def shared(tmp_path_factory, clang):
    with Cluster(tmp_path_factory.mktemp("cluster"), clang) as cluster:
        yield cluster, cluster.add_worker()
    assert not cluster.trespasses.exists()


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def call(shared, clang, warnings):
    cluster, worker = shared
    with open_workers(1, cluster.address, [clang], warnings.append) as (pool, _):
        yield lambda *task: pool.submit(*task).result(TIMEOUT)
    wait_until(lambda: not worker.scratch_files())


def test_a_worker_gets_contents_once_and_again_when_they_change(shared, call, warnings):
    cluster, worker = shared
    first, twin = cluster.private / "é one.bc", cluster.private / "two.bc"
    for path in (first, twin):
        path.write_bytes(b"old")
    host, contents, copy, written, returned = call(tasks.look, {"files": [InputPath(first)]})
    assert (host, contents, returned) == (str(worker.folder), b"old", str(first))
    assert Path(copy).is_relative_to(worker.folder) and Path(copy).name == first.name
    assert [call(tasks.look, {"files": [InputPath(path)]})[3] for path in (first, twin)] == [written] * 2
    first.write_bytes(b"newer")
    assert call(tasks.look, {"files": [InputPath(first)]})[1] == b"newer"
    assert warnings == []


def test_a_worker_that_has_lost_a_file_gets_it_again(shared, call):
    cluster, worker = shared
    (path := cluster.private / "swept").write_bytes(b"away")
    task = tasks.look, {"files": [InputPath(path)]}
    call(*task)
    (copy,) = (file for folder in worker.scratch_files() for file in folder.iterdir())
    copy.unlink()
    assert call(*task)[1] == b"away"
    wait_until(lambda: call(*task)[:2] == (str(worker.folder), b"away"))


def test_a_file_that_a_task_makes_comes_back(shared, call):
    cluster, worker = shared
    (path := cluster.private / "quiet").write_bytes(b"hello")
    made = call(tasks.shout, InputPath(path))
    assert (made, Path(made).read_bytes()) == (f"{path}.loud", b"HELLO")
    assert call(tasks.look, {"files": [made]})[:2] == (str(worker.folder), b"HELLO")


def test_large_files_and_results_get_through(shared, call, warnings):
    (path := shared[0].private / "large").write_bytes(contents := bytes(range(256)) * 160_000)
    assert call(tasks.look, {"files": [InputPath(path)]})[:2] == (str(shared[1].folder), contents)
    assert warnings == []


def test_compilers_and_folders_are_the_workers_own(shared, call, clang):
    cluster, worker = shared
    compiler, listing, banner = call(tasks.banner, CompilerPath(clang), AnyFolder(cluster.private))
    assert (compiler, listing, banner) == (str(worker.folder / "clang"), [], tasks.banner(clang, ".")[2])


def test_a_task_sees_the_clients_clock(call):
    before = time.time()
    host, clients, own = call(tasks.clocks)
    assert host and before <= clients <= time.time() < own - 80000


def test_what_only_this_machine_can_do_is_done_here(shared, call, warnings):
    (path := shared[0].private / "included").write_text("text")
    assert call(tasks.clocks, LocalPath(path))[0] is call(tasks.clocks, CompilerPath("unlisted"))[0] is None
    with pytest.raises(SubozError, match="no good"):
        call(tasks.fail)
    assert warnings == []
    assert [call(tasks.read_plain_path, str(path)) for _ in range(2)] == ["text"] * 2
    assert len(warnings) == 1 and "ran here instead" in warnings[0]


def test_a_task_that_ends_its_process_does_not_end_the_run(call):
    assert call(tasks.end_own_process) == "done here"
    wait_until(lambda: call(tasks.clocks)[0])


def test_a_killed_client_leaves_nothing_on_the_worker(shared):
    cluster, worker = shared
    program = f"""
import cluster_tasks, suboz.workers
with suboz.workers.open_workers(1, {cluster.address!r}) as (pool, _):
    pool.submit(cluster_tasks.stall_on, {str(worker.folder)!r}, 0).result()
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(tasks.__file__).parent) as client:
        wait_until(lambda: (worker.folder / "stalled").exists() or client.poll() is not None)
        assert worker.scratch_files()
        client.kill()
    wait_until(lambda: not worker.scratch_files())
    wait_until(lambda: processes_in(worker.folder).keys() <= {worker.process.pid})


def test_a_worker_with_another_suboz_is_refused(shared, monkeypatch):
    from suboz.workers import remote

    monkeypatch.setattr(remote, "source_digest", tasks.host)
    with pytest.raises(SubozError, match="different suboz"), open_workers(1, shared[0].address):
        pass


def test_workers_are_refused_admitted_and_lost_during_a_run(cluster, clang, warnings, capfd):
    good = cluster.add_worker()
    with open_workers(1, cluster.address, [clang], warnings.append) as (pool, count):
        late = cluster.add_worker(fault=OTHER_CLANG)
        wait_until(lambda: warnings)
        assert count == 1 and re.match(
            r"the worker tcp://\S+ is refused: it has clang version 18", warnings[0]
        )
        assert {host for host, *_ in pool.map(tasks.clocks, range(6))} == {str(good.folder)}

        results = [pool.submit(tasks.stall_on, str(good.folder), number) for number in range(4)]
        wait_until((good.folder / "stalled").exists)
        assert results.pop().cancel()
        good.process.kill()
        assert [future.result(TIMEOUT) for future in results] == [0, 1, 2]
        assert "lost the worker" in warnings[1] and "no workers left" in warnings[2]
        wait_until(lambda: not good.scratch_files() and not processes_in(good.folder))

        with (
            pytest.raises(SubozError, match="is refused") as refusal,
            open_workers(1, cluster.address, [clang]),
        ):
            pass
        assert run([clang, "--version"], cluster.folder).stdout.splitlines()[0] in refusal.value.cause

        joined = cluster.add_worker()
        wait_until(lambda: pool.submit(tasks.clocks).result(TIMEOUT)[0] == str(joined.folder))
        cluster.scheduler.kill()
        assert pool.submit(tasks.stall_on, str(joined.folder), 7).result(TIMEOUT) == 7
    assert late.compiles == 0 and capfd.readouterr().err == ""


def test_no_scheduler_and_no_workers_are_clear_errors(cluster):
    import dask.config

    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        silent.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{silent.getsockname()[1]}", "nonsense://x", "tcp://127.0.0.1:port"):
            with pytest.raises(SubozError, match="cannot connect"), open_workers(1, address):
                pass
        with pytest.raises(SubozError, match="no workers"), open_workers(1, cluster.address):
            pass


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(workers, "find_spec", lambda _: None)
    with pytest.raises(SubozError, match="`cluster` extra"), open_workers(1, "unused"):
        pass


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_the_manuals_tls_admits_only_holders_of_its_key(tmp_path, clang):
    keys, settings = re.findall(r"```(?:sh|yaml)\n(.*?)```", PAGE.partition("## TLS")[2], re.DOTALL)[:2]
    environments = []
    for folder in (tmp_path / "ours", tmp_path / "theirs"):
        folder.mkdir()
        run(["sh", "-ec", keys], folder)
        (folder / "suboz.yaml").write_text(settings.replace("/etc/suboz", str(folder)))
        environments.append({"DASK_CONFIG": str(folder / "suboz.yaml")})
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    with Cluster(tmp_path, clang, environments[0], ["--protocol", "tls"]) as cluster:
        cluster.add_worker()
        assert cluster.address.startswith("tls://")
        (cluster.private / "a.bc").write_bytes(b"12345")
        argv = [sys.executable, "-c", example.replace("tls://head:8786", cluster.address)]
        done = run(argv, cluster.private, environments[0])
        assert (done.stdout, done.stderr) == ("5\n", "")
        for environment in (environments[1], {}):
            environment = environment | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
            assert "SubozError: cannot connect" in run(argv, cluster.private, environment, check=False).stderr
