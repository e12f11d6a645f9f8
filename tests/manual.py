"""The examples on the manual's pages."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

from projects import first_on_path, write_script

from suboz.compiler.toolchain import cxx_driver

DOCS = Path(__file__).parents[1] / "docs"
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$|(?<=\n\n)((?:    [^\n]*\n)+)", re.DOTALL | re.MULTILINE)


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    """An indented block, or a fenced one with no language, counts as `sh` if it starts with suboz."""
    found = []
    for marked, fenced, indented in _BLOCK.findall(page(name)):
        text = fenced or textwrap.dedent(indented)
        if (marked or ("sh" if text.startswith("suboz ") else "text")) == language:
            found.append(text)
    assert found, f"{name}.md has no {language} example"
    return found


def with_plain_names(clang, folder):
    """An environment in which `clang` and `clang++` are the compiler under test."""
    for name, real in (("clang", clang), ("clang++", cxx_driver(clang))):
        write_script(folder / name, f'exec {shlex.quote(shutil.which(real) or real)} "$@"')
    return first_on_path(folder)
