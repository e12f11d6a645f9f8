"""What an estimator is told about a module's functions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from suboz.estimator.details import function_details
from suboz.estimator.features import module_features
from suboz.estimator.ir import Module
from suboz.estimator.layout import TypeLayouts


@dataclass(frozen=True, eq=False)
class Samples:
    """One entry in each field for each function that has a body."""

    names: list[str]
    features: NDArray[np.int32]  # LLVM's 214
    details: list[Counter[str]]
    sizes: NDArray[np.int64]  # bytes of machine code; 0 if not measured, or if the object has no such symbol
    architecture: str  # the first part of the target triple, if the module names one

    @classmethod
    def of(cls, module: Module, sizes: Mapping[str, int] | None = None) -> "Samples":
        layouts = TypeLayouts(module.types)
        names = [function.name for function in module.functions]
        return cls(
            names,
            module_features(module, layouts),
            [function_details(function, layouts) for function in module.functions],
            np.array([(sizes or {}).get(name, 0) for name in names], np.int64),
            module.triple.partition("-")[0],
        )


def detail_matrix(details: Sequence[Counter[str]], vocabulary: Sequence[str]) -> NDArray[np.int32]:
    """A row for each function and a column for each name in `vocabulary`."""
    columns = {name: column for column, name in enumerate(vocabulary)}
    matrix = np.zeros((len(details), len(vocabulary)), np.int32)
    for row, counts in zip(matrix, details, strict=True):
        for name, count in counts.items():
            if name in columns:
                row[columns[name]] = count
    return matrix
