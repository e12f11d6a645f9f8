"""Whether another machine has the same suboz and the same compilers as this one."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from suboz.compiler.probe import probe
from suboz.compiler.toolchain import bundled_clang, cxx_driver, installed_clangs
from suboz.errors import SubozError
from suboz.workers.parcel import digest_of


class Build(NamedTuple):
    """One build of a compiler. Its path and its file's date differ between machines; these do not."""

    version: str
    target: str
    options: str

    def __str__(self) -> str:
        return f"{self.version} for {self.target or 'an unknown target'} (options {self.options[:6]})"


def build_of(compiler: str) -> Build:
    found = probe([compiler])
    return Build(found.version, found.target, digest_of(" ".join(sorted(found.options)).encode()))


def find_same(compiler: str, wanted: Build) -> str:
    """This machine's copy of what another calls `compiler`."""
    seen = {}
    for candidate in _candidates(compiler):
        with suppress(SubozError):
            seen[candidate] = build_of(candidate)
            if seen[candidate] == wanted:
                return candidate
    others = " and ".join(sorted(set(map(str, seen.values())))) or "no clang"
    raise SubozError(
        f"it has {others}, not {wanted}",
        fix="put the same compiler on its PATH, or name it there in SUBOZ_CLANG",
    )


def _candidates(compiler: str) -> Iterator[str]:
    name = os.path.basename(compiler)

    def driver(clang: str) -> str:
        return cxx_driver(clang) if "++" in name and "++" not in os.path.basename(clang) else clang

    if chosen := os.environ.get("SUBOZ_CLANG"):
        yield driver(chosen)
        return
    yield from (name, compiler)
    yield from map(driver, installed_clangs())
    if bundled := bundled_clang():
        yield driver(bundled)


@cache
def source_digest() -> str:
    """Tasks travel as the names of functions, and two checkouts can share a version number."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest_of(b"\0".join(path.read_bytes() for path in sources))
