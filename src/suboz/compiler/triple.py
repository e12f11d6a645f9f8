"""What a target triple says about where a program runs."""

_NO_SYSTEM = ("none", "unknown", "pc", "elf", "eabi", "eabihf", "arm")


def lacks_system(triple: str, flags: "tuple[str, ...] | list[str]" = ()) -> bool:
    """Bare metal. WebAssembly counts too: its stack is small, and can overflow into data unnoticed."""
    has_system = any(part not in _NO_SYSTEM for part in triple.split("-")[1:])
    return not has_system or triple.startswith("wasm") or "-ffreestanding" in flags
