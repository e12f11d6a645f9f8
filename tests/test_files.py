"""Atomic writes."""

import os
import stat

import pytest

from suboz import SubozError
from suboz.files import atomic_writer, write_atomically


def test_an_error_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyError), atomic_writer(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyError
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_links_and_permissions_survive(tmp_path):
    target = tmp_path / ("long" * 63)
    write_atomically(target, b"old", mode=0o600)
    (tmp_path / "link").symlink_to(target)
    write_atomically(tmp_path / "link", b"new")
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o600)


@pytest.mark.parametrize("name", ["pipe", "link"])
def test_a_special_file_is_written_and_not_replaced(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(tmp_path / name, b"data")
        assert reader.read() == b"data"
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("name", ["missing/file", "."])
def test_a_path_that_cannot_be_written_is_a_clear_error(tmp_path, name):
    with pytest.raises(SubozError, match="cannot write"):
        write_atomically(tmp_path / name, b"")
