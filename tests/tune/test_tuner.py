"""`suboz tune` on small real projects."""

import re
import shutil
import subprocess

import pytest
from projects import BUILD, OUTPUT, SIZE_FLAGS, entries_in, run, run_tune, write_project
from tuned_samples import edit, tune_until, tuned_copy, tuned_original, use_faulty_compiler, wait_until

from suboz.tune.plan import load_plan


@pytest.fixture
def tuned(tmp_path_factory, clang, tmp_path):
    return tuned_copy(tmp_path_factory, clang, tmp_path / "project")


def test_the_result_is_smaller_and_a_rebuild_elsewhere_reproduces_it(tmp_path_factory, clang, tuned):
    original, done = tuned_original(tmp_path_factory, clang)
    tuned.build_plainly()
    plain = tuned.size()
    assert tuned.build().stderr == ""
    assert (tuned.objects(), tuned.output()) == (original.objects(), OUTPUT)
    assert tuned.size() < plain
    assert f"{plain:,} -> {tuned.size():,} bytes" in done.stdout
    curve = load_plan(str(tuned.plan)).curve
    assert (curve[0][1], curve[-1][1]) == (plain, tuned.size())


def test_the_summary_has_demangled_rows_that_add_up(tmp_path_factory, clang):
    original, done = tuned_original(tmp_path_factory, clang)
    assert "north(int)" in done.stdout and "north.cpp" in done.stdout and "_Z" not in done.stdout
    rows, totals = [], []
    for name, *cells in re.findall(r"^ (\S.*?) +(-?[\d,]+) +(-?[\d,]+) +(-?[\d,]+) *$", done.stdout, re.M):
        numbers = [int(cell.replace(",", "")) for cell in cells]
        if name == "total":
            assert [sum(column) for column in zip(*rows, strict=True)] == numbers
            rows, totals = [], [*totals, numbers[1]]
        else:
            rows.append(numbers)
    assert totals == [original.size()] * 2


def test_no_path_or_secret_reaches_the_plan_and_only_the_build_writes_files(clang, tmp_path):
    folder = tmp_path / "project"
    project = write_project(folder, clang, flags=[*SIZE_FLAGS, f"-I{folder}", "-DTOKEN=hunter2"])
    shutil.move(folder / "south.c", tmp_path / "south.c")
    edit(folder / "build.sh", "-c south.c", f"-c {tmp_path}/south.c")
    edit(folder / "build.sh", "-c north.c", f"-c {folder}/north.c")
    # Each build notes its files as it starts and as it ends.
    listing = "{ ls -A | grep -v suboz.plan | xargs cksum; echo; } >> ../files"
    command = ["sh", "-c", f"{listing}; sh build.sh; {listing}"]
    tune_until(lambda _: len(entries_in(folder)) >= 2, folder, command, env={"API_KEY": "swordfish"})
    run(["sh", "-c", listing], folder)
    listings = (tmp_path / "files").read_text().split("\n\n")[:-1]
    assert len(listings) >= 5 and listings[1::2] == listings[2::2]
    text = project.plan.read_text()
    assert not re.search(rf"hunter2|swordfish|{tmp_path.name}| /", text)
    assert {"north.c", ".../south.c"} <= {entry.label for entry in entries_in(folder)}


def test_a_check_runs_on_the_tuned_build_before_there_is_a_plan(clang, tmp_path):
    project = write_project(tmp_path, clang)
    project.tune("--check", "test ! -e suboz.plan && cp program checked")
    checked = (tmp_path / "checked").read_bytes()
    project.build()
    assert checked == project.program.read_bytes()
    project.build_plainly()
    assert checked != project.program.read_bytes()
    assert list(tmp_path.glob("*suboz*")) == [project.plan]


@pytest.mark.parametrize(
    ("check", "cure"), [("cmp program plain", "passes on the plain one"), ("false", "plain build too")]
)
def test_a_failing_check_leaves_the_old_plan_and_a_plain_build(tuned, check, cure):
    tuned.build_plainly()
    plain = shutil.copy(tuned.program, tuned.folder / "plain").read_bytes()
    tuned.plan.write_bytes(old := tuned.plan.read_bytes() + b"# ours\n")
    done = run_tune(tuned.folder, BUILD, "--check", check, budget=0.5)
    assert done.returncode == 1 and cure in done.stderr
    assert (tuned.plan.read_bytes(), tuned.program.read_bytes()) == (old, plain)
    assert list(tuned.folder.glob("*suboz*")) == [tuned.plan]


def test_a_failing_check_writes_no_first_plan(clang, tmp_path):
    write_project(tmp_path, clang)
    tune_until(lambda done: "fails on the tuned build" in done.stderr, tmp_path, BUILD, "--check", "false")
    assert not list(tmp_path.glob("*suboz*"))


