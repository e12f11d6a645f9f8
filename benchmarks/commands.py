"""Times every command on a small and a large input.

usage: python benchmarks/commands.py [--clang CLANG] [--runs N] [KIND...]

Figures are CPU seconds of the command and all its children, the best of the runs. Commands that search
or train are given little to do, so that what they cost beyond that shows.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from generated import source, write_log, write_policy, write_project

from suboz.compiler.toolchain import find_clang

BUILD = 'make -sB CC="suboz-cc $CLANG"'


class Kind(NamedTuple):
    unit: str
    sizes: tuple[int, ...]
    write: Callable[[Path, int], object]
    commands: dict[str, str]  # by label. They run in order, and may write `out`


def a_source(folder: Path, functions: int) -> None:
    folder.mkdir()
    (folder / "a.c").write_text(source(range(functions // 2)))


def a_log(folder: Path, steps: int) -> None:
    folder.mkdir()
    write_log(folder / "log", steps)


def a_policy(folder: Path, nodes: int) -> None:
    a_log(folder, 100)
    write_policy(folder / "policy", nodes // 2)


def a_project(folder: Path, files: int) -> None:
    write_project(folder, files)
    write_policy(folder / "policy", 1)
    script = f"make -s CC=$CLANG && mkdir old && cp *.o program old && suboz corpus make -o corpus -- {BUILD}"
    seconds(f"{script} && suboz corpus make -o other --project other -- {BUILD}", folder)


KINDS = {
    "nothing": Kind(
        "",
        (0,),
        lambda folder, _: folder.mkdir(),
        {"--help": "suboz --help", "doctor": "suboz doctor", "demo --budget 3": "suboz demo --budget 3"},
    ),
    "source": Kind(
        "functions",
        (20, 2000),
        a_source,
        {
            "(clang -Oz -c)": "$CLANG -Oz -c a.c",
            "trace": "suboz trace -o out -- $CLANG -Oz -c a.c",
            "trace --reward partial": "suboz trace -o out --reward partial -- $CLANG -Oz -c a.c",
            "estimate": "suboz estimate a.c --clang $CLANG",
        },
    ),
    "log": Kind(
        "steps",
        (1000, 100_000),
        a_log,
        {
            "log show": "suboz log show log",
            "log show --json": "suboz log show log --json",
            "log stats": "suboz log stats log",
            "log convert --to protobuf": "suboz log convert log out --to protobuf",
            "log convert --to pbtxt": "suboz log convert log out --to pbtxt",
        },
    ),
    "model": Kind(
        "nodes",
        (20, 2000),
        a_policy,
        {
            "model show": "suboz model show policy",
            "model check": "suboz model check policy",
            "model optimize": "suboz model optimize policy -o out",
            "model quantize": "suboz model quantize policy --log log -o out",
        },
    ),
    "project": Kind(
        "files",
        (4, 40),
        a_project,
        {
            "(make, with clang alone)": "make -sB CC=$CLANG",
            "tune --budget 3": f"suboz tune --budget 3 -j 1 -- {BUILD}",
            "report, on a plan alone": "suboz report",
            "report, on a build": f"suboz report -o out --format html -- {BUILD}",
            "report, on two builds": "suboz report old/program program",
            "corpus make": f"suboz corpus make -o out -- {BUILD}",
            "corpus merge": "suboz corpus merge -o both --force corpus other",
            "corpus filter": "suboz corpus filter -o out both --name '*part*'",
            "corpus split": "suboz corpus split -o out both --hold-out other",
            "corpus show": "suboz corpus show both",
            "compare": "suboz compare corpus policy",
            **{
                f"train {name} --steps 1": f"suboz train {name} corpus -o out --no-held-out --steps 1"
                for name in ("cloning", "imitation", "ppo", "es")
            },
        },
    ),
}


def seconds(script: str, folder: Path) -> float:
    if (folder / "out").is_dir():
        shutil.rmtree(folder / "out")
    (folder / "out").unlink(missing_ok=True)
    before = os.times()
    done = subprocess.run(script, shell=True, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{done.stderr.decode()}\n{script} failed")
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of input: {', '.join(KINDS)}")
    parser.add_argument("--clang")
    parser.add_argument("--runs", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("PYTHONDONTWRITEBYTECODE", "SUBOZ_PLAN", "SUBOZ_POLICY"):
            os.environ.pop(name, None)
        os.environ["CLANG"] = os.environ["SUBOZ_CLANG"] = args.clang or find_clang()
        os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        for name in args.kinds or KINDS:
            kind = KINDS[name]
            folders = [Path(scratch, f"{name}{size}") for size in kind.sizes]
            for folder, size in zip(folders, kind.sizes, strict=True):
                kind.write(folder, size)
            print(f"{'':28}", *(f"{f'{size:,} {kind.unit}' if size else '':>16}" for size in kind.sizes))
            for label, script in kind.commands.items():
                times = [min(seconds(script, folder) for _ in range(args.runs)) for folder in folders]
                print(f"{label:28}", *(f"{time:16.2f}" for time in times), flush=True)


if __name__ == "__main__":
    main()
