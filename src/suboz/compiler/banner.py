"""What a compiler's --version says. Unlike a full probe, it is cheap enough to ask on every compile."""

import os
from zlib import crc32

from suboz.compiler.cache import cache_path
from suboz.compiler.process import Guard

_END = b"\0"  # a cache file that was cut short lacks it
_CPU_SECONDS = 20


class Banner:
    def __init__(self, text: str) -> None:
        first_line = text.partition("\n")[0]
        number = first_line.partition("clang version ")[2].partition(".")[0]
        # Apple numbers its releases in its own way.
        self.clang_major = int(number) if number.isdecimal() and "Apple" not in first_line else 0
        self.target = text.partition("\nTarget: ")[2].partition("\n")[0].strip()
        self.has_configuration_file = "\nConfiguration file: " in text


def locate(program: str) -> str | None:
    """Its absolute path, by PATH if need be. Links stay unresolved, as clang++ is one."""
    folders = [""] if os.sep in program else os.environ.get("PATH", os.defpath).split(os.pathsep)
    paths = (os.path.abspath(os.path.join(folder, program)) for folder in folders)
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def read_banner(compiler: str) -> Banner:
    """All of it is empty or zero for a compiler that is missing, or is not clang."""
    found = locate(compiler)
    if found is None:
        return Banner("")
    status = os.stat(found)
    identity = os.fsencode(f"{found} {status.st_ino} {status.st_size} {status.st_mtime_ns}\n")
    path = cache_path(f"banner-{crc32(identity):08x}")
    try:
        with open(path, "rb") as file:
            stored = file.read()
    except OSError:
        stored = b""
    if not (stored.startswith(identity) and stored.endswith(_END)):
        with Guard() as guard:
            if guard.wait(guard.spawn([found, "--version"], cpu_seconds=_CPU_SECONDS)):
                return Banner("")
            stored = identity + guard.read("stdout") + _END
        _keep(path, stored)
    return Banner(stored[len(identity) :].decode(errors="replace"))


def _keep(path: str, stored: bytes) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:  # racing launchers write the same bytes
            file.write(stored)
    except OSError:
        pass  # a read-only home only costs time
