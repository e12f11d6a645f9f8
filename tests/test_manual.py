"""Runs the examples of the manual's pages, as they are written, on files of the names that they use."""

import json
import re
import shutil
import sys

import pytest
from manual import DOCS, blocks, page, with_plain_names
from policy_samples import always_inline, evict_first
from projects import C_FILES, CXX_FILES, OUTPUT, entries_in, run, write_files

import suboz
from suboz import read_columns

MAKEFILE = """
CFLAGS = -Oz -ffunction-sections
program: main.o north.o south.o
\t$(CC) $^ -o $@
test:
\t./program > tested
"""
BUDGETS = (2, 20)  # a busy machine may need the longer one
ONE_FILE = C_FILES["north.c"] + C_FILES["south.c"] + C_FILES["main.c"]
# More values live across calls than there are registers, so the allocator must evict.
CROWDED = f"""int crowded(int *v) {{
  int {", ".join(f"v{n} = scale(v[{n}])" for n in range(20))};
  while (scale(*v)) {{ {" ".join(f"v{n} += scale(v{(n + 7) % 20});" for n in range(20))} }}
  return v0;
}}
"""


@pytest.fixture
def shell(clang, tmp_path_factory, tmp_path):
    """Runs a script in a folder that has a small project, and returns what it printed."""
    if not shutil.which("make"):
        pytest.skip("make is not installed")
    environment = with_plain_names(clang, tmp_path_factory.mktemp("tools"))
    write_files(tmp_path, {**C_FILES, "Makefile": MAKEFILE})

    def execute(script, language="sh", budget=2):
        script = re.sub(r"(--budget |budget=)\d+", rf"\g<1>{budget}", script).replace("clang-22", "clang")
        start = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
        return run([*start, script], tmp_path, environment).stdout

    return execute


def test_tuning_and_reports(shell, tmp_path):
    assert any("% smaller" in shell(blocks("tuning", "sh")[0], budget=budget) for budget in BUDGETS)
    assert entries_in(tmp_path) and (tmp_path / "tested").read_text() == OUTPUT
    shell("mkdir new build old base; cp program new; cp program build")
    shell("make -B CC=clang; cp program old; cp program base")
    assert shell("".join(blocks("reports", "sh"))).count("smaller") >= 3
    assert "<svg" in (tmp_path / "size.html").read_text() and "smaller" in (tmp_path / "size.md").read_text()
    keys = re.findall(r"^\| (`.*?`) \|", page("reports").partition("### JSON")[2], re.MULTILINE)
    documented = {key for cell in keys for key in re.findall(r"`(\w+)`", cell)}
    assert documented == json.loads(shell("suboz report --format json")).keys()


def test_tracing_and_logs(shell, tmp_path):
    write_files(tmp_path, {"main.c": ONE_FILE + CROWDED, "north.c": "", "south.c": ""})
    always_inline(tmp_path / "model"), always_inline(tmp_path / "inliner"), evict_first(tmp_path / "evictor")
    shell(blocks("tracing", "sh")[0].replace("make CC", "make -B CC"))
    assert shell("./program") == OUTPUT
    status, steps, _ = shell(blocks("tracing", "python")[0], "python").split()
    assert (status, int(steps)) == ("0", len(read_columns(tmp_path / "inline.log").reward))

    assert "callee_users" in shell(blocks("logs", "sh")[0])
    assert (tmp_path / "again.log").stat().st_size > 0
    script = "".join(["import numpy as np\nfrom suboz import TensorSpec\n", *blocks("logs", "python")])
    assert len(shell(script, "python").splitlines()) == int(steps)
    assert read_columns(tmp_path / "evict.pb").reward.tolist() == [0, -12.5]


def test_evaluator_and_models(shell, tmp_path):
    write_files(tmp_path, {"main.c": ONE_FILE})
    shown = "print(decision.tolist(), logits.tolist(), decisions.tolist())"
    printed = shell("".join([*blocks("evaluator", "python"), shown]), "python")
    assert printed == "[1] [[0.0, 15.0]] [[1], [0], [0]]\n"
    written = json.loads((tmp_path / "policy/output_spec.json").read_text())
    assert written[:1] == json.loads(blocks("evaluator", "json")[0])
    shell("".join(blocks("models", "sh")))
    assert "tfl.QUANTIZE" in shell("suboz model show small")


@pytest.mark.usefixtures("shipped_policy")
def test_the_shipped_policy_and_its_switch(shell, tmp_path):
    write_files(tmp_path, CXX_FILES)
    objects = []
    for line in [*blocks("policy", "sh")[0].splitlines(), "clang++ -Oz -c north.cpp"]:
        shell(line)
        objects.append((tmp_path / "north.o").read_bytes())
    assert objects[0] != objects[1] == objects[2]


def test_the_estimator(shell, tmp_path):
    many = "".join(f"int f{n}(int *v) {{ return {'*v++ * ' * (n % 9)}{n}; }}\n" for n in range(60))
    write_files(
        tmp_path, {"parser.c": ONE_FILE, "src/many.c": many, "main.c": "int main(void) { return 1; }"}
    )
    shell("clang -Oz -S -emit-llvm parser.c -o module.ll")
    printed = shell("".join(blocks("estimator", "sh")))
    assert "north" in printed and "60 thumbv7em functions" in printed
    script = f"text = open('module.ll').read()\n{blocks('estimator', 'python')[0]}print(sizes['main'])"
    assert 10 < float(shell(script, "python")) < 200


def test_the_library_at_a_glance(shell, tmp_path):
    example = blocks("library", "python")[0].replace("print(tuned", "tuned.plan or exit(); print(tuned")
    assert any("% smaller" in shell(example, "python", budget) for budget in BUDGETS)
    assert entries_in(tmp_path) and (tmp_path / "size.html").exists()


@pytest.mark.parametrize("needs_extra", [False, True])
def test_the_librarys_names_can_be_imported(shell, needs_extra):
    rows = re.findall(r"^\| (`.*`) \| `(suboz[\w.]*)` \|", page("library"), re.MULTILINE)
    names = {(module, name) for cell, module in rows for name in re.findall(r"`(\w+)", cell)}
    assert names >= {("suboz", name) for name in suboz.__all__}
    if needs_extra:
        pytest.importorskip("gymnasium")
    else:
        names = {(module, name) for module, name in names if module != "suboz.train.environment"}
    shell("\n".join(f"from {module} import {name}" for module, name in sorted(names)), "python")


def test_the_benchmarks_take_the_options_that_the_manual_gives_them():
    text = "".join(path.read_text(encoding="utf-8") for path in DOCS.glob("*.md"))
    commands = re.findall(r"python (benchmarks/\w+\.py)([^`\n]*)", text)
    assert commands
    for script, words in commands:
        files = (script, "benchmarks/projects.py")  # which adds the options that several share
        source = "".join((DOCS.parent / name).read_text(encoding="utf-8") for name in files)
        assert all(f'"{option}"' in source for option in re.findall(r"(?<= )--[\w-]+", words)), script
