"""The recipes in docs/build-systems.md, each on a project with the awkward parts of a real one."""

import re
import shutil

import pytest
from manual import page, with_plain_names
from projects import (
    C_FILES,
    OUTPUT,
    run,
    tune_until_saved,
    write_files,
)

from suboz.compiler.elf import read_elf
from suboz.compiler.toolchain import bundled_clang
from suboz.tune.plan import format_plan

PAGE = page("build-systems")
TUNE = "suboz tune -- "
PROGRAMS = ("first", "second")
ENTRIES = 3  # north.c, and the two compiles of south.c


def block(heading, language="sh"):
    return re.search(rf"^## {heading}\n.*?```{language}\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE)[1]


# Both programs take north.c from a static library and the generated south.c, which each compiles its own way.
FILES = {
    "shared.h": C_FILES["shared.h"].replace("#pragma once", "#ifndef SHARED\n#define SHARED") + "#endif\n",
    "main.c": C_FILES["main.c"],
    "north.c": C_FILES["north.c"],
    "south.in": C_FILES["south.c"],
    "Makefile": f"""
CFLAGS = -Oz -ffunction-sections -fdata-sections -MMD
OBJECTS = main.o north.o south-first.o south-second.o
all: first second
first second: %: main.o south-%.o libnorth.a
\t$(CC) $(LDFLAGS) -Wl,--gc-sections main.o south-$@.o -L. -lnorth -o $@
libnorth.a: north.o
\t$(AR) rcs $@ $^
south.c: south.in
\tcp $< $@
south-%.o: south.c shared.pch
\t$(CC) $(CFLAGS) -DFOR_$* -include-pch shared.pch -c $< -o $@
shared.pch: shared.h
\t$(CC) $(CFLAGS) -x c-header $< -o $@
{block("When the plan changes", "make")}""",
    "CMakeLists.txt": f"""
cmake_minimum_required(VERSION 3.21)
project(sample C)
include(CheckFunctionExists)
check_function_exists(printf HAVE_PRINTF)
add_custom_command(OUTPUT south.c COMMAND cp "${{CMAKE_SOURCE_DIR}}/south.in" south.c VERBATIM)
include_directories(.)
add_library(north STATIC north.c)
target_precompile_headers(north PRIVATE shared.h)
add_library(entry OBJECT main.c)
foreach(name first second)
  add_executable(${{name}} south.c)
  target_compile_definitions(${{name}} PRIVATE FOR_${{name}})
  target_link_libraries(${{name}} entry north)
endforeach()
set(sources north.c "${{CMAKE_BINARY_DIR}}/south.c")
{block("When the plan changes", "cmake")}""",
    "meson.build": """
project('sample', 'c')
assert(meson.get_compiler('c').has_function('printf'))
south = custom_target('south', input: 'south.in', output: 'south.c', command: ['cp', '@INPUT@', '@OUTPUT@'])
common = static_library('common', 'north.c', 'main.c', c_pch: 'pch/all.h')
foreach name : ['first', 'second']
  executable(name, south, c_args: '-DFOR_' + name, link_with: common)
endforeach
""",
    "pch/all.h": "#include <stdio.h>\n",
    "configure.ac": """
AC_INIT([sample], [1])
AM_INIT_AUTOMAKE([foreign])
AC_PROG_CC
AC_PROG_RANLIB
AC_CHECK_FUNC([printf], [], [AC_MSG_ERROR([a probe failed])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
""",
    "Makefile.am": """
bin_PROGRAMS = first second
noinst_LIBRARIES = libnorth.a
libnorth_a_SOURCES = north.c
LDADD = libnorth.a
first_SOURCES = main.c south.c
second_SOURCES = main.c south.c
second_CFLAGS = -DFOR_second
south.c: south.in
\tcp south.in $@
""",
}


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not installed")


@pytest.fixture(scope="module")
def environment(clang, tmp_path_factory):
    """One in which `clang` is the compiler under test."""
    folder = tmp_path_factory.mktemp("tools")
    return with_plain_names(clang, folder) | {"CCACHE_DIR": str(folder / "cache")}


def shell(script, folder, environment):
    return run(["sh", "-ec", script], folder, environment)


def tune(folder, command, environment):
    """Until enough files save more than alignment could take back."""
    return tune_until_saved(folder, command, entries=ENTRIES, counts=lambda e: e.saves > 16, env=environment)


def follow(heading, folder, environment):
    """Follow a recipe up to its tune. Returns its other lines, and what tune printed."""
    setup, _, rest = block(heading).partition(TUNE)
    build, _, rebuild = rest.partition("\n")
    shell(setup, folder, environment)
    done = tune(folder, ["sh", "-c", build], environment)
    return setup, rebuild, done


def sizes_in(folder):
    """Of the programs, which must work."""
    paths = [
        next(path for path in (folder / name, folder / "build" / name) if path.exists()) for name in PROGRAMS
    ]
    assert [run([path], folder).stdout for path in paths] == [OUTPUT] * len(PROGRAMS)
    return [read_elf(str(path)).stored_size() for path in paths]


@pytest.mark.parametrize(
    ("heading", "tools", "settings"),
    [
        ("Make", ["make", "ld.bfd"], {"LDFLAGS": "-fuse-ld=bfd"}),
        ("Make", ["make"], {"LDFLAGS": "-fuse-ld=lld"}),
        ("CMake", ["cmake", "make"], {"CMAKE_GENERATOR": "Unix Makefiles"}),
        ("CMake", ["cmake", "ninja"], {"CMAKE_GENERATOR": "Ninja"}),
        ("Meson", ["meson", "ninja"], {}),
        ("Autotools", ["autoreconf", "automake", "make"], {}),
        ("A build that cannot take a launcher", ["make"], {}),
    ],
    ids=["make-bfd", "make-lld", "cmake-make", "cmake-ninja", "meson", "autotools", "link"],
)
@pytest.mark.usefixtures("shipped_policy")
def test_a_recipe_tunes_and_a_fresh_checkout_replays(clang, environment, tmp_path, heading, tools, settings):
    require("ar", *tools)
    if clang == bundled_clang() and (settings or heading == "Meson"):
        pytest.skip("the bundled clang has no choice of linker, and CMake and Meson cannot identify its own")
    if "lld" in settings.get("LDFLAGS", ""):
        require(run([clang, "-print-prog-name=ld.lld"], tmp_path).stdout.strip())
    environment = environment | settings
    folder, checkout = tmp_path / "my café", tmp_path / "checkout"
    write_files(folder, FILES)
    if heading == "Autotools":
        run(["autoreconf", "--install"], folder)
    shutil.copytree(folder, checkout)

    setup, rebuild, done = follow(heading, folder, environment)
    assert "not tuned" not in done.stdout + done.stderr
    assert str(tmp_path) not in (folder / "suboz.plan").read_text(encoding="utf-8")
    tuned = sizes_in(folder)

    shutil.copy(folder / "suboz.plan", checkout)
    done = shell(setup + rebuild, checkout, environment)
    assert "not tuned" not in done.stdout + done.stderr
    assert sizes_in(checkout) == tuned

    # An incremental build notices the change where the page gives a rule for that.
    (checkout / "suboz.plan").write_bytes(format_plan([], "clang"))
    incremental = rebuild.replace(" -B", "").replace(" --clean-first", "")
    shell(incremental, checkout, environment)
    assert all(plain > size for plain, size in zip(sizes_in(checkout), tuned, strict=True))


@pytest.mark.usefixtures("shipped_policy")
def test_the_ccache_recipe_tunes_and_replays(environment, tmp_path):
    require("ccache", "make", "ar")
    write_files(tmp_path, FILES)
    _, rebuild, _ = follow("ccache", tmp_path, environment)
    tuned = sizes_in(tmp_path)
    assert "suboz-cc:" not in shell(rebuild, tmp_path, environment).stderr
    assert sizes_in(tmp_path) == tuned
