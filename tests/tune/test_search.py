"""The link model, the scoring of experiments, and whole searches on each target and with LTO."""

import math
import random
import time
from importlib.resources import files

import pytest
from projects import C_FILES, SIZE_FLAGS, entries_in, run, tune_until_saved, write_files, write_project
from searching import lld_flags, state_of

from suboz.compiler.probe import probe
from suboz.graphs import components, reachable
from suboz.tune.batches import plan_round
from suboz.tune.experiment import History, score
from suboz.tune.levers import inlining, skips
from suboz.tune.program import relink
from suboz.tune.search import Search

EXAMPLE = {
    file.name: file.read_text() for file in (files("suboz") / "example").iterdir() if file.name != "build.sh"
}
EXAMPLE_FLAGS = (*SIZE_FLAGS, "-std=c++17", "-fno-exceptions", "-fno-rtti")


@pytest.mark.parametrize("seed", range(30))
def test_components_are_the_sets_that_reach_each_other(seed):
    chance = random.Random(seed)
    nodes = [str(number) for number in range(chance.randint(1, 25))]
    graph = {node: chance.choices([*nodes, "absent"], k=chance.randint(0, 3)) for node in nodes}
    reach = {node: reachable([node], lambda start: graph.get(start, ())) for node in nodes}
    found = components(graph)
    assert set(map(frozenset, found)) == {
        frozenset(b for b in nodes if b in reach[a] and a in reach[b]) for a in nodes
    }
    position = {node: index for index, group in enumerate(found) for node in group}
    assert all(position.get(callee, 0) <= position[node] for node in nodes for callee in graph[node])


def test_components_of_a_chain_deeper_than_pythons_stack():
    assert len(components({str(n): [str(n + 1)] for n in range(20_000)})) == 20_000


@pytest.mark.parametrize("folding", ["none", "safe", "all"])
def test_the_model_follows_the_real_link(clang, tmp_path, folding):
    write_project(
        tmp_path, clang, EXAMPLE, EXAMPLE_FLAGS, (*lld_flags(clang), f"-Wl,--gc-sections,--icf={folding}")
    )
    state, project = state_of(tmp_path)

    def real_size():
        return relink(
            project.programs[0], {i: trial.output for i, trial in state.trials.items()}
        ).stored_size()

    before = real_size()
    for _ in zip(range(3), Search(state, 1, time.time() + 600).rounds(), strict=False):
        pass
    saved = before - real_size()
    assert saved > 0.05 * before
    assert state.plain.size - state.linked.size == pytest.approx(saved, rel=0.1)


def test_experiments_that_share_a_compile_score_as_they_would_alone(clang, tmp_path):
    write_project(tmp_path, clang, EXAMPLE, EXAMPLE_FLAGS)
    state, _ = state_of(tmp_path)
    proposed = inlining.propose(state.survey(list(state.trials)))
    (batch,) = plan_round(proposed, History(), state.linked, 1, math.inf, lambda *_: 1).batches
    (together,) = state.compile([batch], math.inf)
    score(batch, state.linked, together.linked, together.faults)
    assert len(batch) >= 4
    for alone in state.compile([[experiment] for experiment in batch[:8]], math.inf):
        assert alone.experiments[0].gain == pytest.approx(state.linked.size - alone.linked.size, abs=8)


def test_a_skip_from_optimised_ir_gives_what_a_whole_compile_does(clang, tmp_path):
    if "opt-bisect" not in probe([clang]).options:
        pytest.skip("this clang cannot skip single passes")
    write_project(tmp_path, clang, EXAMPLE, EXAMPLE_FLAGS)
    state, _ = state_of(tmp_path)
    batch = [e for e in skips.propose_late(state.survey(list(state.trials))) if e.kind == ("machine-cse", 1)]
    (whole,) = state.compile([batch], math.inf, keep=True)
    state.make_backends(state.trials, math.inf)
    (quick,) = state.compile([batch], math.inf)
    assert quick.linked.weights == whole.linked.weights != state.linked.weights


@pytest.mark.parametrize("target", ["aarch64-none-elf", "thumbv7em-none-eabi", "riscv32-unknown-elf"])
def test_other_targets(clang, tmp_path, target):
    sources = {name: text for name, text in C_FILES.items() if name != "main.c"}
    compiles = (
        f"suboz-cc {clang} --target={target} {' '.join(SIZE_FLAGS)} -c {name}"
        for name in ("north.c", "south.c")
    )
    write_files(tmp_path, sources | {"build.sh": "\n".join(compiles)})
    run(["sh", "build.sh"], tmp_path)
    plain = (tmp_path / "north.o").read_bytes()
    tune_until_saved(tmp_path, entries=2)
    assert run(["sh", "build.sh"], tmp_path).stderr == ""
    assert (tmp_path / "north.o").read_bytes() != plain
    assert all(entry.saves > 0 for entry in entries_in(tmp_path))


@pytest.mark.parametrize(("flag", "kind"), [("-flto", "lto"), ("-flto=thin", "thinlto")])
def test_lto_is_tuned_at_the_link(each_clang, tmp_path, flag, kind):
    link_flags = (flag, "-Oz", *lld_flags(each_clang), "-Wl,--gc-sections")
    project = write_project(tmp_path / "first", each_clang, EXAMPLE, (*EXAMPLE_FLAGS, flag), link_flags)
    project.build_plainly()
    expected, plain = project.output(), project.size()
    project.tune()
    assert [entry.kind for entry in entries_in(project.folder)] == [kind]
    copy = project.copy(tmp_path / "second")
    assert copy.build().stderr == ""
    assert copy.size() == project.size() < plain
    assert copy.output() == expected
    (copy.folder / "sheet.cpp").write_text(EXAMPLE["sheet.cpp"].replace("left * right", "left * right + 1"))
    assert "not tuned" in copy.build().stderr
    stale = copy.program.read_bytes()
    copy.build_plainly()
    assert copy.program.read_bytes() == stale
