"""Response files: the @FILE words that stand for the words in FILE."""

import os
import stat

MAX_DEPTH = 32
MAX_BYTES = 64 << 20
DESCRIPTOR_PATHS = ("/dev/fd/", "/dev/std", "/proc/self/")  # each process has its own
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def expand_responses(words: list[str], cwd: str, depth: int = 0) -> list[str] | None:
    """Replace each @file by its words. None if one is a stream, unreadable, not text or past a limit."""
    expanded = []
    for word in words:
        if not word.startswith("@"):
            expanded.append(word)
            continue
        data = _read(os.path.join(cwd, word[1:])) if depth < MAX_DEPTH else None
        if data is None or 0 in data:
            return None
        text = os.fsdecode(data.removeprefix(_BYTE_ORDER_MARK))
        inner = expand_responses(split_response(text), cwd, depth + 1)
        if inner is None:
            return None
        expanded += inner
    return expanded


def _read(path: str) -> bytes | None:
    try:
        status = os.stat(path)
        if (
            not stat.S_ISREG(status.st_mode)
            or status.st_size > MAX_BYTES
            or path.startswith(DESCRIPTOR_PATHS)
        ):
            return None
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def split_response(text: str) -> list[str]:
    """Split as clang does. Unlike in a shell, a backslash also escapes inside single quotes."""
    if not any(mark in text for mark in "\\'\""):
        return [word for word in text.translate({9: " ", 10: " ", 13: " "}).split(" ") if word]
    words, word, quote = [], "", ""
    characters = iter(text)
    for character in characters:
        if character == "\\":
            word += next(characters, "\\")
        elif quote:
            quote, word = ("", word) if character == quote else (quote, word + character)
        elif character in "'\"":
            quote = character
        elif character in " \t\r\n":
            words.append(word)
            word = ""
        else:
            word += character
    return [word for word in (*words, word) if word]


def join_response(words: list[str]) -> bytes:
    quoted = ('"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"' for word in words)
    return os.fsencode("\n".join(quoted))
