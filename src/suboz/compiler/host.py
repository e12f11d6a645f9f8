"""The host of LLVM's interactive channels: runs a compiler and hands over its questions one by one."""

import os
import select
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from suboz.compiler.channel import channel_flags
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.logs.stream import Context, Header, Observation, StreamParser
from suboz.tensors import TensorSpec

DEFAULT_TIMEOUT = 3600.0
_POLL_MILLISECONDS = 250  # a backstop: the compiler's exit normally wakes us at once
_READ_BYTES = 1 << 16


class Layout:
    """Where each feature lies in a payload."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.fields: dict[str, tuple[struct.Struct, int]] = {}
        offset = 0
        for spec in header.features:
            self.fields[spec.name] = struct.Struct(f"={spec.element_count}{spec.struct_format}"), offset
            offset += spec.nbytes


class Question(Mapping[str, Any]):
    """One decision to make. Maps each feature's name to a number, or to a flat tuple of numbers."""

    __slots__ = ("advisor", "context", "layout", "payload")

    def __init__(self, advisor: str, context: str, layout: Layout, payload: bytes) -> None:
        self.advisor = advisor
        self.context = context  # the function's symbol for the allocation advisors; "" for the inliner
        self.layout = layout
        self.payload = payload

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return self.layout.header.features

    def __getitem__(self, name: str) -> Any:
        reader, offset = self.layout.fields[name]
        values = reader.unpack_from(self.payload, offset)
        return values[0] if len(values) == 1 else values

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout.fields)

    def __len__(self) -> int:
        return len(self.layout.fields)

    def raw(self, name: str) -> bytes:
        reader, offset = self.layout.fields[name]
        return self.payload[offset : offset + reader.size]


class Policy(Protocol):
    def decide(self, question: Question) -> float: ...


class Finished(NamedTuple):
    status: int  # negative for a signal
    stdout: bytes
    stderr: bytes


class CompilerTimeoutError(SubozError):
    """The compiler ran past its time limit and was killed."""


class _Channel:
    def __init__(self, advisor: str, base: str) -> None:
        self.advisor = advisor
        self.parser = StreamParser(f"the compiler's {advisor} channel")
        self.context = ""
        self.contexts: list[str] = []
        self.layout: Layout | None = None
        self.pack: Callable[[float], bytes] = bytes  # type: ignore[assignment]  # set by the header
        # Opening for both reading and writing never blocks, whether or not the compiler ever connects.
        for end in ("in", "out"):
            os.mkfifo(f"{base}.{end}", 0o600)
        self.replies = os.open(f"{base}.in", os.O_RDWR | os.O_NONBLOCK)
        self.questions = os.open(f"{base}.out", os.O_RDWR | os.O_NONBLOCK)

    def parse(self, data: bytes) -> Iterator[Question]:
        for record in self.parser.feed(data):
            if type(record) is Observation and self.layout:
                yield Question(self.advisor, self.context, self.layout, record.payload)
            elif isinstance(record, Context):
                self.context = record.name
                self.contexts.append(record.name)
            elif isinstance(record, Header):
                if record.advice is None:
                    raise self.parser.damaged("its header does not say what to reply")
                self.layout = Layout(record)
                self.pack = struct.Struct("=" + record.advice.struct_format).pack


