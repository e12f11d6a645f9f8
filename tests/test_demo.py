import re

from projects import run


def test_the_demo_shows_a_saving_and_runs_the_program(each_clang, tmp_path):
    for budget in (4, 30):  # a busy machine may need the longer one
        done = run(
            ["suboz", "demo", "--budget", str(budget)], tmp_path, {"SUBOZ_CLANG": each_clang}, check=False
        )
        if saving := re.search(r"([\d.]+)% smaller", done.stdout):
            break
    assert done.returncode == 0, done.stderr
    assert float(saving[1]) > 1
    assert "free    1574" in done.stdout
    assert "loop    has a circular reference" in done.stdout
    assert not list(tmp_path.iterdir())


def test_the_demo_keeps_out_of_a_folder_that_exists(tmp_path):
    done = run(["suboz", "demo", "--keep", "."], tmp_path, check=False)
    assert done.returncode == 1
    assert "name a new folder" in done.stderr
    assert not list(tmp_path.iterdir())
