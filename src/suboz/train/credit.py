"""Which decisions earned which bytes.

A module's size is one noisy number for thousands of decisions. But an object shows each function's size,
and a decision can change only a few of them. So each function gets a final reward of its own.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from suboz.graphs import reachable
from suboz.train.episode import Episode
from suboz.train.network import Array


def function_costs(episodes: Sequence[Episode], costs: Sequence[Mapping[str, float]]) -> dict[str, Array]:
    """For each function with decisions: what all that they can touch cost, in each episode of one module.

    An allocation touches only its function. An inlining also touches the functions that took that one in,
    and the callees that went into any of them and so were sometimes deleted.
    """
    hosts: defaultdict[str, set[str]] = defaultdict(set)
    vanishing: defaultdict[str, set[str]] = defaultdict(set)
    for episode in episodes:
        for caller, callee, action in zip(episode.functions, episode.callees, episode.actions, strict=False):
            if action and callee:
                hosts[callee].add(caller)
                if len({callee in cost for cost in costs}) > 1:
                    vanishing[caller].add(callee)
    totals = {}
    for function in {function for episode in episodes for function in episode.functions} - {""}:
        touched = reachable([function], hosts.__getitem__)
        names = sorted(touched.union(*(vanishing[host] for host in touched)))
        totals[function] = np.array([sum(cost.get(name, 0.0) for name in names) for cost in costs])
    return totals
