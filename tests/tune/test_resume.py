"""A second tune goes on from the plan, and never makes it worse."""

import os

import pytest
from projects import BUILD, OUTPUT, entries_in, run_tune
from tuned_samples import edit, tuned_copy, use_faulty_compiler

from suboz.tune.baseline import preparing_order
from suboz.tune.plan import load_plan
from suboz.tune.store import PlanStore

NO_TIME = 0.001


@pytest.fixture
def tuned(tmp_path_factory, clang, tmp_path):
    return tuned_copy(tmp_path_factory, clang, tmp_path / "project")


def tune_again(project, command=BUILD, budget=NO_TIME, env=None):
    """Tunes, and holds the new plan against the old one on the project as it now is."""
    project.build()
    before, output = project.size(), project.output()
    done = run_tune(project.folder, command, budget=budget, env=env)
    assert done.returncode == 0, done.stderr
    assert project.build().stderr == ""
    assert project.size() <= before and project.output() == output
    return done


def lines_of(project, label):
    return [entry.lines() for entry in entries_in(project.folder) if entry.label == label]


def test_a_run_that_finds_nothing_new_leaves_the_file_untouched(tuned):
    old = tuned.plan.read_bytes(), tuned.plan.stat().st_mtime_ns
    tune_again(tuned)
    assert (tuned.plan.read_bytes(), tuned.plan.stat().st_mtime_ns) == old


def test_a_longer_run_goes_on_from_the_plan_and_its_curve(tuned):
    old = load_plan(str(tuned.plan)).curve
    done = tune_again(tuned, budget=2)
    assert f"The old plan gave {old[-1][1]:,} bytes" in done.stdout
    curve = load_plan(str(tuned.plan)).curve
    assert (curve[0], curve[-1][1]) == (old[0], tuned.size())
    assert [size for _, size in curve] == sorted({size for _, size in curve}, reverse=True)


@pytest.mark.parametrize("budget", [NO_TIME, 1.5])
def test_after_an_edit_other_files_keep_their_saving(tuned, budget):
    edit(tuned.folder / "north.cpp", "emit(total);", "emit(total); emit(value);")
    tune_again(tuned, budget=budget)
    assert len(lines_of(tuned, "south.cpp")) == 1 and len(lines_of(tuned, "north.cpp")) <= 1


def test_entries_that_a_header_made_stale_are_replaced_or_dropped(tuned):
    edit(tuned.folder / "shared.h", "OFFSET 3", "OFFSET scale(4)")
    tune_again(tuned)


def test_a_build_of_only_some_files_keeps_the_other_entries(tuned):
    script = (tuned.folder / "build.sh").read_text().splitlines(keepends=True)
    (tuned.folder / "some.sh").write_text("".join(line for line in script if "-c south" not in line))
    south = lines_of(tuned, "south.cpp")
    done = tune_again(tuned, ["sh", "some.sh"], budget=1)
    assert lines_of(tuned, "south.cpp") == south and "did not compile" in done.stdout
    assert load_plan(str(tuned.plan)).curve == []


def test_another_configuration_keeps_its_entries(tuned):
    old = {entry.key for entry in entries_in(tuned.folder)}
    edit(tuned.folder / "build.sh", "-Oz", "-Oz -DOTHER")
    tuned.tune(entries=len(old) + 1)
    assert old < {entry.key for entry in entries_in(tuned.folder)}


def test_a_deleted_file_loses_its_entry_and_a_moved_one_keeps_it(tuned):
    (tuned.folder / "north.cpp").rename(tuned.folder / "moved.cpp")
    edit(tuned.folder / "build.sh", "north.cpp", "moved.cpp")
    tuned.plan.write_text(tuned.plan.read_text() + "\ncompile 0-0 deleted.c\n  code 0\n")
    tune_again(tuned)
    assert {entry.label for entry in entries_in(tuned.folder)} - {"main.cpp"} == {"moved.cpp", "south.cpp"}


def test_a_compiler_that_fails_for_a_while_costs_no_entry(tuned, tmp_path):
    use_faulty_compiler(tuned, tmp_path)
    old = {entry.label for entry in entries_in(tuned.folder)}
    # The first trial works, and the next two, which replay a file's entry, fail.
    fault = "echo >> ../trials; case $(wc -l < ../trials) in 2|3) exit 1;; esac"
    tune_again(tuned, budget=1, env={"FAULT": fault})
    assert {entry.label for entry in entries_in(tuned.folder)} >= old and tuned.output() == OUTPUT


def test_unchecked_progress_counts_only_if_it_is_newer_than_the_plan(tuned):
    unchecked = tuned.folder / "suboz.plan.unchecked"
    unchecked.write_text("suboz plan 1\ncompile 0-0 north.cpp\n  code 0\n")
    for age, expected in ((10, ["0-0"]), (-10, [])):
        os.utime(unchecked, (0, tuned.plan.stat().st_mtime + age))
        with PlanStore(tuned.plan, needs_check=True) as store:
            assert [entry.key for entry in store.pending] == expected
            store.carry_over([], [])
            assert b"0-0" not in store.text([])


def test_new_files_that_fit_the_budget_are_prepared_first():
    sizes, known = [900, 10, 50, 500, 70, 800], [False, False, False, False, True, True]
    assert preparing_order(sizes, known, affordable=100) == [2, 1, 3, 0, 5, 4]


def test_the_curve_stays_short_and_keeps_its_ends(tmp_path):
    with PlanStore(tmp_path / "suboz.plan", needs_check=False) as store:
        curve = store.curve(9000, [(n, 5000 + 3000 // n) for n in range(1, 500)])
    assert len(curve) == 11 and (curve[0], curve[-1]) == ((0, 9000), (499, 5006))
