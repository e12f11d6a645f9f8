"""Tunes exclude each other by plan, and tidy up after one that was killed."""

import sys

import pytest
from projects import run

from suboz import SubozError
from suboz.tune.store import PlanStore

KILLED_WRITER = """
import os, sys, suboz.files
with suboz.files.atomic_writer(sys.argv[1]):
    os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the whole folder is locked")
def test_only_tunes_of_the_same_plan_refuse_each_other(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (link := tmp_path / "elsewhere/link.plan").symlink_to(tmp_path / "arm.plan")
    with PlanStore(tmp_path / "arm.plan", False), PlanStore(tmp_path / "x86.plan", False):
        for same in (tmp_path / "arm.plan", link, tmp_path / "x86.plan"):
            with pytest.raises(SubozError, match="another `suboz tune`"), PlanStore(same, False):
                pass
    with PlanStore(link, False):
        assert [path.name for path in tmp_path.iterdir()] == ["elsewhere"]


def test_a_tune_removes_the_half_written_files_of_its_own_plan_only(tmp_path):
    run([sys.executable, "-c", KILLED_WRITER, "other.plan"], tmp_path)
    others = list(tmp_path.iterdir())
    for name in ("suboz.plan", "suboz.plan.unchecked"):
        run([sys.executable, "-c", KILLED_WRITER, name], tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    with PlanStore(tmp_path / "suboz.plan", False):
        assert list(tmp_path.iterdir()) == others
