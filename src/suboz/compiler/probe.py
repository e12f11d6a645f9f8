"""What a compiler can do, and which faults it has, found by running it once and cached."""

import json
import os
import re
import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from suboz.compiler.cache import cache_folder
from suboz.compiler.channel import ADVISORS, INCLUDE_DEFAULT, INLINE, PRIORITY
from suboz.compiler.command import llvm_flags
from suboz.compiler.host import Finished, Session, run
from suboz.compiler.process import Guard
from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.logs.stream import Header, StreamParser

DEFAULT_FEATURE = "inlining_default"
_CACHE_VERSION = 2
_TIMEOUT = 60
_SIGKILL = 9

# LLVM inlines `tiny` and not `large`, so the feature that reads (1, 0) holds its decision.
_SOURCE = b"""
void sink(int);
static int tiny(int x) { return x + 1; }
void large(int x) { sink(x); sink(x + 2); sink(x + 3); sink(x + 4); sink(x + 5); }
int caller(int x) { int y = tiny(x); large(y); return x + y; }
"""


class Abilities(NamedTuple):
    version: str  # the first line of --version
    target: str
    headers: dict[str, Header]  # for each advisor that answers: its features and its reply
    default_feature: str  # which inliner feature really receives LLVM's own decision; "" if none
    options: frozenset[str]  # the names that -mllvm accepts, without dashes

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version

    @property
    def can_tune(self) -> bool:
        return INLINE in self.headers and bool(self.default_feature)

    def require(self, advisor: str, compiler: str) -> Header:
        if advisor not in self.headers:
            raise SubozError(
                f"{compiler} ({self.version}) has no interactive {advisor} advisor",
                fix="use clang 17 or later; `suboz doctor` lists the ones on this machine",
            )
        return self.headers[advisor]


def probe(compiler: Sequence[str]) -> Abilities:
    """`compiler` is the words that start a compile, such as ["clang-22"]."""
    found = shutil.which(compiler[-1])
    if found is None:
        raise SubozError(f"cannot find the compiler {compiler[-1]}", fix="install it, or give its full path")
    status = os.stat(found)
    identity = [_CACHE_VERSION, found, os.path.realpath(found), status.st_size, status.st_mtime_ns]
    path = cache_folder() / f"probe-{zlib.crc32(json.dumps(identity).encode()):08x}.json"
    with suppress(OSError):
        seal, _, stored = path.read_bytes().partition(b"\n")
        if seal == _seal(identity, stored):
            return _from_json(json.loads(stored))
    abilities = _examine(found)
    with suppress(OSError, SubozError):  # a read-only home only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        stored = json.dumps(_to_json(abilities)).encode()
        write_atomically(path, _seal(identity, stored) + b"\n" + stored)
    return abilities


def _seal(identity: list[object], stored: bytes) -> bytes:
    """A cache file's first line, which ties the rest to one compiler and shows any damage."""
    return json.dumps([*identity, zlib.crc32(stored)]).encode()


def _unless_killed(compiler: str, finished: Finished) -> Finished:
    """A run that was killed from outside says nothing of the compiler, and must not reach the cache."""
    if finished.status == -_SIGKILL:
        raise SubozError(f"{compiler} was killed while suboz examined it", fix="free memory and try again")
    return finished


def _printed(compiler: str, *words: str) -> str:
    return _unless_killed(compiler, run([compiler, *words], timeout=_TIMEOUT)).stdout.decode(errors="replace")


def _examine(compiler: str) -> Abilities:
    banner = _printed(compiler, "--version")
    version = banner.partition("\n")[0].strip() or "unknown"
    if "clang" not in version:
        return Abilities(version, "", {}, "", frozenset())
    target = re.search(r"^Target: (\S+)", banner, re.MULTILINE)
    listing = _printed(compiler, "-mllvm", "--help-hidden", "-c", "-xc", os.devnull, "-o", os.devnull)
    options = frozenset(re.findall(r"^  --?([\w-]+)", listing, re.MULTILINE))
    headers = {advisor: header for advisor in ADVISORS if (header := _ask(compiler, advisor, [])[0])}
    default_feature = ""
    if INLINE in headers:
        _, plain = _ask(compiler, INLINE, [])
        _, marked = _ask(compiler, INLINE, llvm_flags(INCLUDE_DEFAULT))
        for name in marked[0] if marked else ():
            values = [question[name] for question in marked]
            if values == [1, 0] and values != [question.get(name) for question in plain]:
                default_feature = name
    return Abilities(version, target[1] if target else "", headers, default_feature, options)


def _ask(compiler: str, advisor: str, extra: list[str]) -> tuple[Header | None, list[dict[str, Any]]]:
    """Compile the sample with one advisor attached; return its header and its questions."""
    with Guard() as guard:
        words = [*extra, "-Oz", "-c", "-xc", guard.write("probe.c", _SOURCE), "-o", os.devnull]
        with Session(
            lambda flags: [compiler, *flags, *words], [advisor], timeout=_TIMEOUT, guard=guard
        ) as session:
            questions = []
            for question in session:
                questions.append(dict(question))
                is_ranking = advisor in (INLINE, PRIORITY)
                session.reply(0 if is_ranking else question["mask"].index(1))
            status = _unless_killed(compiler, session.finish()).status
            return session.headers().get(advisor) if status == 0 else None, questions


def _to_json(abilities: Abilities) -> dict[str, Any]:
    headers = {advisor: header.encode().decode() for advisor, header in abilities.headers.items()}
    return {**abilities._asdict(), "headers": headers, "options": " ".join(sorted(abilities.options))}


def _from_json(stored: dict[str, Any]) -> Abilities:
    headers = {}
    for advisor, line in stored["headers"].items():
        (header,) = StreamParser().feed(line.encode())
        assert isinstance(header, Header)
        headers[advisor] = header
    options = frozenset(stored["options"].split())
    return Abilities(stored["version"], stored["target"], headers, stored["default_feature"], options)
