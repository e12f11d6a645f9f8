"""Reading a training log of any generation, step by step or as columns."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suboz.errors import SubozError
from suboz.logs.formats import detect_format
from suboz.logs.rows import Bytes, Layout, Rows, Section, layout_of, split_rows
from suboz.logs.scan import scan_stream
from suboz.logs.stream import Context, Header, Observation
from suboz.tensors import TensorSpec

CHUNK_BYTES = 1 << 20
MAX_LEGACY_BYTES = 2**31 - 1  # protobuf's own limit


class Features(Mapping[str, NDArray[Any]]):
    """One step's tensors by name. Each read-only array is made when it is asked for."""

    __slots__ = ("_layout", "payload")

    def __init__(self, layout: Layout, payload: bytes) -> None:
        self._layout = layout
        self.payload = payload

    def __getitem__(self, name: str) -> NDArray[Any]:
        spec, dtype, offset = self._layout[name]
        return np.ndarray(spec.shape, dtype, self.payload, offset)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout)

    def __len__(self) -> int:
        return len(self._layout)

    def __repr__(self) -> str:
        return repr(dict(self))


class Step(NamedTuple):
    context: str
    features: Features
    reward: Any  # a Python number; an array if the reward has several elements; None if there is none
    number: int  # within its context, from 0


class Span(NamedTuple):
    """The rows of `Columns` from `start` up to `stop` belong to this context."""

    context: str
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Columns:
    header: Header
    steps: int
    features: dict[str, NDArray[Any]]  # each of shape [steps, *spec.shape]
    reward: NDArray[Any] | None  # of shape [steps], unless the reward has several elements
    contexts: tuple[Span, ...]


@dataclass(frozen=True)
class LogFile:
    """A log to read; if `context` is given, only the part with that name.

    The older formats record neither shapes nor which column is the reward. For those, `specs` restores
    order, shapes and types, and `reward` names the column: by default `delta_size` or `reward`; "" for none.
    """

    path: str | os.PathLike[str]
    specs: Sequence[TensorSpec] = ()
    reward: str | None = None
    context: str | None = None

    def sections(self) -> Iterator[Section]:
        """The log's headers, contexts and steps, in order."""
        return self._all_sections() if self.context is None else self._sections_of(self.context)

    def _sections_of(self, context: str) -> Iterator[Section]:
        current, found = "", False
        for section in self._all_sections():
            if isinstance(section, Header):
                current = ""
                yield section
                continue
            if isinstance(section, Context):
                current = section.name
            if current == context:
                found = True
                yield section
        if not found:
            raise SubozError(
                f"{os.fspath(self.path)} has no context {context!r}",
                fix="list its contexts with `suboz log stats --contexts`",
            )

    def _all_sections(self) -> Iterator[Section]:
        source = os.fspath(self.path)
        try:
            with open(self.path, "rb") as file:
                start = file.read(CHUNK_BYTES)
                format = detect_format(start, source)
                if format == "stream":
                    yield from scan_stream(chain([start], iter(partial(file.read, CHUNK_BYTES), b"")), source)
                    return
                if os.fstat(file.fileno()).st_size > MAX_LEGACY_BYTES:
                    raise SubozError(
                        f"{source} is larger than 2 GiB, the limit of the {format} format",
                        fix="write several logs, or use the stream format",
                    )
                data = start + file.read()
        except OSError as error:
            raise SubozError(f"cannot read {source}: {error.strerror}", fix="check the log's path") from error
        from suboz.logs.legacy_reader import scan_legacy  # loads protobuf

        yield from scan_legacy(data, format, source, self.specs, self.reward)

    def steps(self) -> Iterator[Step]:
        context, score = "", None
        layout: Layout = {}
        for section in self.sections():
            if isinstance(section, Header):
                context, score, layout = "", section.score, layout_of(section.features)
            elif isinstance(section, Context):
                context = section.name
            else:
                rewards: Iterable[Any] = [None] * len(section.indices)
                if score and section.rewards is not None:
                    column = _reward_column(section.rewards, score)
                    rewards = column.tolist() if column.ndim == 1 else column.copy()
                for index, row, reward in zip(
                    section.indices.tolist(), section.features, rewards, strict=True
                ):
                    yield Step(context, Features(layout, row.tobytes()), reward, int(index))

    def batches(self) -> Iterator[Columns]:
        """The log as consecutive pieces of about a megabyte: columns in constant memory.

        A batch has one header. Before an error, the whole steps that precede it are yielded.
        """
        batch: _Batch | None = None
        try:
            for section in self.sections():
                if isinstance(section, Header):
                    if batch:
                        yield batch.take()
                    batch = _Batch(section)
                elif batch:
                    if batch.nbytes >= CHUNK_BYTES // 2:
                        yield batch.take()
                    batch.add(section)
        except SubozError:
            if batch:
                yield batch.take()
            raise
        if batch:
            yield batch.take()

    def columns(self) -> Columns:
        """The whole log, with one contiguous array for each feature."""
        header: Header | None = None
        tables: list[NDArray[Any]] = []
        spans: list[Span] = []
        count = capacity = 0
        for batch in self.batches():
            arrays = [*batch.features.values(), *([] if batch.reward is None else [batch.reward])]
            if header is None:
                header, tables = batch.header, arrays
            elif batch.header != header:
                raise SubozError(
                    f"{os.fspath(self.path)} changes its header after {count} steps, so it is not one table",
                    fix="read it step by step, or in batches",
                )
            stop = count + batch.steps
            if stop > capacity:
                capacity = max(stop, 2 * capacity, self._likely_steps(header))
                tables = [_grown(table[:count], capacity) for table in tables]
            for table, array in zip(tables, arrays, strict=True):
                table[count:stop] = array
            for span in batch.contexts:
                _extend(spans, Span(span.context, count + span.start, count + span.stop))
            count = stop
        header = header or Header(())
        features = {spec.name: table[:count] for spec, table in zip(header.features, tables, strict=False)}
        return Columns(header, count, features, tables[-1][:count] if header.score else None, tuple(spans))

    def _likely_steps(self, header: Header) -> int:
        """At least as many as a stream file holds. Rows that are never filled take no memory."""
        if self.context is not None:
            return 0
        shortest = len(Observation(0, b"").encode()) + sum(spec.nbytes for spec in header.columns)
        return os.path.getsize(self.path) // shortest


