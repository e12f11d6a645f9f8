"""Gymnasium environments for the three advisors. An episode is one compile of one module of a corpus.

env = gymnasium.make("suboz.train.environment:suboz/Inline-v0", corpus="my-corpus")
"""

import math
import os
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from suboz.advisors.priority import HIGHEST
from suboz.advisors.table import ADVISOR_TABLE
from suboz.compiler.channel import ADVISORS, EVICT, INLINE, PRIORITY
from suboz.compiler.host import DEFAULT_TIMEOUT, Question
from suboz.compiler.probe import probe
from suboz.errors import SubozError
from suboz.train.bench import OBJECTIVES, SIZE, Bench
from suboz.train.corpus import Corpus, load_corpus
from suboz.train.deciding import observations
from suboz.train.episode import Compilation, Subject
from suboz.train.network import COLUMNS, CONSTANT_FEATURES, LARGEST_INPUT, MASK, Array, squash, usual_features
from suboz.workers import core_count, local_workers

_BOUND = math.ceil(math.log1p(LARGEST_INPUT))
Info = dict[str, Any]


class AdvisorEnv(gymnasium.Env[Array, Any]):
    """Observations are the `features`, each as sign(x) * log(1 + |x|); `question` has them raw.

    The reward comes with the last step: the bytes of linked size saved against plain clang, or with the
    objective "speed" the fall in log(1 + spill cost), summed over functions. Making an environment compiles
    each module once, for that baseline. `timeout` is in seconds for an episode, the agent's time included.
    """

    _compilation: Compilation | None = None

    def __init__(
        self,
        corpus: Corpus | str | os.PathLike[str],
        advisor: str = INLINE,
        *,
        objective: str = SIZE,
        features: Sequence[str] | None = None,
        compiler: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        for value, allowed in ((advisor, ADVISORS), (objective, OBJECTIVES)):
            if value not in allowed:
                raise SubozError(f"there is no {value!r}", fix=f"use one of {', '.join(allowed)}")
        corpus = corpus if isinstance(corpus, Corpus) else load_corpus(corpus)
        compiler = corpus.compiler(compiler)
        offered = probe([compiler]).require(advisor, compiler).features
        self.advisor, self.features = advisor, tuple(features or usual_features(advisor, offered))
        known = [*(spec.name for spec in offered), *(CONSTANT_FEATURES if advisor == EVICT else ())]
        if unknown := [name for name in self.features if name not in known]:
            raise SubozError(f"{compiler} has no feature {unknown[0]!r}", fix=f"use {', '.join(known)}")
        shape = (COLUMNS, len(self.features)) if advisor == EVICT else (len(self.features),)
        self.observation_space = spaces.Box(-_BOUND, _BOUND, shape, np.float32)
        if advisor == PRIORITY:
            self.action_space = spaces.Box(-1, 1, (1,), np.float32)
        else:
            self.action_space = spaces.Discrete(COLUMNS if advisor == EVICT else 2)
        with local_workers(core_count()) as workers:
            self._bench = Bench(corpus, compiler, workers, warnings.warn, objective, timeout)
        self._silent: set[str] = set()  # modules in which this advisor is never asked
        self.question: Question | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        """Start on a random module that has a decision to make, or on `options["module"]`."""
        super().reset(seed=seed)
        wanted = (options or {}).get("module")
        for subject in self._bench.sample(len(self._bench.plain), self.np_random):
            name = subject.module.name
            if wanted in (None, name) and name not in self._silent and self._start(subject):
                return self._observation(), self._info()
        self.close()
        raise SubozError(
            f"no module{f' called {wanted}' if wanted else ''} has a question for the {self.advisor} advisor",
            fix="use larger modules, or another advisor",
        )

    def _start(self, subject: Subject) -> bool:
        self.close()
        self._subject, self._compilation = subject, Compilation(subject, [self.advisor])
        self.question = self._compilation.next_question()
        if self.question is None:
            self._silent.add(subject.module.name)
        return self.question is not None

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        """An action that is masked or out of range is replaced, and `info["replaced"]` says so.

        If the compiler crashes or runs out of time, the episode is cut off, with `info["error"]`.
        """
        if self._compilation is None or self.question is None:
            raise gymnasium.error.ResetNeeded("call reset() to start an episode")
        wish = float(np.asarray(action).item())
        wish = (wish + 1) / 2 * HIGHEST if self.advisor == PRIORITY else wish
        reply = ADVISOR_TABLE[self.advisor].legal(self.question, wish)
        info: Info = {"replaced": reply != wish}
        reward = 0.0
        try:
            self._compilation.reply(reply)
            self.question = self._compilation.next_question()
            if self.question is None:
                subject, episode = self._subject, self._compilation.episode()
                info["plain_cost"], info["cost"] = (
                    math.fsum(self._bench.costs(subject, each).values())
                    for each in (self._bench.plain[subject.unit], episode)
                )
                reward = info["plain_cost"] - info["cost"]
        except SubozError as error:
            self.question, info["error"] = None, error.cause
        if self.question is None:
            self.close()
        return self._observation(), reward, "cost" in info, "error" in info, self._info() | info

    def action_masks(self) -> Array:
        """Which actions are legal now, under the name that sb3-contrib looks for. Every priority is."""
        if self.advisor == EVICT and self.question is not None:
            return np.array(self.question[MASK], bool)
        return np.ones({INLINE: 2, EVICT: COLUMNS, PRIORITY: 1}[self.advisor], bool)

    def _observation(self) -> Array:
        if (question := self.question) is None:
            return np.zeros(self.observation_space.shape or (), np.float32)
        return squash(observations(self.advisor, self.features, question.layout, [question.payload])[0])

    def _info(self) -> Info:
        return {
            "action_mask": self.action_masks().astype(np.int8),
            "module": self._subject.module.name,
            "function": "" if self.question is None else self.question.context,
        }

    def close(self) -> None:
        """End the compiler, if one is running. `reset` starts the next."""
        compilation, self._compilation, self.question = self._compilation, None, None
        if compilation:
            compilation.close()

    def __del__(self) -> None:
        self.close()


for _advisor in ADVISORS:
    gymnasium.register(f"suboz/{_advisor.title()}-v0", f"{__name__}:AdvisorEnv", kwargs={"advisor": _advisor})
