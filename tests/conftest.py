"""Fixtures for every test: real compilers, and an environment that owes nothing to the user's."""

import os
import shutil
import signal
import sys

import pytest

from suboz.compiler.toolchain import bundled_clang, find_clang


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """One cache for the session, no plan or policy, and this installation's commands first on PATH."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUBOZ_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("SUBOZ_PLAN", raising=False)
        patch.setenv("SUBOZ_POLICY", "none")
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session", autouse=True)
def usual_signals():
    """Under `nohup` or `&` these are ignored, which the programs that tests interrupt would inherit."""
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def shipped_policy(monkeypatch):
    """The launcher's default, which the other tests switch off."""
    monkeypatch.delenv("SUBOZ_POLICY")


@pytest.fixture(scope="session")
def clang(isolated_environment):
    """The compiler that suboz would pick on this machine."""
    return find_clang()


@pytest.fixture(scope="session", params=["clang-19", "clang-22", "bundled"])
def each_clang(request, isolated_environment):
    """Each supported compiler in turn. The bundled one has no C++ library headers."""
    if request.param == "bundled":
        return bundled_clang() or pytest.skip("the ziglang wheel is not installed")
    return request.param if shutil.which(request.param) else pytest.skip(f"{request.param} is not installed")
