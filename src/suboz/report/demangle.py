"""C++ names, through the demangler in the machine's C++ runtime."""

import ctypes
import functools
import os
from collections.abc import Callable

_RUNTIMES = ("libstdc++.so.6", "libc++abi.so.1", "libc++abi.dylib")


@functools.cache
def _demangler() -> Callable[..., int | None] | None:
    for name in _RUNTIMES:
        try:
            function = ctypes.CDLL(name)["__cxa_demangle"]
        except (OSError, AttributeError):
            continue
        function.restype = ctypes.c_void_p
        return function
    return None


def demangle(symbol: str) -> str:
    """The symbol itself if it is not a C++ name, or if the machine has no C++ runtime."""
    demangler = _demangler() if symbol.startswith("_Z") else None
    address = demangler(os.fsencode(symbol), None, None, None) if demangler else None
    if not address:
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text
