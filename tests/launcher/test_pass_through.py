"""Commands that the launcher leaves alone, and finding the real compiler."""

import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from projects import SIZE_FLAGS, TIMEOUT, files_in, first_on_path, run, write_script

SIZE = shlex.join(SIZE_FLAGS)
COMMANDS = [
    "--version",
    "-print-resource-dir",
    f"{SIZE} -Werror main.c north.c south.c -o program",
    *(f"{SIZE} {mode} north.c" for mode in ("-E", "-MM", "-fsyntax-only", "-S", "-c -emit-llvm")),
    f"{SIZE} -x c-header shared.h -o shared.pch",
    f"{SIZE} -c north.c south.c",
    f"{SIZE} -c -x c - -o north.o",
    f"{SIZE} -c north.c -o -",
    f"{SIZE} -c north.c -O0",
    f"{SIZE} -c north.c -flto",
    f"{SIZE} -c north.c -MJ -",
    f"{SIZE} -c north.c -frecord-command-line",
    f"{SIZE} -c north.c -g -grecord-command-line",
    f"{SIZE} -c north.c -mllvm -inline-threshold=7",
    f"{SIZE} -c north.c --target=arm64-apple-macos11",
    f"{SIZE} -c north.c --target=x86_64-w64-windows-gnu",
    f"{SIZE} -c north.c @missing",
    f"{SIZE} -c missing.c",
    f"{SIZE} -c north.c -o",
    f"{SIZE} -c north.c --no-such-flag",
]


def outcome(argv, folder):
    """All that a command does. What it wrote is then removed."""
    before = files_in(folder)
    source = (folder / "north.c").read_bytes()
    done = subprocess.run(argv, cwd=folder, input=source, capture_output=True, timeout=TIMEOUT)
    written = {name: data for name, data in files_in(folder).items() if name not in before}
    for name in written:
        (folder / name).unlink()
    return done.returncode, done.stdout, done.stderr, written


@pytest.mark.parametrize("text", COMMANDS)
def test_the_result_is_plain_clangs(project, text):
    argv = [project.compiler, *shlex.split(text)]
    assert outcome(["suboz-cc", *argv], project.folder) == outcome(argv, project.folder)


def test_a_probe_runs_once_with_its_own_words(project, north):
    shutil.copy(project.folder / "north.c", project.folder / "conftest.c")
    words = [word.replace("north", "conftest") for word in north]
    compiler = write_script(project.folder / "cc", 'printf "%s\\n" "$@" >> calls')
    run(["suboz-cc", compiler, *words], project.folder)
    assert (project.folder / "calls").read_text().splitlines() == words


@pytest.mark.parametrize("word", ["@pipe.c", "pipe.c"], ids=["response file", "source"])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_pipe_is_read_only_by_the_compiler(project, tmp_path, word, is_recorded):
    os.mkfifo(project.folder / "pipe.c")
    text = "north.c" if word.startswith("@") else "int value;"
    script = f'echo "{text}" > pipe.c & suboz-cc "$@"'
    words = [project.compiler, *project.flags, "-c", word, "-o", "out.o"]
    run(["sh", "-c", script, "sh", *words], project.folder, {"SUBOZ_RECORD": str(tmp_path) * is_recorded})
    assert (project.folder / "out.o").read_bytes().startswith(b"\x7fELF")


@pytest.mark.skipif(not os.path.exists("/proc/self/environ"), reason="needs Linux")
@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_compiler_gets_the_users_environment(locale):
    environment = {"PATH": os.environ["PATH"], "PYTHONDONTWRITEBYTECODE": "1", **locale}
    printed = subprocess.check_output(["suboz-cc", "env"], env=environment, text=True)
    seen = dict(line.split("=", 1) for line in printed.splitlines())
    assert seen == environment | {"SUBOZ_LAUNCHER_DEPTH": "+"}


@pytest.mark.parametrize(("fault", "status"), [("exit 42", 42), ("kill -PIPE $$", -signal.SIGPIPE)])
def test_the_exit_status_is_the_compilers(tmp_path, fault, status):
    compiler = write_script(tmp_path / "cc", fault)
    assert run(["suboz-cc", compiler, "-c", "a.c"], tmp_path, check=False).returncode == status


def test_passing_through_loads_nothing_slow(project):
    done = run(["suboz-cc", project.compiler, "-O2", "-c", "north.c"], project.folder, {"PYTHONVERBOSE": "1"})
    lines = done.stderr.partition("import 'suboz' ")[2].splitlines()
    loaded = {line.split("'")[1] for line in lines if line.startswith("import '")}
    ours = {"suboz.launcher", "suboz.errors", *(f"suboz.compiler{m}" for m in ("", ".command", ".response"))}
    assert ours <= loaded <= ours | {"warnings", "_py_warnings", "_contextvars"}


@pytest.mark.parametrize("how", ["twice", "link as compiler", "link behind the launcher"])
def test_the_launcher_skips_itself_and_still_replays(tuned, project, north, tmp_path, how):
    write_script(tmp_path / "real/clang", f'exec {shlex.quote(shutil.which(project.compiler))} "$@"')
    (tmp_path / "links").mkdir()
    (tmp_path / "links/clang").symlink_to(shutil.which("suboz-cc"))
    start = {"twice": ["suboz-cc", "suboz-cc"], "link as compiler": []}.get(how, ["suboz-cc"])
    path = first_on_path(tmp_path / "links", tmp_path / "real")
    assert run([*start, "clang", *north], project.folder, path).stderr == ""
    assert project.objects()["north.o"] == tuned.objects()["north.o"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-c", "a.c"], "-c is not a compiler"),
        (["suboz-cc"], "suboz-cc is not a compiler"),
        (["no-such-compiler", "-Oz", "-c", "a.c"], "cannot run no-such-compiler"),
        (["looping-cc", "-Oz", "-c", "a.c"], "keeps calling suboz-cc"),
        (["linked-cc", "-Oz", "-c", "a.c"], "is suboz-cc itself"),
    ],
)
def test_a_missing_compiler_is_one_clear_error(tmp_path: Path, words, message):
    write_script(tmp_path / "looping-cc", 'exec suboz-cc looping-cc "$@"')
    (tmp_path / "linked-cc").symlink_to(shutil.which("suboz-cc"))
    done = run(["suboz-cc", *words], tmp_path, first_on_path(tmp_path), check=False)
    cause, fix = done.stderr.splitlines()
    assert (done.returncode, message in cause, fix.startswith("  fix: ")) == (127, True, True)


def test_help_has_an_example(tmp_path):
    assert 'make CC="suboz-cc clang"' in run(["suboz-cc", "--help"], tmp_path).stdout
    assert run(["suboz-cc"], tmp_path, check=False).returncode == 2
