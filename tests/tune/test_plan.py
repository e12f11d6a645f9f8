"""The plan format: what it keeps, what it forgives and what it refuses."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from suboz.compiler.command import classify
from suboz.errors import SubozError
from suboz.tune import plan as plan_module
from suboz.tune.plan import Entry, format_plan, is_plain_name, key_of, load_plan, read_plan, written_label
from suboz.tune.table import ALL_OPTIONS, SETTINGS

SAMPLE = (Path(__file__).parent / "data" / "version1.plan").read_text(encoding="utf-8")
KEY = "5be1c0de5be1c0de-38c060f6"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("plans") / "suboz.plan"

    def save(text):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return str(path)

    return save


def facts(entries):
    return sorted(repr(vars(entry) | {"label": written_label(entry.label)}) for entry in entries)


def test_version_1_stays_readable_and_is_written_the_same(saved):
    plan = load_plan(saved(SAMPLE))
    assert plan.curve == [(0, 70751), (3, 68010), (21, 66621), (58, 66583)]
    assert [entry.kind for entry in plan.entries] == ["compile", "lto", "thinlto", "compile"]
    assert (plan.entries[0].saves, len(plan.entries[1].decisions)) == (-4, 103)
    assert vars(plan.entries[3]) == {
        "kind": "compile",
        "key": KEY,
        "label": "src/with space.cpp",
        "code": "00ff00ff00ff00ff",
        "saves": 1200,
        "options": ["layout-for-size", "no-pre"],
        "settings": [("_Z5northi", "frame-pointer"), ("_Z5northi", "tune-btver2"), ("main", "no-tail-calls")],
        "decisions": "0110",
        "skips": [17, 204, 1033],
    }
    assert format_plan(plan.entries, "clang version 22.1.8", plan.curve).decode() == SAMPLE


def test_version_1_keys_stay_the_same_and_ignore_paths_and_line_ends(tmp_path):
    def key(name, source, *flags):
        (tmp_path / name).write_bytes(source)
        return key_of(classify(["clang", "-Oz", *flags, "-c", name], str(tmp_path)), str(tmp_path))

    assert key("a.c", b"int a;\n", "-DN=1") == "88aef66209e10212-46abe7d9"
    assert key("b.c", b"int a;\r\n", "-DN=1", "-I/x", "-Wall", "-g") == key("a.c", b"int a;\n", "-DN=1")
    assert len({key("a.c", b"int a;\n"), key("a.c", b"int b;\n"), key("a.c", b"int a;\n", "-DN=1")}) == 3


@st.composite
def entries(draw):
    key = draw(st.sampled_from([KEY, KEY[:-1], "c", "0-0"]))
    label = st.text(st.characters(exclude_categories=())) | st.sampled_from(
        [f"a {KEY}", "\n<<<<<<< x", "# c"]
    )
    entry = Entry(draw(st.sampled_from(["compile", "lto", "thinlto"])), key, draw(label))
    entry.code = draw(st.text("0123456789abcdef", min_size=16, max_size=16))
    entry.saves = draw(st.integers(-(10**11), 10**11))
    entry.options = draw(st.lists(st.sampled_from(sorted(ALL_OPTIONS)), max_size=3))
    functions = st.text(min_size=1, max_size=9).filter(is_plain_name) | st.just(KEY)
    entry.settings = sorted(
        draw(st.lists(st.tuples(functions, st.sampled_from(sorted(SETTINGS))), max_size=4))
    )
    entry.decisions = draw(st.text("01", max_size=12)) * draw(st.integers(0, 30))
    entry.skips = draw(st.lists(st.integers(1, 10**9 - 1), max_size=20))
    return entry


@settings(deadline=None, max_examples=80, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(entries(), max_size=4), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 10**11))))
def test_what_is_written_reads_back_whole_or_by_key(saved, written, points):
    curve = [(0, 5), *points] if points else []
    path = saved(format_plan(written, "clang\n<<<<<<<", curve))
    plan = load_plan(path)
    assert (facts(plan.entries), plan.curve) == (facts(written), curve)
    for key in (KEY, KEY[:-1], "c", "absent"):
        assert facts(read_plan(path, key)) == facts(entry for entry in written if entry.key == key)
    assert format_plan(plan.entries, "clang\n<<<<<<<", plan.curve) == Path(path).read_bytes()


@settings(deadline=None, max_examples=300, database=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, len(SAMPLE)), st.integers(0, 60), st.binary(max_size=4) | st.text().map(str.encode))
def test_damage_is_refused_clearly_or_reads_the_same_both_ways(saved, start, length, junk):
    path = saved(SAMPLE.encode()[:start] + junk + SAMPLE.encode()[start + length :])
    try:
        whole = read_plan(path)
    except SubozError as error:
        assert path in error.cause and error.cause.isprintable()
    else:
        assert facts(read_plan(path, KEY)) == facts(entry for entry in whole if entry.key == KEY)


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.rstrip(),
        SAMPLE.replace("\n", "  \n").replace("\n  ", "\n\t"),
        "# SPDX-License-Identifier: MIT\n\n" + SAMPLE,
    ],
    ids=["crlf", "bom", "no last newline", "other spacing", "licence header"],
)
def test_what_editors_and_git_do_changes_nothing(saved, text):
    expected = read_plan(saved(SAMPLE))
    assert facts(read_plan(saved(text))) == facts(expected)
    assert facts(read_plan(saved(text), KEY)) == facts(expected[3:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((SAMPLE.replace("\nlto", f"\n{mark * 7}\nlto"), "merge-conflict") for mark in "<|=>"),
        ("<<<<<<< HEAD\n" + SAMPLE, "merge-conflict"),
        (SAMPLE.replace("plan 1", "plan 2"), "version 2(.|\n)*upgrade suboz"),
        (SAMPLE.replace("plan 1", "plan 0"), "not a plan"),
        (SAMPLE.replace("plan 1", "plan " + "9" * 5000), "not a plan"),
        ("", "not a plan"),
        (SAMPLE.encode("utf-16"), "not UTF-8"),
        (SAMPLE.replace("no-pre", "-load=evil.so"), "line 27: .* not a known option(.|\n)*upgrade suboz"),
        (SAMPLE.replace("function main", "function a,b"), "line 31"),
        (SAMPLE.replace("inline 0110", "inline 0120"), "only 0 and 1"),
        (SAMPLE.replace("skip 17", "skip 99999999999"), "not a number"),
        (SAMPLE[: SAMPLE.index("  code 00ff")], "line 23: the entry has no `code`"),
        (SAMPLE + "  code 1111111111111111\n", "already"),
    ],
    ids=lambda value: f"{len(value)}",
)
@pytest.mark.parametrize("key", [None, KEY])
def test_a_bad_plan_is_refused_with_the_reason(saved, text, message, key):
    with pytest.raises(SubozError, match=message):
        read_plan(saved(text), key)


def test_a_huge_file_or_a_pipe_is_refused_unread(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(plan_module.MAX_BYTES + 1)
    os.mkfifo(tmp_path / "pipe")
    for name, message in (("huge", "limit of 256 MiB"), ("pipe", "not a file")):
        with pytest.raises(SubozError, match=message):
            read_plan(str(tmp_path / name))


def test_the_address_of_a_compilers_sources_is_left_out():
    text = format_plan([], "clang version 22.0.0git (https://me:token@example.org/llvm 1234)").decode()
    assert "for clang version 22.0.0git." in text and "token" not in text


def test_a_lookup_among_2000_entries_parses_only_one(saved, monkeypatch):
    body = SAMPLE[SAMPLE.index(f"compile {KEY}") :]
    path = saved("suboz plan 1\n" + "".join(body.replace(KEY, f"{n:016x}-0") for n in range(2000)))
    parsed = []
    monkeypatch.setattr(plan_module, "Entry", lambda *words: parsed.append(words) or Entry(*words))
    assert [entry.saves for entry in read_plan(path, f"{1234:016x}-0")] == [1200]
    assert len(parsed) == 1
