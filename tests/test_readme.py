import re
import sys
from pathlib import Path

from projects import run

from suboz.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]


def test_the_python_example_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert run([sys.executable, "-c", example], tmp_path).stdout == "[42] -1.5\n"


def test_links_in_the_manual_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_command_has_help_with_an_example(tmp_path):
    for command in COMMANDS:
        assert re.search(
            rf"^ +suboz {command}\b", run(["suboz", command, "--help"], tmp_path).stdout, re.MULTILINE
        )
