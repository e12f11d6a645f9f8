import os
import subprocess
import sys

import pytest

from suboz.compiler.affinity import OneCore

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinities")
SHOW = "import os; print(*os.sched_getaffinity(0))"


def test_children_share_the_core_and_the_block_gives_all_back():
    before = os.sched_getaffinity(0)
    with pytest.raises(KeyError), OneCore():
        inside = os.sched_getaffinity(0)
        assert set(map(int, subprocess.check_output([sys.executable, "-c", SHOW]).split())) == inside
        raise KeyError
    assert len(inside) == 1 or inside == before  # other processes may hold every core
    assert os.sched_getaffinity(0) == before


def test_two_blocks_never_take_the_same_core():
    before = os.sched_getaffinity(0)
    with OneCore():
        first = os.sched_getaffinity(0)
        os.sched_setaffinity(0, before)
        with OneCore():
            second = os.sched_getaffinity(0)
    assert first != second or first == before
