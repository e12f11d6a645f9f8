import io
import json

import numpy as np
import pytest

from suboz import SubozError, TensorSpec, load_output_specs


def entry(logging_name="inlining_decision", **changes):
    spec = {"name": "StatefulPartitionedCall", "port": 0, "type": "int64_t", "shape": [1]}
    return {"logging_name": logging_name, "tensor_spec": spec | changes}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_loads_as_editors_save_it(tmp_path, encoding):
    text = json.dumps(
        [entry(), entry("größe", port=1, type="float", shape=[2])], indent=2, ensure_ascii=False
    )
    (tmp_path / "output_spec.json").write_text(text, encoding, newline="\r\n")
    assert [(each.logging_name, each.spec) for each in load_output_specs("inlining_decision", tmp_path)] == [
        ("inlining_decision", TensorSpec("StatefulPartitionedCall", np.int64, [1])),
        ("größe", TensorSpec("StatefulPartitionedCall", np.float32, [2], port=1)),
    ]


def test_an_override_has_no_fallback(tmp_path, monkeypatch):
    (tmp_path / "output_spec.json").write_text(json.dumps([entry(name="usual")]))
    (tmp_path / "other.json").write_text(json.dumps([entry(name="other")]))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps([entry(name="piped")]).encode())))
    for override, name in [("", "usual"), (tmp_path / "other.json", "other"), ("-", "piped")]:
        assert load_output_specs("inlining_decision", tmp_path, override)[0].spec.name == name
    with pytest.raises(SubozError, match=r"cannot open .*absent\.json: No such file"):
        load_output_specs("inlining_decision", tmp_path, tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not JSON"),
        ("[1,]", "is not JSON.*line 1"),
        (entry(), "does not hold an array"),
        ([entry(), entry("extra", name="odd", type="double")], "'odd' is double"),
        (
            [entry(), 7, {"logging_name": "x"}, entry(None)],
            r"(?s)3 of its 4.*object.*tensor_spec.*logging_name",
        ),
        ([entry(type="int64")], "int64_t"),
        ([], "lists no output"),
        ([entry("extra"), entry()], "starts with 'extra'"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * 2**21, "limit of 1 MiB", id="large"),
    ],
)
def test_each_rule_has_its_message(tmp_path, content, message):
    (tmp_path / "output_spec.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(SubozError, match=message):
        load_output_specs("inlining_decision", tmp_path)
