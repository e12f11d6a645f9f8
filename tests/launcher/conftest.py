"""One tuned project for all of the launcher's tests, and a fresh copy of it for each."""

import pytest
from projects import inlines_all, tune_until_saved, write_project


@pytest.fixture(scope="session")
def tuned(clang, tmp_path_factory):
    project = write_project(tmp_path_factory.mktemp("tuned"), clang)
    tune_until_saved(project.folder, entries=2, counts=inlines_all)
    return project


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files, which every test must leave empty."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def project(tuned, tmp_path, scratch):
    return tuned.copy(tmp_path / "another folder é")


@pytest.fixture
def north(project):
    """The words, after the compiler, of a compile that the plan has an entry for."""
    return [*project.flags, "-c", "north.c", "-o", "north.o"]
