"""Installs of suboz with no extras, used from outside the checkout.

SUBOZ_TEST_PYTHON names another Python to install into. Dependencies come from the package index.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from policy_samples import always_inline
from projects import OUTPUT, first_on_path, run, write_project

from suboz.cli.main import COMMANDS
from suboz.compiler.toolchain import bundled_clang

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv") or ""
PACKAGED = ("pyproject.toml", "README.md", "LICENSE", ".gitignore")

pytestmark = pytest.mark.skipif(not (UV and shutil.which("git")), reason="needs uv and git")


def package_files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def installed(request, tmp_path_factory, clang):
    """The environment of a user who has installed it, once its source is gone."""
    if clang == bundled_clang():
        pytest.skip("an install with no extras needs a system clang")
    root = tmp_path_factory.mktemp("install")
    shutil.copytree(ROOT / "src", (source := root / "source") / "src")
    for name in PACKAGED:
        shutil.copy(ROOT / name, source)
    if request.param == "wheel":
        run([UV, "build", "--out-dir", root], source)  # by way of the source archive
        (package,) = root.glob("*.whl")
    else:
        git = "git -c user.name=test -c user.email=test@example.org -c commit.gpgsign=false"
        run(["sh", "-ec", f"git init -q; git add .; {git} commit -qm all"], source)
        package = f"git+{source.as_uri()}"
    run([UV, "venv", "--python", os.environ.get("SUBOZ_TEST_PYTHON", sys.executable), "venv"], root)
    run([UV, "pip", "install", "--python", "venv/bin/python", package], root)
    given = package_files(source / "src/suboz")
    shutil.rmtree(source)
    (home,) = root.glob("venv/lib/python*/site-packages/suboz")
    assert package_files(home) == given
    environment = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "", "SUBOZ_CLANG": clang}
    return first_on_path(root / "venv/bin") | environment


@pytest.mark.usefixtures("shipped_policy")
def test_the_demo_and_the_launcher_with_its_shipped_policy(installed, tmp_path):
    for budget in ("3", "30"):  # a busy machine may need the longer one
        shutil.rmtree(folder := tmp_path / "demo", ignore_errors=True)
        done = run(["suboz", "demo", "--budget", budget, "--keep", folder], tmp_path, installed, check=False)
        if "% smaller" in done.stdout:
            break
    assert done.returncode == 0 and "free    1574" in done.stdout, done.stderr

    sources = {path.name: path.read_text() for path in folder.iterdir() if path.suffix in (".cpp", ".h")}
    project = write_project(tmp_path / "untuned", installed["SUBOZ_CLANG"], sources)
    project.build_plainly()
    size, output = project.size(), project.output()
    assert project.build(installed).stderr == ""
    assert project.size() < size and project.output() == output


@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
def test_commands_work_without_the_extras_or_name_the_one_they_need(installed, tmp_path):
    project = write_project(tmp_path, clang := installed["SUBOZ_CLANG"])
    project.build(installed)
    assert project.output() == OUTPUT
    for command in COMMANDS:
        run(["suboz", command, "--help"], tmp_path, installed)
    always_inline(tmp_path / "policy")
    for words in (
        "doctor",
        "report program program",
        f"trace -o log --policy policy --reward partial -- {clang} -Oz -c north.c",
        "log convert log log.pb --to protobuf",
        "estimate north.c",
        "model check policy",
        "corpus make -o corpus -- sh build.sh",
        "compare corpus policy",
    ):
        run(["suboz", *words.split()], tmp_path, installed)
    for words, extra in (
        ("train ppo corpus -o run", "train"),
        ("tune --cluster x -- sh build.sh", "cluster"),
    ):
        done = run(["suboz", *words.split()], tmp_path, installed, check=False)
        assert done.returncode == 1 and re.search(rf"fix: .*`{extra}` extra", done.stderr), done.stderr
