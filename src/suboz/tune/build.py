"""Running the user's own commands: the build, recorded, and the check."""

import os
import shlex
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from suboz.tune.record import CANDIDATE, OLD_PLAN
from suboz.tune.supervised import run_supervised


def run_build(
    command: Sequence[str],
    folder: Path,
    plan: bytes | None = None,
    old_plan: bytes | None = None,
    has_policy: bool = True,
) -> int:
    """Run the build, noting its commands in the new `folder`: plainly, or else as a user's build with `plan`.

    A plain build with an `old_plan` also keeps the objects which that plan and the shipped policy give.
    """
    folder.mkdir()
    for name, text in ((CANDIDATE, plan), (OLD_PLAN, old_plan)):
        if text is not None:
            (folder / name).write_bytes(text)
    environment = dict(os.environ)
    if environment.pop("SUBOZ_POLICY", None) in ("", "none") or not has_policy:
        environment["SUBOZ_POLICY"] = "none"
    launcher_folder = sysconfig.get_path("scripts")
    environment["PATH"] = os.pathsep.join([*os.get_exec_path(), launcher_folder])
    # A cache in front of the launcher must not hide compiles from it, nor serve these objects later.
    environment |= {"SUBOZ_RECORD": str(folder), "CCACHE_RECACHE": "1", "CCACHE_NAMESPACE": "suboz-tune"}
    return run_supervised(command, environment)


def passes_check(check: str) -> bool:
    return run_supervised(["/bin/sh", "-c", check]) == 0


def shown(command: Sequence[str]) -> str:
    return f"`{shlex.join(command)}`"
