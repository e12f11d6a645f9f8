"""Finding a clang: the user's own if it can be tuned, or else the one in the `ziglang` wheel."""

import importlib.util
import os
import re
import shlex
import shutil
import zlib
from pathlib import Path

from suboz.compiler.cache import cache_folder
from suboz.compiler.probe import probe
from suboz.errors import SubozError
from suboz.files import write_atomically

# `zig cc` would turn -Oz into -Os, so it only links. `zig clang` is the plain driver, but knows no headers.
_BUNDLED_DRIVER = r"""#!/bin/sh
set -f
files_left=100
links_nothing() {{
  for word; do
    case $word in
      -c | -E | -S | -M | -MM | -fsyntax-only | --version | '-###') return 0;;
      c-header | c++-header | -xc-header | -xc++-header) return 0;;
      @*)
        [ -f "${{word#@}}" ] && [ $((files_left -= 1)) -gt 0 ] &&
          links_nothing $(tr -d "\"'\r" < "${{word#@}}") && return 0;;
    esac
  done
  return 1
}}
case $1 in -cc1 | -cc1as) exec {zig} clang "$@";; esac
if links_nothing "$@"; then{compile}
fi
exec {zig} cc -target {target} -O2 -g -fno-sanitize=undefined "$@"
"""
_COMPILE = """
  case " $* " in
    *" --target="* | *" -target "* | *" -nostdinc "*) exec {zig} clang {own} "$@";;
    *) exec {zig} clang {own} {hosted} "$@";;
  esac"""


def installed_clangs() -> list[str]:
    """The clangs on PATH: plain `clang` first, then from newest to oldest."""
    versions: dict[str, float] = {}
    for folder in os.get_exec_path():
        for path in Path(folder).glob("clang*"):
            if match := re.fullmatch(r"clang(?:-(\d+))?", path.name):
                versions[path.name] = float(match[1] or "inf")
    return [name for name in sorted(versions, key=lambda name: -versions[name]) if shutil.which(name)]


def bundled_clang() -> str | None:
    """A `clang` (with `clang++` beside it) that drives the wheel's compiler; None without the wheel."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        return None
    home = Path(spec.origin).parent
    drivers = {"clang": _driver(home, is_cxx=False), "clang++": _driver(home, is_cxx=True)}
    identity = f"{drivers}{(home / 'zig').stat().st_mtime_ns}"
    folder = cache_folder() / f"toolchain-{zlib.crc32(os.fsencode(identity)):08x}"
    for name, script in drivers.items():
        if not os.access(folder / name, os.X_OK):
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise SubozError(
                    f"cannot set up the bundled clang in {folder}: {error.strerror}",
                    fix="set SUBOZ_CACHE to a writable folder",
                ) from error
            write_atomically(folder / name, os.fsencode(script), mode=0o700)
    return str(folder / "clang")


def _driver(home: Path, is_cxx: bool) -> str:
    machine = os.uname().machine
    family = "x86" if machine == "x86_64" else machine
    libc = [f"{family}-linux-gnu", "generic-glibc", f"{family}-linux-any", "any-linux-any"]
    # 2.28 is the oldest glibc that the wheels of our dependencies run on.
    hosted = [f"--target={machine}-linux-gnu", "-nostdlibinc", "-D__GLIBC_MINOR__=28"]
    hosted += [f"-idirafter{home / 'lib/libc/include' / name}" for name in libc]
    own = ["--driver-mode=g++"] * is_cxx + ["--start-no-unused-arguments", "-resource-dir", str(home / "lib")]
    own_flags = shlex.join([*own, "--end-no-unused-arguments"])
    hosted_flags = shlex.join(["--start-no-unused-arguments", *hosted, "--end-no-unused-arguments"])
    zig = shlex.quote(str(home / "zig"))
    return _BUNDLED_DRIVER.format(
        compile=_COMPILE.format(zig=zig, own=own_flags, hosted=hosted_flags),
        zig=zig,
        target=f"{machine}-linux-gnu.2.28",
    )


def find_clang() -> str:
    """SUBOZ_CLANG if it is set; else the first clang on PATH that can be tuned; else the bundled one."""
    if chosen := os.environ.get("SUBOZ_CLANG"):
        return chosen
    found = next((name for name in installed_clangs() if probe([name]).can_tune), None) or bundled_clang()
    if found is None:
        raise SubozError(
            "no clang 17 or later is on PATH",
            fix="install clang, or install suboz with its `toolchain` extra, which holds one",
        )
    return found


def cxx_driver(clang: str) -> str:
    """The C++ driver that goes with `clang`: clang++-22 for clang-22."""
    return "clang++".join(clang.rsplit("clang", 1))
