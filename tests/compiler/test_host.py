import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from channel_samples import C_PROGRAM, CXX_PROGRAM, compile_command, plain_object, take_object

from suboz import SubozError, TensorSpec
from suboz.advisors.inline import InlineSession
from suboz.advisors.table import ADVISOR_TABLE, answer, open_session
from suboz.compiler.channel import ADVISORS, INLINE
from suboz.compiler.host import CompilerTimeoutError, Session, run
from suboz.logs.stream import Header, Observation

DEFAULTS = {name: advisor.default for name, advisor in ADVISOR_TABLE.items()}
HEADER = Header((TensorSpec("x", "int64_t", [1]),), advice=TensorSpec("reply", "int64_t", [1])).encode()
QUESTION = Observation(0, bytes(8)).encode()


def processes_naming(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if os.fsencode(folder) in path.read_bytes():
                found.append(int(path.parent.name))
    return found


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test here also checks that no process, scratch file or descriptor is left."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    descriptors = set(os.listdir("/dev/fd"))
    yield folder
    deadline = time.monotonic() + 10  # a killed grandchild ends in its own time, and cannot be awaited
    while processes_naming(folder) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert processes_naming(folder) == []
    assert list(folder.iterdir()) == []
    assert set(os.listdir("/dev/fd")) <= descriptors


def answer_by_default(session):
    with session:
        questions = []
        for question in session:
            questions.append(question)
            answer(session, question, DEFAULTS)
        return questions, session.finish()


def fake_compiler(sends, then):
    """A command that writes `sends` to the inliner's channel and then runs the Python statement `then`."""
    script = (
        "import os, signal, sys\n"
        "base = sys.argv[2].partition('=')[2]\n"
        f"os.write(os.open(base + '.out', os.O_WRONLY), {sends!r})\n{then}"
    )
    return lambda flags: [sys.executable, "-Sc", script, *flags]


@pytest.mark.parametrize("level", ["-Oz", "-Os"])
@pytest.mark.parametrize(("name", "text"), [("a.c", C_PROGRAM), ("a.cc", CXX_PROGRAM)], ids=["c", "c++"])
def test_answering_with_the_default_gives_the_plain_object(each_clang, tmp_path, level, name, text):
    command = compile_command(each_clang, tmp_path, text, level, "-g", name=name)
    expected = plain_object(command)
    questions, finished = answer_by_default(InlineSession(command, ["inlining_default"]))
    assert finished == (0, b"", b"")
    assert {question["inlining_default"] for question in questions} == {0, 1}
    assert take_object(command) == expected


def test_the_default_and_the_feature_it_overwrites_are_both_right(each_clang, tmp_path):
    text = """
        void sink(int);
        static int one_block(int x) { return x + 1; }
        void three_blocks(int x) { if (x) { sink(x); sink(x + 2); sink(x + 3); sink(x + 4); sink(x + 5); } }
        int caller(int x) { int y = one_block(x); three_blocks(y); return x + y; }
    """
    command = compile_command(each_clang, tmp_path, text)
    for features in (None, ["inlining_default", "callee_basic_block_count"]):
        questions, _ = answer_by_default(InlineSession(command, features))
        values = [(q["inlining_default"], q["callee_basic_block_count"]) for q in questions]
        assert values == [(1, 1), (0, 3)]


def test_features_stay_right_when_replies_differ_from_the_default(each_clang, tmp_path):
    command = compile_command(each_clang, tmp_path, CXX_PROGRAM, name="a.cc")

    def observe(features):
        with InlineSession(command, features) as session:
            seen = []
            for number, question in enumerate(session):
                seen.append(dict(question))
                session.reply(number % 3 != 0)
            return seen

    together = observe(None)
    defaults = [features.pop("inlining_default") for features in together]
    assert together == observe(["callee_basic_block_count"])
    assert defaults == [features["inlining_default"] for features in observe(["inlining_default"])]
    assert max(features["callee_basic_block_count"] for features in together) > 1


def test_all_three_advisors_in_one_compile(each_clang, tmp_path):
    session = open_session(compile_command(each_clang, tmp_path), ADVISORS)
    questions, finished = answer_by_default(session)
    assert finished.status == 0
    asked = {(question.advisor, question.context) for question in questions}
    assert asked >= {("inline", ""), ("evict", "pressure"), ("priority", "pressure"), ("priority", "main")}
    assert session.contexts("evict") == ["sink", "branchy", "pressure", "main"]
    replies = {advisor: header.advice.name for advisor, header in session.headers().items()}
    assert replies == {name: advisor.decision for name, advisor in ADVISOR_TABLE.items()}


def test_a_compile_that_never_opens_the_channel_ends(each_clang, tmp_path):
    command = compile_command(each_clang, tmp_path, C_PROGRAM, "-O0")
    expected = plain_object(command)
    assert answer_by_default(open_session(command, ADVISORS)) == ([], (0, b"", b""))
    assert take_object(command) == expected


def test_several_sources_reopen_the_channel(each_clang, tmp_path):
    for name in ("a.c", "b.c"):
        (tmp_path / name).write_text(C_PROGRAM)

    def observe(*sources):
        with Session(
            lambda flags: [each_clang, *flags, "-Oz", "-c", *sources], [INLINE], cwd=str(tmp_path)
        ) as session:
            payloads = []
            for question in session:
                payloads.append(question.payload)
                session.reply(1)
            assert session.finish().status == 0
            return payloads

    once = observe("a.c")
    assert once and observe("a.c", "b.c") == once * 2
    assert (tmp_path / "b.o").exists()


def test_a_compile_error_comes_back_once_with_its_status(each_clang, tmp_path):
    _, finished = answer_by_default(InlineSession(compile_command(each_clang, tmp_path, "int x = y;")))
    assert finished.status == 1
    assert finished.stderr.count(b"undeclared identifier") == 1


def test_more_diagnostics_than_a_pipe_holds_do_not_block(clang, tmp_path):
    text = f"#warning {'x' * 200}\n" * 1000 + C_PROGRAM
    questions, finished = answer_by_default(InlineSession(compile_command(clang, tmp_path, text)))
    assert questions and finished.status == 0 and len(finished.stderr) > 200_000


def test_a_policy_that_raises_leaves_nothing(each_clang, tmp_path):
    command = compile_command(each_clang, tmp_path)
    with pytest.raises(KeyError), InlineSession(command) as session:
        for question in session:
            session.reply(question["no_such_feature"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["sample.c", "scratch"]


def test_an_earlier_object_is_replaced_not_overwritten(clang, tmp_path):
    command = compile_command(clang, tmp_path)
    cached = tmp_path / "cached.o"
    cached.write_bytes(b"earlier")
    os.link(cached, command.output)
    answer_by_default(InlineSession(command))
    assert cached.read_bytes() == b"earlier" and take_object(command) == plain_object(command)


def test_a_private_compile_leaves_the_real_object_alone(clang, tmp_path):
    command = compile_command(clang, tmp_path)
    Path(command.output).write_bytes(b"earlier")
    with InlineSession(command, argv=command.private_argv(os.devnull)) as session:
        session.next_question()
    assert take_object(command) == b"earlier"


def test_a_compiler_killed_while_it_waits_ends_the_session(each_clang, tmp_path, scratch):
    with InlineSession(compile_command(each_clang, tmp_path), ["inlining_default"]) as session:
        assert session.next_question() is not None
        (compiler,) = processes_naming(session.guard.path(INLINE))
        os.kill(compiler, signal.SIGKILL)
        session.reply(0)
        for _ in session:
            pytest.fail("a dead compiler asked a question")
        assert session.finish().status == -signal.SIGKILL
    assert sorted(path.name for path in tmp_path.iterdir()) == ["sample.c", "scratch"]


@pytest.mark.parametrize("kept", [10, len(HEADER) + 5, -4], ids=["header", "record line", "payload"])
def test_a_compiler_that_dies_in_mid_message(kept):
    command = fake_compiler((HEADER + QUESTION)[:kept], "os.kill(os.getpid(), signal.SIGKILL)")
    assert answer_by_default(Session(command, [INLINE])) == ([], (-signal.SIGKILL, b"", b""))


@pytest.mark.parametrize(
    ("sends", "then", "message"),
    [
        (b"not a header\n", "signal.pause()", "damaged at byte offset 0"),
        (Header(()).encode(), "signal.pause()", "does not say what to reply"),
        (HEADER + QUESTION[:-4], "", "cut off"),
    ],
    ids=["garbage", "no advice", "success in mid-message"],
)
def test_a_broken_stream_is_an_error(sends, then, message):
    with pytest.raises(SubozError, match=message):
        answer_by_default(Session(fake_compiler(sends, then), [INLINE]))


@pytest.mark.parametrize(
    "then",
    ["signal.pause()", "os.closerange(3, 99); signal.pause()", "os.fork(); signal.pause()"],
    ids=["silent", "closes its pipes", "has a child"],
)
def test_a_compiler_that_hangs_is_stopped(then):
    with pytest.raises(CompilerTimeoutError, match="was stopped after"):
        answer_by_default(Session(fake_compiler(HEADER + QUESTION[:-4], then), [INLINE], timeout=0.3))


def test_a_child_that_outlives_the_compiler_does_not_hold_the_session():
    command = fake_compiler(HEADER, "os.fork() or signal.pause()")
    assert answer_by_default(Session(command, [INLINE]))[1].status == 0


def test_a_missing_compiler_is_an_error(tmp_path):
    with pytest.raises(SubozError, match=r"cannot run .*absent"):
        run([str(tmp_path / "absent")])


def test_each_question_needs_a_reply_before_the_next(clang, tmp_path):
    with InlineSession(compile_command(clang, tmp_path)) as session:
        session.next_question()
        with pytest.raises(RuntimeError, match="no reply yet"):
            session.next_question()


STUCK_HOST = """
import signal, sys
from suboz.advisors.inline import InlineSession
from suboz.compiler.command import classify
with InlineSession(classify(sys.argv[1:])) as session:
    session.next_question()
    print("asked", flush=True)
    signal.pause()
"""


@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP], ids=lambda s: s.name)
def test_a_killed_host_takes_its_compilers_with_it(each_clang, tmp_path, scratch, cause):
    command = compile_command(each_clang, tmp_path)
    all_ended, inherited = os.pipe()  # reads as ended once every descendant of the host has gone
    with subprocess.Popen(
        [sys.executable, "-c", STUCK_HOST, *command.argv], stdout=subprocess.PIPE, pass_fds=[inherited]
    ) as host:
        os.close(inherited)
        try:
            assert host.stdout.readline() == b"asked\n"
            assert len(processes_naming(scratch)) >= 2
        finally:
            host.send_signal(cause)
    with open(all_ended, "rb") as pipe:
        assert select.select([pipe], [], [], 60)[0] and pipe.read() == b""
    assert sorted(path.name for path in tmp_path.iterdir()) == ["sample.c", "scratch"]
