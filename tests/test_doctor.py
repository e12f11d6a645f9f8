import sys

from suboz.cli.main import main
from suboz.compiler.probe import probe
from suboz.compiler.toolchain import bundled_clang, installed_clangs


def test_it_reports_what_a_compiler_supports(each_clang, capsys):
    assert main(["doctor", each_clang]) == 0
    title, *lines = capsys.readouterr().out.splitlines()
    rows = {line[:22].strip(): line[22:] for line in lines}
    assert title == f"{each_clang}: {probe([each_clang]).version}"
    assert (rows["tuning"], rows["evict advisor"]) == ("yes", "yes, 21 features")
    misplaced = "written over callee_basic_block_count; suboz corrects that"
    assert rows["default decision"] == (misplaced if "version 19." in title else "right")


def test_it_lists_every_compiler_found_and_the_one_it_picks(clang, capsys):
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    titles = [line.partition(": ")[0] for line in output.splitlines()]
    assert {*installed_clangs(), bundled_clang()} - {None} <= set(titles)
    assert f"use {clang};" in output


def test_a_program_that_is_not_clang_fails_with_advice(capsys):
    assert main(["doctor", sys.executable]) == 1
    assert "it needs clang 17 or later" in capsys.readouterr().out


def test_a_missing_compiler_is_an_error(capsys):
    assert main(["doctor", "no-such-clang"]) == 1
    assert "cannot find the compiler no-such-clang\n  fix:" in capsys.readouterr().err
