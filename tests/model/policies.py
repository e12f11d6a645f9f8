"""A policy with the structure of those that ml-compiler-opt exports, and observations to feed it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from suboz import GraphBuilder, TensorSpec
from suboz.model.graph import Array

FEATURES = [TensorSpec(f"action_feature_{index:02}", np.int64, [1]) for index in range(38)]
TRAINING_ONLY = [
    TensorSpec("action_discount", np.float32, [1]),
    TensorSpec("action_reward", np.float32, [1]),
    TensorSpec("action_step_type", np.int32, [1]),
]
# Like the inliner's features: flags, small counts, costs that can be negative, and module-wide totals.
_TYPICAL_SIZES = [0.5, 2, 5, 20, 60, 300] * 5 + [0.5, 2, 5, 2_000, 2_000, 20_000, 100_000, 1_000_000]


def observations(
    rng: np.random.Generator, count: int, sizes: Sequence[float] = _TYPICAL_SIZES
) -> list[Array]:
    shifts = [size if index % 7 == 3 else 0 for index, size in enumerate(sizes)]
    return [
        (rng.exponential(size, (count, 1)) - shift).astype(np.int64)
        for size, shift in zip(sizes, shifts, strict=True)
    ]


def write_inlining_policy(
    folder: Path, samples: Sequence[Array], *, with_z_score: bool = False, sampling: bool = False
) -> None:
    """Quantiles come from `samples`, one array for each feature. The weights are random."""
    rng, builder = np.random.default_rng(0), GraphBuilder()
    for spec in TRAINING_ONLY:
        builder.input(spec)
    parts = []
    for index in rng.permutation(len(samples)):  # a model orders its features by name, unlike LLVM
        values, count = samples[index], 9999 if index % 10 == 9 else 999
        column = builder.reshape(builder.input(FEATURES[index]), [1, 1])
        boundaries = np.quantile(values, np.arange(1, count + 1) / (count + 1)).astype(np.float32)
        bucket = builder.op("BUCKETIZE", column, boundaries=boundaries)
        rank = builder.op("MUL", builder.cast(bucket, np.float32), 1 / count)
        encodings = [rank, builder.op("MUL", rank, rank)]
        if with_z_score:
            centred = builder.op("SUB", builder.cast(column, np.float32), float(values.mean()))
            encodings += [builder.op("SQRT", rank), builder.op("MUL", centred, 1 / float(values.std() + 1))]
        parts.append(builder.concatenate(encodings))
    layer = builder.concatenate(parts)
    for width, activation in [(40, "RELU"), (40, "RELU"), (20, "RELU"), (2, "NONE")]:
        weights = rng.normal(0, (2 / layer.shape[1]) ** 0.5, (layer.shape[1], width))
        layer = builder.dense(layer, weights - weights.mean(axis=0), np.zeros(width), activation)
    if sampling:
        decision = builder.reshape(builder.op("MULTINOMIAL", layer, 1, dtype=np.int64, seed=1, seed2=2), [1])
    else:
        choice = builder.op("ARG_MAX", layer, -1, output_type="INT64")
        decision = builder.op("MAXIMUM", builder.op("MINIMUM", choice, np.int64(1)), np.int64(0))
    builder.save(folder, {"inlining_decision": decision, "logits": layer})
