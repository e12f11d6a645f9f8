"""Choices that would cost much run time for their bytes are not offered, or must save more."""

import pytest
from projects import write_project
from searching import state_of

from suboz.tune.experiment import Experiment, Shift
from suboz.tune.image import Linked
from suboz.tune.levers import allocation, settings, skips
from suboz.tune.objects import Piece
from suboz.tune.table import ALLOCATION, FAST_ALLOCATION, FRAME_POINTER
from suboz.tune.unit import SETTING

_CASES = "".join(f"case {n}: x = step(x * {n}) + step({n}) * {n}; break;" for n in range(40))
INTERPRETER = {
    "machine.c": f"""int step(int);
int run(const char *code, int x) {{ while (*code) switch (*code++) {{ {_CASES} }} return x; }}
int once(char code, int x) {{ switch (code) {{ {_CASES} }} return x; }}
""",
    "main.c": """int run(const char *, int), once(char, int);
int step(int x) { return x; }
int main(int count, char **words) { return run(words[0], once(count, 1)); }
""",
}


def test_an_interpreters_loop_gets_no_choice_of_its_own_but_fast_allocation(clang, tmp_path):
    write_project(tmp_path, clang, INTERPRETER)
    survey = state_of(tmp_path)[0].survey([0])
    for lever in (settings.propose, allocation.propose_for_functions):
        assert {key for experiment in lever(survey) for key in experiment.writes} == {"once"}
    assert not any("run" in experiment.writes for experiment in skips.propose_late(survey))
    (attaching,) = allocation.propose_for_units(survey)
    assert attaching.changes[0][SETTING, "run", ALLOCATION] == FAST_ALLOCATION


@pytest.mark.parametrize(
    ("undoes", "code", "charged"), [(False, 104, 0), (False, 115, -22), (True, 96, 0), (True, 85, 22)]
)
def test_a_frame_pointer_that_slows_a_quick_path_must_save_more(undoes, code, charged):
    kind = (settings.UNDO, FRAME_POINTER) if undoes else FRAME_POINTER
    experiment = Experiment(None, kind, {}, frozenset(["f"]), 0, Shift.NONE)
    before, after = (Linked({"f": Piece(0, (), size)}, {}) for size in (100, code))
    settings.charge_for_run_time([experiment], before, after)
    assert experiment.gain == charged
