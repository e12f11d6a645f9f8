from importlib.util import find_spec

import pytest
from clusters import Cluster


@pytest.fixture(scope="package", autouse=True)
def needs_dask():
    if find_spec("distributed") is None:
        pytest.skip("the cluster extra is not installed")


@pytest.fixture
def cluster(tmp_path, clang):
    """A scheduler with no workers yet."""
    with Cluster(tmp_path, clang) as started:
        yield started
    assert not started.trespasses.exists(), started.trespasses.read_text()
