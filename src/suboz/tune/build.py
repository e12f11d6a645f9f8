"""Running the user's own commands: the build, recorded, and the check."""

import os
import shlex
import subprocess
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from suboz.compiler.process import cannot_run
from suboz.tune.record import CANDIDATE


def run_build(command: Sequence[str], folder: Path, plan: bytes | None = None) -> int:
    """Run the build, noting its commands in the new `folder`: plainly, or else replaying `plan`."""
    folder.mkdir()
    if plan is not None:
        (folder / CANDIDATE).write_bytes(plan)
    environment = {name: value for name, value in os.environ.items() if name != "SUBOZ_POLICY"}
    environment["PATH"] = os.pathsep.join(
        [*os.get_exec_path(), sysconfig.get_path("scripts")]
    )  # for suboz-cc
    # A cache in front of the launcher would hide compiles from it.
    environment |= {"SUBOZ_RECORD": str(folder), "CCACHE_RECACHE": "1"}
    try:
        return subprocess.call(command, env=environment)
    except OSError as error:
        raise cannot_run(command[0], error) from error


def passes_check(check: str) -> bool:
    return subprocess.call(check, shell=True) == 0


def shown(command: Sequence[str]) -> str:
    return f"`{shlex.join(command)}`"
