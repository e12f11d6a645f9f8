"""What the launcher records for `suboz tune`, and what tune says of a build that it cannot use."""

import shlex
import shutil

import pytest
from projects import files_in, run, write_script

from suboz import SubozError
from suboz.tune.project import load_project


@pytest.fixture
def recording(tmp_path):
    (tmp_path / "recording").mkdir()
    return tmp_path / "recording"


def record(project, recording, *commands, compiler=None, check=True):
    for text in commands:
        argv = ["suboz-cc", compiler or project.compiler, *shlex.split(text)]
        run(argv, project.folder, {"SUBOZ_RECORD": str(recording), "TOKEN": "a-secret-value"}, check)


def test_a_recorded_build_is_plain_and_keeps_no_secret(project, recording):
    project.build_plainly()
    plain = project.objects()
    project.build({"SUBOZ_RECORD": str(recording), "TOKEN": "a-secret-value"})
    assert project.objects() == plain
    assert not any(b"a-secret-value" in data for data in files_in(recording).values())
    loaded = load_project(recording, project.folder)
    assert [unit.label for unit in loaded.units] == ["north.c", "south.c", "main.c"]
    assert [(program.label, program.units) for program in loaded.programs] == [("program", (0, 1, 2))]


def test_equal_objects_from_different_flags_are_different_units(project, recording):
    compiles = ["-Oz -c north.c -o a.o", "-Oz -DUNUSED -c north.c -o b.o", "-Oz -c north.c -o c.o"]
    record(project, recording, *compiles, *(f"-shared {name}.o -o {name}.so" for name in "abc"))
    assert len(set(project.objects().values())) == 1
    programs = load_project(recording, project.folder).programs
    assert [program.units for program in programs] == [(0,), (1,), (0,)]


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_gcc_runs_once(project, recording):
    compiler = write_script(project.folder / "cc", 'echo call >> calls; exec gcc "$@"')
    record(project, recording, "-Os -c north.c", compiler=compiler)
    assert (project.folder / "calls").read_text() == "call\n"
    with pytest.raises(SubozError, match="not clang"):
        load_project(recording, project.folder)


@pytest.mark.parametrize(
    ("commands", "cause", "fix"),
    [
        ([], "compiled nothing", "CC='suboz-cc clang'"),
        (["-Oz -c missing.c"], "compiled nothing", "rebuilds"),
        (["-O2 -c north.c"], "not at -Oz or -Os", "-Oz"),
        (
            ["-Oz main.c north.c south.c"],
            "compiles and links in one command",
            "each source with -c, then link",
        ),
        (["-Oz -c north.c --target=arm64-apple-macos11"], "not ELF", "ELF"),
        (["-Oz -c north.c --target=x86_64-w64-windows-gnu"], "not ELF", "ELF"),
        (["-Oz -flto -c north.c"], "no link with -flto", "link through suboz-cc"),
    ],
)
def test_a_build_with_nothing_to_tune_says_why_and_what_to_do(project, recording, commands, cause, fix):
    record(project, recording, *commands, check=False)
    with pytest.raises(SubozError) as caught:
        load_project(recording, project.folder)
    assert cause in caught.value.cause
    assert fix in caught.value.fix
