"""Whatever has happened to the code, the compiler or the plan, the object is tuned or exactly plain."""

import shlex
import shutil

import pytest
from projects import OUTPUT, entries_in, run, write_script

from suboz.compiler.command import classify
from suboz.tune import replay
from suboz.tune.plan import format_plan


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def assert_plain_with_one_note(project, north, note, compiler=None, environment=None):
    compiler = compiler or project.compiler
    run([compiler, *north], project.folder)
    plain = project.objects()
    (project.folder / "north.o").unlink()
    (line,) = run(["suboz-cc", compiler, *north], project.folder, environment).stderr.splitlines()
    assert line.startswith("suboz-cc: north.o is not tuned: ") and note in line
    assert project.objects() == plain


def faulty_compiler(project, fault):
    """Does `fault` when it is given our flags."""
    real = shlex.quote(project.compiler)
    return write_script(project.folder / "cc", f'case "$*" in *-mllvm*) {fault};; esac; exec {real} "$@"')


def test_after_an_edit_the_other_files_keep_their_saving(tuned, project):
    edit(project.folder / "north.c", "emit(11)", "emit(12)")
    project.build_plainly()
    plain = project.objects()
    assert project.build().stderr == ""
    assert project.objects() == plain | {"south.o": tuned.objects()["south.o"]} != plain
    assert project.output() == OUTPUT


def test_an_edited_header(project, north):
    edit(project.folder / "shared.h", "OFFSET 3", "OFFSET 4")
    assert_plain_with_one_note(project, north, "has changed")


@pytest.mark.parametrize("change", ["-fstack-protector-all", "--target=arm64-apple-macos11"])
def test_a_compiler_that_now_generates_other_code(project, north, change):
    compiler = write_script(project.folder / "cc", f'exec {shlex.quote(project.compiler)} {change} "$@"')
    assert_plain_with_one_note(project, north, "", compiler)


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_gcc_in_clangs_place(project, north):
    if run(["gcc", *north], project.folder, check=False).returncode:
        pytest.skip("this gcc has no -Oz")
    assert_plain_with_one_note(project, north, "has changed", "gcc")


def test_another_release_of_clang(tuned, project, north, each_clang):
    if run(["suboz-cc", each_clang, *north], project.folder).stderr:
        assert_plain_with_one_note(project, north, "has changed", each_clang)
    else:
        assert b"settle_north" not in project.objects()["north.o"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("decisions", ""),
        ("decisions", "01" * 5000),
        ("skips", list(range(1, 300))),
        ("skips", [*range(0, 60_000, 2), 999_999_999]),
        ("code", "0" * 16),
    ],
    ids=["too few decisions", "too many decisions", "all passes skipped", "a flood of skips", "checksum"],
)
def test_an_entry_of_garbage(project, north, field, value):
    entries = entries_in(project.folder)
    for entry in entries:
        setattr(entry, field, value)
    project.plan.write_bytes(format_plan(entries, "clang"))
    assert_plain_with_one_note(project, north, "has changed")


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("\ncompile", "\n<<<<<<< ours\ncompile", "merge-conflict"),
        ("suboz plan 1", "suboz plan 99", "upgrade"),
        ("suboz plan 1", "hello", "not a plan"),
        ("  inline ", "  inline 2", "line "),
    ],
)
def test_a_damaged_plan(project, north, old, new, note):
    edit(project.plan, old, new)
    assert_plain_with_one_note(project, north, note)


def test_a_plan_and_sources_with_crlf_keep_their_saving(tuned, project):
    for path in (project.plan, *project.folder.glob("*.c")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert project.build().stderr == ""
    assert project.objects() == tuned.objects()


@pytest.mark.parametrize("variable", ["SUBOZ_PLAN", "TMPDIR"])
def test_a_setting_that_names_nothing(project, north, variable):
    missing = str(project.folder / "missing")
    assert_plain_with_one_note(project, north, missing, environment={variable: missing})


@pytest.mark.parametrize(
    "fault",
    ['printf "half a mess" >&2; echo junk > north.o; echo dump > "$TMPDIR/report"; kill -9 $$', "exit 0"],
    ids=["crash", "no object"],
)
def test_a_compiler_that_fails_under_our_flags(project, north, fault):
    assert_plain_with_one_note(project, north, "", faulty_compiler(project, fault))


def test_a_compiler_that_spins_under_our_flags_is_stopped(project, north, monkeypatch):
    compiler = faulty_compiler(project, "echo junk > north.o; while :; do :; done")
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(replay, "COMPILE_CPU_SECONDS", 1)
    entry = entries_in(project.folder)[0]
    entry.settings = []
    assert replay.replay(classify([compiler, *north]), entry, []) is None
    assert project.objects() == {}
