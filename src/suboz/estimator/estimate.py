"""Estimating functions' native sizes with LLVM's IR2Native model or one fitted by suboz."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suboz.errors import SubozError
from suboz.estimator.details import DETAILS_VERSION
from suboz.estimator.features import FEATURE_NAMES
from suboz.estimator.ir import parse_ir
from suboz.estimator.samples import Samples, detail_matrix
from suboz.model.evaluator import ModelEvaluator
from suboz.model.reader import read_model
from suboz.model.saved_model import find_saved_model
from suboz.tensors import TensorSpec

SHIPPED_MODEL = Path(__file__).with_name("x86_64.tflite")
METADATA_KEY = "suboz.estimator"

_FEATURES = TensorSpec("serving_default_input_1", "int32_t", (1, len(FEATURE_NAMES)))
_SIZE = TensorSpec("StatefulPartitionedCall", "float", (1,))
_LARGEST_SIZE = 2**31 - 1


class Description(NamedTuple):
    """What a fitted model says about itself. The defaults describe LLVM's, which says nothing."""

    architecture: str = "x86_64"
    details: tuple[str, ...] = ()  # the names of the second input's columns

    def input_specs(self) -> list[TensorSpec]:
        details = TensorSpec("details", "int32_t", (1, len(self.details)))
        return [_FEATURES, details] if self.details else [_FEATURES]

    def encode(self) -> bytes:
        return json.dumps({"version": DETAILS_VERSION, **self._asdict()}).encode()


class SizeEstimator:
    """`model` is a `.tflite` file, a folder with one, or a SavedModel. The default is the shipped one."""

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        path = SHIPPED_MODEL if model is None else model
        self.description = _read_description(path)
        self._evaluator = ModelEvaluator(path, self.description.input_specs(), [_SIZE])

    def estimate_ir(self, text: str) -> dict[str, int]:
        """The bytes of code for each function that the textual IR defines, by symbol name."""
        samples = Samples.of(parse_ir(text.removeprefix("\ufeff")))
        return dict(zip(samples.names, self.estimate(samples).tolist(), strict=True))

    def estimate(self, samples: Samples) -> NDArray[np.int64]:
        inputs = [samples.features]
        if self.description.details:
            inputs.append(detail_matrix(samples.details, self.description.details))
        (outputs,) = self._evaluator.evaluate_batch(inputs)
        return whole_bytes(outputs[:, 0])


def whole_bytes(outputs: NDArray[np.float32]) -> NDArray[np.int64]:
    """As in LLVM, a model's negative outputs become 0 and the others are truncated."""
    return np.asarray(np.nan_to_num(outputs.astype(np.float64)).clip(0, _LARGEST_SIZE), np.int64)


def median_error(estimates: NDArray[np.int64], sizes: NDArray[np.int64]) -> float:
    """The median of |estimate - size| / size, over the functions that have a size. NaN if none has."""
    measured = sizes > 0
    errors = np.abs(estimates - sizes)[measured] / sizes[measured]
    return float(np.median(errors)) if errors.size else float("nan")


def _read_description(path: str | os.PathLike[str]) -> Description:
    stored = None if find_saved_model(os.fspath(path)) else read_model(path).metadata.get(METADATA_KEY)
    if stored is None:
        return Description()
    try:
        fields = json.loads(stored)
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"version": version, "architecture": str(architecture), "details": list(details)} if (
            version == DETAILS_VERSION and all(isinstance(name, str) for name in details)
        ):
            return Description(architecture, tuple(details))
    raise SubozError(
        f"{os.fspath(path)} is not a size estimator of version {DETAILS_VERSION}, which this suboz reads",
        fix="fit it again with `suboz estimate --fit`",
    )
