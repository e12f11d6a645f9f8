"""Evaluating a TFLite model or a SavedModel through buffers that are bound once, as LLVM does."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from suboz.errors import SubozError
from suboz.model.binding import Backend, match_specs, record_offsets, spec_of
from suboz.model.graph import Array, Model, format_shape
from suboz.model.output_specs import OutputSpec
from suboz.model.saved_model import SavedModel, find_saved_model
from suboz.model.tflite import TfliteModel
from suboz.model.writer import serialize_model
from suboz.tensors import TensorSpec

ModelSource = str | os.PathLike[str] | Model

_CHUNK_ROWS = 1024
_CHUNK_BYTES = 2**22


class ModelInterface(NamedTuple):
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]


def read_interface(model: ModelSource) -> ModelInterface:
    """A model's inputs and outputs, as specs that would bind to it. A free dimension is given as 1."""
    backend = _open(model)
    return ModelInterface(list(map(spec_of, backend.inputs)), list(map(spec_of, backend.outputs)))


def _open(model: ModelSource) -> Backend:
    if isinstance(model, Model):
        return TfliteModel(model.copy(), serialize_model(model))
    saved_model = find_saved_model(os.fspath(model))
    return SavedModel(saved_model) if saved_model else TfliteModel.read(model)


class ModelEvaluator:
    """A model with one buffer for each input spec. One thread may use it at a time.

    `model` is a `.tflite` file, a folder with `model.tflite`, a SavedModel or a graph. An input spec that
    the model lacks gets a buffer that nothing reads; every other mismatch is an error.
    """

    def __init__(
        self,
        model: ModelSource,
        input_specs: Iterable[TensorSpec],
        output_specs: Iterable[TensorSpec | OutputSpec],
    ) -> None:
        self.input_specs = tuple(input_specs)
        self.output_specs = tuple(
            each.spec if isinstance(each, OutputSpec) else each for each in output_specs
        )
        backend = _open(model)
        feeds, fetches, problems = match_specs(backend, self.input_specs, self.output_specs)
        if problems:
            title = "the model" if isinstance(model, Model) else os.fspath(model)
            raise SubozError(
                "\n  ".join([f"{title} does not match its specs:", *problems]),
                fix="correct the specs, or use a model that was made for them",
            )
        self._offsets = record_offsets(self.input_specs)
        self._record = np.zeros(self._offsets[-1], np.uint8)
        self._inputs = [
            self._columns(self._record[np.newaxis], i)[0, ...] for i in range(len(self.input_specs))
        ]
        self._runner = backend.runner(feeds, fetches)
        self._evaluate = self._runner.bind(self._record)

    def input(self, index: int) -> Array:
        """The buffer of one input spec. It starts as zeros and keeps what is written to it."""
        return self._inputs[index]

    @property
    def input_bytes(self) -> memoryview:
        """All the input buffers end to end, which is how LLVM lays out an observation."""
        return self._record.data

    def evaluate(self) -> list[Array]:
        """One new array for each output spec."""
        return self._evaluate()

    def evaluate_batch(self, inputs: Sequence[ArrayLike | None]) -> list[Array]:
        """Evaluate many rows. Each array, given or returned, has one row per evaluation.

        `inputs` follows the input specs. For None, every row uses what that input's buffer holds.
        """
        columns = self._checked_columns(inputs)
        count = len(next(iter(columns.values())))
        results = [np.empty((count, *spec.shape), spec.dtype) for spec in self.output_specs]
        chunk = max(1, min(count, _CHUNK_ROWS, _CHUNK_BYTES // max(len(self._record), 1)))
        records = np.tile(self._record, (chunk, 1))
        copies = [(self._columns(records, index), column) for index, column in columns.items()]
        for start in range(0, count, chunk):
            stop = min(start + chunk, count)
            for target, column in copies:
                target[: stop - start] = column[start:stop]
            self._run_rows(records[: stop - start], [result[start:stop] for result in results])
        return results

    def _run_rows(self, records: Array, results: list[Array]) -> None:
        if (batched := self._runner.run_batch(records)) is not None:
            for result, values in zip(results, batched, strict=True):
                result[...] = values.reshape(result.shape)
            return
        scratch = np.empty_like(self._record)
        evaluate = self._runner.bind(scratch)
        for row, record in enumerate(records):
            scratch[:] = record
            for result, value in zip(results, evaluate(), strict=True):
                result[row] = value

    def _columns(self, records: Array, index: int) -> Array:
        spec = self.input_specs[index]
        values = records[:, self._offsets[index] : self._offsets[index + 1]].view(spec.dtype)
        return values.reshape(len(records), *spec.shape)

    def _checked_columns(self, inputs: Sequence[ArrayLike | None]) -> dict[int, Array]:
        fix = "give one array for each input spec, all with the same number of rows"
        if len(inputs) != len(self.input_specs):
            raise SubozError(f"the batch has {len(inputs)} inputs for {len(self.input_specs)} specs", fix)
        columns = {
            index: checked_column(np.asarray(values), spec)
            for index, (values, spec) in enumerate(zip(inputs, self.input_specs, strict=True))
            if values is not None
        }
        counts = sorted({len(column) for column in columns.values()})
        if len(counts) != 1:
            raise SubozError(f"the batch's inputs have {counts or 'no'} rows", fix)
        return columns


def checked_column(values: Array, spec: TensorSpec) -> Array:
    if not values.ndim or [n for n in values.shape[1:] if n != 1] != [n for n in spec.shape if n != 1]:
        raise SubozError(
            f"the batch for {spec.name!r} is {format_shape(values.shape)}, "
            f"but its rows must be {format_shape(spec.shape)}",
            fix="stack the rows along a new first axis",
        )
    if values.dtype != spec.dtype and values.size and not _survives_cast(values, spec):
        raise SubozError(
            f"the batch for {spec.name!r} holds {values.dtype} values that do not fit {spec.dtype}",
            fix=f"convert them to {spec.dtype} first",
        )
    return values.reshape(len(values), *spec.shape)


def _survives_cast(values: Array, spec: TensorSpec) -> bool:
    if values.dtype.kind not in "biuf":
        return False
    with np.errstate(invalid="ignore"):
        return spec.dtype.kind == "f" or np.array_equal(values.astype(spec.dtype), values)
