"""A model of the link: which pieces an image keeps, and what each costs there.

It takes milliseconds, and unlike the real link it says which function each byte belongs to.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from suboz.tune.objects import Piece, Pieces


class Image(NamedTuple):
    units: tuple[int, ...]  # in link order
    roots: frozenset[str]
    folding: str = ""  # --icf: "safe", "all" or ""
    exported: frozenset[str] = frozenset()
    import_bytes: int = 0  # what a call to a shared library adds
    needed: frozenset[str] = frozenset()  # what objects that we do not tune refer to


class Linked(NamedTuple):
    pieces: dict[str, Piece]  # the live ones, each from the unit whose copy the linker takes
    weights: dict[str, float]  # bytes of each; folded functions share theirs
    parts: tuple["Linked", ...] = ()

    @property
    def each(self) -> tuple["Linked", ...]:
        """One for each image. Two programs can take a symbol, such as `main`, from different units."""
        return self.parts or (self,)

    @property
    def size(self) -> float:
        return sum(self.weights.values())

    def by_unit(self) -> defaultdict[int, float]:
        sizes: defaultdict[int, float] = defaultdict(float)
        for part in self.each:
            for key, weight in part.weights.items():
                sizes[part.pieces[key].unit] += weight
        return sizes


def link(images: Sequence[Image], units: Sequence[Pieces]) -> Linked:
    """All images together. A piece that is in two of them weighs twice."""
    parts = tuple(_link_one(image, units) for image in images)
    if len(parts) == 1:
        return parts[0]
    total = Linked({}, {}, parts)
    for part in parts:
        for key, weight in part.weights.items():
            total.pieces.setdefault(key, part.pieces[key])
            total.weights[key] = total.weights.get(key, 0) + weight
    return total


def _link_one(image: Image, units: Sequence[Pieces]) -> Linked:
    members = [units[unit] for unit in reversed(image.units)]  # so that the first definition wins
    defined: dict[str, Piece] = {}
    for member in members:
        defined.update(member.by_key)
    for member in members:
        defined.update({key: member.by_key[key] for key in member.strong})
    imported = Piece(image.import_bytes, ())
    live: dict[str, Piece] = {}
    waiting = [key for key in image.roots if key in defined] + [
        key for member in members for key in member.kept
    ]
    while waiting:
        key = waiting.pop()
        if key not in live:
            live[key] = piece = defined.get(key, imported)
            waiting += piece.refs
    weights: dict[str, float] = {key: piece.size for key, piece in live.items()}
    if image.folding:
        fixed = image.exported.union(*(m.significant for m in members)) if image.folding == "safe" else ()
        for group in _identical(
            [key for key, piece in live.items() if piece.fold and key not in fixed], live
        ):
            for key in group:
                weights[key] /= len(group)
    return Linked(live, weights)


def _identical(keys: list[str], pieces: Mapping[str, Piece]) -> Iterable[list[str]]:
    """Groups of functions with the same code, whose references are the same or are folded together."""
    # Assume that equal code means identical, then split groups whose references differ until none does.
    group_of: dict[str, object] = {key: pieces[key].fold for key in keys}
    while True:
        groups = defaultdict(list)
        for key, group in group_of.items():
            groups[group, *[group_of.get(ref, ref) for ref in pieces[key].refs]].append(key)
        shared = [members for members in groups.values() if len(members) > 1]
        if len(shared) == len(groups) == len(set(group_of.values())):
            return shared
        group_of = {key: number for number, members in enumerate(shared) for key in members}
