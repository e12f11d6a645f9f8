"""Corpora of the training projects for each target of the shipped policy, made with `suboz corpus`."""

import json
import shlex
from pathlib import Path

from projects import Project, shell

from suboz.shipped.options import AARCH64, CORTEX_M, X86_64

TRAINING = Path(__file__).with_name("training.toml")
COMMON = "-Oz -DNDEBUG -ffunction-sections -fdata-sections -w"
HOSTED = "-fPIC -fvisibility-inlines-hidden"
NEWLIB = Path("/usr/include/newlib")


def target_flags(target: str) -> list[str]:
    if target != CORTEX_M:
        triple = {X86_64: "x86_64-linux-gnu", AARCH64: "aarch64-linux-gnu"}[target]
        return f"{COMMON} {HOSTED} --target={triple}".split()
    cxx = max(NEWLIB.glob("c++/*"))
    folders = [cxx, cxx / "arm-none-eabi/thumb/v7e-m/nofp"]
    includes = [word for folder in folders for word in ("-cxx-isystem", str(folder))]
    return [*f"{COMMON} --target=thumbv7em-none-eabi -mcpu=cortex-m4 -idirafter {NEWLIB}".split(), *includes]


def make_corpus(project: Project, flags: list[str], clang: str, folder: Path) -> Path:
    """Does nothing if `folder` has one already."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        commands = [
            {"directory": str(project.tree), "file": file, "arguments": [clang, *project.flags, "-c", file]}
            for file in map(str, project.files)
        ]
        database = folder.with_name(f"{folder.name}.json")
        database.write_text(json.dumps(commands))
        naming = ["-o", str(folder), "--project", project.name, f"--flags={shlex.join(flags)}"]
        shell(["suboz", "corpus", "make", *naming, str(database)], folder.parent)
    return folder
