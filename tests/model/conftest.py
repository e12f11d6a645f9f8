from pathlib import Path

import numpy as np
import pytest
from model.policies import observations, write_inlining_policy

SHARED = Path(__file__).parents[3] / "shared" / "data"


@pytest.fixture
def shared():
    """Real models, which are not part of the repository."""
    return SHARED if SHARED.is_dir() else pytest.skip("../shared/data is absent")


@pytest.fixture(params=sorted(SHARED.glob("tflite/*.tflite")), ids=lambda path: path.stem)
def real_model(request):
    return request.param


@pytest.fixture(scope="session")
def policy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    write_inlining_policy(folder, observations(np.random.default_rng(0), 5000))
    return folder
