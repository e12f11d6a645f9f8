import json
import random
import subprocess

import pytest

from suboz import SizeEstimator, SubozError
from suboz.cli.main import main
from suboz.compiler.elf import read_elf
from suboz.estimator.estimate import METADATA_KEY, SHIPPED_MODEL
from suboz.model.evaluator import read_interface
from suboz.model.reader import read_model
from suboz.model.writer import write_model

X86, THUMB = "--target=x86_64-linux-gnu", "--target=thumbv7em-none-eabi"


@pytest.fixture
def estimate(capsys):
    def run(*words, status=0):
        assert main(["estimate", *map(str, words)]) == status
        return capsys.readouterr()

    return run


def column(output, key):
    return {row["name"]: row[key] for row in json.loads(output.out)["functions"]}


@pytest.mark.parametrize("target", [X86, THUMB])
def test_source_text_and_bitcode_give_the_sizes_in_clangs_object(estimate, each_clang, program, target):
    for suffix, action in ((".o", ["-c"]), (".ll", ["-S", "-emit-llvm"]), (".bc", ["-c", "-emit-llvm"])):
        subprocess.run(
            [each_clang, "-Oz", target, *action, program, "-o", program.with_suffix(suffix)], check=True
        )
    sizes = read_elf(str(program.with_suffix(".o"))).function_sizes()
    common = ["--actual", "--json", "--clang", each_clang]
    outputs = [estimate(program.with_suffix(suffix), *common) for suffix in (".ll", ".bc")]
    outputs.append(estimate(program, *common, "--flags", target))
    for output in outputs:
        assert column(output, "actual") == {name: sizes[name] for name in sizes if "OUTLINED" not in name}
        assert column(output, "estimate") == column(outputs[0], "estimate")
        assert ("is for x86_64, not thumbv7em" in output.err) == (target == THUMB)


def test_the_shipped_estimator_is_close(estimate, program):
    assert json.loads(estimate(program, "--actual", "--json", "--flags", X86).out)["median_error"] < 0.15


def test_the_table(estimate, diamond, llvm_model, tmp_path):
    (tmp_path / "a.ll").write_text(diamond.replace("@choose", '@"\\1B[2J"'))
    lines = estimate(tmp_path / "a.ll", "--model", llvm_model, "--features").out.splitlines()
    assert lines[0].split() == ["estimate", "function", "features"]
    assert lines[1].split()[:4] == ["28", r"\x1b[2J", "initial_size=9", "blocks=4"]
    assert lines[2].split() == ["28", "(total)"]


def test_ir_is_read_however_it_is_laid_out_and_saved(estimate, diamond, tmp_path):
    (tmp_path / "plain.ll").write_text(diamond)
    (tmp_path / "windows.ll").write_text(diamond, "utf-8-sig", newline="\r\n")
    (tmp_path / "packed.ll").write_text(diamond.replace("\n  ", " ").replace("; the entry has no label", ""))
    rows = json.loads(estimate(tmp_path, "--json", "--actual").out)["functions"]
    assert len(rows) == 3
    assert len({(row["name"], row["estimate"], row["actual"]) for row in rows}) == 1


def test_a_corpus_is_optimised_first(estimate, clang, program, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/corpus_description.json").write_text('{"has_thinlto": false, "modules": ["a.o"]}')
    module = tmp_path / "corpus/a.o.bc"
    unoptimised = ["-Oz", "-Xclang", "-disable-llvm-passes", "-c", "-emit-llvm"]
    subprocess.run([clang, *unoptimised, program, "-o", module], check=True)
    expected = column(estimate(program, "--json"), "estimate")
    assert column(estimate(tmp_path / "corpus", "--json"), "estimate") == expected
    assert column(estimate(module, "--json"), "estimate") != expected


def generated_code(seed, count):
    choose = random.Random(seed)
    statements = ["x += g(x);", "p[{0}] = x;", "x ^= p[{0}] * 3;", "if (x > {0}) x = g(p[x]);"]
    bodies = (
        "".join(choose.choice(statements).format(choose.randrange(9)) for _ in range(choose.randrange(1, 12)))
        for _ in range(count)
    )
    return "int g(int);" + "".join(
        f"int f{n}(int x, int *p) {{ {body} return x; }}" for n, body in enumerate(bodies)
    )


@pytest.mark.parametrize("options", [[], ["--llvm-features-only"]])
def test_a_fit_learns_another_target(estimate, options, tmp_path):
    (tmp_path / "seen.c").write_text(generated_code(0, 200))
    (tmp_path / "unseen.c").write_text(generated_code(1, 40))
    flags = ["--flags", THUMB, "-mno-outline"]
    assert (
        "200 thumbv7em functions"
        in estimate("--fit", tmp_path / "fit", tmp_path / "seen.c", *options, *flags).out
    )
    shipped, fitted = (
        json.loads(estimate(tmp_path / "unseen.c", "--actual", "--json", "--model", model, *flags).out)
        for model in (SHIPPED_MODEL, tmp_path / "fit")
    )
    assert fitted["median_error"] < 0.08 < shipped["median_error"]
    assert len(read_interface(tmp_path / "fit").inputs) == (1 if options else 2)


def test_a_model_of_another_version_is_refused(tmp_path):
    model = read_model(SHIPPED_MODEL)
    model.metadata[METADATA_KEY] = model.metadata[METADATA_KEY].replace(b'"version": 1', b'"version": 99')
    write_model(model, tmp_path / "model.tflite")
    with pytest.raises(SubozError, match="fit it again"):
        SizeEstimator(tmp_path)


@pytest.mark.parametrize(
    ("name", "contents", "options", "message"),
    [
        ("a.c", None, [], "cannot read"),
        ("a.txt", "", [], "cannot tell what"),
        ("a.c", '#include "absent.h"', [], "'absent.h' file not found"),
        ("a.ll", "not IR", [], "a.ll:1:1: error"),
        ("a.bc", "BC", [], "cannot compile"),
        ("a.c", "void f() {}", ["--fit", "out"], "a fit needs 50"),
        ("a.c", "void f() {}", ["--clang", "no-such-clang"], "cannot run no-such-clang"),
        ("a.c", "void f() {}", ["--model", "a.c"], "a.c"),
    ],
)
def test_errors(estimate, name, contents, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if contents is not None:
        (tmp_path / name).write_text(contents)
    assert message in estimate(name, *options, status=1).err
    assert not (tmp_path / "out").exists()
