"""A host for one register-allocation channel, light enough for the launcher.

It knows no more of the stream than it must, and imports nothing slow. It answers on a thread of its own, so
the compiler can be run and awaited in any way.
"""

import _thread
import os

from suboz.compiler.channel import channel_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Fields = dict[str, slice]  # where each feature lies in a question
    Answerer = Callable[[bytes], bytes]

_CONTEXT, _OBSERVATION = b'{"context":"', b'{"observation"'


class QuickHost:
    """`answerer_for` takes a function's name and the layout, and returns what answers for that function.

    Start the compiler with `options`, and close this once it has ended or is about to be killed.
    """

    def __init__(self, advisor: str, base: str, answerer_for: "Callable[[str, Fields], Answerer]") -> None:
        self.options = channel_options(advisor, base)
        for end in ("in", "out"):
            os.mkfifo(f"{base}.{end}", 0o600)
        replies = os.open(f"{base}.in", os.O_RDWR)
        questions = os.open(f"{base}.out", os.O_RDONLY | os.O_NONBLOCK)
        # While we hold a writing end, reading waits for the compiler instead of ending at once.
        self._writing_end = os.open(f"{base}.out", os.O_WRONLY)
        os.set_blocking(questions, True)
        _thread.start_new_thread(_serve, (questions, replies, answerer_for))

    def close(self) -> None:
        os.close(self._writing_end)


def _serve(descriptor: int, replies: int, answerer_for: "Callable[[str, Fields], Answerer]") -> None:
    fields: Fields = {}
    size, answer = 0, None
    try:
        with open(descriptor, "rb") as questions:
            while line := questions.readline():
                if line.startswith(_OBSERVATION) and answer:
                    os.write(replies, answer(questions.read(size + 1)))
                elif line.startswith(_CONTEXT):
                    answer = answerer_for(line[len(_CONTEXT) : -3].decode(errors="surrogateescape"), fields)
                else:
                    fields, size = _read_header(line)
    except Exception:  # the compiler was killed in mid-question, or speaks in a way that we do not know
        os.write(replies, bytes(8))  # wakes it, and it dies on writing to the closed channel
    finally:
        os.close(replies)


def _read_header(line: bytes) -> "tuple[Fields, int]":
    fields, offset = {}, 0
    for feature in line.partition(b'"advice"')[0].split(b'"name":"')[1:]:
        size = 8 if b'"int64_t"' in feature else 4
        for length in feature.partition(b"[")[2].partition(b"]")[0].split(b","):
            size *= int(length)
        fields[feature.partition(b'"')[0].decode()] = slice(offset, offset + size)
        offset += size
    if not fields:
        raise ValueError("this is not a header")
    return fields, offset
