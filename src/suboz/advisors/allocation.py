"""Styles of register allocation for size. Each is an order of live ranges and a rule for eviction.

LLVM weighs a spill by how often it would run. Size depends only on how many instructions use the value, and
on which values get the registers that have short encodings. No style suits all functions, so a plan can name
one for each. Plans rely on these rules, so a released style never changes.
"""

from math import inf, isnan, log2, sqrt
from struct import Struct

from suboz.compiler.affinity import OneCore
from suboz.compiler.channel import EVICT, PRIORITY
from suboz.compiler.process import Guard
from suboz.compiler.quick_host import QuickHost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from suboz.compiler.quick_host import Answerer, Fields

    Order = Callable[[int, float, int], float]  # a range's size, its uses, and how many were asked before

EVICT_NOTHING = 32  # the column of the range that wants a register
STAGE_SPLIT = 2
NOT_DEFERRED = 2**23  # ranges that wait to be split go last; this keeps every sum exact in float32
_SIZE_BIAS = 400  # LLVM's weight is the uses divided by the size plus this
_HEAVIEST = 1e6  # a range that cannot be spilled has an infinite weight
_USES, _DENSITY, _SPEED = "uses", "uses for its size", "LLVM's own spill weight"
_ROWS = ("nr_defs_and_uses", "liverange_size", "nr_urgent", "nr_broken_hints", "use_def_density")
_RANGE, _PRIORITY, _COLUMN = Struct("=qqf"), Struct("=f"), Struct("=q")
# LLVM has room for 32 registers in a class, and overruns it if there are more.
_MORE_REGISTERS = ("apx", "egpr", "=native", "=diamondrapids", "=novalake")


class Style:
    """A range evicts others whose `worth` is less than `margin` times its own."""

    __slots__ = ("margin", "order", "worth")

    def __init__(self, order: "Order", margin: float, worth: str = _USES) -> None:
        self.order, self.margin, self.worth = order, margin, worth


STYLES = {
    "balanced": Style(lambda size, uses, _: uses * sqrt(size), 0.75, _DENSITY),
    "backwards": Style(lambda size, uses, number: number, 1),
    "longest": Style(lambda size, uses, _: size, 0.75, _DENSITY),
    "busiest": Style(lambda size, uses, _: log2(1 + uses) * 2, 0),
    "forwards": Style(lambda size, uses, _: 0, 1),
    "densest": Style(lambda size, uses, _: uses / (size + _SIZE_BIAS) * 1e5, 0),
    "by-uses": Style(lambda size, uses, _: uses * 20, 1),
    "greedy": Style(lambda size, uses, _: size, 1),
    "fast": Style(lambda size, uses, _: size, 1, _SPEED),  # the nearest to LLVM's own
}


def fits_advisors(flags: "tuple[str, ...] | list[str]") -> bool:
    """For x86, Arm, AArch64 and RISC-V: whether these flags leave few enough registers."""
    return not any(word.startswith("-m") and mark in word for word in flags for mark in _MORE_REGISTERS)


class Allocation:
    """Answers both advisors of one compile, which must have the LLVM `options`. With no style, it is idle."""

    def __init__(self, guard: Guard, usual: str, by_function: "Mapping[str, str]") -> None:
        self._guard, self._usual, self._by_function = guard, usual, by_function
        self._core = OneCore()
        self._hosts: list[QuickHost] = []
        self.options: list[str] = []

    def __enter__(self) -> "Allocation":
        if self._usual:
            self._core.__enter__()  # before the threads start, as they inherit it
            try:
                self._start(PRIORITY, ranking)
                self._start(EVICT, evicting)
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        for host in self._hosts:
            host.close()
        if self._usual:
            self._core.__exit__()

    def _start(self, advisor: str, rule: "Callable[[Style, Fields], Answerer]") -> None:
        def answerer_for(function: str, fields: "Fields") -> "Answerer":
            return rule(STYLES[self._by_function.get(function, self._usual)], fields)

        self._hosts.append(host := QuickHost(advisor, self._guard.path(advisor), answerer_for))
        self.options += host.options


def ranking(style: Style, fields: "Fields") -> "Answerer":
    if list(fields) != ["li_size", "stage", "weight"]:
        raise ValueError("the features have changed")
    order, number = style.order, 0

    def answer(question: bytes) -> bytes:
        nonlocal number
        size, stage, weight = _RANGE.unpack_from(question)
        number += 1
        if stage == STAGE_SPLIT:
            return _PRIORITY.pack(min(size, NOT_DEFERRED - 1))
        uses = (weight if 0 <= weight < _HEAVIEST else _HEAVIEST) * (size + _SIZE_BIAS)
        return _PRIORITY.pack(NOT_DEFERRED + int(min(order(size, uses, number), NOT_DEFERRED - 1)))

    return answer


def evicting(style: Style, fields: "Fields") -> "Answerer":
    def answer(question: bytes) -> bytes:
        view = memoryview(question)
        mask, is_hint = (view[fields[name]].cast("q") for name in ("mask", "is_hint"))
        uses, sizes, urgent, broken_hints, weights = (view[fields[row]].cast("f").tolist() for row in _ROWS)
        worths: Sequence[float]
        if style.worth == _DENSITY:
            worths = [count / (size + 0.5) for count, size in zip(uses, sizes, strict=True)]
        else:  # an infinite weight arrives as NaN
            worths = uses if style.worth == _USES else [inf if isnan(w) else w for w in weights]
        must_evict = not mask[EVICT_NOTHING] or isnan(weights[EVICT_NOTHING])
        limit = worths[EVICT_NOTHING] * style.margin
        costs = [
            (urgent[column], broken_hints[column], -is_hint[column], worths[column], column)
            for column in range(EVICT_NOTHING)
            if mask[column] and (must_evict or worths[column] < limit)
        ]
        return _COLUMN.pack(min(costs)[-1] if costs else EVICT_NOTHING)

    return answer
