"""Recording a build. The launcher leaves one note for each command in the folder that SUBOZ_RECORD names.

For a compile that can be tuned it also keeps the object, and the source as unoptimised bitcode, so that
the search parses nothing again and needs none of the user's files. The environment is never recorded.
"""

import json
import os
import time

from suboz.compiler.banner import locate
from suboz.compiler.binary import is_binary, parse_binary
from suboz.compiler.command import KEEP_USE_ORDER, NO_OPTIMISER, SIZE_LEVELS, Command, Compile, Declined
from suboz.compiler.process import Guard
from suboz.tune.plan import key_of

CANDIDATE = "candidate.plan"  # if the folder has one, the build replays it and keeps no bitcode
OLD_PLAN = "old.plan"  # if it has one, compiles also keep what this plan and the shipped policy give
NOT_CLANG = "its compiler is not clang 17 or later"
NOT_ELF = "its object is not ELF or WebAssembly"
_FRONT_END_ONLY = ["-emit-llvm", "-w", *NO_OPTIMISER, *KEEP_USE_ORDER]


def record(folder: str, command: Command | Declined, is_tuned: bool) -> None:
    """Note a command that has succeeded, or a declined one that is about to run."""
    base = os.path.join(folder, f"{time.time_ns():020}-{os.getpid()}")
    note: dict[str, object] = {"cwd": os.getcwd(), "tuned": is_tuned}
    if isinstance(command, Declined):
        note["declined"] = command.reason
    else:
        note |= {"argv": [*map(_located, command.compiler), *command.words], "key": key_of(command)}
    is_searched = not os.path.exists(os.path.join(folder, CANDIDATE))
    if is_searched and isinstance(command, Compile) and command.level in SIZE_LEVELS and not command.lto:
        note |= _keep_files(command, base)
    with open(f"{base}.part", "w") as file:
        json.dump(note, file)
    os.rename(f"{base}.part", f"{base}.json")


def _located(program: str) -> str:
    """The build's PATH may not be the tuner's."""
    return locate(program) or program


def _keep_files(command: Compile, base: str) -> dict[str, object]:
    with open(command.output, "rb") as file:
        data = file.read()
    if not is_binary(data):
        return {"declined": NOT_ELF}
    binary = parse_binary(data)
    if any(
        section.name == ".comment" and b"GCC: " in binary.contents(section) for section in binary.sections
    ):
        return {"declined": NOT_CLANG}
    with Guard(parent=os.path.dirname(base)) as guard:
        if guard.wait(guard.spawn(command.private_argv(f"{base}.bc", _FRONT_END_ONLY))):
            return {"declined": "its compiler cannot turn it into LLVM bitcode"}
    with open(f"{base}.o", "wb") as file:
        file.write(data)
    if not os.path.exists(old_plan := os.path.join(os.path.dirname(base), OLD_PLAN)):
        return {}
    from suboz.tune.alternatives import keep_alternatives  # slow to import, and most recordings do without

    return keep_alternatives(command, key_of(command), base, old_plan)
