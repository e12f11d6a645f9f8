"""What ccache must hash beside a command, so that it never serves the object of another plan or policy."""

import os
from zlib import adler32, crc32

import suboz
from suboz.compiler.banner import read_banner
from suboz.compiler.command import Compile
from suboz.shipped.options import target_of
from suboz.tune.plan import find_plan, read_plan

_OLDEST_CLANG = 17
_POLICY_PARTS = ("shipped", "advisors", "compiler")  # its data, and the code that applies it


def digest_of_choices(command: Compile, key: str) -> int:
    """Of all that could shape the object. 0 if we would change nothing, or cannot tell."""
    policy, banner, plan = os.environ.get("SUBOZ_POLICY"), read_banner(command.compiler[-1]), find_plan()
    if policy not in (None, "", "none") or banner.clang_major < _OLDEST_CLANG:
        return 0
    choices = [line.encode() for entry in (read_plan(plan, key) if plan else ()) for line in entry.lines()]
    if policy is None and target_of(command, banner):
        choices += _shipped_files()
    text = b"\n".join(choices)
    return crc32(text) << 32 | adler32(text) if choices else 0


def _shipped_files() -> list[bytes]:
    contents = []
    for folder in (os.path.join(suboz.__path__[0], part) for part in _POLICY_PARTS):
        for name in sorted(os.listdir(folder)):
            if os.path.isfile(path := os.path.join(folder, name)):
                with open(path, "rb") as file:
                    contents.append(file.read())
    return contents


def hashes_plan() -> bool:
    """Whether the user has told ccache to hash the plan."""
    plan, hashed = find_plan(), os.environ.get("CCACHE_EXTRAFILES", "").split(os.pathsep)
    return plan is not None and os.path.realpath(plan) in map(os.path.realpath, filter(None, hashed))
