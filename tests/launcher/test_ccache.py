"""In any chain, ccache never serves the object of another plan or policy."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from manual import page
from projects import first_on_path, run, write_script

import suboz
from suboz.tune.plan import format_plan

pytestmark = pytest.mark.skipif(not shutil.which("ccache"), reason="ccache is not installed")
PREFIX = {"CCACHE_PREFIX": "suboz-cc"}
# The chain, its settings, and whether it serves objects of the plan and of the shipped policy.
CHAINS = {
    "behind": ("suboz-cc ccache clang", {}, True, True),
    "behind, in depend mode": ("suboz-cc ccache clang", {"CCACHE_DEPEND": "1"}, True, True),
    "behind, disabled": ("suboz-cc ccache clang", {"CCACHE_DISABLE": "1"}, False, False),
    "in front": ("ccache suboz-cc clang", {}, False, False),
    "in front, in depend mode": ("ccache suboz-cc clang", {"CCACHE_DEPEND": "1"}, False, False),
    "prefix": ("ccache clang", PREFIX, False, False),
    "prefix, as a link": ("links/clang", PREFIX, False, False),
    "prefix, hashing the plan": ("ccache clang", PREFIX | {"CCACHE_EXTRAFILES": "suboz.plan"}, True, False),
}


@pytest.fixture
def compile_with(project, north, tmp_path):
    """Returns the object, its dependency file, and whether the compiler ran for it."""
    real = shlex.quote(shutil.which(project.compiler))
    write_script(tmp_path / "bin/clang", f'case " $* " in *" -c "*) : > compiled;; esac; exec {real} "$@"')
    (project.folder / "links").mkdir()
    (project.folder / "links/clang").symlink_to(shutil.which("ccache"))
    for path in project.folder.glob("*.[ch]"):
        os.utime(path, (1e9, 1e9))
    usual = first_on_path(tmp_path / "bin") | {"CCACHE_DIR": str(tmp_path / "cache")}
    usual["CCACHE_SLOPPINESS"] = "include_file_ctime"  # it mistrusts a header that has just been written

    def compile_north(chain, settings):
        (compiled := project.folder / "compiled").unlink(missing_ok=True)
        assert run([*chain.split(), *north, "-MD"], project.folder, usual | settings).stderr == ""
        return *((project.folder / name).read_bytes() for name in ("north.o", "north.d")), compiled.exists()

    return compile_north


@pytest.mark.parametrize("name", CHAINS)
def test_each_build_gets_what_it_would_with_no_cache(project, compile_with, monkeypatch, name):
    chain, settings, serves_plan, serves_policy = CHAINS[name]
    assert f"`{chain}`" in page("build-systems") or "link" in chain
    tuned, empty = project.plan.read_bytes(), format_plan([], "clang")
    monkeypatch.delenv("SUBOZ_POLICY")
    states = {"plain": (empty, {"SUBOZ_POLICY": "none"}), "shipped": (empty, {}), "tuned": (tuned, {})}
    expected, served = {}, {}
    for state in [*states, *states]:
        text, policy = states[state]
        project.plan.write_bytes(text)
        if state not in expected:
            expected[state] = compile_with("suboz-cc clang", policy)[:2]
        *files, was_compiled = compile_with(chain, settings | policy)
        assert tuple(files) == expected[state], state
        served[state] = not was_compiled
    assert len(set(expected.values())) == len(states)
    assert (served["tuned"], served["shipped"]) == (serves_plan, serves_policy)


@pytest.mark.usefixtures("shipped_policy")
def test_an_upgrade_of_the_shipped_policy_is_a_miss(project, compile_with, tmp_path):
    project.plan.unlink()
    package = shutil.copytree(Path(suboz.__file__).parent, tmp_path / "upgraded/suboz")
    settings = {"PYTHONPATH": str(package.parent)}
    old, _, _ = compile_with("suboz-cc ccache clang", settings)
    with open(package / "shipped/options.py", "a") as options:
        options.write("\ndef options_for(*_): return ['-align-all-functions=8']\n")
    assert compile_with("suboz-cc ccache clang", settings)[0] != old
