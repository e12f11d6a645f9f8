import numpy as np
import pytest

from suboz import Logger, TensorSpec


@pytest.fixture
def sample(tmp_path):
    """Writes a small log with two columns in the given format, and returns its path."""

    def write(format="stream", contexts=("f", "empty", "g")):
        path = tmp_path / f"sample.{format}"
        features = [TensorSpec("mask", np.int32, (2, 2)), TensorSpec("weight", np.float32, (1,))]
        with Logger(path, features, TensorSpec("reward", np.float32, (1,)), format=format) as logger:
            for context in contexts:
                logger.switch_context(context)
                for step in range(0 if context == "empty" else 3):
                    logger.log_step({"mask": [[step, 10], [-1, 0]], "weight": step / 2})
                logger.log_final_reward(7.5)
        return path

    return write
