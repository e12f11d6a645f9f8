"""The size benchmarks run, on a small project of our own, and their figures add up."""

import json
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from emulation import require_target
from projects import C_FILES, run, write_files

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
LISTING = '[sample]\npackage = "sample"\nsources = ["*.c"]\ncheck = "./image"\n'


def benchmark(script, folder, clang, *words):
    require_target(clang, ("-fuse-ld=lld",))
    if not all(map(shutil.which, ["make", run([clang, "-print-prog-name=llvm-nm"], folder).stdout.strip()])):
        pytest.skip("needs make and llvm-nm")
    write_files(
        folder, {"listing.toml": LISTING, **{f"sample/tree/{name}": C_FILES[name] for name in C_FILES}}
    )
    options = ["--projects=listing.toml", "--sources=.", f"--clang={clang}", "--json=figures.json"]
    run([sys.executable, BENCHMARKS / script, *options, *words, "sample"], folder)
    return json.loads((folder / "figures.json").read_bytes())["projects"]["sample"]


def test_the_size_benchmark(clang, tmp_path):
    for budget in (3, 60):  # a busy machine may need the second
        row = benchmark(
            "size.py", tmp_path, clang, f"--budget={budget}", "--rivals", "--runs=1", "--plot=a.svg"
        )
        if row["tune"]["lever_percent"]:
            break
    before, after = row["size"]
    assert [row["tune"]["curve"][end][1] for end in (0, -1)] == [before, after]
    assert sum(row["tune"]["lever_percent"].values()) == pytest.approx(100, abs=3)
    assert row["tune"]["peak_bytes"] > 0
    assert len(row["rivals"]) == len(row["run_cpu_seconds"]) == 2
    assert f"sample {1 - after / before:.1%}" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()


def test_the_autotuner_benchmark(clang, tmp_path):
    row = benchmark("autotuner.py", tmp_path, clang)
    assert row["rival"]["sites"] >= 4
    assert row["suboz"]["reached"]
    assert row["suboz"]["size"] <= row["rival"]["size"] <= row["plain_size"]
