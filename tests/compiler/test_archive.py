"""Static libraries: ours against themselves, against ar, and in real links."""

import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import OUTPUT, run, write_project

from suboz.compiler.archive import is_archive, read_members, write_archive

NAMES = st.text("ab. é-0#", min_size=1, max_size=40).map(str.encode)
MEMBERS = st.lists(st.tuples(NAMES, st.binary(max_size=70).map(b"-".__add__)), max_size=5)
needs_ar = pytest.mark.skipif(not shutil.which("ar"), reason="ar is not installed")


@settings(deadline=None, database=None)
@given(MEMBERS)
def test_written_members_are_read_back(members):
    data = write_archive(members)
    assert is_archive(data)
    assert read_members(data, "") == members


@settings(deadline=None, database=None)
@given(MEMBERS, st.data())
def test_a_cut_archive_gives_whole_members_or_a_value_error(members, data):
    whole = write_archive(members)
    with suppress(ValueError):
        found = read_members(whole[: data.draw(st.integers(8, len(whole)))], "")
        assert found == members[: len(found)]


@settings(deadline=None, database=None)
@given(MEMBERS, st.data())
def test_a_damaged_archive_raises_nothing_but_value_errors(members, data):
    damaged = bytearray(write_archive(members))
    damaged[data.draw(st.integers(8, len(damaged) - 1))] = data.draw(st.sampled_from(b"-/9 \n\0"))
    with suppress(ValueError):
        assert sum(len(contents) for _, contents in read_members(bytes(damaged), "")) < len(damaged)


@needs_ar
@pytest.mark.parametrize("mode", ["rcs", "rcS", "rcsT"], ids=["regular", "no index", "thin"])
def test_the_archives_of_ar_are_read(tmp_path, mode):
    members = {"a.o": b"odd", "a name of more than sixteen é.o": b"even", "fifteen-chars.o": b"x"}
    (tmp_path / "objects").mkdir()
    (tmp_path / "lib").mkdir()
    for name, contents in members.items():
        (tmp_path / "objects" / name).write_bytes(contents)
    run(["ar", mode, "lib/lib.a", *(f"objects/{name}" for name in members)], tmp_path)
    found = read_members((tmp_path / "lib/lib.a").read_bytes(), str(tmp_path / "lib"))
    assert found == [(name.encode(), contents) for name, contents in members.items()]


def test_a_linker_finds_symbols_through_our_index(clang, tmp_path):
    project = write_project(tmp_path, clang)
    project.build_plainly()
    objects = project.objects()
    members = [(b"notes.txt", b"odd"), (b"same.o", objects["north.o"]), (b"same.o", objects["south.o"])]
    (tmp_path / "lib.a").write_bytes(write_archive(members))
    project.program.unlink()
    run([clang, "main.o", "lib.a", "-o", "program"], tmp_path)
    assert project.output() == OUTPUT
