"""A replayed compile differs from plain clang's in its machine code alone."""

import os
import pty
import shlex
import subprocess
from contextlib import suppress

import pytest
from projects import OUTPUT, TIMEOUT, files_in, run, write_files

from suboz.compiler.elf import code_digest, read_elf

WARNING = "#warning mind the gap\n"


def code_of(path):
    return code_digest([read_elf(str(path))])


def add_to_header(project, text):
    with open(project.folder / "shared.h", "a") as header:
        header.write(text)


def test_a_clean_build_in_another_folder_gives_the_tuned_bytes(tuned, project):
    assert project.build().stderr == ""
    assert project.objects() == tuned.objects()
    assert (project.size(), project.output()) == (tuned.size(), OUTPUT)
    project.build_plainly()
    assert project.size() > tuned.size()


@pytest.mark.parametrize(
    "text",
    [
        "-c north.c",
        "-c -onorth.o north.c",
        "-c -o north.o -- north.c",
        "-x c -c north.c -Wall -Werror",
        "@outer",
    ],
)
def test_every_spelling_of_a_compile_is_replayed(tuned, project, text):
    write_files(project.folder, {"outer": "-c @inner\r\n", "inner": "'north.c' -o \"north.o\""})
    run(["suboz-cc", project.compiler, *project.flags, *shlex.split(text)], project.folder)
    assert project.objects()["north.o"] == tuned.objects()["north.o"]


def test_the_level_may_be_in_a_response_file(tuned, project, north):
    write_files(project.folder, {"all": shlex.join(north)})
    run(["suboz-cc", project.compiler, "@all"], project.folder)
    assert project.objects()["north.o"] == tuned.objects()["north.o"]


@pytest.mark.parametrize(
    "flags",
    [
        "-MD",
        "-MMD -MP -MF out/deps -MT 'a target' -MQ $other",
        "-Wp,-MD,out/deps",
        "--serialize-diagnostics out/north.dia",
        "-MJ out/north.entry",
        "-MJout/north.entry -Werror",
        "-fstack-usage",
        "-ftime-trace",
        "-g",
        "-g -gsplit-dwarf",
    ],
)
def test_side_outputs_are_in_their_places_and_name_no_temporary_path(tuned, project, scratch, flags):
    folder = project.folder / "out"
    argv = [project.compiler, *project.flags, *shlex.split(flags), "-c", "north.c", "-o", "out/north.o"]
    results = []
    for launcher in ([], ["suboz-cc"], ["suboz-cc"]):
        folder.mkdir()
        assert run([*launcher, *argv], project.folder).stderr == ""
        results.append(files_in(folder))
        folder.rename(project.folder / f"out{len(results)}")
    plain, ours, again = results
    assert code_of(project.folder / "out2/north.o") == code_of(tuned.folder / "north.o")
    assert ours.keys() == plain.keys()
    for name, data in ours.items():
        assert os.fsencode(scratch) not in data
        assert name.endswith(".json") or data == again[name]  # a time trace holds times
        assert name.endswith((".json", ".o", ".dwo", ".su")) or data == plain[name]


def test_warnings_show_once(tuned, project, north):
    add_to_header(project, WARNING)
    plain = run([project.compiler, *north], project.folder)
    assert run(["suboz-cc", project.compiler, *north], project.folder).stderr == plain.stderr != ""
    assert project.objects()["north.o"] == tuned.objects()["north.o"]


def test_an_ordinary_error_is_clangs_alone(project, north):
    add_to_header(project, "#error no\n")
    plain, ours = (
        run([*start, project.compiler, *north], project.folder, check=False) for start in ([], ["suboz-cc"])
    )
    assert (ours.returncode, ours.stderr, project.objects()) == (1, plain.stderr, {})


def on_terminal(argv, folder, environment):
    ours, theirs = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS")}
    subprocess.run(argv, cwd=folder, env=inherited | environment, stderr=theirs, check=True, timeout=TIMEOUT)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # a terminal reports its end as an error
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    return shown


@pytest.mark.parametrize(
    ("flags", "environment", "is_coloured"),
    [
        ([], {"TERM": "xterm"}, True),
        (["-fdiagnostics-color=auto"], {"TERM": "xterm"}, True),
        (["-fno-color-diagnostics"], {"TERM": "xterm"}, False),
        ([], {"TERM": "xterm", "NO_COLOR": "1"}, False),
        ([], {"TERM": "dumb"}, False),
    ],
)
def test_colour_is_as_clang_would_have_it(tuned, project, north, flags, environment, is_coloured):
    add_to_header(project, WARNING)
    shown = on_terminal(["suboz-cc", project.compiler, *flags, *north], project.folder, environment)
    assert (shown.count(b"warning: "), b"\x1b[" in shown) == (1, is_coloured)
    assert project.objects()["north.o"] == tuned.objects()["north.o"]


def test_closed_streams_do_not_matter(tuned, project, north):
    add_to_header(project, WARNING)
    run(["sh", "-c", 'suboz-cc "$@" <&- >&- 2>&-', "sh", project.compiler, *north], project.folder)
    assert project.objects()["north.o"] == tuned.objects()["north.o"]


def test_a_link_with_werror_passes(project):
    project.build()
    done = run(["suboz-cc", project.compiler, "-Oz", "-Werror", *project.objects()], project.folder)
    assert done.stderr == ""
    assert run(["./a.out"], project.folder).stdout == OUTPUT


def test_another_link_to_the_old_object_keeps_its_contents(project, north):
    (project.folder / "north.o").write_text("old")
    os.link(project.folder / "north.o", project.folder / "cached")
    run(["suboz-cc", project.compiler, *north], project.folder)
    assert (project.folder / "cached").read_text() == "old"


def test_the_plan_is_found_upwards_or_by_name(tuned, project, tmp_path):
    (project.folder / "build").mkdir()
    argv = ["suboz-cc", project.compiler, *project.flags, "-c", project.folder / "north.c"]
    for folder, environment, is_tuned in (
        (project.folder / "build", {}, True),
        (project.folder / "build", {"SUBOZ_PLAN": ""}, False),
        (tmp_path, {}, False),
        (tmp_path, {"SUBOZ_PLAN": str(project.plan)}, True),
    ):
        assert run(argv, folder, environment).stderr == ""
        assert (code_of(folder / "north.o") == code_of(tuned.folder / "north.o")) == is_tuned