@pytest.mark.parametrize(
    ("second_time", "message"),
    [
        ("exit 1", "fails with the tuned plan"),
        ("echo '__attribute__((retain)) char pad[9000] = {1};' >> more.h", "came out larger"),
    ],
)
def test_a_rebuild_that_fails_or_grows_is_rejected(tuned, second_time, message):
    (tuned.folder / "more.h").touch()
    edit(tuned.folder / "main.cpp", "int scale", '#include "more.h"\nint scale')
    tuned.plan.unlink()
    script = f'if test -e "$SUBOZ_RECORD/candidate.plan" -a ! -e once; then : > once; {second_time}; fi'
    command = ["sh", "-c", f"{script}; sh build.sh"]
    done = tune_until(lambda _: (tuned.folder / "once").exists(), tuned.folder, command)
    assert done.returncode == 1
    assert message in done.stderr
    assert not tuned.plan.exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["true"], "compiled nothing through suboz-cc"),
        (BUILD, "no compile at -Oz or -Os"),
        (["sh", "-c", "exit 7"], "failed with status 7"),
        (["./no-such-build"], "cannot run ./no-such-build"),
        ([], "no build command"),
    ],
)
def test_a_build_with_nothing_to_tune_says_what_to_do(tuned, command, message):
    edit(tuned.folder / "build.sh", "-Oz", "-O2")
    old = tuned.plan.read_bytes()
    done = run_tune(tuned.folder, command)
    assert done.returncode == 1 and message in done.stderr and "fix: " in done.stderr
    assert "Traceback" not in done.stderr and tuned.plan.read_bytes() == old


def test_code_that_cannot_shrink_gets_no_plan(clang, tmp_path):
    project = write_project(tmp_path, clang, {"main.c": "int main(void) { return 0; }\n"})
    done = tune_until(lambda done: done.returncode == 0, tmp_path)
    assert "Found nothing smaller" in done.stdout and not project.plan.exists()


def test_a_static_library_is_tuned_without_a_link(clang, tmp_path):
    project = write_project(tmp_path, clang, flags=["-Oz"])
    script = (tmp_path / "build.sh").read_text().splitlines(keepends=True)
    (tmp_path / "library.sh").write_text("".join(script[:3]))
    tune_until(lambda _: entries_in(tmp_path), tmp_path, ["sh", "library.sh"])
    project.build_plainly()
    plain = project.size()
    assert project.build().stderr == ""
    assert project.size() < plain and project.output() == OUTPUT


def test_an_incremental_command_gets_a_plan_but_cannot_be_checked(tuned):
    command = ["sh", "-c", "test -e program || sh build.sh"]
    old = tuned.plan.read_bytes()
    done = run_tune(tuned.folder, command, "--check", "true", budget=0.3)
    assert done.returncode == 1 and "rebuilds everything" in done.stderr
    assert tuned.plan.read_bytes() == old
    tuned.program.unlink()
    done = run_tune(tuned.folder, command, budget=0.3)
    assert done.returncode == 0 and "Rebuild from clean" in done.stdout
    plain = tuned.size()
    tuned.build()
    assert f"{plain:,} -> {tuned.size():,} bytes" in done.stdout


@pytest.mark.parametrize("option", ["--budget=0", "--budget=nan", "--budget=1e99", "--jobs=1.5", "--rows=-1"])
def test_bad_numbers_are_refused(tmp_path, option):
    done = run(["suboz", "tune", option, "--", "true"], tmp_path, check=False)
    assert done.returncode == 2 and "number above zero" in done.stderr


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_a_terminal_shows_a_bar_until_ctrl_c(tuned, tmp_path, tmp_path_factory):
    use_faulty_compiler(tuned, tmp_path)
    tuned.plan.unlink()
    server = ["tmux", "-u", "-S", str(tmp_path_factory.mktemp("t") / "s")]

    def screen():
        return run([*server, "capture-pane", "-p", "-S", "-"], tuned.folder).stdout

    script = 'trap : INT; suboz tune -j1 --budget 500 -- sh tty.sh; echo "status $?"; read line'
    (tuned.folder / "tty.sh").write_text("stty sane <&1; sh build.sh")  # it must not be stopped for that
    environment = {"FAULT": "test -e suboz.plan && sleep 600"}
    run(
        [*server, "new-session", "-d", "-x", "100", "-y", "50", "sh", "-c", script], tuned.folder, environment
    )
    try:
        wait_until(lambda: re.search(r"Searching .* [1-9]\d* bytes saved \(.*%\), \d:\d\d left", screen()))
        run([*server, "send-keys", "C-c"], tuned.folder)
        wait_until(lambda: "status 130" in screen())
        assert "Interrupted. The next run goes on" in screen()
        assert "Searching" not in screen() and "Traceback" not in screen()
        assert run([*server, "display", "-p", "#{cursor_flag}"], tuned.folder).stdout == "1\n"
    finally:
        subprocess.run([*server, "kill-server"], check=False)
