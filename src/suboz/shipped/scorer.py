"""The shipped network, in plain Python: importing NumPy takes as long as compiling a small file."""

import json
import os
import struct
from collections.abc import Sequence
from math import copysign, log1p
from operator import itemgetter, mul

from suboz.compiler.host import Layout, Question
from suboz.errors import SubozError
from suboz.shipped.call_facts import FACTS

FORMAT_VERSION = 1
FILE_NAME = "inliner.json"
Layer = Sequence[tuple[float, Sequence[float]]]  # each unit's bias and weights


class Scorer:
    """A ReLU network over sign(x) * log(1 + |x|) of LLVM's `features` and then the FACTS."""

    def __init__(self, features: Sequence[str], layers: Sequence[Layer]) -> None:
        self.features, self.layers = features, layers
        self._layout: Layout | None = None

    def score(self, question: Question, facts: Sequence[int]) -> float:
        """Above 0 if inlining is expected to make the program smaller."""
        if question.layout is not self._layout:
            self._layout, names = question.layout, list(question)
            self._unpack = struct.Struct(f"={len(names)}q").unpack
            self._pick = itemgetter(*map(names.index, self.features))
        values = [copysign(log1p(abs(x)), x) for x in (*self._pick(self._unpack(question.payload)), *facts)]
        for layer in self.layers[:-1]:
            sums = [sum(map(mul, weights, values), bias) for bias, weights in layer]
            values = [total if total > 0 else 0.0 for total in sums]
        ((bias, weights),) = self.layers[-1]
        total: float = sum(map(mul, weights, values), bias)
        return total

    def to_json(self) -> bytes:
        """One unit to a line."""
        head = json.dumps({"version": FORMAT_VERSION, "features": list(self.features), "facts": FACTS})
        layers = ("[\n" + ",\n".join(map(json.dumps, layer)) + "\n]" for layer in self.layers)
        return f'{head[:-1]}, "layers": [{", ".join(layers)}]}}\n'.encode()


def load_scorer(path: str = os.path.join(os.path.dirname(__file__), FILE_NAME)) -> Scorer:
    with open(path, "rb") as file:
        stored = json.load(file)
    if stored["version"] != FORMAT_VERSION or tuple(stored["facts"]) != FACTS:
        raise SubozError(f"{path} was trained for another release of suboz", fix="train it again")
    return Scorer(stored["features"], stored["layers"])
