"""The search starts from the shipped policy, and a tuned build is what was confirmed, file by file."""

import re
from pathlib import Path

import pytest
from crowded import CROWDED
from projects import BUILD, CXX_FILES, OUTPUT, SIZE_FLAGS, entries_in, run, run_tune, write_project
from searching import lld_flags, state_of
from tuned_samples import edit

from suboz.compiler.command import classify
from suboz.compiler.elf import code_digest, read_elf
from suboz.shipped.options import OPTIONS as SHIPPED_OPTIONS
from suboz.tune.levers import options
from suboz.tune.plan import COMPILE, FULL_LTO, Entry, format_plan, key_of, load_plan
from suboz.tune.table import ALL_OPTIONS, CODE_GENERATOR_OPTIONS, EXPERIMENTAL, PLAIN, USUAL_ALLOCATION

NO_TIME = 0.001
PLAINLY = {"SUBOZ_POLICY": "none"}


@pytest.fixture
def project(shipped_policy, clang, tmp_path):
    return write_project(tmp_path, clang, CXX_FILES)


def reported_size(done):
    assert done.returncode == 0, done.stderr
    return int(re.search(r"-> ([\d,]+) bytes", done.stdout)[1].replace(",", ""))


def test_the_table_names_all_that_others_refer_to():
    texts = {option.text for option in ALL_OPTIONS.values()}
    assert all(texts.issuperset(shipped) for shipped in SHIPPED_OPTIONS.values())
    assert ALL_OPTIONS.keys() >= set(CODE_GENERATOR_OPTIONS)


def test_with_no_time_the_result_is_the_better_of_the_policy_and_clang(project):
    project.build_plainly()
    plain = project.size()
    project.build()
    shipped = project.size()
    done = run_tune(project.folder, budget=NO_TIME)
    assert done.returncode == 0 and project.size() == min(plain, shipped) and plain != shipped
    assert project.plan.exists() == (plain < shipped)


def test_a_tune_beats_the_policy_and_a_second_with_no_time_keeps_the_plan(project):
    project.build()
    shipped = project.size()
    size = reported_size(project.tune())
    assert project.build().stderr == "" and project.output() == OUTPUT
    assert project.size() == size < shipped
    old = project.plan.read_bytes()
    assert reported_size(run_tune(project.folder, budget=NO_TIME)) == size
    assert project.plan.read_bytes() == old
    edit(project.folder / "north.cpp", "emit(total);", "emit(total); emit(value);")
    size = reported_size(run_tune(project.folder, budget=NO_TIME))
    assert project.build().stderr == "" and project.size() == size


def test_files_that_the_policy_makes_larger_get_entries_that_keep_them_plain(project, tmp_path_factory):
    # This compiler pads whatever the policy compiles.
    wrapper = tmp_path_factory.mktemp("compiler") / Path(project.compiler).name
    padded = '*print-before*forceattrs*) ;; *-enable-pre=false*) set -- -fpatchable-function-entry=99 "$@";;'
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in {padded} esac\nexec {project.compiler} "$@"\n')
    wrapper.chmod(0o755)
    edit(project.folder / "build.sh", project.compiler, str(wrapper))
    project.build_plainly()
    plain = project.objects()
    assert run_tune(project.folder, budget=NO_TIME).returncode == 0
    assert [entry.options for entry in entries_in(project.folder)] == [[PLAIN]] * len(plain)
    assert project.build().stderr == "" and project.objects() == plain


def test_a_failed_check_leaves_clangs_own_code(project):
    project.build_plainly()
    plain = project.objects()
    assert run_tune(project.folder, BUILD, "--check", "false", budget=NO_TIME).returncode == 1
    assert project.objects() == plain and not project.plan.exists()


def test_an_edited_lto_build_keeps_its_code_generator_choices(shipped_policy, clang, tmp_path):
    project = write_project(tmp_path, clang, CROWDED, ("-Oz", "-flto"), ("-flto", *lld_flags(clang)))
    stale = Entry(FULL_LTO, key_of(classify([clang, "main.o", "-flto", *lld_flags(clang), "-o", "program"])))
    stale.code, stale.options = "0", [USUAL_ALLOCATION]
    project.plan.write_bytes(format_plan([stale], "clang"))
    assert "not tuned" in project.build(PLAINLY).stderr
    plain, expected = project.size(), project.output()
    assert "not tuned" in project.build().stderr
    assert project.size() < plain and project.output() == expected


def test_experimental_passes_are_tried_only_on_request(clang, tmp_path):
    write_project(tmp_path, clang, flags=SIZE_FLAGS)
    state, _ = state_of(tmp_path)
    for is_asked in (False, True):
        names = {experiment.name[1] for experiment in options.propose(state.survey([0], is_asked))}
        assert names.isdisjoint(EXPERIMENTAL) != is_asked


def test_experimental_passes_need_a_check_even_to_go_on(clang, tmp_path):
    project = write_project(tmp_path, clang)
    assert "--check" in run_tune(tmp_path, BUILD, "--experimental").stderr and not project.objects()
    project.plan.write_text("suboz plan 1\ncompile 0-0 north.c\n  code 0\n  option experimental-gvn-sink\n")
    assert "--check" in run_tune(tmp_path).stderr and load_plan(str(project.plan)).entries
    assert run_tune(tmp_path, BUILD, "--experimental", "--check", "./program", budget=1).returncode == 0


def test_an_option_that_miscompiles_is_not_replayed_even_if_the_checksum_matches(clang, tmp_path):
    (tmp_path / "a.c").write_text("int next(int x) { return x + 1; }\n")
    argv = [clang, "--target=thumbv7em-none-eabi", "-Oz", "-c", "a.c"]
    run(argv, tmp_path)
    entry = Entry(COMPILE, key_of(classify(argv, str(tmp_path)), str(tmp_path)))
    entry.code = code_digest([read_elf(str(tmp_path / "a.o"))])
    for option, is_refused in (("no-pre", False), ("outline-again", True)):
        entry.options = [option]
        (tmp_path / "suboz.plan").write_bytes(format_plan([entry], "clang"))
        assert ("not tuned" in run(["suboz-cc", *argv], tmp_path).stderr) == is_refused
