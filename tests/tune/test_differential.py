"""Programs print the same under random choices from every lever, and under the shipped policy, as they do
with plain clang.

SUBOZ_TEST_PROGRAMS sets how many Csmith programs to try on each target, and SUBOZ_TEST_SEED the first.
No two targets get the same program. The summary says how many were compared.
"""

import math
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from emulation import NODE, WASI, require_target
from projects import TIMEOUT, run, write_files

from suboz.compiler.binary import read_binary
from suboz.compiler.command import classify
from suboz.compiler.passes import numbers_of
from suboz.compiler.toolchain import cxx_driver
from suboz.shipped.compile import compile_shipped
from suboz.tune.plan import FULL_LTO, THIN_LTO, Entry
from suboz.tune.project import load_project
from suboz.tune.record import record
from suboz.tune.table import (
    ALL_OPTIONS,
    ALLOCATIONS,
    ATTRIBUTES,
    EXPERIMENTAL,
    INLINE_ALWAYS,
    ONE_PIPELINE,
    SHORT_PIPELINE,
    SKIPPABLE,
    X86,
    family_of,
)
from suboz.tune.unit import SKIP, Request, UnsettledError, try_choices, try_entry


class Target(NamedTuple):
    flags: tuple[str, ...]  # for compiles and the link
    emulator: tuple[str, ...] = ()
    patience: float = 0.05  # CPU seconds, after which a Csmith program counts as endless

    @property
    def link_flags(self):
        return (*self.flags, "-fuse-ld=lld")


def emulated(qemu, triple, *flags):
    return Target((f"--target={triple}", *flags), (qemu, "-L", f"/usr/{triple}"), 0.2)


TARGETS = {
    "native": Target(()),
    "aarch64": emulated("qemu-aarch64", "aarch64-linux-gnu"),
    "thumb": emulated("qemu-arm", "arm-linux-gnueabihf", "-mthumb", "-march=armv7-a"),
    "cortex-m": emulated("qemu-arm", "arm-linux-gnueabihf", "-mthumb", "-mcpu=cortex-m7"),
    "riscv": emulated("qemu-riscv64", "riscv64-linux-gnu"),
    "wasm": Target((WASI,), NODE, 0.3),
    "lto": Target(("-flto",)),
    "thinlto": Target(("-flto=thin",)),
}
FIRST_SEED = int(os.environ.get("SUBOZ_TEST_SEED", 1))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("SUBOZ_TEST_PROGRAMS", 2)))
CSMITH_HEADERS = Path("/usr/include/csmith")
CSMITH = ("csmith", "--max-block-depth", "4", "--no-packed-struct", "--concise")
MOST_QUESTIONS = 5000
LONGEST_RUN = 5  # CPU seconds

EXCEPTIONS = """
#include <coroutine>
#include <cstdio>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>
struct Noisy {
  int id;
  Noisy(int id) : id(id) { if (id % 11 == 10) throw id; std::printf("+%d ", id); }
  ~Noisy() { std::printf("-%d/%d ", id, std::uncaught_exceptions()); }
};
struct Fault : std::runtime_error { Fault() : runtime_error("fault") {} };
template <int N> int nest(int x) {
  Noisy guard(x + N);
  if constexpr (N == 0) { if (x % 3 == 0) throw Fault(); return x; }
  else try { return nest<N - 1>(x * 2 + N) + nest<N / 2>(x + 1); }
  catch (int id) { if (id & 1) throw; return id; }
  catch (const Fault &) { if (N % 2) std::throw_with_nested(std::logic_error("nested")); return -N; }
}
struct Numbers {
  struct promise_type {
    int value; std::exception_ptr error;
    Numbers get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(int next) { value = next; return {}; }
    void return_void() {}
    void unhandled_exception() { error = std::current_exception(); }
  };
  std::coroutine_handle<promise_type> handle;
  ~Numbers() { handle.destroy(); }
};
Numbers numbers(int x) { Noisy guard(x); for (int i = 0; i < 3; ++i) co_yield nest<2>(x + i); }
int main() {
  std::vector<std::function<int(int)>> steps{nest<4>, nest<3>, [](int x) {
    auto owned = std::make_unique<Noisy>(x);
    Numbers source = numbers(x + 1);
    int sum = 0;
    for (source.handle.resume(); !source.handle.done(); source.handle.resume())
      sum += source.handle.promise().value;
    if (source.handle.promise().error) std::rethrow_exception(source.handle.promise().error);
    return sum;
  }};
  for (int x = 0; x < 40; ++x)
    try { std::printf("= %d\\n", steps[x % 3](x)); }
    catch (const std::exception &error) { std::printf("! %s\\n", error.what()); }
    catch (int id) { std::printf("? %d\\n", id); }
}
"""