def read_log(
    path: str | os.PathLike[str], *, specs: Sequence[TensorSpec] = (), reward: str | None = None
) -> Iterator[Step]:
    """Yield a log's steps; a cut-off log yields the whole ones, then raises. `LogFile` has the options."""
    return LogFile(path, specs, reward).steps()


def read_columns(
    path: str | os.PathLike[str], *, specs: Sequence[TensorSpec] = (), reward: str | None = None
) -> Columns:
    """Read a whole log into one array for each feature. `LogFile` has the options."""
    return LogFile(path, specs, reward).columns()


class _Batch:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._layout = layout_of(header.features)
        self._context = ""
        self._clear()

    def _clear(self) -> None:
        self._runs: list[Rows] = []
        self._spans: list[Span] = []
        self._steps = self.nbytes = 0

    def add(self, section: Context | Rows) -> None:
        start = self._steps
        if isinstance(section, Context):
            self._context = section.name
            self.nbytes += len(section.name) + 16
        else:
            self._runs.append(section)
            self._steps += len(section.indices)
            self.nbytes += section.features.strides[0] * len(section.indices) + 16
        _extend(self._spans, Span(self._context, start, self._steps))

    def take(self) -> Columns:
        header = self._header
        rows = _stack([run.features for run in self._runs], header.observation_bytes)
        reward = None
        if header.score:
            rewards = [run.rewards for run in self._runs if run.rewards is not None]
            reward = _reward_column(_stack(rewards, header.score.nbytes), header.score)
        columns = Columns(header, self._steps, split_rows(rows, self._layout), reward, tuple(self._spans))
        self._clear()
        return columns


def _grown(table: NDArray[Any], capacity: int) -> NDArray[Any]:
    larger = np.empty((capacity, *table.shape[1:]), table.dtype)
    larger[: len(table)] = table
    return larger


def _stack(parts: list[Bytes], width: int) -> Bytes:
    return np.concatenate(parts) if parts else np.empty((0, width), np.uint8)


def _extend(spans: list[Span], span: Span) -> None:
    if spans and spans[-1].context == span.context:
        span = Span(span.context, spans.pop().start, span.stop)
    spans.append(span)


def _reward_column(rows: Bytes, score: TensorSpec) -> NDArray[Any]:
    shape = () if score.element_count == 1 else score.shape
    return rows.view(score.dtype).reshape(len(rows), *shape)
