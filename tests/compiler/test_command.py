"""Which commands are compiles, links or left alone, and what a private copy of a compile keeps."""

import os
import shlex

import pytest
from projects import run

from suboz.compiler.command import Compile, Declined, Link, classify

NO_OBJECT, STREAM = "does not write an object", "probe or a stream"
LEFT_ALONE = {
    "--version": NO_OBJECT,
    "-print-resource-dir": NO_OBJECT,
    "-dumpmachine": NO_OBJECT,
    "-v": STREAM,
    "": STREAM,
    "-Oz a.c -o a": "compiles and links",
    "-Oz a.o b.C": "compiles and links",
    "-Oz -x c a.txt -x none b.o": "compiles and links",
    "-Oz a.c -MT -c": "compiles and links",
    **{
        f"-Oz -c a.c {flag}": NO_OBJECT
        for flag in (
            "-###",
            "-E",
            "-M",
            "-MM",
            "-fsyntax-only",
            "--analyze",
            "-S",
            "-emit-llvm",
            "--precompile",
        )
    },
    "-Oz -c a.c -Xclang -emit-pch": NO_OBJECT,
    **{
        f"-Oz -c {words}": "not C or C++"
        for words in ("a.s", "a.S", "a.h", "a.cu", "a.hip", "a.m", "a.cppm", "-x c-header a.c", "-xcuda a.c")
    },
    "-Oz -c -x cobol a.c": "not C or C++",
    "-Oz -c -ObjC a.c": "not C or C++",
    "-Oz -c a.c b.c": "exactly one source",
    "-Oz -c": "exactly one source",
    "-Oz -c -x c -": "standard input",
    "-Oz -c a.c -o -": STREAM,
    f"-Oz -c a.c -o {os.devnull}": STREAM,
    "-Oz -c a.c -include /dev/fd/63": STREAM,
    "-Oz -c conftest.c": STREAM,
    "-Oz -c src.c -o CMakeFiles/cmTC_1f2e3.dir/src.c.o": STREAM,
    "-Oz -c b/meson-private/tmp1/testfile.c": STREAM,
    "-Oz -c a.c -fthinlto-index=a.bc": "extra IR",
    "-Oz -c a.c -arch arm64 -arch x86_64": "several jobs",
    "-Oz -c a.c -Xarch_arm64 -DA": "several jobs",
    "-Oz -c a.c -save-temps=obj": "several jobs",
    "-Oz -c a.c --driver-mode=cl": "clang-cl",
    "-Oz -c a.c --rsp-quoting=windows": "clang-cl",
    "-Oz -c a.c -working-directory elsewhere": "working directory",
    "-Oz -c a.c @missing": "response file",
    "-Oz -c a.c -o": "has no value",
    "-Oz -c a.c -Xclang": "has no value",
    "-Oz -c a.c --coverage": "coverage",
    **{
        f"-Oz -c a.c {flag}": "records its command line"
        for flag in ("-frecord-command-line", "-grecord-command-line")
    },
    "-Oz -c a.c -mllvm -enable-ml-inliner=release": "steers LLVM",
    "-Oz -c a.c -mllvm=--regalloc-enable-advisor=release": "steers LLVM",
}


def parse(text, compiler="clang"):
    return classify([*compiler.split(), *shlex.split(text)])


@pytest.mark.parametrize(("text", "reason"), LEFT_ALONE.items())
def test_a_command_is_left_alone_with_its_reason(text, reason):
    command = parse(text)
    assert isinstance(command, Declined)
    assert reason in command.reason


def test_clang_cl_is_known_by_its_name():
    assert "clang-cl" in parse("-Oz -c a.c", "/usr/bin/clang-cl-19").reason


@pytest.mark.parametrize("text", ["-c pipe.c", "-c a.c -o pipe.c", "-c a.c -o folder"])
def test_a_pipe_or_a_folder_is_never_a_source_or_an_output(tmp_path, text):
    os.mkfifo(tmp_path / "pipe.c")
    (tmp_path / "folder").mkdir()
    assert STREAM in classify(["clang", *text.split()], str(tmp_path)).reason


