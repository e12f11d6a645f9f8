"""Running programs that were built for other targets."""

import shutil
import subprocess
import tempfile
from functools import cache

import pytest

WASI = "--target=wasm32-wasi"
_WASI_HOST = """
const args = process.argv.slice(1);
const wasi = new (require("node:wasi").WASI)({version: "preview1", args, returnOnExit: true});
const code = new WebAssembly.Module(require("node:fs").readFileSync(args[0]));
process.exitCode = wasi.start(new WebAssembly.Instance(code, {wasi_snapshot_preview1: wasi.wasiImport}));
"""
NODE = ("node", "--no-warnings", "--eval", _WASI_HOST)


@cache
def _can_link(*command):
    with tempfile.TemporaryDirectory() as folder:
        words, source = [*command, "-xc", "-"], b"int main(void) {}"
        return subprocess.run(words, cwd=folder, input=source, capture_output=True).returncode == 0


def require_target(clang, flags, emulator=()):
    """Skips the test unless `clang` links with these flags, and the emulator is installed."""
    if emulator and not shutil.which(emulator[0]):
        pytest.skip(f"needs {emulator[0]}")
    if "toolchain-" in clang or not _can_link(clang, *flags):
        pytest.skip(f"needs an installed clang, with the linker and libraries for {' '.join(flags)}")
