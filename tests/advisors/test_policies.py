"""Legal replies, the stand-in heuristics, and binding a model to an advisor."""

import math
import struct

import numpy as np
import pytest
from policy_samples import echo, evict_first, inline_below

from suboz import GraphBuilder, SubozError, TensorSpec
from suboz.advisors.evict import EVICT_NOTHING, DefaultEviction, legal_eviction
from suboz.advisors.model_policy import advisor_of, folders_by_advisor, load_policy, offered_features
from suboz.advisors.priority import HIGHEST, DefaultPriority, legal_priority
from suboz.compiler.host import Layout, Question
from suboz.logs.stream import Header


@pytest.fixture
def ask(clang):
    """Makes a question with the real compiler's features. A dict gives some columns of a row."""

    def make(advisor, **values):
        specs = offered_features([clang], advisor)
        arrays = {spec.name: np.zeros(spec.element_count, spec.dtype) for spec in specs}
        for name, value in values.items():
            for column, number in (value if isinstance(value, dict) else {0: value}).items():
                arrays[name][column] = number
        return Question(advisor, "", Layout(Header(specs)), b"".join(map(bytes, arrays.values())))

    return make


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ({"use_def_density": {3: 0.5, 5: 0.25, 32: 1}}, 5),
        ({"use_def_density": {3: 1, 5: 0.5, 32: 0.5}}, EVICT_NOTHING),
        ({"use_def_density": {3: 0.5, 5: 0.25, 32: 1}, "nr_broken_hints": {5: 1}}, 3),
        ({"use_def_density": {3: 0.5, 5: 0.25, 32: 1}, "is_hint": {3: 1}}, 3),
        ({"use_def_density": {3: math.nan, 32: math.nan}}, 5),
        ({"use_def_density": {3: 1, 5: 0.75, 32: 0.5}, "mask": {3: 1, 5: 1}}, 5),
    ],
    ids=["lightest", "none lighter", "hint broken", "hinted", "infinite", "cannot spill"],
)
def test_the_stand_in_evicts_what_is_cheapest_to_lose(ask, features, expected):
    assert DefaultEviction().decide(ask("evict", **{"mask": {3: 1, 5: 1, 32: 1}, **features})) == expected


def test_an_illegal_eviction_becomes_the_stand_ins(ask):
    question = ask("evict", mask={3: 1, 5: 1}, use_def_density={3: 1})
    assert [legal_eviction(question, reply) for reply in (3, 3.0, 5)] == [3, 3, 5]
    for reply in (0, EVICT_NOTHING, 33, -1, -30, 2**40, 3.5, math.nan, math.inf):
        assert legal_eviction(question, reply) == 5


def test_the_stand_in_allocates_long_ranges_first_and_those_to_split_last(ask):
    ranges = [(0, 2**40), (1, 64), (0, 16), (2, 2**40), (2, 16)]
    priorities = [DefaultPriority().decide(ask("priority", stage=s, li_size=size)) for s, size in ranges]
    assert priorities == sorted(set(priorities), reverse=True) == np.float32(priorities).tolist()


def test_a_priority_always_fits_llvms_unsigned(ask):
    question = ask("priority", li_size=16, stage=2)
    replies = [legal_priority(question, reply) for reply in (-math.inf, -1, 7.5, 1e300, math.inf, math.nan)]
    assert replies == [0, 0, 7.5, HIGHEST, HIGHEST, 16]
    assert struct.unpack("f", struct.pack("f", HIGHEST))[0] < 2**32


@pytest.mark.parametrize("prefix", ["action_", "feed_", ""])
def test_a_model_gets_its_features_by_name_under_any_prefix(clang, ask, tmp_path, prefix):
    policy = load_policy(inline_below(tmp_path, 10, "threshold", prefix), [clang], "inline")
    assert policy.features == ("threshold",)
    assert [spec.name for spec in policy.extra_specs] == ["margin"]
    for threshold, decision in ((3, 1), (12, 0)):
        assert policy.decide(ask("inline", threshold=threshold, sroa_savings=99)) == decision
        assert policy.results[1] == 10 - threshold


def test_every_input_that_does_not_match_is_listed(clang, tmp_path):
    builder = GraphBuilder()
    builder.input(TensorSpec("action_moon_phase", np.int64, [1]))
    builder.input(TensorSpec("action_node_count", np.float32, [1]))
    builder.save(
        tmp_path, {"inlining_decision": builder.input(TensorSpec("action_threshold", np.int64, [1]))}
    )
    with pytest.raises(SubozError, match=r"(?s)action_node_count.*float32.*action_moon_phase"):
        load_policy(tmp_path, [clang], "inline")


def test_a_decision_must_be_one_number(clang, tmp_path):
    builder = GraphBuilder()
    builder.save(tmp_path, {"index_to_evict": builder.input(TensorSpec("action_mask", np.int64, [1, 33]))})
    with pytest.raises(SubozError, match="not one number"):
        load_policy(tmp_path, [clang], "evict")


def test_a_folder_belongs_to_the_advisor_of_its_first_output(tmp_path):
    first, second = evict_first(tmp_path / "a"), echo(tmp_path / "b", "priority", "li_size")
    assert folders_by_advisor([first, second]) == {"evict": first, "priority": second}
    with pytest.raises(SubozError, match="are both evict policies"):
        folders_by_advisor([first, first])
    with pytest.raises(SubozError, match="one of LLVM's decisions"):
        advisor_of(echo(tmp_path / "c", "unroll", "li_size"))
    with pytest.raises(SubozError, match="cannot open"):
        advisor_of(tmp_path / "absent")
    (tmp_path / "a" / "output_spec.json").write_text("[{")
    with pytest.raises(SubozError, match="is not JSON"):
        advisor_of(first)
