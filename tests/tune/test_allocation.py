"""Styles of register allocation: legal replies, the light host, and the lever."""

import math
import os
import struct

import pytest
from crowded import CROWDED
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import SIZE_FLAGS, run, write_project
from searching import outcome_of, state_of

from suboz.advisors.allocation import EVICT_NOTHING, STYLES, evicting, fits_advisors, ranking
from suboz.advisors.priority import HIGHEST
from suboz.compiler.channel import PRIORITY
from suboz.compiler.quick_host import QuickHost
from suboz.tune.experiment import Experiment, Shift
from suboz.tune.levers import allocation
from suboz.tune.plan import format_plan
from suboz.tune.table import ALLOCATION, ALLOCATIONS, USUAL_ALLOCATION
from suboz.tune.unit import OPTION, SETTING

_ROWS = ("nr_defs_and_uses", "liverange_size", "nr_urgent", "nr_broken_hints", "use_def_density")
_ROW = st.lists(st.floats(0, 1, width=32), min_size=33, max_size=33)


def test_the_table_names_every_style():
    assert {row.text for row in ALLOCATIONS.values()} == {f"{ALLOCATION}={name}" for name in STYLES}


@settings(deadline=None, max_examples=60, database=None, derandomize=True)
@given(st.sets(st.integers(0, 31), min_size=1), st.booleans(), st.tuples(*[_ROW] * 5), st.booleans())
def test_an_eviction_is_never_masked(legal, may_spill, rows, is_urgent):
    mask = [column in legal for column in range(EVICT_NOTHING)] + [may_spill]
    rows[-1][EVICT_NOTHING] = math.nan if is_urgent else 0.5
    parts = [struct.pack("=33q", *mask), bytes(33 * 8), *(struct.pack("=33f", *row) for row in rows)]
    ends = [sum(map(len, parts[: n + 1])) for n in range(len(parts))]
    fields = dict(zip(("mask", "is_hint", *_ROWS), map(slice, [0, *ends], ends), strict=False))
    for style in STYLES.values():
        (column,) = struct.unpack("=q", evicting(style, fields)(b"".join(parts)))
        assert 0 <= column <= EVICT_NOTHING and mask[column]


@settings(deadline=None, max_examples=100, database=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(0, 6), st.floats(width=32))
def test_a_priority_is_in_range(size, stage, weight):
    for style in STYLES.values():
        answer = ranking(style, dict.fromkeys(("li_size", "stage", "weight")))
        assert 0 <= struct.unpack("=f", answer(struct.pack("=qqf", size, stage, weight)))[0] <= HIGHEST


def test_a_compiler_that_speaks_differently_is_cut_off_and_not_left_waiting(tmp_path):
    host = QuickHost(PRIORITY, str(tmp_path / "channel"), lambda name, fields: bytes)
    with open(tmp_path / "channel.in", "rb") as replies, open(tmp_path / "channel.out", "wb", 0) as questions:
        questions.write(b"something new\n")
        assert replies.read()
        with pytest.raises(BrokenPipeError):
            questions.write(b"more\n")
    host.close()


def test_targets_with_more_registers_than_the_advisor_has_room_for_are_left_out():
    assert fits_advisors(["-march=x86-64-v3", "-Iapx"])
    assert not fits_advisors(["-mapxf"]) and not fits_advisors(["-march=native"])


def test_each_function_gets_its_own_style_and_the_launcher_replays_it(each_clang, tmp_path):
    project = write_project(tmp_path, each_clang, CROWDED, SIZE_FLAGS)
    state, _ = state_of(tmp_path)
    expected, descriptors = project.output(), len(os.listdir("/proc/self/fd"))
    whole = {name: outcome_of(state, {(OPTION, ALLOCATION): name}).linked.weights for name in ALLOCATIONS}
    other = max(whole, key=lambda name: abs(whole[name]["second"] - whole[USUAL_ALLOCATION]["second"]))
    mixed = outcome_of(
        state, {(OPTION, ALLOCATION): USUAL_ALLOCATION, (SETTING, "second", ALLOCATION): other}
    )
    assert mixed.linked.weights["first"] == whole[USUAL_ALLOCATION]["first"]
    assert mixed.linked.weights["second"] == whole[other]["second"] != whole[USUAL_ALLOCATION]["second"]
    assert len(os.listdir("/proc/self/fd")) <= descriptors + 4  # the last threads may still be ending
    project.plan.write_bytes(format_plan([mixed.trials[0].entry], "clang"))
    assert project.build().stderr == "" and project.output() == expected
    project.plan.write_text(project.plan.read_text().replace(other, USUAL_ALLOCATION))
    assert "not tuned" in run(["sh", "build.sh"], tmp_path).stderr


def test_a_style_from_optimised_ir_gives_what_a_whole_compile_does(clang, tmp_path):
    write_project(tmp_path, clang, CROWDED, SIZE_FLAGS)
    state, _ = state_of(tmp_path)
    batch = [e for e in allocation.propose_for_functions(state.survey([0])) if e.kind == "allocate-backwards"]
    (whole,) = state.compile([batch], math.inf, keep=True)
    state.make_backends([0], math.inf)
    (quick,) = state.compile([batch], math.inf)
    assert quick.linked.weights == whole.linked.weights != state.linked.weights


@pytest.mark.parametrize(
    ("is_attached", "gains", "expected"),
    [
        (True, {"f": (5, 3), "g": (-1, -4)}, [5]),
        (False, {"f": (5, 3), "g": (-1, -4)}, [5, -1]),
        (False, {"f": (2, 1), "g": (-3, -4)}, []),
    ],
)
def test_attaching_the_advisors_counts_every_functions_loss(is_attached, gains, expected):
    change = {} if is_attached else {(OPTION, ALLOCATION): USUAL_ALLOCATION}
    tried = [
        Experiment(None, None, {0: change}, frozenset([name]), 0, Shift.BACKEND, gain=gain)
        for name in gains
        for gain in gains[name]
    ]
    assert [experiment.gain for experiment in allocation.best_styles(tried, 0.5)] == expected
