"""Real projects with their own build systems: each must pass its own tests plainly, with the shipped policy,
and when rebuilt from clean with a tuned plan.

usage: python benchmarks/real_builds.py [--budget SECONDS] [--clang CLANG] [--sources FOLDER] [PROJECT...]
"""

import argparse
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from projects import DEFAULT_SOURCES, load, shell

from suboz.compiler.binary import read_binary
from suboz.compiler.toolchain import cxx_driver, find_clang
from suboz.workers import core_count

LISTING = Path(__file__).with_suffix(".toml")


def build_and_test(row: dict[str, str], folder: Path, **environment: str) -> int:
    """Returns the size of the project's main image."""
    if "suboz-cc:" in (printed := shell(f"({row['build']}) 2>&1", folder, **environment)):
        raise SystemExit(f"{printed}\nthe launcher met an obstacle in {folder}")
    shell(f"({row['test']}) >&2", folder, **environment)
    return read_binary(str(folder / row["image"])).stored_size()


def measure(row: dict[str, str], folder: Path, budget: str) -> list[int]:
    shell(f"({row.get('configure', ':')}) >&2", folder)
    sizes = [build_and_test(row, folder, SUBOZ_POLICY="none"), build_and_test(row, folder)]
    shell(
        ["suboz", "tune", "--budget", budget, "--check", row["test"], "--", "sh", "-c", row["build"]], folder
    )
    if not (folder / "suboz.plan").exists():
        raise SystemExit(f"the tune of {folder.name} wrote no plan; raise --budget")
    return [*sizes, build_and_test(row, folder)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("projects", nargs="*")
    parser.add_argument("--budget", help="default: 10, or the listing's")
    parser.add_argument("--clang")
    parser.add_argument("--sources", type=Path, default=DEFAULT_SOURCES)
    args = parser.parse_args()
    clang, rows = args.clang or find_clang(), tomllib.loads(LISTING.read_text())
    for name in ("SUBOZ_PLAN", "SUBOZ_POLICY"):
        os.environ.pop(name, None)
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    os.environ.update(
        CLANG=clang, CC=f"suboz-cc {clang}", CXX=f"suboz-cc {cxx_driver(clang)}", JOBS=str(core_count())
    )
    print("| Project | Built with | Plain | Shipped policy | Plan |\n|---|---|---|---|---|")
    for project in load(LISTING, args.sources, args.projects):
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(project.tree, Path(scratch, project.name), symlinks=True)
            plain, *others = measure(
                rows[project.name], folder, args.budget or rows[project.name].get("budget", "10")
            )
        cells = [f"{size:,} ({size / plain - 1:+.1%})" for size in others]
        print("|", " | ".join([project.name, rows[project.name]["system"], f"{plain:,}", *cells]), "|")


if __name__ == "__main__":
    main()
