"""Response files are read as clang reads them, or not at all."""

import os
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from projects import run

from suboz.compiler import response
from suboz.compiler.response import expand_responses, join_response, split_response

WORDS = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))


@settings(deadline=None, database=None)
@given(WORDS)
def test_joined_words_split_again(words):
    assert split_response(os.fsdecode(join_response(words))) == words


@settings(deadline=None, database=None, max_examples=40, derandomize=True)
@given(st.text("ab\\'\" \t\r\n\f#é", max_size=30))
@example("a\\\r\nb 'a\\'b' \"a b\"a")
def test_words_are_split_as_clang_splits_them(clang, tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("response")
    (folder / "words").write_bytes(text.encode())
    # Each word is an input that does not exist, and the driver complains of them in order.
    direct, indirect = (
        run([clang, "-c", *words], folder, check=False).stderr
        for words in (expand_responses(["@words"], str(folder)), ["@words"])
    )
    assert re.search("no such file|no input files", direct)
    assert direct == indirect


@settings(deadline=None, database=None, max_examples=50)
@given(st.binary(max_size=60))
def test_any_bytes_give_words_or_nothing(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("response")
    (folder / "words").write_bytes(data)
    words = expand_responses(["@words"], str(folder))
    assert words is None or all(word and "\0" not in word and word[0] != "@" for word in words)


def test_nested_files_are_found_from_the_working_folder(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/outer").write_bytes(b"\xef\xbb\xbf-c @inner\r\n-g")
    (tmp_path / "inner").write_bytes(b"'caf\xe9 .c'")
    assert expand_responses(["-Oz", "@sub/outer"], str(tmp_path)) == ["-Oz", "-c", "caf\udce9 .c", "-g"]


@pytest.mark.parametrize("name", ["missing", "loop", "pipe", "utf16", "large", "."])
def test_a_file_that_cannot_be_read_safely_is_not_read(tmp_path, monkeypatch, name):
    monkeypatch.setattr(response, "MAX_BYTES", 100)
    (tmp_path / "loop").write_text("@loop @loop")
    (tmp_path / "utf16").write_text("-c a.c", encoding="utf-16")
    (tmp_path / "large").write_text("-g " * 100)
    os.mkfifo(tmp_path / "pipe")
    assert expand_responses([f"@{name}"], str(tmp_path)) is None
