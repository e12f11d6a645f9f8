import io
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from suboz import LogFile, Logger, SubozError, TensorSpec, read_columns, read_log
from suboz.logs import reader
from suboz.logs.formats import FORMATS
from suboz.tensors import ELEMENT_TYPES

X, REWARD = TensorSpec("x", np.int8, (2, 3)), TensorSpec("reward", np.float32, (1,))
STEP = {"x": range(6)}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)


@st.composite
def logs(draw, types):
    names = draw(st.lists(st.text(max_size=4), min_size=1, max_size=3, unique=True))
    shapes = st.lists(st.integers(0, 3), max_size=3)
    specs = [TensorSpec(name, draw(st.sampled_from(types)), draw(shapes)) for name in names]
    features = st.fixed_dictionaries({spec.name: arrays(spec.dtype, spec.shape) for spec in specs})
    steps = st.lists(st.tuples(features, st.integers(-9, 9)), max_size=12)
    return specs, draw(st.dictionaries(st.text(max_size=4), steps, max_size=3))


@pytest.mark.parametrize("format", ["stream", "protobuf", "pbtxt"])
@seeded
@given(data=st.data(), rewarded=st.booleans())
def test_what_is_logged_is_read_back(tmp_path_factory, format, data, rewarded):
    types = [name for name in ELEMENT_TYPES if format == "stream" or name not in ("double", "uint64_t")]
    specs, contexts = data.draw(logs(types))
    path = tmp_path_factory.getbasetemp() / "round_trip"
    with Logger(path, specs, REWARD if rewarded else None, format=format) as logger:
        for context, steps in contexts.items():
            logger.switch_context(context)
            for features, reward in steps:
                logger.log_step(features, reward if rewarded else None)
    expected = [(context, n, *step) for context, steps in contexts.items() for n, step in enumerate(steps)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "CHUNK_BYTES", data.draw(st.integers(16, 400)))
        steps, columns = list(read_log(path, specs=specs)), read_columns(path, specs=specs)
    assert columns.steps == len(expected)
    assert [c for c, start, stop in columns.contexts for _ in range(start, stop)] == [e[0] for e in expected]
    for row, (step, (context, number, features, reward)) in enumerate(zip(steps, expected, strict=True)):
        assert (step.context, step.number, step.reward) == (context, number, reward if rewarded else None)
        assert columns.reward[row] == reward if rewarded else columns.reward is None
        assert list(step.features) == [spec.name for spec in specs]
        for name, value in features.items():
            np.testing.assert_array_equal(step.features[name], value, strict=True)
            np.testing.assert_array_equal(columns.features[name][row, ...], value, strict=True)


@pytest.mark.parametrize("format", FORMATS)
def test_a_final_reward_is_zero_but_for_the_last_step(sample, format):
    assert [step.reward for step in read_log(sample(format, [""]))] == [0, 0, 7.5]


def test_numbering_resumes_when_a_context_returns(sample):
    path = sample(contexts="fgf")
    assert [step.number for step in read_log(path)] == [0, 1, 2, 0, 1, 2, 3, 4, 5]
    assert LogFile(path, context="f").columns().contexts == (("f", 0, 6),)


def test_a_stream_cut_anywhere_yields_its_whole_steps_then_the_offset(sample, tmp_path):
    data, path = sample().read_bytes(), tmp_path / "cut"
    step_ends = [found.end() for found in re.finditer(rb'"outcome":\d}\n....\n', data, re.DOTALL)]
    line_ends = [found.end() for found in re.finditer(rb'(\]}|"context":"\w+")}\n', data)]
    whole = {0, *step_ends, *line_ends}
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        steps = []
        if length in whole:
            steps.extend(read_log(path))
        else:
            with pytest.raises(
                SubozError, match=f"cut off .* offset {max(n for n in whole if n < length)}\n"
            ):
                steps.extend(read_log(path))
        assert len(steps) == sum(end <= length for end in step_ends)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")
def test_damaged_bytes_give_steps_or_a_clear_error(sample, format):
    path = sample(format, [""] if format == "text" else ["f", "g"])
    data, random, errors = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(200):
        start = random.integers(len(data))
        path.write_bytes(data[:start] + random.bytes(random.integers(3)) + data[start + random.integers(3) :])
        try:
            assert read_columns(path).steps == len(list(read_log(path)))
        except SubozError:
            errors += 1
    assert errors > 50


def test_an_outcome_for_another_step_is_damage(sample):
    path = sample()
    path.write_bytes(path.read_bytes().replace(b'"outcome":1', b'"outcome":0'))
    with pytest.raises(SubozError, match="do not pair up"):
        list(read_log(path))


def test_a_second_header_can_be_stepped_through_but_is_not_one_table(sample):
    path = sample()
    with path.open("ab") as file, Logger(file, [X]) as logger:
        logger.log_step(STEP)
    assert [(step.context, list(step.features)) for step in read_log(path)][-2:] == [
        ("g", ["mask", "weight"]),
        ("", ["x"]),
    ]
    with pytest.raises(SubozError, match="changes its header after 6 steps"):
        read_columns(path)


def test_streaming_does_not_hold_the_file(tmp_path):
    path = tmp_path / "log"
    with Logger(path, [TensorSpec("x", np.uint8, (4000,))]) as logger:
        for _ in range(10_000):
            logger.log_step(bytes(4000))
    tracemalloc.start()
    try:
        assert (
            sum(1 for _ in read_log(path)) == sum(batch.steps for batch in LogFile(path).batches()) == 10_000
        )
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"y": 1}, r"missing \['x'\], unknown \['y'\]"),
        ({"x": [1, 2]}, r"has shape \[2\]"),
        ({"x": np.zeros((3, 2))}, r"has shape \[3, 2\]"),
        ({"x": [300] * 6}, "300, which int8 cannot hold"),
        ({"x": [0.5] * 6}, "0.5, which int8 cannot hold"),
        ({"x": [[1], [2, 3]]}, "not an array of numbers"),
        (b"12345", "5 bytes"),
    ],
)
def test_a_refused_step_leaves_the_log_usable(features, message, tmp_path):
    with Logger(tmp_path / "log", [X], REWARD) as logger:
        with pytest.raises(SubozError, match=message):
            logger.log_step(features)
        logger.log_step(STEP)
        logger.log_reward(2)
    assert [step.reward for step in read_log(tmp_path / "log")] == [2]


@pytest.mark.parametrize(
    "calls",
    [
        "step",
        "reward",
        "step switch",
        "step reward reward",
        "step step reward",
        "step reward step step",
        "step reward step final",
    ],
)
def test_missing_and_surplus_rewards_are_refused(calls):
    logger = Logger(io.BytesIO(), [X], REWARD)
    actions = {
        "step": lambda: logger.log_step(STEP),
        "reward": lambda: logger.log_reward(1),
        "final": lambda: logger.log_final_reward(1),
        "switch": lambda: logger.switch_context("g"),
    }
    with pytest.raises(SubozError, match="reward"), logger:
        for call in calls.split():
            actions[call]()


def test_an_error_in_the_block_keeps_the_old_file(tmp_path):
    path = tmp_path / "log"
    path.write_text("old")
    with pytest.raises(FileNotFoundError), Logger(path, [X]) as logger:
        logger.log_step(STEP)
        raise FileNotFoundError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("log", "old")]


def test_repeated_names_are_refused():
    with pytest.raises(SubozError, match="several columns named 'x'"):
        Logger(io.BytesIO(), [X, X])
