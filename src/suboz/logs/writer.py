"""Writing a training log of any generation."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from typing import BinaryIO, Protocol, Self

from numpy.typing import ArrayLike

from suboz.errors import SubozError
from suboz.files import atomic_writer
from suboz.logs.formats import FORMATS
from suboz.logs.reader import LogFile
from suboz.logs.rows import Rows, layout_of, tensor_bytes
from suboz.logs.stream import Context, Header, Observation, Outcome, Record
from suboz.tensors import TensorSpec

Destination = str | os.PathLike[str] | BinaryIO


class _Encoder(Protocol):
    def add(self, record: Record) -> bytes: ...
    def finish(self) -> bytes: ...


class _StreamEncoder:
    def add(self, record: Record) -> bytes:
        return record.encode()

    def finish(self) -> bytes:
        return b""


class _AbandonedError(Exception):
    """Thrown into `atomic_writer` in place of the caller's own error, which it could take for its own."""


class RecordWriter:
    """Writes records as they are given. A path is replaced only by `close`; a file object stays open."""

    def __init__(self, destination: Destination, format: str = "stream") -> None:
        if format not in FORMATS:
            raise SubozError(f"there is no log format {format!r}", fix=f"use one of {', '.join(FORMATS)}")
        self._encoder: _Encoder = _StreamEncoder()
        if format != "stream":
            from suboz.logs.legacy_writer import LegacyEncoder  # loads protobuf

            self._encoder = LegacyEncoder(format)
        self._stack = ExitStack()
        self._file: BinaryIO | None = self._stack.enter_context(
            atomic_writer(destination)
            if isinstance(destination, str | os.PathLike)
            else nullcontext(destination)
        )

    def write(self, record: Record) -> None:
        if self._file is None:
            raise SubozError("the log is closed", fix="log every step before closing it")
        try:
            self._file.write(self._encoder.add(record))
        except OSError:
            self._file = None
            with self._stack:  # words the error and removes the partial file
                raise

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with self._stack:
                file.write(self._encoder.finish())
                file.flush()

    def abandon(self) -> None:
        """Stop, and leave the destination path as it was."""
        self._file = None
        with suppress(_AbandonedError), self._stack:
            raise _AbandonedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.close()
        finally:
            self.abandon()


class Logger(RecordWriter):
    """Writes a training log. Use it in a `with` block, or call `close`.

    With a `reward` spec, each context needs either a reward for every step or one final reward.
    """

    def __init__(
        self,
        destination: Destination,
        features: Sequence[TensorSpec],
        reward: TensorSpec | None = None,
        *,
        advice: TensorSpec | None = None,
        format: str = "stream",
    ) -> None:
        self.header = Header(tuple(features), reward, advice)
        self._names = layout_of(self.header.features).keys()
        self._observation_bytes = self.header.observation_bytes
        self._counts: Counter[str] = Counter()
        self._context: str | None = None
        self._steps = self._rewards = 0  # since the last switch or final reward
        super().__init__(destination, format)
        self.write(self.header)

    def switch_context(self, name: str) -> None:
        """Log the following steps under `name`, such as a function's. The first context defaults to ""."""
        self._require_rewards()
        self.write(Context(name))
        self._context = name

    def log_step(self, features: Mapping[str, ArrayLike] | bytes, reward: ArrayLike | None = None) -> None:
        """Log every feature's value by name, or all their bytes as the compiler's channel sends them."""
        payload = self._payload(features)
        outcome = None if reward is None else tensor_bytes(self._score(), reward)
        if self._rewards < self._steps:
            if self._rewards or outcome is not None:
                raise self._mixed_rewards()
            self._write_outcome(bytes(self._score().nbytes))  # not the last step, so its final reward is 0
        elif self._context is None:
            self.switch_context("")
        context = self._context or ""
        self.write(Observation(self._counts[context], payload))
        self._counts[context] += 1
        self._steps += self.header.score is not None
        if outcome is not None:
            self._write_outcome(outcome)
            self._rewards += 1

    def log_reward(self, reward: ArrayLike) -> None:
        """Give the reward of the step just logged."""
        outcome = tensor_bytes(self._score(), reward)
        if self._rewards != self._steps - 1:
            raise self._mixed_rewards()
        self._write_outcome(outcome)
        self._rewards += 1

    def log_final_reward(self, reward: ArrayLike) -> None:
        """Give the current context's one reward: its last step gets it and the others get zero."""
        outcome = tensor_bytes(self._score(), reward)
        if self._rewards:
            raise self._mixed_rewards()
        if self._steps:
            self._write_outcome(outcome)
        self._steps = 0

    def close(self) -> None:
        self._require_rewards()
        super().close()

    def _write_outcome(self, payload: bytes) -> None:
        self.write(Outcome(self._counts[self._context or ""] - 1, payload))

    def _score(self) -> TensorSpec:
        if self.header.score is None:
            raise SubozError("this log has no reward", fix="give Logger a `reward` spec")
        return self.header.score

    def _require_rewards(self) -> None:
        if self._rewards < self._steps:
            raise SubozError(
                f"the last step of context {self._context!r} has no reward",
                fix="call log_reward or log_final_reward first",
            )
        self._steps = self._rewards = 0

    def _mixed_rewards(self) -> SubozError:
        return SubozError(
            f"context {self._context or ''!r} has {self._steps} steps and {self._rewards} rewards so far",
            fix="give exactly one reward for each step, or only a final reward",
        )

    def _payload(self, features: Mapping[str, ArrayLike] | bytes) -> bytes:
        if isinstance(features, bytes):
            if len(features) != self._observation_bytes:
                raise SubozError(
                    f"the step has {len(features)} bytes, and the features need {self._observation_bytes}",
                    fix="give every feature's bytes, in the order of the specs",
                )
            return features
        if self._names != features.keys():
            missing = [name for name in self._names if name not in features]
            unknown = [name for name in features if name not in self._names]
            raise SubozError(
                f"the step does not match the log's features: missing {missing}, unknown {unknown}",
                fix="give one value for each feature spec",
            )
        return b"".join([tensor_bytes(spec, features[spec.name]) for spec in self.header.features])


def convert_log(
    log: LogFile | str | os.PathLike[str], destination: Destination, format: str = "stream"
) -> None:
    """Write `log` again in `format`."""
    with RecordWriter(destination, format) as writer:
        for section in (log if isinstance(log, LogFile) else LogFile(log)).sections():
            for record in section.records() if isinstance(section, Rows) else [section]:
                writer.write(record)
