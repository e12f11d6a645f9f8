"""The launcher's promises hold with no plan too: for C, which gets options, and C++, which gets a channel."""

import os
import resource
import shlex
import shutil
import signal
import subprocess
import time

import pytest
from killing import killed_afterwards, opened_by_a_reader
from projects import (
    C_FILES,
    CXX_FILES,
    OUTPUT,
    TIMEOUT,
    files_in,
    run,
    write_files,
    write_project,
    write_script,
)

from suboz.compiler.elf import code_digest, read_elf
from suboz.compiler.toolchain import bundled_clang

pytestmark = pytest.mark.usefixtures("shipped_policy", "scratch")

# Each compiles, or links, only if LLVM inlines the helper.
NEEDS_INLINING = {
    "asm operand": 'static inline void put(int n) { __asm__ volatile("# %0" :: "i"(n)); }',
    "constant_p": "void gone(void); static inline void put(int n) { if (!__builtin_constant_p(n)) gone(); }",
    "no definition": "extern inline __attribute__((gnu_inline)) void put(int n) { emit(n); }",
    "error": '__attribute__((error("no"))) void no(void); static inline void put(int n) { if (n > 9) no(); }',
}
COROUTINE = """
#include <coroutine>
#include "shared.h"
struct Count {
  struct promise_type {
    int value;
    Count get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(int next) { value = next; return {}; }
    void return_void() {}
    void unhandled_exception() { throw; }
  };
  std::coroutine_handle<promise_type> handle;
  ~Count() { handle.destroy(); }
  int next() { handle.resume(); return handle.promise().value; }
};
inline Count up(int from) { for (;; from++) { emit(from); if (from == 4) throw from; co_yield scale(from); } }
int north(int value) {
  Count count = up(value);
  try { for (;;) value += count.next(); } catch (int) { return value; }
}
"""


@pytest.fixture(params=["c", "cpp"])
def project(request, clang, tmp_path):
    return write_project(tmp_path / "a folder é", clang, C_FILES if request.param == "c" else CXX_FILES)


@pytest.fixture
def source(project):
    return next(project.folder.glob("north.*"))


@pytest.fixture
def north(project, source):
    return [*project.flags, "-c", source.name, "-o", "north.o"]


def object_of(project, argv):
    done = run(argv, project.folder)
    data = (project.folder / "north.o").read_bytes()
    (project.folder / "north.o").unlink()
    return data, done.stderr


def test_response_files_headers_and_database_entries_keep_the_saving(project, north, source):
    ours, plain = (object_of(project, [*start, project.compiler, *north]) for start in (["suboz-cc"], []))
    assert ours[0] != plain[0] and ours[1] == ""
    write_files(project.folder, {"outer": "@inner\r\n", "inner": shlex.join(north)})
    assert object_of(project, ["suboz-cc", project.compiler, "@outer"]) == ours

    language = "c-header" if source.suffix == ".c" else "c++-header"
    (project.folder / "all.h").write_text("int from_header(void);")
    run(
        ["suboz-cc", project.compiler, *project.flags, "-x", language, "all.h", "-o", "all.pch"],
        project.folder,
    )
    assert object_of(project, ["suboz-cc", project.compiler, "-include-pch", "all.pch", *north]) == ours

    entries = []
    for start, expected in ((["suboz-cc"], ours), ([], plain)):
        assert object_of(project, [*start, project.compiler, "-MJ", "entry", *north]) == expected
        entries.append((project.folder / "entry").read_text())
    assert entries[0] == entries[1]


@pytest.mark.parametrize("helper", NEEDS_INLINING)
def test_code_that_builds_only_when_a_helper_is_inlined(project, source, helper):
    calls = "void uses(void) { put(1); put(2); put(3); }"
    source.write_text(f"{source.read_text()}{NEEDS_INLINING[helper]}\n{calls}")
    script = project.folder / "build.sh"
    script.write_text(script.read_text().replace("-Wl,--gc-sections", ""))
    assert project.build().stderr == project.build_plainly().stderr
    project.build()
    assert project.output() == OUTPUT


def test_a_coroutine_that_throws(clang, tmp_path):
    if clang == bundled_clang():
        pytest.skip("the bundled clang has no C++ library headers")
    project = write_project(
        tmp_path / "p", clang, CXX_FILES | {"north.cpp": COROUTINE}, ["-Oz", "-std=c++20"]
    )
    project.build_plainly()
    output, code = project.output(), code_digest([read_elf(str(project.folder / "north.o"))])
    assert project.build().stderr == "" and project.output() == output
    assert code_digest([read_elf(str(project.folder / "north.o"))]) != code


@pytest.mark.parametrize(
    "fault",
    [
        'printf "half a mess" >&2; echo junk > north.o; kill -9 $$',
        "exit 0",
        'for w; do case $w in *channel-base=*) printf \'{"feat\' > "${w#*base=}.out";; esac; done; exit 1',
        'for w; do case $w in *channel-base=*) echo x > "${w#*base=}.out"; sleep 600;; esac; done; exit 1',
    ],
    ids=["crash", "no object", "in mid-message", "nonsense, then a hang"],
)
def test_a_compiler_that_fails_under_our_flags(project, north, fault):
    real = shlex.quote(project.compiler)
    compiler = write_script(project.folder / "cc", f'case "$*" in *-mllvm*) {fault};; esac; exec {real} "$@"')
    data, printed = object_of(project, ["suboz-cc", compiler, *north])
    assert data == object_of(project, [compiler, *north])[0]
    assert printed.count("\n") <= 1 and "mess" not in printed


@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGINT], ids=lambda cause: cause.name)
def test_a_signal_to_a_hung_compile_leaves_nothing(project, north, cause):
    os.mkfifo(gate := project.folder / "gate")
    write_files(project.folder, {"shared.h": '#include "gate"'})
    before = files_in(project.folder)
    with killed_afterwards([project.compiler, *north], project.folder, cause):
        held = opened_by_a_reader(gate)
    held.close()
    assert files_in(project.folder) == before


def test_a_kill_at_any_moment_leaves_the_whole_object_or_none(project, north):
    before, started = files_in(project.folder), time.monotonic()
    run(["suboz-cc", project.compiler, *north], project.folder)
    seconds, finished = time.monotonic() - started, files_in(project.folder)
    for step in range(12):
        (project.folder / "north.o").unlink(missing_ok=True)
        with killed_afterwards([project.compiler, *north], project.folder, signal.SIGKILL):
            time.sleep(seconds * (step + 3) / 14)
        assert files_in(project.folder) in (before, finished)


def test_no_room_for_scratch_files_gives_the_plain_object(project, north):
    plain, _ = object_of(project, [project.compiler, *north])
    done = subprocess.run(
        ["suboz-cc", project.compiler, *north],
        cwd=project.folder,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        timeout=TIMEOUT,
    )
    assert (done.returncode, project.objects()) == (0, {"north.o": plain}) and done.stderr.count(b"\n") <= 1


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_thirty_two_at_once_with_an_empty_cache(project, north, tmp_path):
    expected, _ = object_of(project, ["suboz-cc", project.compiler, *north])
    names = [f"copy{index}.o" for index in range(32)]
    command = shlex.join(["suboz-cc", project.compiler, *north[:-1]])
    write_files(project.folder, {"Makefile": f".PHONY: all\nall: {' '.join(names)}\n%.o:\n\t{command} $@\n"})
    assert run(["make", "-j32"], project.folder, {"SUBOZ_CACHE": str(tmp_path / "cache")}).stderr == ""
    assert project.objects() == dict.fromkeys(names, expected)
