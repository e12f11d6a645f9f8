"""Runs the examples of docs/corpus.md, as they are written."""

import json
import re
import shutil
import sys

import pytest
from corpus_samples import write_database
from manual import blocks, page, with_plain_names
from projects import C_FILES, run, write_files

MAKEFILE = "CFLAGS = -Oz -ffunction-sections\nprogram: main.o north.o south.o\n\t$(CC) $^ -o $@\n"


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_the_examples_run(clang, tmp_path, tmp_path_factory):
    for extra in ("gymnasium", "optax"):
        pytest.importorskip(extra)
    environment = with_plain_names(clang, tmp_path_factory.mktemp("tools"))
    write_files(tmp_path, {**C_FILES, "Makefile": MAKEFILE})
    write_database(tmp_path / "build", clang)
    making, comparing = (
        run(["sh", "-ec", text], tmp_path, environment).stdout for text in blocks("corpus", "sh")
    )
    assert "all: 6 modules, 2 projects, 2 links" in making and "vector.cpp.o" in comparing
    printed = run([sys.executable, "-c", "".join(blocks("corpus", "python"))], tmp_path, environment).stdout
    assert " saved " in printed and (tmp_path / "module.o").exists()
    rows = re.findall(r"^\| (`.*?`) \|", page("corpus").partition("| Key of a policy")[2], re.MULTILINE)
    base = json.loads(comparing[comparing.index('{\n  "version"') :])["policies"][0]
    assert {key for cell in rows for key in re.findall(r"`(\w+)`", cell)} == base.keys()
