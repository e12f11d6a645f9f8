"""A network as a policy on a live channel.

The compiler waits on every decision, and has pushed Python out of the processor's caches by the time it
asks. So the cost is the number of NumPy calls, and everything that can be prepared once is.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, repeat

import numpy as np

from suboz.advisors.priority import HIGHEST
from suboz.compiler.channel import EVICT, INLINE
from suboz.compiler.host import Layout, Question
from suboz.train.network import (
    COLUMNS,
    CONSTANT_FEATURES,
    LARGEST_INPUT,
    MASK,
    NAN_INPUT,
    PRIORITY_OFFSET,
    PRIORITY_SCALE,
    Array,
    Network,
)

_DRAWS_AT_ONCE = 256


def observations(advisor: str, features: Sequence[str], layout: Layout, payloads: Sequence[bytes]) -> Array:
    """Raw features as a network takes them: [steps, features], or for eviction [steps, columns, features]."""
    shape = (len(payloads), COLUMNS) if advisor == EVICT else (len(payloads), 1)
    table = np.zeros((*shape, len(features)), np.float32)
    rows = np.frombuffer(
        b"".join(payloads), [(spec.name, spec.dtype, spec.element_count) for spec in layout.header.features]
    )
    for index, name in enumerate(features):
        if name in layout.fields:
            table[..., index] = rows[name]
        elif name in CONSTANT_FEATURES:
            table[..., index] = CONSTANT_FEATURES[name]
    return table if advisor == EVICT else table[:, 0]


class NetworkPolicy:
    """For one compile. It takes the best action; or, given a `seed`, draws one.

    `actions` has what it took. For priorities these are scores, not replies.
    """

    def __init__(self, network: Network, seed: int | None = None, temperature: float = 1.0) -> None:
        self.features = network.features
        self.actions: list[float] = []
        self._network = network
        self._noise = repeat(0.0) if seed is None else _noise(network.advisor, seed, temperature)
        self._decide: Callable[[bytes], float] | None = None

    def decide(self, question: Question) -> float:
        if self._decide is None:
            binders = {INLINE: self._bind_inlining, EVICT: self._bind_eviction}
            self._decide = binders.get(question.advisor, self._bind_priority)(question.layout)
        return self._decide(question.payload)

    def _bind_inlining(self, layout: Layout) -> Callable[[bytes], float]:
        score, noise, keep = _scorer(self._network, layout), self._noise, self.actions.append
        read_part, known = _read_part(layout, self.features), dict[object, float]()

        def decide(payload: bytes) -> int:
            key = read_part(payload)  # templates ask the same question over and over
            if (value := known.get(key)) is None:
                value = known[key] = score(payload).item()
            keep(action := 1 if value + next(noise) > 0 else 0)
            return action

        return decide

    def _bind_eviction(self, layout: Layout) -> Callable[[bytes], float]:
        score, (mask, offset) = _scorer(self._network, layout), layout.fields[MASK]

        def decide(payload: bytes) -> int:
            scores = (score(payload) + next(self._noise)).tolist()
            legal = [column for column, is_legal in enumerate(mask.unpack_from(payload, offset)) if is_legal]
            self.actions.append(action := max(legal, key=scores.__getitem__))
            return action

        return decide

    def _bind_priority(self, layout: Layout) -> Callable[[bytes], float]:
        score, known = _scorer(self._network, layout), dict[bytes, float]()

        def decide(payload: bytes) -> float:
            if (value := known.get(payload)) is None:
                value = known[payload] = score(payload).item()
            self.actions.append(action := value + next(self._noise))
            return min(max((action + PRIORITY_OFFSET) * PRIORITY_SCALE, 0.0), HIGHEST)

        return decide


def _noise(advisor: str, seed: int, temperature: float) -> Iterator[float]:
    """Added to scores, it makes the best action a draw from a sigmoid, a softmax or a normal curve."""
    random = np.random.default_rng(seed)
    while True:
        if advisor == EVICT:
            yield from random.gumbel(0, temperature, (_DRAWS_AT_ONCE, COLUMNS))
        else:
            draw = random.logistic if advisor == INLINE else random.normal
            yield from draw(0, temperature, _DRAWS_AT_ONCE).tolist()


def _read_part(layout: Layout, features: Sequence[str]) -> Callable[[bytes], object]:
    """Cuts a payload down to the bytes of `features`."""
    runs = groupby(layout.header.features, lambda spec: spec.name in features)
    parts = (f"{sum(spec.nbytes for spec in run)}{'s' if is_read else 'x'}" for is_read, run in runs)
    return struct.Struct("".join(parts)).unpack


def _scorer(network: Network, layout: Layout) -> Callable[[bytes], Array]:
    """`Network.scores` of one payload, in buffers that the next call overwrites."""
    width = COLUMNS if network.advisor == EVICT else 1
    payload_buffer = bytearray(layout.header.observation_bytes)
    # Each layer's inputs end in a constant, which makes its biases one more row of weights.
    raw = np.ones((width, len(network.features) + 1), np.float32)
    raw[:, :-1] = observations(network.advisor, network.features, layout, [bytes(payload_buffer)])
    cells, gathers = raw.reshape(-1), _gathers(network.features, layout, payload_buffer, width)
    has_floats = any(values.dtype.kind == "f" for values, _, _ in gathers)
    matrices = _folded(network)
    squashed, zero = np.empty_like(raw), np.zeros((), np.float32)
    hidden = [(matrix, np.empty((width, matrix.shape[1]), np.float32)) for matrix in matrices[:-1]]
    last, scores = matrices[-1][:, 0].copy(), np.empty(width, np.float32)

    def score(payload: bytes) -> Array:
        payload_buffer[:] = payload
        for values, sources, targets in gathers:
            cells[targets] = values[sources]
        if has_floats:
            np.copyto(raw, NAN_INPUT, where=np.isnan(raw))
        np.minimum(np.abs(raw, squashed), LARGEST_INPUT, out=squashed)
        inputs = np.copysign(np.log1p(squashed, squashed), raw, squashed)
        for matrix, units in hidden:
            inputs = np.maximum(inputs.dot(matrix, units), zero, out=units)
        return inputs.dot(last, scores)

    return score


def _gathers(
    features: Sequence[str], layout: Layout, buffer: bytearray, width: int
) -> list[tuple[Array, Array, Array]]:
    """For each element type: the number that starts at each byte, which of those to read, and their cells."""
    gathers, specs = [], [spec for spec in layout.header.features if spec.name in features]
    for dtype in dict.fromkeys(spec.dtype for spec in specs):
        sources, targets = [], []
        for spec in (spec for spec in specs if spec.dtype == dtype):
            start, place = layout.fields[spec.name][1], features.index(spec.name)
            sources += [start + column % spec.element_count * dtype.itemsize for column in range(width)]
            targets += [column * (len(features) + 1) + place for column in range(width)]
        values: Array = np.ndarray(len(buffer) - dtype.itemsize + 1, dtype, buffer, strides=1)
        gathers.append((values, np.array(sources), np.array(targets)))
    return gathers


def _folded(network: Network) -> list[Array]:
    """Each layer as one matrix, with the shift and scale inside the first."""
    (weights, biases), *rest = network.layers
    weights = weights * network.scale[:, None]
    matrices, constant = [], np.log(2)  # a 1, squashed
    for each, own in [(weights, biases - network.shift @ weights), *rest]:
        matrix = np.zeros((each.shape[0] + 1, each.shape[1] + 1), np.float32)
        matrix[:-1, :-1], matrix[-1, :-1], matrix[-1, -1] = each, own / constant, 1
        matrices.append(matrix)
    return matrices
