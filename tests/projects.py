"""Small projects to build through suboz-cc and to tune. They need a shell and a clang, and nothing else."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from suboz.compiler.elf import read_elf
from suboz.compiler.toolchain import cxx_driver
from suboz.tune.plan import DEFAULT_NAME, Entry, read_plan

SIZE_FLAGS = ("-Oz", "-ffunction-sections", "-fdata-sections")
LINK_FLAGS = ("-Wl,--gc-sections",)
BUILD = ("sh", "build.sh")
TIMEOUT = 600
_BUDGETS = (2, 6, 20, 60)  # a busy machine may need the later ones

# Inlining a `settle` function leaves almost nothing, yet LLVM declines: it cannot see through the struct.
_HEADER = """#pragma once
struct request { int kind, low, high; };
int scale(int value);
void emit(int value);
int north(int value);
int south(int value);
#define OFFSET 3
"""
_PART = """#include "shared.h"
static int settle_{name}(const struct request *request) {{
  if (request->kind == 1) {{ emit(request->low); emit(request->high); emit(scale(request->low)); return 1; }}
  if (request->kind == 2) {{ emit(request->high); emit(scale(request->high)); emit({seed}); return 2; }}
  return request->low + OFFSET;
}}
int {name}(int value) {{
  struct request first = {{0, value, {seed}}}, second = {{0, scale(value), value}};
  int total = settle_{name}(&first);
  emit(total);
  return total * settle_{name}(&second);
}}
"""
_MAIN = """#include <stdio.h>
#include "shared.h"
int scale(int value) { return value * 7 + 1; }
void emit(int value) { printf("%d\\n", value); }
int main(void) { emit(north(2) + south(5)); return 0; }
"""
C_FILES = {
    "shared.h": _HEADER,
    "north.c": _PART.format(name="north", seed=11),
    "south.c": _PART.format(name="south", seed=23),
    "main.c": _MAIN,
}
# The same program as C++. It uses no C++ library, so the bundled clang builds it too.
CXX_FILES = {name.replace(".c", ".cpp"): text for name, text in C_FILES.items()}
OUTPUT = "5\n8\n402\n"


def run(
    argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str] | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Run a command with `env` added to the environment. With `check`, it must pass."""
    done = subprocess.run(
        argv,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=TIMEOUT,
    )
    assert not check or done.returncode == 0, f"{argv} failed:\n{done.stdout}{done.stderr}"
    return done


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def files_in(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run_tune(
    folder: Path,
    command: Sequence[str] = BUILD,
    *options: str,
    budget: float = _BUDGETS[0],
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """One `suboz tune`, whatever comes of it."""
    argv = ["suboz", "tune", "--jobs", "1", "--budget", str(budget), *options, "--", *command]
    return run(argv, folder, env, check=False)


def entries_in(folder: Path) -> list[Entry]:
    return read_plan(str(folder / DEFAULT_NAME)) if (folder / DEFAULT_NAME).exists() else []


def inlines_all(entry: Entry) -> bool:
    """Whether the search has found the large saving in one of the sample's files."""
    return set(entry.decisions) == {"1"}


def tune_until_saved(
    folder: Path,
    command: Sequence[str] = BUILD,
    *options: str,
    entries: int = 1,
    counts: Callable[[Entry], bool] = lambda _: True,
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Tune, with longer budgets if need be, until the plan in `folder` has that many entries that count."""
    for budget in _BUDGETS:
        done = run_tune(folder, command, *options, budget=budget, env=env)
        if done.returncode == 0 and sum(map(counts, entries_in(folder))) >= entries:
            return done
        if done.returncode != 0 and "budget" not in done.stderr:
            break
    raise AssertionError(f"tuning gave fewer than {entries} entries:\n{done.stdout}{done.stderr}")


@dataclass(frozen=True)
class Project:
    """A folder whose build.sh compiles every source to NAME.o and links them into `program`."""

    folder: Path
    compiler: str
    flags: tuple[str, ...]

    @property
    def plan(self) -> Path:
        return self.folder / DEFAULT_NAME

    @property
    def program(self) -> Path:
        return self.folder / "program"

    def build(self, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
        """Build everything through suboz-cc, which replays the plan if there is one."""
        return run(BUILD, self.folder, env)

    def build_plainly(self) -> subprocess.CompletedProcess[str]:
        return self.build({"LAUNCHER": ""})

    def tune(self, *options: str, entries: int = 1) -> subprocess.CompletedProcess[str]:
        """Leaves a plan, and the program built from it. C_FILES and CXX_FILES can reach two entries."""
        return tune_until_saved(self.folder, BUILD, *options, entries=entries)

    def output(self) -> str:
        return run([self.program], self.folder).stdout

    def size(self) -> int:
        return read_elf(str(self.program)).stored_size()

    def objects(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.folder.glob("*.o")}

    def copy(self, folder: Path) -> "Project":
        """The sources and the plan in another folder, with nothing built."""
        shutil.copytree(
            self.folder, folder, ignore=shutil.ignore_patterns("*.o", "program"), dirs_exist_ok=True
        )
        return replace(self, folder=folder)


def write_project(
    folder: Path,
    clang: str,
    files: Mapping[str, str] = C_FILES,
    flags: Sequence[str] = SIZE_FLAGS,
    link_flags: Sequence[str] = LINK_FLAGS,
) -> Project:
    sources = [name for name in files if name.endswith((".c", ".cpp"))]
    compiler = cxx_driver(clang) if any(name.endswith(".cpp") for name in sources) else clang
    objects = [f"{Path(name).stem}.o" for name in sources]
    commands = [[*flags, "-c", name, "-o", output] for name, output in zip(sources, objects, strict=True)]
    commands.append([*objects, *link_flags, "-o", "program"])
    lines = ["set -e", *(f"${{LAUNCHER-suboz-cc}} {shlex.join([compiler, *words])}" for words in commands)]
    write_files(folder, {**files, "build.sh": "\n".join([*lines, ""])})
    return Project(folder, compiler, tuple(flags))


def write_script(path: Path, text: str) -> str:
    """A shell script, such as a stand-in compiler that injects a fault."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n", encoding="utf-8")
    path.chmod(0o700)
    return str(path)


def first_on_path(*folders: Path) -> dict[str, str]:
    return {"PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]])}
