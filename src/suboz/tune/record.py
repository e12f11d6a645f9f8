"""Recording a build. The launcher leaves one note for each command in the folder that SUBOZ_RECORD names.

For a compile that can be tuned it also keeps the object, and the source as unoptimised bitcode, so that
the search parses nothing again and needs none of the user's files. The environment is never recorded.
"""

import json
import os
import sys
import time
from collections.abc import Callable

from suboz.compiler.command import KEEP_USE_ORDER, NO_OPTIMISER, SIZE_LEVELS, Command, Compile, Declined
from suboz.compiler.process import Guard, cannot_run
from suboz.errors import SubozError
from suboz.tune.plan import key_of

CANDIDATE = "candidate.plan"  # if the folder has one, the build replays it and keeps no bitcode
_FRONT_END_ONLY = ["-emit-llvm", "-w", *NO_OPTIMISER, *KEEP_USE_ORDER]


def record(folder: str, argv: list[str], command: Command | Declined, run_tuned: Callable[[], bool]) -> int:
    """Run the command, note it, and return its exit status."""
    os.environ["SUBOZ_PLAN"] = os.path.join(folder, CANDIDATE)
    is_searched = not os.path.exists(os.environ["SUBOZ_PLAN"])
    is_tuned = not is_searched and run_tuned()
    if not is_tuned and (status := _run_plainly(argv)):
        return status
    base = os.path.join(folder, f"{time.time_ns():020}-{os.getpid()}")
    try:
        note: dict[str, object] = {"cwd": os.getcwd(), "tuned": is_tuned}
        if isinstance(command, Declined):
            note["declined"] = command.reason
        else:
            note |= {"argv": [*map(_located, command.compiler), *command.words], "key": key_of(command)}
        if is_searched and isinstance(command, Compile) and command.level in SIZE_LEVELS and not command.lto:
            note |= _keep_files(command, base)
        with open(f"{base}.part", "w") as file:
            json.dump(note, file)
        os.rename(f"{base}.part", f"{base}.json")
    except (OSError, SubozError) as error:
        print(f"suboz-cc: cannot record this command: {error}".partition("\n")[0], file=sys.stderr)
    return 0


def _run_plainly(argv: list[str]) -> int:
    try:
        child = os.posix_spawnp(argv[0], argv, os.environ, setsigdef=(13, 25))  # SIGPIPE, SIGXFSZ
    except OSError as error:
        raise cannot_run(argv[0], error) from error
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status


def _located(program: str) -> str:
    """The build's PATH may not be the tuner's. Links stay unresolved, as clang++ is one."""
    folders = [""] if os.sep in program else os.get_exec_path()
    paths = (os.path.abspath(os.path.join(folder, program)) for folder in folders)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), program)


def _keep_files(command: Compile, base: str) -> dict[str, object]:
    with open(command.output, "rb") as file:
        data = file.read()
    if not data.startswith(b"\x7fELF"):
        return {"declined": "its object is not ELF"}
    with Guard(parent=os.path.dirname(base)) as guard:
        if guard.wait(guard.spawn(command.private_argv(f"{base}.bc", _FRONT_END_ONLY))):
            return {"declined": "its compiler is not clang 17 or later"}
    with open(f"{base}.o", "wb") as file:
        file.write(data)
    return {}
