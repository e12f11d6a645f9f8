"""Choices that would cost much run time for their bytes are not offered, or must save more."""

import pytest
from projects import SIZE_FLAGS, run, write_project
from searching import outcome_of, state_of

from suboz.tune.experiment import Experiment, Shift, score
from suboz.tune.image import Linked
from suboz.tune.levers import allocation, inlining, options, settings, skips
from suboz.tune.objects import Piece
from suboz.tune.speed import most_called, read_flows
from suboz.tune.table import ALLOCATION, FAST_ALLOCATION, FRAME_POINTER, SETTINGS
from suboz.tune.unit import OPTION, SETTING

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


@pytest.mark.parametrize(("shrunk", "gain"), [("run", -100), ("once", 100)])
def test_what_an_option_saves_in_an_interpreters_loop_counts_against_it(clang, tmp_path, shrunk, gain):
    write_project(tmp_path, clang, INTERPRETER)
    state = state_of(tmp_path)[0]
    before, piece = state.linked, state.linked.pieces[shrunk]
    after = Linked(before.pieces | {shrunk: piece._replace(code=piece.code - 100)}, {})
    changes = {0: {(OPTION, "-enable-pre"): "no-pre"}}
    experiment = Experiment(None, None, changes, frozenset(["run", "once"]), 0, Shift.USUALLY, gain=100)
    options.charge_for_run_time([experiment], before, after, state.dispatchers)
    assert (experiment.gain, experiment.saved) == (gain, 100)


def flow_of(clang, folder, body):
    head = "int test(void), once(void), seldom(void), inner(void), outer(void); _Noreturn void fail(void);"
    (folder / "a.c").write_text(f"{head} void f(void) {{ {body} }}")
    return read_flows(run([clang, "-Oz", "-S", "-emit-llvm", "-o", "-", "a.c"], folder).stdout)["f"]


def test_calls_count_for_more_in_loops_and_less_behind_branches(clang, tmp_path):
    body = """if (test()) fail(); once(); if (test()) seldom();
    do { outer(); do inner(); while (test()); } while (test());"""
    flow = flow_of(clang, tmp_path, body)
    rates = {name: flow.calls[name] for name in ("fail", "seldom", "once", "outer", "inner")}
    assert rates == {"fail": 0, "seldom": 0.5, "once": 1, "outer": 8, "inner": 64}
    assert not flow.dispatches


def test_the_most_called_are_found_through_their_callers_and_fit_a_share_of_the_code():
    calls = {"main": {"loop": 1, "setup": 1}, "loop": {"step": 64, "puts": 8}, "step": {"leaf": 1, "huge": 1}}
    calls |= {name: {} for name in ("setup", "leaf", "huge")}
    assert most_called(calls, dict.fromkeys(calls, 20) | {"huge": 900}) == {"step", "leaf"}


_STORES = "".join(f"out[{n * 7}] = note(out[{n}] + {n});" for n in range(60))
LOOPING = {
    "a.c": f"""int note(int);
static int helper(int x) {{ return note(x) + note(x + 1) * note(x + 2); }}
__attribute__((noinline)) int busy(int x) {{ return helper(x) + note(x) * x; }}
void idle(int *out) {{ *out = helper(*out); {_STORES} }}
int sum(int n) {{ int all = 0; while (n--) for (int i = n; i; --i) all += busy(i); return all; }}
""",
    "main.c": """int sum(int), out[500]; void idle(int *);
int note(int x) { return x; }
int main(int count, char **words) { idle(out); return sum(count); }
""",
}


def test_a_function_that_is_called_in_loops_keeps_its_code(clang, tmp_path):
    write_project(tmp_path, clang, LOOPING)
    survey = state_of(tmp_path)[0].survey([0])
    levers = (settings.propose, inlining.propose, allocation.propose_for_functions, skips.propose_late)
    changed = {key for lever in levers for experiment in lever(survey) for key in experiment.writes}
    assert "idle" in changed
    assert "busy" not in changed
    (site,) = inlining.propose(survey)  # the helper's other call
    assert "idle" in site.writes


def test_it_loses_the_frame_pointer_that_the_search_starts_with(clang, tmp_path):
    write_project(tmp_path, clang, LOOPING)
    state = state_of(tmp_path)[0]
    choices = {name: (SETTING, name, SETTINGS[FRAME_POINTER].group) for name in ("busy", "idle")}
    state.accept(outcome_of(state, dict.fromkeys(choices.values(), FRAME_POINTER)))
    (undoing,) = [e for e in settings.propose(state.survey([0])) if "busy" in e.writes]
    assert undoing.changes == {0: {choices["busy"]: None}}
    outcome = outcome_of(state, undoing.changes[0])
    score([undoing], state.linked, outcome.linked, set())
    settings.charge_for_run_time([undoing], state.linked, outcome.linked)
    assert undoing.gain > 0
    assert undoing.saved == state.linked.weights["busy"] - outcome.linked.weights["busy"]


def test_firmware_holds_back_no_function_for_how_often_it_is_called(clang, tmp_path):
    write_project(tmp_path, clang, LOOPING, flags=(*SIZE_FLAGS, "-ffreestanding"))
    assert any("busy" in e.writes for e in inlining.propose(state_of(tmp_path)[0].survey([0])))


@pytest.mark.parametrize(
    ("undoes", "code", "charged"), [(False, 104, 0), (False, 115, -22), (True, 96, 0), (True, 85, 22)]
)
def test_a_frame_pointer_that_slows_a_quick_path_must_save_more(undoes, code, charged):
    kind = (settings.UNDO, FRAME_POINTER) if undoes else FRAME_POINTER
    experiment = Experiment(None, kind, {}, frozenset(["f"]), 0, Shift.NONE)
    before, after = (Linked({"f": Piece(0, (), size)}, {}) for size in (100, code))
    settings.charge_for_run_time([experiment], before, after)
    assert experiment.gain == charged
