"""Which features a policy's decisions depend on, by permutation importance."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from suboz.advisors.evict import EVICT_NOTHING
from suboz.compiler.channel import EVICT, PRIORITY
from suboz.compiler.host import Layout
from suboz.train.network import MASK, Array

Replies = Callable[[Sequence[bytes]], Array]  # from the payloads of questions


def importance(
    advisor: str, features: Iterable[str], layout: Layout, payloads: Sequence[bytes], replies: Replies
) -> dict[str, float]:
    """For each feature, the share of decisions that change when its values are shuffled; largest first.

    A priority matters only against another, so there a decision is the order of two live ranges.
    """
    fields = [(spec.name, spec.dtype, (spec.element_count,)) for spec in layout.header.features]
    seen, random = np.frombuffer(b"".join(payloads), fields), np.random.default_rng(0)

    def decisions(rows: Array) -> Array:
        given = replies([row.tobytes() for row in rows])
        return np.sign(np.floor(given) - np.floor(np.roll(given, 1))) if advisor == PRIORITY else given

    before, shares = decisions(seen), {}
    for name in features:
        if name in layout.fields and name != MASK:
            shuffled = seen.copy()
            for cells in _comparable_cells(advisor, seen, name):
                shuffled[name][cells] = random.permutation(seen[name][cells])
            shares[name] = float(np.mean(decisions(shuffled) != before))
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _comparable_cells(advisor: str, seen: Array, name: str) -> list[Array]:
    """Eviction's masked columns hold no values, and its last one describes another kind of thing."""
    if advisor != EVICT or seen[name].shape != seen[MASK].shape:
        return [np.ones(seen[name].shape, bool)]
    is_register = np.arange(EVICT_NOTHING + 1) < EVICT_NOTHING
    return [(seen[MASK] != 0) & is_register, (seen[MASK] != 0) & ~is_register]
