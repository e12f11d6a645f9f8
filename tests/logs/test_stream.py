import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suboz import SubozError, TensorSpec, convert_log, read_columns, read_log
from suboz.logs.stream import MAX_LINE_BYTES, Context, Header, Observation, Outcome, StreamParser
from suboz.logs.writer import Logger

HEADER = Header((TensorSpec("a", "int16_t", (2,)),), TensorSpec("r", "int8_t", (1,)))
RECORDS = [
    HEADER,
    Context("none"),
    Context('é "\b\\b'),
    Observation(0, b"\n\n{\n"),
    Outcome(0, b"\n"),
    Header((TensorSpec("b", "int8_t", (1,)),), advice=TensorSpec("d", "int64_t", (1,))),
    Observation(12, b"x"),
]
STREAM = b"".join(record.encode() for record in RECORDS)


def test_records_are_encoded_as_llvm_writes_them():
    assert b"".join(record.encode() for record in RECORDS[:5]) == (
        b'{"features":[{"name":"a","type":"int16_t","port":0,"shape":[2]}],'
        b'"score":{"name":"r","type":"int8_t","port":0,"shape":[1]}}\n'
        b'{"context":"none"}\n{"context":"\xc3\xa9 \\"\\u0008\\\\b"}\n'
        b'{"observation":0}\n\n\n{\n\n{"outcome":0}\n\n\n'
    )


def test_each_record_comes_out_with_its_last_byte():
    parser = StreamParser()
    for record in RECORDS:
        data = record.encode()
        assert not any(parser.feed(data[i : i + 1]) for i in range(len(data) - 1))
        (parsed,) = parser.feed(data[-1:])
        assert (type(parsed), parsed) == (type(record), record)
    parser.finish()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, len(STREAM))))
def test_the_pieces_make_no_difference(cuts):
    parser, edges = StreamParser(), [0, *sorted(cuts), len(STREAM)]
    pieces = [STREAM[edges[i] : edges[i + 1]] for i in range(len(edges) - 1)]
    assert [record for piece in pieces for record in parser.feed(piece)] == RECORDS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"context":"f"}\n', "offset 0: expected a header"),
        (b'{"observation":0}\n', "no header has declared"),
        (HEADER.encode() + b'{"observation":0}\n12345\n', f"offset {len(HEADER.encode())}: .* 4 bytes"),
        (HEADER.encode().replace(b"\n", b"\r\n"), "CRLF"),
        (HEADER.encode().replace(b"int16_t", b"half"), "'half'"),
        (HEADER.encode().replace(b"[2]", b"[2000000000]"), "limit of 256 MiB"),
        pytest.param(b"[" * 100_000 + b"\n", "expected a header", id="nested"),
        pytest.param(b"{" * MAX_LINE_BYTES, "limit of 4 MiB", id="long"),
    ],
)
def test_damage_is_located(data, message):
    with pytest.raises(SubozError, match=message):
        StreamParser().feed(data)


SOURCE = f"""
int next(int);
static int twice(int x) {{ return next(x) * next(x + 1); }}
int small(int x) {{ return twice(x) + twice(3); }}
int crowded(int *p, int n) {{
    {"".join(f"int v{i} = p[{i}];" for i in range(24))}
    while (n--) {{ {"".join(f"if (n & {i + 1}) v{i} += next(v{(i + 5) % 24});" for i in range(24))} }}
    return {" ^ ".join(f"v{i}" for i in range(24))};
}}
"""
ADVISORS = {  # flags, a feature, and a reply that is always legal for SOURCE
    "inliner": ("-enable-ml-inliner=release -inliner", "callee_users", (1).to_bytes(8, "little")),
    "eviction": ("-regalloc-enable-advisor=release -regalloc-evict", "mask", None),
    "priority": ("-regalloc-enable-priority-advisor=release -regalloc-priority", "li_size", bytes(4)),
}


def first_legal_register(header, observation):
    assert header.features[0].name == "mask"
    return memoryview(observation.payload[: 33 * 8]).cast("q").tolist().index(1).to_bytes(8, "little")


def stream_from_clang(clang, advisor, folder):
    """Answer clang over its standard input and output, and return all that it sent."""
    flags, _, reply = ADVISORS[advisor]
    (folder / "a.c").write_text(SOURCE)
    (folder / "channel.in").symlink_to("/dev/stdin")
    (folder / "channel.out").symlink_to("/dev/stdout")
    options = [
        word for flag in f"{flags}-interactive-channel-base=channel".split() for word in ("-mllvm", flag)
    ]
    command, parser, sent = [clang, "-Oz", "-c", "a.c", *options], StreamParser(), b""
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        try:
            while data := child.stdout.read(65536):
                sent += data
                for record in parser.feed(data):
                    if isinstance(record, Observation):
                        child.stdin.write(reply or first_legal_register(parser.header, record))
            assert child.wait() == 0
        finally:
            child.kill()
    return sent


@pytest.mark.parametrize("advisor", ADVISORS)
@pytest.mark.parametrize("clang", ["clang-19", "clang-22"])
def test_clangs_streams_are_written_back_byte_for_byte(clang, advisor, tmp_path):
    if not shutil.which(clang):
        pytest.skip(f"needs {clang}")
    original, converted, logged = tmp_path / "original", tmp_path / "converted", tmp_path / "logged"
    original.write_bytes(stream_from_clang(clang, advisor, tmp_path))
    columns, steps = read_columns(original), list(read_log(original))
    assert len(columns.features[ADVISORS[advisor][1]]) == len(steps) > 1

    convert_log(original, converted)
    with Logger(logged, columns.header.features, advice=columns.header.advice) as logger:
        for context, start, stop in columns.contexts:
            logger.switch_context(context)
            for step in steps[start:stop]:
                logger.log_step(step.features)
    assert converted.read_bytes() == logged.read_bytes() == original.read_bytes()
