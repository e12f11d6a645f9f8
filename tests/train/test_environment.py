import gc
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
from corpus_samples import random_network, sample_corpus
from projects import write_script

from suboz import SubozError
from suboz.compiler.channel import ADVISORS, EVICT, INLINE, PRIORITY
from suboz.train.episode import Subject, play_plain, play_sampled
from suboz.train.network import forward, squash
from suboz.workers import CompilerPath

gymnasium = pytest.importorskip("gymnasium")
from gymnasium.utils.env_checker import check_env  # noqa: E402

from suboz.train.environment import AdvisorEnv  # noqa: E402

C_MODULE = {"module": "sample.c.o"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, clang):
    return sample_corpus(tmp_path_factory, clang)


def compilers_on(corpus):
    """The ids of the processes that are compiling one of the corpus's modules for this test."""
    rows = subprocess.check_output(["ps", "-ww", "-o", "pid=,args=", "--ppid", str(os.getpid())], text=True)
    return [int(row.split()[0]) for row in rows.splitlines() if str(corpus.folder) in row]


def finish(env, observation, act):
    """The rewards and infos of the rest of an episode."""
    steps, is_over = [], False
    while not is_over:
        observation, reward, is_over, was_cut, info = env.step(act(observation))
        assert not was_cut and observation in env.observation_space
        steps.append((reward, info))
    return steps


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("advisor", ADVISORS)
def test_each_environment_passes_gymnasium_s_checker(corpus, advisor):
    with gymnasium.make(f"suboz/{advisor.title()}-v0", corpus=str(corpus.folder)) as env:
        check_env(env.unwrapped)


def test_an_episode_is_the_one_that_training_sees(corpus, clang):
    network, _ = random_network(corpus, clang, INLINE)
    subject = Subject(corpus.modules[0], CompilerPath(clang))
    expected, seen = play_sampled(subject, network, None), []

    def act(observation):
        seen.append(observation)
        return int(forward(network.layers, (observation - network.shift) * network.scale) > 0)

    with AdvisorEnv(corpus) as env:
        steps = finish(env, env.reset(options=C_MODULE)[0], act)
        np.testing.assert_array_equal(seen, squash(expected.observations))
        *earlier, (reward, _) = finish(env, env.reset(options=C_MODULE)[0], lambda _: 0)
    assert len(steps) == len(expected.actions) and not any(reward for reward, _ in earlier)
    never = play_sampled(subject, network.with_layers([(np.zeros((len(network.features), 1)), [-1])]), None)
    sizes = [sum(piece.size for piece in e.pieces.by_key.values()) for e in (play_plain(subject), never)]
    assert reward == sizes[0] - sizes[1] < 0


@pytest.mark.parametrize(
    ("advisor", "action"), [(EVICT, 33), (EVICT, -1), (EVICT, None), (PRIORITY, [np.nan]), (PRIORITY, [7.0])]
)
def test_an_illegal_action_is_replaced(corpus, advisor, action):
    with AdvisorEnv(corpus, advisor) as env:
        observation, info = env.reset(options=C_MODULE)
        assert info["function"] and (info["action_mask"] == env.action_masks()).all()
        steps = finish(env, observation, lambda _: env.action_masks().argmin() if action is None else action)
    assert all(info["replaced"] for _, info in steps) and steps[-1][1]["cost"] > 0


def test_masked_sampling_is_never_replaced_and_spills_can_be_the_reward(corpus):
    with AdvisorEnv(corpus, EVICT, objective="speed") as env:
        env.action_space.seed(0)
        observation, _ = env.reset(options=C_MODULE)
        steps = finish(
            env, observation, lambda _: env.action_space.sample(env.action_masks().astype(np.int8))
        )
    assert not any(info["replaced"] for _, info in steps)
    assert 0 < steps[-1][1]["plain_cost"] < 50


@pytest.mark.skipif(not shutil.which("ps"), reason="ps is not installed")
def test_no_compiler_outlives_its_episode_and_a_crash_cuts_the_episode_off(corpus):
    env = AdvisorEnv(corpus)
    env.reset(seed=1), env.reset(seed=2)
    (compiler,) = compilers_on(corpus)
    os.kill(compiler, signal.SIGKILL)
    _, reward, is_over, was_cut, info = env.step(1)
    assert (reward, is_over, was_cut) == (0, False, True) and "signal 9" in info["error"]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(1)
    env.reset(), env.close(), env.close()
    assert not compilers_on(corpus)
    env.reset()
    del env
    gc.collect()
    assert not compilers_on(corpus)


def test_bad_requests_are_explained(corpus, tmp_path):
    other = write_script(tmp_path / "clang", "echo 'clang version 9.0.1'")
    for options, message in [
        ({"advisor": "unroll"}, "use one of"),
        ({"features": ["colour"]}, "no feature 'colour'"),
        ({"compiler": other}, "was made by clang"),
    ]:
        with pytest.raises(SubozError, match=message):
            AdvisorEnv(corpus, **options)
    with AdvisorEnv(corpus) as env, pytest.raises(SubozError, match="has a question"):
        env.reset(options={"module": "quiet.c.o"})
