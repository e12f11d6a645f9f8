import shlex
import shutil

import pytest

from suboz import SubozError
from suboz.compiler.channel import ADVISORS
from suboz.compiler.probe import probe


class CountedCompiler:
    """A script in front of a real compiler that counts its runs."""

    def __init__(self, folder, clang):
        self.path, self._runs = folder / "clang", folder / "runs"
        self.install(f'exec {shlex.quote(shutil.which(clang))} "$@"')

    def install(self, body):
        self.path.write_text(f"#!/bin/sh\necho >> {shlex.quote(str(self._runs))}\n{body}\n")
        self.path.chmod(0o755)

    def probe(self):
        """The abilities, and whether the compiler ran to find them."""
        self._runs.write_text("")
        return probe([str(self.path)]), bool(self._runs.read_text())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBOZ_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiler(clang, tmp_path, cache):
    return CountedCompiler(tmp_path, clang)


def test_abilities_of_real_compilers(each_clang):
    abilities = probe([each_clang])
    assert abilities.is_clang and abilities.can_tune and "-" in abilities.target
    assert tuple(abilities.headers) == ADVISORS
    assert [len(abilities.headers[advisor].features) for advisor in ADVISORS] == [38, 21, 3]
    assert "enable-ml-inliner" in abilities.options
    is_faulty = "version 19." in abilities.version
    assert abilities.default_feature == ("callee_basic_block_count" if is_faulty else "inlining_default")


def test_the_second_probe_comes_from_the_cache(compiler):
    abilities, ran = compiler.probe()
    assert ran
    assert compiler.probe() == (abilities, False)


def test_a_replaced_compiler_is_probed_again(compiler):
    assert compiler.probe()[0].can_tune
    compiler.install("echo 'gcc (GCC) 14.2.0'")
    abilities, ran = compiler.probe()
    assert ran and abilities.version == "gcc (GCC) 14.2.0" and not abilities.can_tune


def test_a_link_that_moves_to_another_compiler_is_probed_again(compiler, clang, tmp_path):
    compiler.install("echo other")
    link = tmp_path / "cc"
    link.symlink_to(compiler.path)
    assert not probe([str(link)]).is_clang
    link.unlink()
    link.symlink_to(shutil.which(clang))
    assert probe([str(link)]).can_tune


def test_a_damaged_cache_file_is_made_again(compiler, cache):
    abilities, _ = compiler.probe()
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    for damaged in (whole[:-100], b"\xff\0", b"", whole.replace(b"node_count", b"mode_count")):
        path.write_bytes(damaged)
        assert compiler.probe() == (abilities, True)
        assert path.read_bytes() == whole


def test_a_home_that_cannot_be_written_only_costs_time(compiler, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.touch()  # a file, because permissions would not stop root
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("SUBOZ_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    abilities, _ = compiler.probe()
    assert abilities.can_tune
    assert compiler.probe() == (abilities, True)


def test_a_clang_without_the_channel_cannot_tune(compiler):
    compiler.install('[ "$1" = --version ] && echo "clang version 16.0.6"')
    abilities, _ = compiler.probe()
    assert abilities.is_clang and not abilities.can_tune
    with pytest.raises(SubozError, match=r"16\.0\.6\) has no interactive inline advisor\n.*clang 17"):
        abilities.require("inline", "clang")
    assert compiler.probe() == (abilities, False)


def test_a_probe_that_was_killed_is_not_remembered(compiler, clang, tmp_path):
    fault = tmp_path / "out-of-memory"
    compiler.install(
        f'case "$*" in *channel-base*) [ -e {shlex.quote(str(fault))} ] && kill -9 $$;; esac\n'
        f'exec {shlex.quote(shutil.which(clang))} "$@"'
    )
    fault.touch()
    with pytest.raises(SubozError, match="was killed"):
        compiler.probe()
    fault.unlink()
    assert compiler.probe()[0].can_tune


def test_a_missing_compiler_is_an_error():
    with pytest.raises(SubozError, match="cannot find the compiler no-such-clang"):
        probe(["no-such-clang"])
