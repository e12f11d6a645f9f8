import base64
import io

import numpy as np
import pytest
from google.protobuf import struct_pb2, text_format

from suboz import LogFile, Logger, SubozError, TensorSpec, convert_log, read_columns, read_log

LLVM12_TEXT = """\
feature_lists: {
  feature_list: {
    key: "f" value: {
      feature: { float_list: { value: [0.000000e+00, 1.000000e-01] } }
      feature: { float_list: { value: [2.000000e+00, -3.000000e+00] } }
    }
  }
  feature_list: {
    key: "i" value: {
      feature: { int64_list: { value: [2, 3] } }
      feature: { int64_list: { value: [-2, -3] } }
    }
  }
}
"""


def logged(format, specs, steps):
    file = io.BytesIO()
    with Logger(file, specs, format=format) as logger:
        for step in steps:
            logger.log_step(step)
    return file.getvalue()


def test_the_text_layout_is_llvm_12s():
    specs = [TensorSpec("f", np.float32, (2,)), TensorSpec("i", np.int32, (2,))]
    steps = [{"f": [0, 0.1], "i": [2, 3]}, {"f": [2, -3], "i": [-2, -3]}]
    assert logged("text", specs, steps).decode() == LLVM12_TEXT
    assert logged("text", specs, []) == b""


def test_the_wire_format():
    data = logged("protobuf", [TensorSpec("a", np.int64, (1,))], [{"a": 1}])
    assert data.hex(" ") == "12 0e 0a 0c 0a 01 61 12 07 0a 05 1a 03 0a 01 01"


@pytest.mark.parametrize("start", ["", "\ufeff", "\n# a comment\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_is_read_as_editors_save_it(start, newline, tmp_path):
    (tmp_path / "log").write_text(start + LLVM12_TEXT, "utf-8", newline=newline)
    columns = read_columns(tmp_path / "log", reward="f")
    assert columns.features["i"].tolist() == [[2, 3], [-2, -3]]
    assert columns.reward[1].tolist() == [2, -3]


@pytest.mark.parametrize("format", ["protobuf", "pbtxt", "text"])
def test_specs_restore_the_stream_exactly(sample, format, tmp_path):
    stream = sample(contexts=[""] if format == "text" else ["empty", "f", "g"])
    convert_log(stream, tmp_path / "old", format)
    assert read_columns(tmp_path / "old").header.features[0] == TensorSpec("mask", np.int64, (4,))
    convert_log(LogFile(tmp_path / "old", read_columns(stream).header.features), tmp_path / "new")
    assert (tmp_path / "new").read_bytes() == stream.read_bytes()


def test_tensorflow_reads_what_we_write_and_the_reverse(sample, tmp_path):
    example_type = pytest.importorskip("tensorflow").train.SequenceExample
    wrapper = struct_pb2.Struct.FromString(sample("protobuf").read_bytes())
    text_wrapper = text_format.Parse(sample("pbtxt").read_text(), struct_pb2.Struct())
    assert wrapper["empty"] == text_wrapper["empty"] == ""
    example = example_type.FromString(sample("protobuf", [""]).read_bytes())
    columns = example.feature_lists.feature_list
    assert [step.int64_list.value for step in columns["mask"].feature] == [[n, 10, -1, 0] for n in range(3)]
    assert [step.float_list.value for step in columns["reward"].feature] == [[0], [0], [7.5]]
    assert example_type.FromString(base64.b64decode(wrapper["g"])) == example
    for text in (sample("text", [""]).read_text(), sample("pbtxt", [""]).read_text(), text_wrapper["f"]):
        assert text_format.Parse(text, example_type()) == example

    for data in (example.SerializeToString(), str(example).encode(), wrapper.SerializeToString()):
        (tmp_path / "theirs").write_bytes(data)
        last = list(read_log(tmp_path / "theirs"))[-1]
        assert (last.features["mask"].tolist(), last.reward) == ([2, 10, -1, 0], 7.5)


@pytest.mark.parametrize("format", ["protobuf", "pbtxt"])
def test_a_cut_off_wrapper_yields_its_whole_functions(sample, format):
    first = len(sample(format, ["f"]).read_bytes())
    path = sample(format, ["f", "g"])
    path.write_bytes(path.read_bytes()[:-20])
    steps = []
    with pytest.raises(SubozError, match=f"cut off .* offset {first},"):
        steps.extend(read_log(path))
    assert [step.context for step in steps] == ["f"] * 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[2, 3]", "[2]", "one type and length"),
        ("      feature: { int64_list: { value: [2, 3] } }\n", "", "'f' has 2, 'i' has 1"),
        ('"i"', '"f"', "several columns named 'f'"),
        ("[2, 3]", "[2, 3", "10:"),
    ],
)
def test_inconsistent_columns_are_refused(old, new, message, tmp_path):
    (tmp_path / "log").write_text(LLVM12_TEXT.replace(old, new))
    with pytest.raises(SubozError, match=message):
        read_columns(tmp_path / "log")


@pytest.mark.parametrize(("dtype", "value"), [(np.float64, 0.1), (np.uint64, 2**63)])
def test_values_that_the_old_types_would_change_are_refused(dtype, value):
    with pytest.raises(SubozError, match="cannot hold"):
        logged("protobuf", [TensorSpec("x", dtype, (1,))], [{"x": value}])
