"""The log formats' names, and how to tell them apart."""

import re

from suboz.errors import SubozError

FORMATS = {
    "stream": "JSON lines around raw tensors (LLVM 16 and later)",
    "protobuf": "binary SequenceExample (LLVM 13 to 15)",
    "pbtxt": "SequenceExample in protobuf's text form (LLVM 13 to 15, -tfutils-text-log)",
    "text": "SequenceExample in LLVM 12's text layout",
}

_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*(?:feature_lists|fields)\s*(:?)\s*\{")


def detect_format(start: bytes, source: str) -> str:
    """The format of the log that begins with `start`."""
    if text := _TEXT.match(start):
        return "text" if text[1] else "pbtxt"
    if not start or start.startswith(b"{"):
        return "stream"
    if start[0] in (0x0A, 0x12):
        return "protobuf"
    raise SubozError(
        f"{source} is not a training log: at byte offset 0 it has {start[:16]!r}",
        fix="give a log written by LLVM or suboz, uncompressed, and in UTF-8 if it is text",
    )