def random_entry(unit, functions, chance, share):
    """Inlining, options, settings and register allocation, none of which needs a compile to be drawn."""
    family, entry = family_of(unit.target), Entry(unit.kind, unit.key)

    def some(table, share):
        drawn = {c.group: name for name, c in table.items() if c.suits(family) and chance.random() < share}
        return sorted(drawn.values())

    known = {name: c for name, c in ALL_OPTIONS.items() if c.group.lstrip("-") in unit.llvm_options}
    entry.options = some({name: c for name, c in known.items() if name not in EXPERIMENTAL}, share)
    if unit.kind == FULL_LTO:  # stored plans can have any of the three pipelines
        entry.options += chance.choices([[SHORT_PIPELINE], [ONE_PIPELINE], []], [8, 1, 1])[0]
    settings = {name: c for name, c in ATTRIBUTES.items() if name != INLINE_ALWAYS or unit.kind == THIN_LTO}
    for function in sorted(functions):
        entry.settings += [(function, name) for name in some(settings, 0.4 if family == X86 else share)]
    styles = [name for name, style in ALLOCATIONS.items() if style.suits(family)]
    if styles and unit.kind != THIN_LTO and chance.random() < 2 / 3:
        entry.options.append(chance.choice(styles))
        entry.settings += [(function, chance.choice(styles)) for function in sorted(functions)]
    eagerness = chance.choice([0.1, 0.5, 0.9])
    entry.decisions = "".join(chance.choices("01", [1 - eagerness, eagerness], k=MOST_QUESTIONS))
    return entry


def random_trial(unit, functions, chance):
    share = chance.choice([0.05, 0.2, 0.5])
    request = Request(unit, {}, math.inf, renumber=unit.can_skip_passes, keep=True)
    trial, choices = try_entry(request, random_entry(unit, functions, chance, share))
    runs = [run for run in trial.schedule or () if run[1:] in SKIPPABLE and chance.random() < share / 2]
    if runs:
        choices |= {(SKIP, *run): True for run in runs}
        with suppress(UnsettledError):
            trial = try_choices(request._replace(choices=choices, skips=numbers_of(runs, trial.schedule)))
    return trial


@cache
def linker_command(*driver):
    """Starting clang takes as long as the link itself does."""
    return shlex.split(run([*driver, "-###"], Path.cwd()).stderr.splitlines()[-1])


def output_of(target, seconds):
    """The program's status and what it prints. A timer of CPU time is not swayed by the machine's load."""
    done = subprocess.run(
        [*target.emulator, "./program"],
        capture_output=True,
        timeout=TIMEOUT,
        preexec_fn=lambda: signal.setitimer(signal.ITIMER_PROF, seconds),
    )
    return done.returncode, done.stdout


def compare(compiler, source, flags, target, seed, patience, tries_policy):
    """Build and run `source`, in the current folder, plainly and then under random choices.

    Returns whether it was also run as the shipped policy compiles it.
    """
    folder, is_lto = Path.cwd(), any(flag.startswith("-flto") for flag in target.flags)
    compile_command = [compiler, *target.flags, *flags, "-Oz", "-w", "-c", source, "-o", "program.o"]
    link = [compiler, *target.link_flags, "-Oz", "-w", "program.o", "-o", "program"]
    run(compile_command, folder)
    run(linker_command(*link), folder)
    expected = output_of(target, patience)
    if expected[0] == -signal.SIGPROF:
        pytest.skip("Csmith programs need not end")
    assert expected[0] == 0
    assert expected[1]

    (recording := folder / "recording").mkdir()
    for command in [compile_command, link][: 1 + is_lto]:
        record(str(recording), classify(command), is_tuned=False)
    (unit,) = load_project(recording, folder).units
    functions = set(read_binary("program" if is_lto else "program.o").function_sizes())
    functions.update(re.findall(r"\b(?:func_\d+|safe_\w+)", Path(source).read_text()))
    trial = random_trial(unit, functions, random.Random(seed))
    Path("program" if is_lto else "program.o").write_bytes(trial.output)
    if not is_lto:
        run(linker_command(*link), folder)
    assert output_of(target, LONGEST_RUN) == expected, "under random choices"

    if is_lto or not tries_policy or not compile_shipped(classify(compile_command), []):
        return False
    run(linker_command(*link), folder)
    assert output_of(target, LONGEST_RUN) == expected, "under the shipped policy"
    return True


@pytest.fixture
def target(name, clang, tmp_path, monkeypatch):
    require_target(clang, TARGETS[name].link_flags, TARGETS[name].emulator)
    monkeypatch.chdir(tmp_path)
    return TARGETS[name]


@pytest.mark.skipif(not (shutil.which("csmith") and CSMITH_HEADERS.exists()), reason="needs csmith")
@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("seed", SEEDS)
def test_csmith_programs(clang, tmp_path, name, target, seed, record_property):
    tries_policy = seed % 3 == 1  # it has far fewer ways to compile a program
    seed = seed * len(TARGETS) + list(TARGETS).index(name)
    run([*CSMITH, "--seed", str(seed), "-o", "random.c"], tmp_path)
    # Some never end, and C11 lets a compiler delete such a loop or not, as it pleases.
    flags = [f"-I{CSMITH_HEADERS}", "-fno-finite-loops"]
    if compare(clang, "random.c", flags, target, seed, target.patience, tries_policy):
        record_property("policy", name)
    record_property("compared", name)


# WASI's C++ library is built without exceptions.
@pytest.mark.parametrize("name", [name for name in TARGETS if name != "wasm"])
@pytest.mark.parametrize("seed", SEEDS[: 1 + len(SEEDS) // 100])
def test_exceptions_and_coroutines(clang, tmp_path, target, seed):
    write_files(tmp_path, {"throwing.cpp": EXCEPTIONS})
    compare(cxx_driver(clang), "throwing.cpp", ["-std=c++20"], target, seed, LONGEST_RUN, seed == FIRST_SEED)
