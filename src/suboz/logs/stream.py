r"""The stream that LLVM 16 and later write to log files and to the live channel. Needs no NumPy.

    {"features":[SPEC,...],"score":SPEC,"advice":SPEC}\n    "score" and "advice" are optional
    {"context":"NAME"}\n
    {"observation":N}\n  every feature's bytes, in header order  \n
    {"outcome":N}\n  the score's bytes  \n

Payloads may hold newlines, so they are read by length. A new header starts the stream afresh.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from suboz.errors import SubozError
from suboz.tensors import TensorSpec

MAX_LINE_BYTES = 4 << 20
MAX_PAYLOAD_BYTES = 256 << 20


class Header(NamedTuple):
    features: tuple[TensorSpec, ...]
    score: TensorSpec | None = None
    advice: TensorSpec | None = None

    @property
    def columns(self) -> tuple[TensorSpec, ...]:
        """The features, then the score if there is one."""
        return (*self.features, self.score) if self.score else self.features

    @property
    def observation_bytes(self) -> int:
        return sum(spec.nbytes for spec in self.features)

    def encode(self) -> bytes:
        fields: dict[str, object] = {"features": [spec.to_json() for spec in self.features]}
        if self.score:
            fields["score"] = self.score.to_json()
        if self.advice:
            fields["advice"] = self.advice.to_json()
        return _json_line(fields)


class Context(NamedTuple):
    name: str

    def encode(self) -> bytes:
        return _json_line({"context": self.name})


class Observation(NamedTuple):
    index: int  # type: ignore[assignment]  # hides tuple.index
    payload: bytes

    def encode(self) -> bytes:
        return b'{"observation":%d}\n%b\n' % self


class Outcome(NamedTuple):
    index: int  # type: ignore[assignment]  # hides tuple.index
    payload: bytes

    def encode(self) -> bytes:
        return b'{"outcome":%d}\n%b\n' % self


Record = Header | Context | Observation | Outcome
Item = TypeVar("Item")

_PAYLOAD_LINE = re.compile(rb'\{ ?"o(?:(bservation)|utcome)": ?(\d{1,18}) ?\}\n')


class StreamParser:
    """Turns a stream's bytes, in pieces of any size, into records. `source` names it in errors."""

    def __init__(self, source: str = "the stream") -> None:
        self.source = source
        self.header: Header | None = None
        self.offset = 0  # of the first byte that is not part of a whole record
        self._observation_bytes: int | None = None
        self._outcome_bytes: int | None = None
        self._pending = bytearray()
        self._wanted = 0  # the length of the pending record, where known

    def feed(self, data: bytes) -> list[Record]:
        """Return the records that `data` completes."""
        return list(self.split(data, self.parse_one))

    def lone_observation(self, data: bytes) -> bytes | None:
        """A short cut for a live channel, where nearly every read is exactly one observation: its payload.

        After None, nothing has been consumed.
        """
        line = _PAYLOAD_LINE.match(data)
        if not line or not line[1] or self._pending or data[-1] != 0x0A:
            return None
        payload = data[line.end() : -1]
        if len(payload) != self._observation_bytes:
            return None
        self.offset += len(data)
        return payload

    def split(self, data: bytes, parse: Callable[[bytes, int], tuple[Item | None, int]]) -> Iterator[Item]:
        """Like `feed`, but lazy, and with `parse` in the place of `parse_one`."""
        if self._pending:
            self._pending += data
            if len(self._pending) < self._wanted:
                return
            data = bytes(self._pending)
            self._pending.clear()
        position = 0
        while position < len(data):
            record, end = parse(data, position)
            if record is None:
                self._pending += data[position:]
                self._wanted = end - position
                return
            position = end
            yield record

    def parse_one(self, data: bytes, start: int) -> tuple[Record | None, int]:
        """The record at `start` and its end; or None and the least length that `data` must reach."""
        record: Record
        if line := _PAYLOAD_LINE.match(data, start):
            size = self._observation_bytes if line[1] else self._outcome_bytes
            if size is None:
                raise self.damaged("a record that no header has declared")
            end = line.end() + size + 1
            if end > len(data):
                return None, end
            if data[end - 1] != 0x0A:
                raise self.damaged(f"a record is not the {size} bytes that the header declares")
            record = (Observation if line[1] else Outcome)(int(line[2]), data[end - 1 - size : end - 1])
        else:
            end = data.find(b"\n", start, start + MAX_LINE_BYTES) + 1
            if not end:
                if len(data) - start >= MAX_LINE_BYTES:
                    raise self.damaged(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
                return None, len(data) + 1
            record = self._parse_line(data[start:end])
        self.offset += end - start
        return record, end

    def finish(self) -> None:
        """Call at the end of the stream. Raises if it stopped inside a record."""
        if self._pending:
            raise cut_off(self.source, self.offset)

    def damaged(self, problem: str) -> SubozError:
        return SubozError(
            f"{self.source} is damaged at byte offset {self.offset}: {problem}",
            fix="write the log again, with one writer, and copy it as a binary file",
        )

    def _parse_line(self, line: bytes) -> Header | Context:
        if line.endswith(b"\r\n"):
            raise self.damaged("its line ends were changed to CRLF, which alters the tensors too")
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            fields = None
        match fields:
            case {"context": str(name)} if self.header:
                return Context(name)
            case {"features": list(features)}:
                try:
                    specs = tuple(map(TensorSpec.from_json, features))
                    score, advice = (
                        TensorSpec.from_json(fields[key]) if key in fields else None
                        for key in ("score", "advice")
                    )
                except SubozError as error:
                    raise self.damaged(error.cause) from error
                return self._start(Header(specs, score, advice))
        raise self.damaged(f"expected {'a record' if self.header else 'a header'}, found {line[:40]!r}")

    def _start(self, header: Header) -> Header:
        self._observation_bytes = header.observation_bytes
        self._outcome_bytes = header.score.nbytes if header.score else None
        if max(self._observation_bytes, self._outcome_bytes or 0) > MAX_PAYLOAD_BYTES:
            raise self.damaged(f"a record is larger than the limit of {MAX_PAYLOAD_BYTES >> 20} MiB")
        self.header = header
        return header


def cut_off(source: str, offset: int) -> SubozError:
    salvage = f", or keep only its first {offset} bytes, which are whole" if offset else ""
    return SubozError(
        f"{source} is cut off in the record at byte offset {offset}", fix=f"write the log again{salvage}"
    )


def _json_line(fields: dict[str, object]) -> bytes:
    text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
    # LLVM has no short escapes for backspace and form feed.
    text = re.sub(r"\\.", lambda escape: {r"\b": r"\u0008", r"\f": r"\u000c"}.get(escape[0], escape[0]), text)
    return text.encode(errors="backslashreplace") + b"\n"
