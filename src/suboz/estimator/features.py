"""The 214 numbers that LLVM's IR2Native model takes for a function, quirks included."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from suboz.estimator.cost import CostModel
from suboz.estimator.flow import flow_shape
from suboz.estimator.ir import CALLS, OPCODES, Function, Module
from suboz.estimator.layout import TypeLayouts

_NAMED = (
    "initial_size",
    "blocks",
    "calls",
    "is_local",
    "is_linkonce_odr",
    "is_linkonce",
    "loops",
    "max_loop_depth",
    "max_dominator_depth",
)
# Opcode: the opcodes that are counted when they follow it. Impossible pairs keep their places.
_FOLLOWERS = {
    1: "1 4 5 7 8 9 11 12 13 14 18 20 22 24 25 26 27 28 29 30 31 32 33 34 39 40 42 45",
    2: "1 2 13 28 29 32 33 34 38 48 49 53 55 56",
    13: "2 13 26 33 34 56",
    15: "27",
    28: "2 48 53",
    29: "2 33 56",
    31: "31 33 34 49",
    32: "1 2 13 15 28 29 32 33 34 39 40 48 49 53 56",
    33: "1 2 32 33 34 49 53 56",
    34: "1 2 32 33 34 49 53 56",
    38: "34",
    39: "57",
    40: "34",
    47: "15 49",
    48: "2 34 56",
    49: "1 2 28 32 33 34 39 49 56",
    53: "1 2 28 34 53 57",
    55: "1 28 34 53 55 56",
    56: "1 2 7 13 32 33 34 49 53 56 64",
    57: "34 56 57",
    64: "1 64",
    65: "1 65",
}
_PAIRS = [(first, int(second)) for first, seconds in _FOLLOWERS.items() for second in seconds.split()]
_MNEMONICS = ["no_opcode", *(name for name in OPCODES if name != "ptrtoaddr")]

FEATURE_NAMES = (*_NAMED, *_MNEMONICS, *(f"{_MNEMONICS[a]}>{_MNEMONICS[b]}" for a, b in _PAIRS))
_PAIR_SLOTS = {pair: slot for slot, pair in enumerate(_PAIRS, len(_NAMED) + len(_MNEMONICS))}


def module_features(module: Module, layouts: TypeLayouts) -> NDArray[np.int32]:
    """A row of features for each of the module's functions."""
    costs = CostModel(module, layouts)
    features = np.zeros((len(module.functions), len(FEATURE_NAMES)), np.int32)
    for row, function in zip(features, module.functions, strict=True):
        row[:] = _function_features(function, costs)
    return features


def _function_features(function: Function, costs: CostModel) -> list[int]:
    names = [instruction.opcode for instruction in function.instructions()]
    flow = flow_shape(function.successors)
    features = [
        sum(costs.of_function(function)),
        len(function.blocks),
        sum(name in CALLS for name in names),
        function.linkage in ("internal", "private"),
        function.linkage == "linkonce_odr",
        function.linkage in ("linkonce", "linkonce_odr"),
        flow.outermost_loops,
        min(flow.outermost_loops, 1),  # LLVM looks only at the depths of outermost loops
        flow.dominator_depth,
    ]
    features += [0] * (len(FEATURE_NAMES) - len(_NAMED))
    opcodes = [OPCODES[name] for name in names]
    for opcode in opcodes:
        features[len(_NAMED) + opcode] += 1
    for pair in pairwise(opcodes):  # across the ends of blocks too
        if pair in _PAIR_SLOTS:
            features[_PAIR_SLOTS[pair]] += 1
    return features
