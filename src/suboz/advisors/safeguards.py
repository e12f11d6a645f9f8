"""Where an inlining policy must not decide, because the program would behave or link differently."""

import re
from collections.abc import Collection, Mapping

from suboz.compiler.elf import STB_GLOBAL, Elf
from suboz.compiler.ir import Function, read_definitions
from suboz.graphs import reachable

# Names in namespace std. The library defines whatever its headers leave to it.
STANDARD_LIBRARY = re.compile(r"_Z(?:T[VTIS]|T[hv][n\d_]+)?(?:N[KRO]*)?S[tabsiod]")
# Assembly can read its frame or define labels, and __builtin_constant_p sees only what was inlined.
_SEES_INLINING = re.compile(r' asm [a-z ]*"[^"]|call i1 @llvm\.is\.constant')


def sensitive_functions(ir_text: str, functions: Mapping[str, Function]) -> set[str]:
    """Those in a named section, those that depend on being inlined, and those that may be defined nowhere,
    as a C99 `inline` may."""
    definitions = read_definitions(ir_text).items()
    return {name for name, text in definitions if sees_inlining(text)} | {
        name
        for name, function in functions.items()
        if function.section
        or function.is_fragile
        or (function.linkage == "available_externally" and not STANDARD_LIBRARY.match(name))
    }


def sees_inlining(definition: str) -> bool:
    return ("asm " in definition or ".is.constant" in definition) and bool(_SEES_INLINING.search(definition))


def with_callees(names: Collection[str], functions: Mapping[str, Function]) -> set[str]:
    """`names` and all that they reach. LLVM decides as it would alone only if those are as it left them."""
    return reachable(names, lambda name: functions.keys() & functions[name].calls)


def new_needs(candidate: Elf, plain: Elf) -> set[str]:
    """Symbols that only `candidate` needs from elsewhere, so that nothing shows that the link has them."""
    return {name for name in _needs(candidate) - _needs(plain) if not STANDARD_LIBRARY.match(name)}


def _needs(elf: Elf) -> set[str]:
    return {symbol.name for symbol in elf.symbols() if symbol.section == 0 and symbol.binding == STB_GLOBAL}
