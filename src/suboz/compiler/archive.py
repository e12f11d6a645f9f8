"""Static libraries in the GNU format, thin ones included."""

import os
import struct

from suboz.compiler.binary import is_binary, parse_binary
from suboz.compiler.elf import STB_LOCAL

_REGULAR, _THIN = b"!<arch>\n", b"!<thin>\n"
_HEADER_BYTES = 60

Member = tuple[bytes, bytes]  # name and contents


def is_archive(data: bytes) -> bool:
    return data[:8] in (_REGULAR, _THIN)


def read_members(data: bytes, folder: str) -> list[Member]:
    """Raises ValueError for a damaged archive. A thin one names files relative to `folder`."""
    members, long_names, position = [], b"", len(_REGULAR)
    while position < len(data):
        header, position = data[position : position + _HEADER_BYTES], position + _HEADER_BYTES
        name, size = header[:16].rstrip(), int(header[48:58])
        if size < 0:
            raise ValueError("a member has a negative size")
        is_table = name in (b"/", b"//", b"/SYM64/")
        contents = b""
        if is_table or data[:8] == _REGULAR:
            contents, position = data[position : position + size], position + size + size % 2
            if len(contents) < size:
                raise ValueError("a member is cut off")
        if name == b"//":
            long_names = contents
        if is_table:
            continue
        if name.startswith(b"/"):
            start = int(name[1:].rstrip(b" /"))
            name = long_names[start : long_names.index(b"\n", start)]
        name = name.removesuffix(b"/")
        if data[:8] == _THIN:
            with open(os.path.join(folder, os.fsdecode(name)), "rb") as file:
                contents = file.read()
        members.append((os.path.basename(name), contents))
    return members


def write_archive(members: list[Member]) -> bytes:
    """A regular archive, with the index of symbols that GNU ld insists on."""
    long_names, bodies, defined = bytearray(), [], []
    for name, contents in members:
        bodies.append(_member(b"/%d" % len(long_names), contents))
        long_names += name + b"/\n"
        symbols = parse_binary(contents).symbols() if is_binary(contents) else []
        defined.append([os.fsencode(s.name) for s in symbols if s.section and s.binding != STB_LOCAL])
    names = b"".join([name + b"\0" for group in defined for name in group])
    count = sum(map(len, defined))
    name_table = _member(b"//", bytes(long_names))
    position = len(_REGULAR) + len(_member(b"/", bytes(4 + 4 * count) + names)) + len(name_table)
    offsets = []
    for body, group in zip(bodies, defined, strict=True):
        offsets += [position] * len(group)
        position += len(body)
    index = _member(b"/", struct.pack(f">{count + 1}I", count, *offsets) + names)
    return b"".join([_REGULAR, index, name_table, *bodies])


def _member(name: bytes, contents: bytes) -> bytes:
    header = b"%-16b%-12d%-6d%-6d%-8d%-10d`\n" % (name, 0, 0, 0, 644, len(contents))
    return header + contents + b"\n" * (len(contents) % 2)
