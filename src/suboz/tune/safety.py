"""What the search must leave alone, and the checks on every trial that catch what it could not foresee."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from suboz.advisors.named_calls import UNNAMED
from suboz.advisors.safeguards import STANDARD_LIBRARY
from suboz.compiler.triple import lacks_system
from suboz.graphs import components, reachable
from suboz.tune.image import Image, Linked
from suboz.tune.objects import Piece, Pieces, name_of
from suboz.tune.prepare import Prepared, function_key
from suboz.tune.recursion import looping, recursive
from suboz.tune.unit import CALLEE, Choices, Unit

BARE_METAL_STACK_GROWTH = 32  # bytes, in the deepest chain of direct calls from any function
RECURSIVE_FRAME_GROWTH = 256  # bytes, or doubling if that is more, for a function that can recurse

_ANY_STANDARD = "std::*"


class Limits(NamedTuple):
    """For one unit, by function name."""

    fixed_callers: set[str]  # calls in these keep LLVM's decisions, and so do calls to
    fixed_callees: set[str]  # these
    untouchable: set[str]  # the fixed callers whose code generation is fixed too
    rules: Choices  # for calls to those that only arise later
    allows_frame_pointer: bool


class Safety:
    def __init__(
        self,
        units: Sequence[Unit],
        prepared: Mapping[int, Prepared],
        images: Sequence[Image],
        plain: Sequence[Pieces],
        linked: Linked,
    ) -> None:
        self._plain, self._plain_images = plain, linked.each
        loops = looping(units, prepared)
        self.limits = {index: _limits(units[index], ready, loops) for index, ready in prepared.items()}
        self._recursive = recursive(units, prepared)
        self._imports = [
            (set(image.units), _imports(image, part)) for image, part in zip(images, linked.each, strict=True)
        ]
        needed = set[str]().union(
            *(image.needed for image in images), *(pieces.undefined for pieces in plain)
        )
        # A template that one file happens to instantiate can be all that another file links against.
        self._lent = {key for pieces in plain for key in needed.intersection(pieces.by_key) - pieces.strong}
        self.bare_metal = {unit.index for unit in units if lacks_system(unit.target, unit.flags)}
        self._depths = [stack_depths(part.pieces) if self.bare_metal else {} for part in linked.each]

    def faults(
        self, units: Sequence[Pieces], changed: Iterable[int], before: Linked, linked: Linked
    ) -> set[str]:
        """The keys of functions to blame if these objects could fail to link or to run."""
        faults = {key for key in self._lent if not any(key in pieces.by_key for pieces in units)}
        for index in changed:
            faults |= self._new_dependencies(units[index], index)
            faults |= _moved(units[index], self._plain[index])
        for (_, imports), new in zip(self._imports, linked.each, strict=True):
            faults |= _new_imports(new, imports)
        for plain, depths, old, new in zip(
            self._plain_images, self._depths, before.each, linked.each, strict=True
        ):
            for key in self._recursive & new.pieces.keys() & plain.pieces.keys():
                frame = plain.pieces[key].frame
                if new.pieces[key].frame > frame + max(frame, RECURSIVE_FRAME_GROWTH):
                    faults.add(key)
            if self.bare_metal:
                faults |= self._deepened(depths, old.pieces, new.pieces)
        return faults

    def is_linkable(self, symbol: str, unit: int) -> bool:
        """Whether the plain build shows that a reference to `symbol` will resolve."""
        if symbol in self._plain[unit].undefined:
            return True
        return all(_offers(imports, symbol) for units, imports in self._imports if unit in units)

    def _new_dependencies(self, pieces: Pieces, unit: int) -> set[str]:
        """A C99 `inline` need have no definition, nor a function that is only called from dead code."""
        new = {symbol for symbol in pieces.undefined if not self.is_linkable(symbol, unit)}
        return new and new | {key for key, piece in pieces.by_key.items() if not new.isdisjoint(piece.refs)}

    def _deepened(
        self, plain_depths: Mapping[str, int], before: Mapping[str, Piece], pieces: Mapping[str, Piece]
    ) -> set[str]:
        depths = stack_depths(pieces)
        over = [
            key
            for key, depth in depths.items()
            if pieces[key].unit in self.bare_metal
            and depth > plain_depths.get(key, depth) + BARE_METAL_STACK_GROWTH
        ]

        def deepest_callees(key: str) -> list[str]:
            below = depths[key] - pieces[key].frame
            return [ref for ref in pieces[key].refs if ref in depths and depths[ref] >= below]

        chains = reachable(over, deepest_callees)
        grown = {key for key in chains if key in before and pieces[key].frame > before[key].frame}
        calling_more = {
            key for key in chains if key in before and not set(pieces[key].refs) <= set(before[key].refs)
        }
        return grown | calling_more or chains


def _imports(image: Image, linked: Linked) -> set[str]:
    imports = {key for key, piece in linked.pieces.items() if piece.unit < 0}
    has_shared_library = image.import_bytes and any(map(STANDARD_LIBRARY.match, imports))
    return imports | {_ANY_STANDARD} if has_shared_library else imports


def _offers(imports: set[str], symbol: str) -> bool:
    return symbol in imports or (_ANY_STANDARD in imports and bool(STANDARD_LIBRARY.match(symbol)))


def _new_imports(linked: Linked, imports: set[str]) -> set[str]:
    """Code that the plain link dropped can come alive. A shared library or a WebAssembly module would still
    link, and then fail to load."""
    needed = (key for key, piece in linked.pieces.items() if piece.unit < 0 and key == name_of(key))
    new = {key for key in needed if not _offers(imports, key)}
    return new and new | {key for key, piece in linked.pieces.items() if not new.isdisjoint(piece.refs)}


def _limits(unit: Unit, prepared: Prepared, loops: set[str]) -> Limits:
    absorbed, absorbers = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    refused = set()
    for call, is_inlined in prepared.first.calls:
        if is_inlined:
            absorbed[call.caller].add(call.callee)
            absorbers[call.callee].add(call.caller)
        else:
            refused.add(call.callee)
    if not prepared.first.calls:  # ThinLTO shows no decisions, so any call may have been inlined
        for name, function in prepared.functions.items():
            absorbed[name] |= function.calls
            for callee in function.calls:
                absorbers[callee].add(name)
    functions = prepared.functions
    placed = {name for name, function in functions.items() if function.section}
    fragile = reachable(
        (name for name, function in functions.items() if function.is_fragile), absorbers.__getitem__
    )
    flattened = {name for name in functions if function_key(unit, prepared, name) in loops}
    hot = {name for name, function in functions.items() if not function.for_size}
    rules: Choices = {(CALLEE, name): name not in refused and name not in placed for name in placed | fragile}
    allows_frame_pointer = not any("omit-frame-pointer" in word or "-ffixed-" in word for word in unit.flags)
    allows_frame_pointer &= not any(f.uses_frame_register or f.has_frame_pointer for f in functions.values())
    return Limits(
        reachable(placed | flattened, absorbed.__getitem__) | hot,
        placed | fragile | prepared.dispatchers | {UNNAMED},
        placed | hot,
        rules,
        allows_frame_pointer,
    )


def _moved(pieces: Pieces, plain: Pieces) -> set[str]:
    """Functions in named sections that came or went, or that now call something else."""

    def callees(of: Pieces, key: str) -> set[str]:
        refs = of.by_key[key].refs
        return {ref for ref in refs if name_of(ref) and (ref not in of.by_key or of.by_key[ref].code)}

    faults = pieces.placed ^ plain.placed
    for key in pieces.placed & plain.placed:
        if differing := callees(pieces, key) ^ callees(plain, key):
            faults |= {key, *differing}
    return faults


def stack_depths(pieces: Mapping[str, Piece]) -> dict[str, int]:
    """The deepest chain of frames from each function, going once round any cycle."""
    graph = {key: piece.refs for key, piece in pieces.items() if piece.code or not piece.size}  # or an alias
    depths: dict[str, int] = {}
    for group in components(graph):
        below = max((depths.get(ref, 0) for key in group for ref in graph[key]), default=0)
        depths.update(dict.fromkeys(group, below + sum(pieces[key].frame for key in group)))
    return depths
