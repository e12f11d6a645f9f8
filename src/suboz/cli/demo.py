"""Tune a small bundled C++ program, run it, and show the saving.

It uses your clang if that is 17 or later, and otherwise the one in the `toolchain` extra.

example:
  suboz demo
  suboz demo --budget 10 --keep demo
"""

import argparse
import os
import shutil
import subprocess
from contextlib import chdir
from importlib.resources import as_file, files
from pathlib import Path

from suboz.cli.building import seconds
from suboz.cli.tune import tune_and_print
from suboz.compiler.probe import probe
from suboz.compiler.process import Guard
from suboz.compiler.toolchain import bundled_clang, cxx_driver, find_clang
from suboz.errors import SubozError
from suboz.tune.plan import DEFAULT_NAME

_BUDGET = 30


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget", type=seconds, default=_BUDGET, metavar="SECONDS", help=f"default: {_BUDGET}"
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this new folder, and keep it")


def run(args: argparse.Namespace) -> int:
    with Guard() as scratch, as_file(files("suboz") / "example") as example:
        folder = args.keep or Path(scratch.path("demo"))
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            raise SubozError(f"cannot make {folder}: {error.strerror}", fix="name a new folder") from error
        for source in example.iterdir():
            shutil.copyfile(source, folder / source.name)
        with chdir(folder):
            clang = _build_plainly()
            print(
                f"Tuning a tiny spreadsheet in C++ with {probe([clang]).version}, for {args.budget:g} s.",
                flush=True,
            )
            Path("expected.txt").write_bytes(subprocess.check_output(["./sheet"]))
            check = 'test "$(./sheet)" = "$(cat expected.txt)"'
            status = tune_and_print(
                _build_command(clang, "suboz-cc"), Path(DEFAULT_NAME), args.budget, check, rows=6
            )
            if status == 0:
                print("\nThe tuned program prints what the plain one did:", flush=True)
                subprocess.run(["./sheet"], check=True)
                print(
                    "\nOn your own project: suboz tune -- make -B CC='suboz-cc clang' CXX='suboz-cc clang++'"
                )
    return status


def _build_command(clang: str, launcher: str) -> list[str]:
    return ["env", f"LAUNCHER={launcher}", f"CC={clang}", f"CXX={cxx_driver(clang)}", "sh", "build.sh"]


def _build_plainly() -> str:
    """Build the example, and return the clang that could. A system one may lack headers or a linker."""
    first = find_clang()
    built = subprocess.run(_build_command(first, ""), capture_output=True)
    if built.returncode == 0:
        return first
    spare = None if os.environ.get("SUBOZ_CLANG") else bundled_clang()
    if spare and subprocess.run(_build_command(spare, ""), capture_output=True).returncode == 0:
        return spare
    said = built.stderr.decode(errors="replace").strip().partition("\n")[0]
    raise SubozError(
        f"{first} cannot build the example: {said}", fix="install the C library's headers and a linker"
    )