class Session:
    """One run of a compiler. Iterate over its questions, `reply` to each, then read `finish()`.

    `command` takes the flags that open the channels and returns the whole command line. Leaving the
    `with` block, or the death of this process, kills the compiler. So does `timeout`, in seconds.

    A killed clang leaves a temporary file beside its object. So unless the object lies in a guard's folder,
    name it as `output`: it is then written in place, and removed if the compiler does not run to its end.
    A `guard` of your own must list it as unfinished.
    """

    def __init__(
        self,
        command: Callable[[list[str]], list[str]],
        advisors: Sequence[str] = (),
        *,
        cwd: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        guard: Guard | None = None,
        output: str | None = None,
    ) -> None:
        self._output = _vacate(os.path.join(cwd or "", output)) if output else ()
        self.guard = guard or Guard(self._output)
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._status: int | None = None
        self._channels: dict[int, _Channel] = {}
        self._asking: _Channel | None = None
        self.question: Question | None = None  # the latest one
        self._pending: deque[tuple[_Channel, Question]] = deque()
        self._descriptors: list[int] = []
        self._poll = select.poll()
        try:
            flags = ["-fno-temp-file"] if self._output else []
            for advisor in advisors:
                channel = _Channel(advisor, self.guard.path(advisor))
                self._descriptors += channel.replies, channel.questions
                self._channels[channel.questions] = channel
                self._poll.register(channel.questions, select.POLLIN)
                flags += channel_flags(advisor, self.guard.path(advisor))
            self._start(command(flags), cwd)
        except BaseException:
            self.close()
            raise

    def _start(self, argv: list[str], cwd: str | None) -> None:
        self._program = argv[0]
        self._exit_signal, held_by_compiler = os.pipe()
        self._descriptors.append(self._exit_signal)
        try:
            self._child = self.guard.spawn(argv, cwd, keep_open=held_by_compiler)
        finally:
            os.close(held_by_compiler)
        self._poll.register(self._exit_signal, select.POLLIN)
        self._stderr = os.open(self.guard.path("stderr"), os.O_RDONLY)
        self._descriptors.append(self._stderr)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Question]:
        return iter(self.next_question, None)

    def next_question(self) -> Question | None:
        """The next question, or None once the compiler has ended."""
        if self._asking:
            raise RuntimeError("the last question has no reply yet")
        patience = _POLL_MILLISECONDS
        while not self._pending:
            if self._status is not None:
                return None
            if time.monotonic() > self._deadline:
                self.close()
                raise CompilerTimeoutError(
                    f"{self._program} was stopped after {self._timeout:.0f} s",
                    fix="check that the same command ends without suboz",
                )
            ready = self._poll.poll(patience)
            for descriptor, _ in ready:
                if channel := self._channels.get(descriptor):
                    data = os.read(descriptor, _READ_BYTES)
                    if (
                        len(ready) == 1
                        and channel.layout
                        and (payload := channel.parser.lone_observation(data))
                    ):
                        self._asking = channel
                        self.question = Question(channel.advisor, channel.context, channel.layout, payload)
                        return self.question
                    self._pending.extend([(channel, question) for question in channel.parse(data)])
                else:  # the compiler is about to end, unless it merely closed our pipe
                    self._poll.unregister(descriptor)
                    patience = 1
            if not ready:
                self._status = self.guard.wait(self._child, block=False)
        self._asking, self.question = self._pending.popleft()
        return self.question

    def reply(self, value: float) -> None:
        assert self._asking, "no question is open"
        os.write(self._asking.replies, self._asking.pack(value))
        self._asking = None

    def new_stderr(self) -> bytes:
        """What the compiler has printed since the last call."""
        pieces = [os.read(self._stderr, 1 << 16)]
        while len(pieces[-1]) == 1 << 16:
            pieces.append(os.read(self._stderr, 1 << 16))
        return b"".join(pieces)

    def headers(self) -> dict[str, Header]:
        """The latest header of each advisor that has connected."""
        return {c.advisor: c.layout.header for c in self._channels.values() if c.layout}

    def contexts(self, advisor: str) -> list[str]:
        """The advisor's contexts so far, in order, including those in which it asked nothing."""
        return next(channel.contexts for channel in self._channels.values() if channel.advisor == advisor)

    def finish(self) -> Finished:
        """Wait for the end. No question may be left."""
        if self.next_question() is not None or self._status is None:
            raise RuntimeError("the compiler still has questions")
        if self._status == 0:
            for channel in self._channels.values():
                channel.parser.finish()
        return Finished(self._status, self.guard.read("stdout"), self.guard.read("stderr"))

    def close(self) -> None:
        self.guard.close()
        while self._descriptors:
            os.close(self._descriptors.pop())
        if self._output and (self._status is None or self._status < 0):
            _vacate(*self._output)
        self._output = ()


def _vacate(path: str) -> tuple[str, ...]:
    """Remove an object, as clang's own renaming would, so that other links to it keep their contents.

    Returns its absolute path; or nothing if it must stay, as a device must.
    """
    try:
        if os.path.isfile(path):
            os.unlink(path)
    except OSError:
        return ()
    return () if os.path.lexists(path) else (os.path.abspath(path),)


def run(argv: list[str], cwd: str | None = None, timeout: float = DEFAULT_TIMEOUT) -> Finished:
    """Run a command with no channel, under the same guard."""
    with Session(lambda _: argv, cwd=cwd, timeout=timeout) as session:
        return session.finish()
