"""Programs print the same under random choices from every lever as they do with plain clang.

SUBOZ_TEST_PROGRAMS sets how many Csmith programs to try on each target, and SUBOZ_TEST_SEED the first.
"""

import math
import os
import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from projects import run, write_files
from searching import lld_flags, recorded

from suboz.compiler.probe import probe
from suboz.compiler.toolchain import cxx_driver
from suboz.tune.table import ALL_OPTIONS, SETTINGS, SKIPPABLE, X86, family_of
from suboz.tune.unit import CALL, OPTION, SETTING, SKIP, Request, UnsettledError, try_choices

FIRST_SEED = int(os.environ.get("SUBOZ_TEST_SEED", 1))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("SUBOZ_TEST_PROGRAMS", 3)))
TARGETS = {  # flags, and the emulator
    "native": ([], []),
    "aarch64": (["--target=aarch64-linux-gnu"], ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
    "thumb": (["--target=thumbv7-linux-gnueabihf"], ["qemu-arm", "-L", "/usr/arm-linux-gnueabihf"]),
}
CSMITH_HEADERS = Path("/usr/include/csmith")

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


def random_choices(unit, first, chance):
    family, known = family_of(unit.target), probe([unit.compiler]).options
    share = chance.choice([0.05, 0.2, 0.5])
    choices = {(CALL, *call[:3]): was != (chance.random() < share) for call, was in first.calls}
    for name, option in ALL_OPTIONS.items():
        if option.suits(family) and option.group.lstrip("-") in known and chance.random() < share:
            choices[OPTION, option.group] = name
    for function in sorted({call.caller for call, _ in first.calls if call.caller}):
        for name, setting in SETTINGS.items():
            if (
                setting.promise
                and setting.suits(family)
                and chance.random() < (0.4 if family == X86 else share)
            ):
                choices[SETTING, function, setting.group] = name
    runs = [run for run in first.schedule or () if run[1:] in SKIPPABLE]
    return choices | {(SKIP, *run): True for run in runs if chance.random() < share / 2}


def compare(folder, compiler, source, flags, target, seed):
    target_flags, emulator = TARGETS[target]
    if emulator and not (shutil.which(emulator[0]) and Path(emulator[-1], "lib").exists()):
        pytest.skip(f"needs {emulator[0]} and the target's C library")
    link = [compiler, *target_flags, *lld_flags(compiler.replace("++", "")), "-o", "program"]
    command = [compiler, *target_flags, *flags, "-Oz", "-w", "-c", source, "-o", "plain.o"]
    write_files(folder, {"build.sh": shlex.join(["suboz-cc", *command])})
    (unit,) = recorded(folder).units

    def output(name, timeout):
        run([*link, name], folder)
        return subprocess.check_output([*emulator, "./program"], cwd=folder, timeout=timeout)

    try:
        expected = output("plain.o", 0.5 if source.endswith(".c") else 60)
    except subprocess.TimeoutExpired:
        pytest.skip("Csmith programs need not end")
    request = Request(unit, {}, math.inf, renumber=unit.can_skip_passes, keep=True)
    choices = random_choices(unit, try_choices(request), random.Random(seed))
    try:
        trial = try_choices(request._replace(choices=choices))
    except UnsettledError:
        trial = try_choices(request._replace(choices={k: v for k, v in choices.items() if k[0] != SKIP}))
    (folder / "tuned.o").write_bytes(trial.output)
    assert output("tuned.o", 60) == expected != b""


@pytest.mark.skipif(not (shutil.which("csmith") and CSMITH_HEADERS.exists()), reason="needs csmith")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", SEEDS)
def test_csmith_programs(clang, tmp_path, target, seed):
    seed = seed * len(TARGETS) + list(TARGETS).index(target)
    run(
        ["csmith", "--seed", str(seed), "--max-block-depth", "4", "--no-packed-struct", "-o", "random.c"],
        tmp_path,
    )
    # Some never end, and C11 lets a compiler delete such a loop or not, as it pleases.
    compare(tmp_path, clang, "random.c", [f"-I{CSMITH_HEADERS}", "-fno-finite-loops"], target, seed)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", SEEDS[: 1 + len(SEEDS) // 20])
def test_exceptions_and_coroutines(clang, tmp_path, target, seed):
    write_files(tmp_path, {"throwing.cpp": EXCEPTIONS})
    compare(tmp_path, cxx_driver(clang), "throwing.cpp", ["-std=c++20"], target, seed)
