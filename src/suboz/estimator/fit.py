"""Fitting a size estimator: one hidden ReLU layer, like LLVM's, trained on relative error."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suboz.errors import SubozError
from suboz.estimator.estimate import METADATA_KEY, Description, median_error, whole_bytes
from suboz.estimator.samples import Samples, detail_matrix
from suboz.model.builder import GraphBuilder
from suboz.model.graph import Model
from suboz.model.writer import write_model

MIN_FUNCTIONS = 50
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class FitSettings:
    llvm_features_only: bool = False  # less accurate, but LLVM's own builds can load the model
    hidden_units: int = 96
    epochs: int = 160
    step_limits: tuple[int, int] = (1_000, 30_000)
    batch: int = 128
    learning_rate: float = 3e-3
    rarest_detail: int = 10  # a detail that fewer functions have is left out
    seed: int = 0


class Fit(NamedTuple):
    model: Model
    architecture: str
    functions: int
    held_out_error: float  # median, of a first fit that was not shown a tenth of the functions

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.tflite` file, or for any other name a folder with `model.tflite`, as LLVM wants."""
        file = Path(path)
        if file.suffix != ".tflite":
            try:
                file.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise SubozError(f"cannot create {file}: {error.strerror}", "name another folder") from error
            file /= "model.tflite"
        write_model(self.model, file)


class _Network(NamedTuple):
    hidden_weights: Floats
    hidden_bias: Floats
    weights: Floats
    bias: Floats

    def run(self, inputs: Floats) -> tuple[Floats, Floats]:
        hidden = np.maximum(inputs @ self.hidden_weights + self.hidden_bias, 0)
        return hidden, hidden @ self.weights + self.bias


def fit_estimator(corpus: Iterable[Samples], settings: FitSettings | None = None) -> Fit:
    """Fit to the measured functions of `corpus`. A function that several files define counts once."""
    settings = settings or FitSettings()
    functions, architectures = {}, set()
    for samples in corpus:
        architectures.add(samples.architecture)
        for name, *example in zip(
            samples.names, samples.features, samples.details, samples.sizes, strict=True
        ):
            if example[-1]:
                functions[name, example[-1]] = example
    if len(architectures) > 1:
        raise SubozError(f"the corpus mixes targets: {sorted(architectures)}", "fit one estimator for each")
    if len(functions) < MIN_FUNCTIONS:
        raise SubozError(
            f"the corpus has {len(functions)} functions with code, and a fit needs {MIN_FUNCTIONS}",
            fix="add more files; a few thousand functions give a good estimator",
        )
    features, details, measured = zip(*functions.values(), strict=True)
    seen = Counter(name for counts in details for name in counts)
    common = sorted(name for name, count in seen.items() if count >= settings.rarest_detail)
    description = Description(architectures.pop(), () if settings.llvm_features_only else tuple(common))
    inputs = np.hstack([np.array(features), detail_matrix(details, description.details)], dtype=np.float32)
    sizes = np.array(measured, np.int64)

    held_out = np.random.default_rng(settings.seed).permutation(len(sizes)) < len(sizes) // 10
    _, outputs = _train(inputs[~held_out], sizes[~held_out], settings).run(inputs[held_out])
    error = median_error(whole_bytes(outputs), sizes[held_out])
    model = _export(_train(inputs, sizes, settings), description)
    return Fit(model, description.architecture, len(sizes), error)


def _train(inputs: Floats, sizes: NDArray[np.int64], settings: FitSettings) -> _Network:
    """Adam on the mean of |output - size| / size. Counts stay unscaled, so large functions extrapolate."""
    random, targets, units = (
        np.random.default_rng(settings.seed),
        sizes.astype(np.float32),
        settings.hidden_units,
    )
    seen = inputs.any(axis=0)
    width, used = int(seen.sum()), inputs[:, seen]
    network = _Network(
        random.normal(0, 0.1, (width, units)).astype(np.float32),
        np.zeros(units, np.float32),
        random.normal(0, 0.1, units).astype(np.float32),
        np.zeros(1, np.float32),
    )
    moments = [(np.zeros_like(values), np.zeros_like(values)) for values in network]
    steps = int(np.clip(settings.epochs * len(sizes) // settings.batch, *settings.step_limits))
    for step in range(steps):
        rows = random.integers(len(sizes), size=settings.batch)
        batch = used[rows]
        hidden, outputs = network.run(batch)
        slope = np.sign(outputs - targets[rows]) / targets[rows] / settings.batch
        hidden_slope = np.outer(slope, network.weights) * (hidden > 0)
        gradients = batch.T @ hidden_slope, hidden_slope.sum(axis=0), hidden.T @ slope, slope.sum()
        rate = settings.learning_rate * min((step + 1) / 100, 1) * (1 - step / steps)
        for values, (mean, square), gradient in zip(network, moments, gradients, strict=True):
            mean += 0.1 * (gradient - mean + 1e-20)  # the tiny terms keep both from turning denormal
            square += 0.01 * (gradient * gradient - square + 1e-20)
            values -= rate * mean / (np.sqrt(square) + 1e-4)
    hidden_weights = np.zeros((inputs.shape[1], units), np.float32)  # what was never seen has no effect
    hidden_weights[seen] = network.hidden_weights
    return network._replace(hidden_weights=hidden_weights, bias=network.bias + 0.5)  # estimates are truncated


def _export(network: _Network, description: Description) -> Model:
    builder = GraphBuilder()
    inputs = builder.concatenate([builder.input(spec) for spec in description.input_specs()])
    hidden = builder.dense(
        builder.cast(inputs, np.float32), network.hidden_weights, network.hidden_bias, "RELU"
    )
    model = builder.model({"size": builder.dense(hidden, network.weights[:, np.newaxis], network.bias)})
    model.metadata[METADATA_KEY] = description.encode()
    return model
