"""Measuring what an inlining policy's choices are worth in one link, many of them in each compile.

A flip reverses the choice for one callee, and for all that the linker folds with it, in every module. Flips
that change different functions share a compile, and the link model tells their effects apart.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from suboz.graphs import reachable
from suboz.train.bench import Bench
from suboz.train.episode import Subject
from suboz.train.named import NamedEpisode, Site, play_named
from suboz.train.network import Array, Network
from suboz.tune.batches import Batch
from suboz.tune.experiment import Experiment, Shift, score
from suboz.tune.image import Image, Linked, link
from suboz.tune.objects import local_key

_SUREST = 6.0  # a score beyond this makes a flip no less likely to be tried


@dataclass
class Flip:
    inlines: bool
    callees: set[str] = field(default_factory=set)
    sites: defaultdict[int, list[Site]] = field(default_factory=lambda: defaultdict(list))  # by unit
    writes: set[str] = field(default_factory=set)
    seen: list[Array] = field(default_factory=list)  # at the sites that are in live code
    gain: float = 0  # bytes


def measure_flips(
    bench: Bench, image: Image, network: Network, batches: int, random: np.random.Generator
) -> tuple[list[Flip], Linked]:
    """Play the link with `network`, then try flips, favouring those that it is least sure of."""
    subjects = {subject.unit: subject for subject in bench.subjects if subject.unit in image.units}
    played = bench.run([(each, partial(play_named, network=network, fixed={})) for each in subjects.values()])
    episodes = {unit: episode for unit, episode in zip(subjects, played, strict=True) if episode}
    pieces = [episodes.get(unit, plain).pieces for unit, plain in enumerate(bench.plain)]
    before = link([image], pieces)
    flips = _possible_flips(episodes, before)
    sureness = [min(float(np.abs(network.scores(np.array(flip.seen))).min()), _SUREST) for flip in flips]
    groups = _packed([flips[i] for i in np.argsort(sureness - random.gumbel(size=len(flips)))], batches)
    tasks = [_tasks(list(group.values()), episodes, subjects, network) for group in groups]
    results = iter(bench.run([task for each in tasks for task in each]))
    measured: list[Flip] = []
    for group, each in zip(groups, tasks, strict=True):
        trials = {subject.unit: next(results) for subject, _ in each}
        if all(trials.values()):
            after = [trial.pieces if (trial := trials.get(unit)) else old for unit, old in enumerate(pieces)]
            score(list(group), before, link([image], after), set())
            for experiment, flip in group.items():
                flip.gain = round(experiment.gain, 3)  # the order of a sum must not show
                measured.append(flip)
    return measured, before


def _possible_flips(episodes: Mapping[int, NamedEpisode], linked: Linked) -> list[Flip]:
    flips: dict[tuple[str | int, bool], Flip] = {}
    for unit, episode in episodes.items():
        holders = _Holders(unit, episode, linked)
        for site, row in episode.seen.items():
            callee, inlines = holders.key(site[1]), not episode.decisions[site]
            piece = linked.pieces.get(callee)
            group = piece.fold if piece and linked.weights[callee] < piece.size else callee
            flip = flips.setdefault((group, inlines), Flip(inlines))
            flip.callees.add(callee)
            flip.sites[unit].append(site)
            if live := holders.of(site[0]):
                flip.writes |= live
                flip.seen.append(row)
    return [flip for flip in flips.values() if flip.seen]


class _Holders:
    """Finds the live functions that hold a function's body: itself, and those that inlined it."""

    def __init__(self, unit: int, episode: NamedEpisode, linked: Linked) -> None:
        self._unit, self._own, self._live = unit, episode.pieces.by_key, linked.pieces
        self._absorbers = defaultdict[str, set[str]](set)
        self._found: dict[str, set[str]] = {}
        for (caller, callee, _), is_inlined in episode.decisions.items():
            if is_inlined:
                self._absorbers[callee].add(caller)

    def key(self, name: str) -> str:
        return local if (local := local_key(name, self._unit)) in self._own else name

    def of(self, name: str) -> set[str]:
        if name not in self._found:
            keys = map(self.key, reachable([name], self._absorbers.__getitem__))
            self._found[name] = {k for k in keys if k in self._live and self._live[k].unit == self._unit}
        return self._found[name]


def _packed(flips: Sequence[Flip], count: int) -> list[dict[Experiment, Flip]]:
    batches = [(Batch(), dict[Experiment, Flip]()) for _ in range(count)]
    for flip in flips:
        callees = frozenset(flip.callees)
        experiment = Experiment(callees, "", {}, callees | flip.writes, 0, Shift.USUALLY, callees)
        for batch, group in batches:
            if batch.take(experiment):
                group[experiment] = flip
                break
    return [group for _, group in batches if group]


def _tasks(
    flips: Sequence[Flip],
    episodes: Mapping[int, NamedEpisode],
    subjects: Mapping[int, Subject],
    network: Network,
) -> list[tuple[Subject, partial[NamedEpisode]]]:
    """Every other decision stays as it was, so that a flip's effect is local."""
    fixed: dict[int, dict[Site | str, bool]] = {}
    for flip in flips:
        for unit, sites in flip.sites.items():
            if unit not in fixed:
                fixed[unit] = dict(episodes[unit].decisions.items())
            fixed[unit].update(dict.fromkeys([*(site[1] for site in sites), *sites], flip.inlines))
    return [
        (subjects[unit], partial(play_named, network=network, fixed=each)) for unit, each in fixed.items()
    ]
