"""What a module's IR says about a call that LLVM has refused to inline, beyond LLVM's own features.

Those features cannot tell a function that goes away with its last call from one that must stay, which is
what decides most of inlining's effect on size.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from suboz.advisors.safeguards import STANDARD_LIBRARY, sees_inlining
from suboz.compiler import ir
from suboz.compiler.triple import lacks_system
from suboz.graphs import components, reachable
from suboz.shipped.twins import Twins

FACTS = (
    "callee_is_local",
    "callee_is_inline",
    "callee_is_addressed",
    "callee_is_standard",
    "callee_is_template",
    "callee_is_destructor",
    "callee_name_length",
    "callee_callers",
    "callee_lines",
    "callee_calls",
    "callee_catches",
    "callee_is_recursive",
    "callee_locals",
    "callee_twins",
    "callee_is_for_pointers",
    "caller_is_local",
    "caller_is_inline",
    "caller_is_standard",
    "caller_lines",
    "caller_catches",
    "caller_twins",
    "is_call_in_source",
    "is_cxx",
    "has_unwind_tables",
    "is_x86",
    "is_bare_metal",
)
_FREESTANDING = '"no-builtins"'  # the only trace of -ffreestanding in IR; -fno-builtin leaves it too
_DESTRUCTORS = ("D0Ev", "D1Ev", "D2Ev")


class CallFacts:
    """`ir_text` is the module just before its inliner runs."""

    def __init__(self, ir_text: str) -> None:
        self._text = ir_text
        self._functions, self._definitions = ir.read_functions(ir_text), ir.read_definitions(ir_text)
        self._addressed = ir.read_addresses(ir_text)
        self._callers = defaultdict[str, list[str]](list)
        for name, function in self._functions.items():
            for callee in function.calls:
                self._callers[callee].append(name)
        triple = ir_text.partition('target triple = "')[2][:200].partition('"')[0]
        self._is_bare_metal = lacks_system(triple) or _FREESTANDING in ir_text
        is_cxx = any(name.startswith("_Z") for name in self._functions)
        self._of_module = is_cxx, " uwtable" in ir_text, triple.startswith("x86"), self._is_bare_metal
        self._of_callee: dict[str, tuple[int, ...]] = {}
        self._of_caller: dict[str, tuple[int, ...]] = {}

    def is_open(self, caller: str, callee: str) -> bool:
        """Whether both are defined here for good, so that a policy may be asked."""
        return all(
            name in self._functions and self._functions[name].linkage != "available_externally"
            for name in (caller, callee)
        )

    def copies(self, caller: str, callee: str, users: int) -> int:
        """How many more copies of the callee's body there are once all its calls are inlined. `users` is
        LLVM's count, which has one more for a function that other files can see."""
        if not self.is_open(caller, callee):
            return users
        function = self._functions[callee]
        can_vanish = function.is_local or function.linkage.startswith("linkonce")
        # Functions that the linker folds share one body now, and will not unless their callers fold too.
        sharers = max(self._twins.identical(callee) - self._twins.identical(caller), 0) + 1
        return (users - (not function.is_local)) * sharers - (can_vanish and callee not in self._addressed)

    def callees(self, name: str) -> frozenset[str]:
        return self._functions[name].calls if name in self._functions else frozenset()

    def result_of(self, name: str) -> tuple[bool, bool]:
        """Whether the function returns a value, and whether that is a literal."""
        value = (
            self._definitions.get(name, "").rpartition("\n  ret ")[2].partition("\n")[0].partition(", !")[0]
        )
        return value != "void", "%" not in value

    def values(self, caller: str, callee: str) -> tuple[int, ...]:
        """In the order of FACTS, for a call that `is_open`."""
        if callee not in self._of_callee:
            function, text = self._functions[callee], self._definitions[callee]
            self._of_callee[callee] = (
                function.is_local,
                function.linkage.startswith("linkonce"),
                callee in self._addressed,
                bool(STANDARD_LIBRARY.match(callee)),
                callee.startswith("_Z") and "EE" in callee,
                callee.endswith(_DESTRUCTORS),
                len(callee),
                len(self._callers[callee]),
                ir.instruction_count(text),
                len(function.calls),
                " personality " in text,
                callee in function.calls,
                text.count(" = alloca "),
                self._twins.alike(callee),
                "IP" in callee,  # a template of pointers, whose twins may be in other files
            )
        if caller not in self._of_caller:
            function, text = self._functions[caller], self._definitions[caller]
            self._of_caller[caller] = (
                function.is_local,
                function.linkage.startswith("linkonce"),
                bool(STANDARD_LIBRARY.match(caller)),
                ir.instruction_count(text),
                " personality " in text,
                self._twins.alike(caller),
            )
        is_in_source = callee in self._functions[caller].calls
        return (*self._of_callee[callee], *self._of_caller[caller], is_in_source, *self._of_module)

    def is_safe(self, caller: str, callee: str) -> bool:
        """Whether inlining it leaves the program's behaviour, and its use of the stack, much as they were.

        Questions do not show what a function has absorbed so far, so all that it can reach counts.
        """
        if caller in self._kept_callers or callee in self._reach_delicate:
            return False
        if callee not in self._reach_locals:
            return True
        # A local whose address escapes would stop the caller's tail calls, and turn a loop into recursion.
        last_calls = ir.tail_calls(self._definitions[caller].replace(" call ", " tail call "))
        may_loop = ir.ANY_POINTER in last_calls or self._cycles[caller] in map(self._cycles.get, last_calls)
        return not (self._is_bare_metal or may_loop)

    def _with_callers(self, names: Iterable[str]) -> set[str]:
        return reachable(names, self._callers.__getitem__)

    @cached_property
    def _reach_locals(self) -> set[str]:
        return self._with_callers(name for name, text in self._definitions.items() if " = alloca " in text)

    @cached_property
    def _reach_delicate(self) -> set[str]:
        types = ir.read_bulky_types(self._text)
        bulky = {name for name, text in self._definitions.items() if ir.has_bulky_local(text, types)}
        return self._with_callers(bulky | self._observers)

    @cached_property
    def _cycles(self) -> dict[str, int]:
        """Functions that can call each other have the same number."""
        groups = components({name: function.calls for name, function in self._functions.items()})
        return {name: number for number, group in enumerate(groups) for name in group}

    @cached_property
    def _observers(self) -> set[str]:
        """Functions whose effect depends on where they are inlined. The standard library's never does."""
        return {
            name
            for name, function in self._functions.items()
            if function.section or function.is_fragile or sees_inlining(self._definitions[name])
            if not STANDARD_LIBRARY.match(name)
        }

    @cached_property
    def _kept_callers(self) -> set[str]:
        """These must not grow, or LLVM might stop inlining an observer, or a helper into one."""
        return reachable(self._observers, self.callees).union(
            *(self._callers[name] for name in self._observers)
        )

    @cached_property
    def _twins(self) -> Twins:
        return Twins(self._functions, self._definitions)