@pytest.mark.parametrize(
    ("text", "source", "output"),
    [
        ("-c dir/a.b.c", "dir/a.b.c", "a.b.o"),
        ("-c a.c -o x", "a.c", "x"),
        ("-ox -c a.c", "a.c", "x"),
        ("--compile a.c --output=x", "a.c", "x"),
        ("-c a.c -o y --output x", "a.c", "x"),
        ("-c -o x -- a.c", "a.c", "x"),
        ("-c '' a.c", "a.c", "a.o"),
        ("-c myconftest.c", "myconftest.c", "myconftest.o"),
        ("-c -MF b.c -MT -E -include c.c -target d.c -Xclang -S -mllvm -o -D -M a.c", "a.c", "a.o"),
        ("-c -fnew-in-clang-99 a.c", "a.c", "a.o"),
    ],
)
def test_the_source_and_the_output_are_found(text, source, output):
    command = parse(text)
    assert isinstance(command, Compile)
    assert (command.source, command.output) == (source, output)


@pytest.mark.parametrize(
    ("compiler", "text", "language"),
    [
        ("clang", "a.c", "c"),
        ("clang", "a.C", "c++"),
        ("clang", "a.i", "cpp-output"),
        ("clang", "a.ii", "c++-cpp-output"),
        ("clang", "-x c a.i", "c"),
        ("clang", "-x c++ -x c a.h", "c"),
        ("clang", "a.c -x c++", "c"),
        ("clang", "-x c++ -x none a.c", "c"),
        ("clang", "--driver-mode=g++ a.c", "c++"),
        ("clang++-22", "a.c", "c++"),
        ("clang++-22", "-xc a.c", "c"),
        ("clang++-22", "a.c -xc", "c++"),
    ],
)
def test_the_language_follows_clangs_rules(compiler, text, language):
    assert parse(f"-c {text}", compiler).language == language


@pytest.mark.parametrize(
    ("text", "level", "lto"),
    [
        ("", "-O0", ""),
        ("-O2 -Oz", "-Oz", ""),
        ("-Oz -O2 -Xlinker -O1", "-O2", ""),
        ("-Os -flto", "-Os", "full"),
        ("-flto -flto=thin", "-O0", "thin"),
        ("-flto=thin -fno-lto", "-O0", ""),
    ],
)
def test_the_last_level_and_the_last_lto_flag_count(text, level, lto):
    command = parse(f"-c a.c {text}")
    assert (command.level, command.lto) == (level, lto)


def test_a_link_keeps_its_inputs_and_its_words_for_the_linker():
    command = parse("a.o -Wl,--gc-sections,-z,now start.S -Xlinker -c -L lib -lm --for-linker=-s")
    assert isinstance(command, Link)
    assert (command.inputs, command.output) == (["a.o", "start.S"], "a.out")
    assert command.linker_words() == ["--gc-sections", "-z", "now", "-c", "-s"]


def test_our_flags_go_after_the_wrappers_and_before_the_users_words():
    command = parse("-c -- a.c", "ccache /opt/distcc clang")
    assert command.with_flags(["-w"]) == ["ccache", "/opt/distcc", "clang", "-w", "-c", "--", "a.c"]
    assert command.private_argv("b.o")[0] == "clang"


@pytest.mark.parametrize(
    "flags",
    [
        "-MD -MP -MF a.deps -MT target -MQ other",
        "-MMD -MFa.deps",
        "-Wp,-MD,a.deps",
        "-Wp,-dependency-file,a.deps,-MT,target",
        "-Xclang -dependency-file -Xclang a.deps -Xclang -MT -Xclang target",
        "-g -gsplit-dwarf -fstack-usage -ftime-trace=a.trace -ftest-coverage",
        "--serialize-diagnostics a.dia -fsave-optimization-record -foptimization-record-file=a.yaml",
        "-fproc-stat-report=a.csv -save-stats",
    ],
)
def test_a_private_compile_writes_its_object_and_nothing_else(clang, tmp_path, flags):
    (tmp_path / "a.c").write_text("int f(void) { return ANSWER; }")
    command = parse(f"-Oz -DANSWER=42 {flags} -c a.c -o a.o", clang)
    run(command.private_argv("private.o"), tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["a.c", "private.o"]
    run(command.argv, tmp_path)
    assert len(os.listdir(tmp_path)) > 3, "the flags should have side outputs"
