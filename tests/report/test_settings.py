"""suboz.toml, as the commands and the launcher read it."""

import os
import re
import sys
from pathlib import Path

import pytest
from projects import run
from tuned_samples import tuned_copy

from suboz.cli.settings import read_settings
from suboz.errors import SubozError
from suboz.tune.plan import find_plan, load_plan

FORMATS = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_tune_and_the_launcher_follow_the_settings_from_a_subfolder(tmp_path_factory, clang, tmp_path):
    project = tuned_copy(tmp_path_factory, clang, tmp_path / "a project")
    (plans := project.folder / "plans").mkdir()
    project.plan.rename(plans / "size.plan")
    (project.folder / "suboz.toml").write_text(
        '\ufeffplan = "plans/size.plan"  # ours\r\nbudget = 0.001\r\njobs = 1\r\n'
        'build = ["sh", "build.sh"]\r\ncheck = "cp program checked"\r\n',
        encoding="utf-8",
    )
    assert "The old plan gave" in run(["suboz", "tune"], plans).stdout
    project.build()
    assert project.program.read_bytes() == (project.folder / "checked").read_bytes()
    assert project.size() == load_plan(str(plans / "size.plan")).curve[-1][1] and not project.plan.exists()
    overridden = run(["suboz", "tune", "--", "sh", "-c", "exit 9"], plans, check=False)
    assert "status 9" in overridden.stderr


def test_the_launcher_finds_the_plan_without_a_toml_parser(here):
    (here / "suboz.toml").write_text("plan='a.plan'\n")
    assert find_plan() is None and read_settings().plan == here / "a.plan"
    (here / "a.plan").touch()
    program = (
        "import sys; from suboz.tune.plan import find_plan; print(find_plan(), 'tomllib' in sys.modules)"
    )
    assert run([sys.executable, "-c", program], here).stdout == f"{here / 'a.plan'} False\n"
    assert run([sys.executable, "-c", program], here, {"SUBOZ_PLAN": "b"}).stdout == "b False\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgte = 3", "did you mean `budget`"),
        ("max-size = 3", "did you mean `report.max-size`"),
        ("report = 3", "not a setting"),
        ('budget = "3"', "number of seconds"),
        ("budget = nan", "number of seconds"),
        ("jobs = true", "whole number"),
        ("build = [1]", "list of words"),
        ("[report]\nmax-stale = 101", "percentage"),
        ("budget = ", "not TOML"),
        ("a = " + "[" * 5000, "not TOML"),
        ('plan = "\\u0061.plan"', "would misread"),
        ('check = """\nplan = "x"\n"""', "would misread"),
        ("#" * 70_000, "limit of 64 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_settings_name_the_cure(here, text, message):
    (here / "suboz.toml").write_text(text)
    with pytest.raises(SubozError, match=message):
        read_settings()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_strangers_settings_in_a_folder_above_are_refused(here, monkeypatch):
    (here / "suboz.toml").write_text('check = "echo"')
    os.chown(here / "suboz.toml", 54321, -1)
    (here / "project").mkdir()
    monkeypatch.chdir(here / "project")
    with pytest.raises(SubozError, match="another user"):
        read_settings()


def test_the_manuals_examples_load(here):
    (here / "suboz.toml").write_text(re.search("```toml\n(.*?)```", FORMATS, re.S)[1])
    settings = read_settings()
    assert settings.values["report.max-stale"] == 20 and settings.build[-1].startswith("make -B")
    (here / "a.plan").write_text(re.search("```\n(suboz plan 1.*?)```", FORMATS, re.S)[1])
    assert [entry.label for entry in load_plan(str(here / "a.plan")).entries] == ["src/inflate.c"]
