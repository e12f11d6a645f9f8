"""The optimisation remarks that clang saves as YAML.

LLVM writes one key on each line, and one inliner remark has forty. Reading those lines directly is exact
for its output, and far faster than a general YAML parser.
"""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

_FIELD = re.compile(rb"^(Name|Function|  - \w+): +(.*)$", re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x[0-9A-F]{2}|u[0-9A-F]{4}|U[0-9A-F]{8}|[\\\"abtnvfr])")

# Whatever the user's own flags, these make each printed remark one plain line.
ONE_LINE_REMARKS = ("-fno-caret-diagnostics", "-fno-color-diagnostics", "-fmessage-length=0")


class Remark(NamedTuple):
    name: str
    function: str  # as in IR
    arguments: dict[str, str]  # in order; a repeated key keeps its last value


def remark_flags(passes: str, path: str) -> list[str]:
    """Flags that save the remarks of the passes whose names match the regular expression `passes`."""
    return [
        "-fsave-optimization-record=yaml",
        f"-foptimization-record-passes={passes}",
        f"-foptimization-record-file={path}",
    ]


def read_remarks(path: str) -> Iterator[Remark]:
    with open(path, "rb") as file:
        lines: list[bytes] = []
        for line in file:
            if line != b"...\n":
                lines.append(line)
                continue
            fields = {key.decode(): _scalar(value) for key, value in _FIELD.findall(b"".join(lines))}
            name, function = fields.pop("Name"), fields.pop("Function")
            yield Remark(name, function, {key.removeprefix("  - "): value for key, value in fields.items()})
            lines.clear()


def _scalar(raw: bytes) -> str:
    text = raw.decode(errors="surrogateescape")
    if text.startswith("'"):
        return text[1:-1].replace("''", "'")
    if text.startswith('"'):
        return _ESCAPE.sub(lambda escape: codecs.decode(escape[0], "unicode_escape"), text[1:-1])
    return text
