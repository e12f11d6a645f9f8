"""Reads a stream file as whole runs of steps, so that the cost per step is not Python's."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from suboz.logs.rows import Bytes, Rows, Section
from suboz.logs.stream import Header, Observation, Outcome, Record, StreamParser, cut_off

_OPENING = b'{"observation":'
_FIRST_INDEX = re.compile(re.escape(_OPENING) + rb"(\d{1,18})\}")


def scan_stream(chunks: Iterable[bytes], source: str) -> Iterator[Section]:
    """Yield headers, contexts and whole steps, then raise if the stream is cut off or damaged."""
    scanner = _Scanner(source)
    for chunk in chunks:
        yield from scanner.feed(chunk)
    if scanner.unrewarded:
        raise cut_off(source, scanner.unrewarded_offset)
    scanner.parser.finish()


class _Scanner:
    def __init__(self, source: str) -> None:
        self.parser = StreamParser(source)
        self.unrewarded: Observation | None = None  # its outcome must come next
        self.unrewarded_offset = 0
        self._feature_bytes = 0
        self._reward_bytes: int | None = None

    def feed(self, chunk: bytes) -> Iterator[Section]:
        offset = self.parser.offset
        for item in self.parser.split(chunk, self._parse):
            if self.unrewarded or isinstance(item, Outcome):
                step, self.unrewarded = self.unrewarded, None
                if not (step and isinstance(item, Outcome) and item.index == step.index):
                    self.parser.offset = offset
                    raise self.parser.damaged("observations and outcomes do not pair up")
                yield Rows(np.array([step.index]), _row(step.payload), _row(item.payload))
            elif isinstance(item, Observation):
                if self._reward_bytes is None:
                    yield Rows(np.array([item.index]), _row(item.payload), None)
                else:
                    self.unrewarded, self.unrewarded_offset = item, offset
            else:
                if isinstance(item, Header):
                    self._feature_bytes = item.observation_bytes
                    self._reward_bytes = item.score.nbytes if item.score else None
                yield item
            offset = self.parser.offset

    def _parse(self, data: bytes, start: int) -> tuple[Record | Rows | None, int]:
        """Steps whose indices have equally many digits are equally long: they form a matrix."""
        first = self.parser.header and _FIRST_INDEX.match(data, start)
        if not first:
            return self.parser.parse_one(data, start)
        digits = len(first[1])
        run, stride = _run_pattern(digits, self._feature_bytes, self._reward_bytes)
        found = run.match(data, start)
        if not found:
            return self.parser.parse_one(data, start)
        length = found.end() - start
        self.parser.offset += length
        count = length // stride

        def matrix(offset: int, width: int) -> Bytes:
            return np.ndarray((count, width), np.uint8, data, start + offset, (stride, 1))

        indices = np.ndarray(count, f"S{digits}", data, start + len(_OPENING), (stride,))
        features = matrix(len(_OPENING) + digits + 2, self._feature_bytes)
        size = self._reward_bytes
        return Rows(indices, features, None if size is None else matrix(stride - 1 - size, size)), found.end()


@lru_cache(maxsize=64)
def _run_pattern(digits: int, feature_bytes: int, reward_bytes: int | None) -> tuple[re.Pattern[bytes], int]:
    """A pattern for one or more steps exactly as LLVM writes them, and the length of each."""
    index = 10 ** (digits - 1)
    step = rb'\{"observation":(\d{%d}+)\}\n.{%d}+\n' % (digits, feature_bytes)
    stride = len(Observation(index, b"").encode()) + feature_bytes
    if reward_bytes is not None:
        step += rb'\{"outcome":\1\}\n.{%d}+\n' % reward_bytes
        stride += len(Outcome(index, b"").encode()) + reward_bytes
    return re.compile(b"(?:%b){1,1024}" % step, re.DOTALL), stride


def _row(payload: bytes) -> Bytes:
    return np.frombuffer(payload, np.uint8)[np.newaxis]
