"""Real projects for the benchmarks, from Debian's source packages, listed in a TOML file."""

import argparse
import os
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

from suboz.compiler.cache import cache_folder

EVALUATION = Path(__file__).with_name("evaluation.toml")
DEFAULT_SOURCES = cache_folder() / "sources"


@dataclass(frozen=True)
class Project:
    name: str
    tree: Path
    files: list[Path]
    flags: list[str]
    check: str  # runs ./image; "" for a library
    is_bare_metal: bool
    is_wasm: bool = False


def add_project_options(parser: argparse.ArgumentParser, names: list[str] | None = None) -> None:
    parser.add_argument("names", nargs="*", default=names, help=f"default: {' '.join(names or ['all'])}")
    parser.add_argument("--projects", type=Path, default=EVALUATION)
    parser.add_argument("--sources", type=Path, default=DEFAULT_SOURCES, help="where sources are unpacked")
    parser.add_argument("--clang", default="clang-22")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure there")


def shell(command: str | list[str], folder: Path, **environment: str) -> str:
    argv = ["sh", "-c", command] if isinstance(command, str) else command
    done = subprocess.run(argv, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stderr[-2000:]}\n{shlex.join(argv)} failed in {folder}")
    return done.stdout


def load(listing: Path, sources: Path, names: list[str] | None = None) -> list[Project]:
    """Each project's source is unpacked, once, in SOURCES/PACKAGE/tree."""
    rows = tomllib.loads(listing.read_text())
    if unknown := set(names or ()) - rows.keys():
        raise SystemExit(f"{listing} has no {', '.join(unknown)}; it has {', '.join(rows)}")
    projects = []
    for name in names or rows:
        row, tree = rows[name], (sources / rows[name]["package"] / "tree").absolute()
        if not tree.exists():
            _unpack(row["package"], row.get("prepare", ":"), tree)
        found = {file for pattern in row["sources"] for file in tree.glob(pattern)}
        files = sorted(file for file in found if not any(map(file.match, row.get("skip", ()))))
        flags = [word.replace("$SRC", str(tree)) for word in shlex.split(row.get("flags", ""))]
        targets = row.get("bare_metal", False), row.get("wasm", False)
        projects.append(Project(name, tree, files, flags, row.get("check", ""), *targets))
    return projects


def _unpack(package: str, prepare: str, tree: Path) -> None:
    tree.parent.mkdir(parents=True, exist_ok=True)
    shell([*_apt(tree.parents[1] / "apt"), "source", "--download-only", package], tree.parent)
    try:
        shell(f"dpkg-source --extract *.dsc tree && cd tree && {prepare}", tree.parent)
    except BaseException:
        shutil.rmtree(tree, ignore_errors=True)
        raise


def _apt(home: Path) -> list[str]:
    """apt-get with private lists of source packages, from the archives that the machine already uses."""
    lists = home / "lists"  # apt deletes whatever else it finds in there
    settings = {
        "Etc::SourceList": home / "list",
        "Etc::SourceParts": "-",
        "State::Lists": lists,
        "Cache": home,
    }
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={value}" for name, value in settings.items())]
    if not any(lists.glob("*Sources*")):
        (lists / "partial").mkdir(parents=True, exist_ok=True)
        line = (
            "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(REPO_URI) $(RELEASE) main"
        )
        lines = shell(["apt-get", "indextargets", "--format", line, "Origin: Debian"], home).splitlines()
        (home / "list").write_text("\n".join(dict.fromkeys(lines)))
        shell([*apt, "update"], home)
    return apt
