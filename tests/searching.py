"""Driving the search's parts directly, on recorded builds."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from projects import BUILD, run

from suboz.tune.experiment import Experiment, Shift
from suboz.tune.prepare import prepare
from suboz.tune.program import probe_link
from suboz.tune.project import load_project
from suboz.tune.roots import images_of
from suboz.tune.state import State


def lld_flags(clang):
    """Link flags that pick the lld which goes with `clang`. Skips the test if there is none."""
    suffix = Path(clang).name.removeprefix("clang")
    if "toolchain-" in clang or not shutil.which(f"ld.lld{suffix}"):
        pytest.skip("needs an installed clang and lld")
    return ("-fuse-ld=lld",)


def recorded(folder):
    (recording := folder / "recording").mkdir()
    run(BUILD, folder, {"SUBOZ_RECORD": str(recording)})
    return load_project(recording, folder)


def state_of(folder):
    """The search's starting state for the project in `folder`, and the real size of each program."""
    project = recorded(folder)
    prepared = {unit.index: prepare(unit, None, math.inf, math.inf) for unit in project.units}
    objects = {unit.index: Path(unit.plain_object).read_bytes() for unit in project.units}
    probes = {program.output: probe_link(program, objects) for program in project.programs}
    plain = [prepared[unit.index].plain for unit in project.units]
    images, library = images_of(project.programs, probes, project.units, plain)
    state = State(project.units, prepared, [*images, *filter(None, [library])], plain, ThreadPoolExecutor(1))
    return state, project


def outcome_of(state, changes, unit=0):
    """Compile one unit with `changes`, whatever the levers would say of them."""
    experiment = Experiment("forced", "forced", {unit: changes}, frozenset(), 0, Shift.USUALLY)
    (outcome,) = state.compile([[experiment]], math.inf, keep=True)
    return outcome
