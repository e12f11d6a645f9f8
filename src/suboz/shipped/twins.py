"""Guessing from IR which functions the linker will fold. Inlining one of those removes no bytes."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from suboz.compiler.ir import Function, instruction_count
from suboz.graphs import components

# What differs between two instances of a template whose machine code is the same.
_NAMES = re.compile(r'    #dbg_.*\n|[@%]"[^"]*"|[@%][-\w$.]+|,? ![\w.]+|#\d+|dereferenceable\w*\(\d+\)')


class Twins:
    def __init__(self, functions: Mapping[str, Function], definitions: Mapping[str, str]) -> None:
        self._definitions = definitions
        self._outline: dict[str, int] = {}
        self._members = defaultdict[int, list[str]](list)
        self._identical: dict[str, int] = {}
        numbers: dict[object, int] = {}
        for group in components({name: function.calls for name, function in functions.items()}):
            own = set(group)
            for name in group:
                callees = frozenset(self._outline.get(each, each) for each in functions[name].calls - own)
                outline = numbers.setdefault((instruction_count(definitions[name]), callees), len(numbers))
                self._outline[name] = outline
                self._members[outline].append(name)

    def alike(self, name: str) -> int:
        """How many other functions are as long, and call functions that are alike."""
        return len(self._members[self._outline[name]]) - 1

    def identical(self, name: str) -> int:
        """How many of those have the same instructions."""
        if not self.alike(name):
            return 0
        if name not in self._identical:
            members = self._members[self._outline[name]]
            bodies = [_NAMES.sub("", self._definitions[each].partition("\n")[2]) for each in members]
            counts = Counter(bodies)
            self._identical |= {each: counts[body] - 1 for each, body in zip(members, bodies, strict=True)}
        return self._identical[name]
