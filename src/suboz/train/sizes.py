"""What a corpus's objects cost once they are linked, and each module's share of that."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from suboz.train.corpus import Corpus
from suboz.tune.image import Image, Linked, link
from suboz.tune.objects import Pieces, name_of


class LinkedSizes:
    """`plain` has the pieces of each of the corpus's modules, in order, as plain clang compiles them."""

    def __init__(self, corpus: Corpus, plain: Sequence[Pieces]) -> None:
        units = {module.name: unit for unit, module in enumerate(corpus.modules)}
        self.images: list[Image] = []
        for each in corpus.links:
            members = tuple(units[name] for name in each.modules)
            exported = frozenset(key for unit in members for key in plain[unit].strong)
            if each.roots is None:
                self.images.append(Image(members, exported, each.folding, exported))
            else:
                self.images.append(Image(members, each.roots, each.folding))
        self.plain = self.link(plain)
        self._alone = [Image((0,), frozenset())] * len(plain)  # each module as an image of its own
        self._sharers: list[list[tuple[Counter[str], frozenset[str]]]] = [[] for _ in plain]
        for image, linked in zip(self.images, self.plain.each, strict=True):
            self._share_out(image, linked, plain)

    def link(self, units: Sequence[Pieces]) -> Linked:
        return link(self.images, units)

    def _share_out(self, image: Image, linked: Linked, plain: Sequence[Pieces]) -> None:
        needed = set(image.roots)
        for piece in linked.pieces.values():
            if piece.unit >= 0:
                needed.update(ref for ref in piece.refs if ref not in plain[piece.unit].by_key)
        users: Counter[str] = Counter()
        for unit in image.units:
            roots = frozenset(key for key in plain[unit].by_key if key in needed)
            used = frozenset(link([Image((0,), roots)], [plain[unit]]).pieces.keys() & plain[unit].by_key)
            users.update(used)
            self._sharers[unit].append((users, used))
            self._alone[unit] = Image((0,), roots | self._alone[unit].roots, image.folding, image.exported)

    def shares(self, unit: int, pieces: Pieces) -> dict[str, float]:
        """The bytes that one module's `pieces` add to the link, by symbol; "" has the constants.

        Dead code adds nothing. A weak function that n modules use costs each an n-th, so that each is paid
        for its step towards removing it. In the real link only the last of them would be.
        """
        shares: defaultdict[str, float] = defaultdict(float)
        for key, weight in sorted(link([self._alone[unit]], [pieces]).weights.items()):
            if not weight:  # an alias, or defined elsewhere
                continue
            others = min(users[key] - (key in used) for users, used in self._sharers[unit])
            shares[name_of(key)] += weight / (1 + others)
        return dict(shares)
