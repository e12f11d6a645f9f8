"""The examples in docs/firmware.md and docs/lto.md: tune, replay, and run the smaller program."""

import json
import re
import shutil
from pathlib import Path

import pytest
from emulation import NODE, WASI, require_target
from projects import entries_in, first_on_path, run, write_files, write_project, write_script
from searching import outcome_of, state_of

from suboz.compiler.binary import read_binary
from suboz.tune.program import relink
from suboz.tune.unit import CALL

ROOT = Path(__file__).parents[2]
EMULATORS = {
    "cortex-m": "qemu-arm",
    "riscv": "qemu-riscv32",
    "aarch64": "qemu-aarch64",
    "x86-64": "qemu-x86_64",
    "wasm": "node",
}
BUDGETS = (2, 10, 60)  # a busy machine may need the later ones
MAKEFILE = """CFLAGS = -Oz
program: hosted.o libparts.a
\t$(CC) $(LDFLAGS) $^ -o $@
libparts.a: console.o main.o
\t$(AR) rcs $@ $^
"""
HOSTED = """#include <stdio.h>
#include "firmware.h"
void put(char character) { putchar(character); }
int main(void) { control(); }
"""
BARE_WASM = ("--target=wasm32-unknown-unknown", "-Oz")
BARE_WASM_LINK = (*BARE_WASM, "-nostdlib", "-Wl,--no-entry,--allow-undefined")

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def examples(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def run_example(script, folder, clang, **env):
    """With this machine's clang, and the shortest budget that saves something."""
    write_script(folder / "bin/clang", f'exec {clang} "$@"')
    for budget in BUDGETS:
        short = re.sub(r"--budget \d+", f"--jobs 1 --budget {budget}", script)
        done = run(["sh", "-ec", short], folder, first_on_path(folder / "bin") | env, check=False)
        if entries_in(folder) or (done.returncode and "budget" not in done.stderr):
            break
    assert done.returncode == 0, done.stderr
    assert "not tuned" not in done.stderr
    return done


def size_of(path):
    return read_binary(str(path)).stored_size()


def plain_firmware(folder, clang, board, *words):
    """The size of the example, which must run as expected."""
    require_target(clang, ("-fuse-ld=lld",), (EMULATORS[board],))
    shutil.copytree(ROOT / "examples/firmware", folder, dirs_exist_ok=True)
    run(["make", "-B", f"BOARD={board}", f"CC={clang}", *words, "image", "check"], folder)
    return size_of(folder / "image")


@pytest.mark.parametrize("board", EMULATORS)
def test_the_firmware_example(clang, tmp_path, board):
    plain = plain_firmware(tmp_path, clang, board)
    done = run_example(examples("firmware.md")[0].replace("=cortex-m", f"={board}"), tmp_path, clang)
    assert (tmp_path / "expected.txt").read_text() in done.stdout
    assert size_of(tmp_path / "image") < plain


@pytest.mark.parametrize("flags", ["", "-s -Wl,--compress-relocations"])
def test_the_wasi_example_with_an_archive(clang, tmp_path, flags):
    require_target(clang, (WASI,), NODE)
    archiver = run([clang, "-print-prog-name=llvm-ar"], tmp_path).stdout.strip()
    if not shutil.which(archiver):
        pytest.skip("needs llvm-ar")
    shutil.copytree(ROOT / "examples/firmware", tmp_path, dirs_exist_ok=True)
    write_files(tmp_path, {"Makefile": MAKEFILE, "hosted.c": HOSTED})
    env = {"AR": archiver, "LDFLAGS": flags}
    run(["make", f"CC={clang} {WASI}"], tmp_path, env)
    (tmp_path / "program").rename(tmp_path / "plain")
    done = run_example(examples("firmware.md")[1], tmp_path, clang, **env)
    assert "as a library" not in done.stdout
    assert run([*NODE, "program"], tmp_path).stdout == (tmp_path / "expected.txt").read_text()
    before, after = size_of(tmp_path / "plain"), size_of(tmp_path / "program")
    assert after < before
    build = ["--", "make", "-B", f"CC=suboz-cc clang {WASI}"]
    for subject in [["plain", "program"], build][: 1 if flags else 2]:
        command = ["suboz", "report", "--format", "json", *subject]
        total = json.loads(run(command, tmp_path, first_on_path(tmp_path / "bin") | env).stdout)["total"]
        assert (total["before"], total["after"]) == (before, after)


@pytest.mark.parametrize(("flag", "kind"), [("-flto", "lto"), ("-flto=thin", "thinlto")])
def test_the_lto_example(clang, tmp_path, flag, kind):
    plain = plain_firmware(tmp_path, clang, "cortex-m", f"LTO={flag}")
    run_example(examples("lto.md")[0].replace("-flto", flag), tmp_path, clang)
    assert [entry.kind for entry in entries_in(tmp_path)] == [kind]
    assert size_of(tmp_path / "image") < plain


def wasm_state(folder, clang, text):
    require_target(clang, BARE_WASM_LINK)
    files = {"only.c": f'#define EXPORT __attribute__((export_name("entry")))\n{text}'}
    write_project(folder, clang, files, BARE_WASM, BARE_WASM_LINK)
    return state_of(folder)


def flipped(state, callee):
    calls = state.trials[0].calls
    return outcome_of(state, {(CALL, *call[:3]): not was for call, was in calls if call.callee == callee})


def test_a_wasm_stack_may_not_deepen(clang, tmp_path):
    text = """
    void fill(char *);
    void wide(void) { char buffer[400]; fill(buffer); fill(buffer + 1); }
    __attribute__((noinline)) void deep(void) { char buffer[400]; fill(buffer); }
    void small(void) { fill(0); fill(0); fill(0); }
    EXPORT void task(void) { wide(); deep(); small(); fill(0); }
    """
    state, project = wasm_state(tmp_path, clang, text)
    assert flipped(state, "wide").faults == {"task"}
    outcome = flipped(state, "small")
    assert outcome.is_sound
    saved = (
        size_of(tmp_path / "program")
        - relink(project.programs[0], {0: outcome.trials[0].output}).stored_size()
    )
    assert state.plain.size - outcome.linked.size == pytest.approx(saved, abs=1)


def test_a_wasm_module_gains_no_import_from_code_that_the_plain_link_dropped(clang, tmp_path):
    text = """
    void absent(void);
    int guarded(int is_on) { if (is_on) absent(); return 1; }
    EXPORT int task(void) { return guarded(0); }
    """
    state, project = wasm_state(tmp_path, clang, text)
    outcome = flipped(state, "guarded")
    assert b"absent" not in (tmp_path / "program").read_bytes()
    assert b"absent" in relink(project.programs[0], {0: outcome.trials[0].output}).data
    assert "guarded" in outcome.faults
