"""Commands need no home, and write down nothing of the user's environment."""

import pytest
from projects import BUILD, OUTPUT, files_in, run, tune_until_saved, write_project

from suboz.compiler.toolchain import bundled_clang

SECRET = "hunter2-5f3a"


@pytest.mark.usefixtures("shipped_policy")
def test_a_tune_and_a_corpus_with_no_home_keep_no_secret(clang, tmp_path):
    if clang == bundled_clang():
        pytest.skip("the bundled clang lives in the cache")
    (home := tmp_path / "home").touch()  # not even root can write below a plain file
    environment = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "SUBOZ_CACHE"), str(home)) | {"API_TOKEN": SECRET}
    project = write_project(tmp_path / "project", clang)
    tune_until_saved(project.folder, env=environment)
    assert project.output() == OUTPUT
    run(["suboz", "corpus", "make", "-o", "corpus", "--", *BUILD], project.folder, environment)
    written = files_in(project.folder)
    assert any(name.endswith(".cmd") for name in written)
    assert not [name for name, data in written.items() if SECRET.encode() in data or b"API_TOKEN" in data]
