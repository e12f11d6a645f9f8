"""What the run loop asks of a way to learn, and the table of those ways."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import field
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from suboz.compiler.channel import ADVISORS
from suboz.compiler.probe import probe
from suboz.errors import SubozError
from suboz.train.bench import Bench
from suboz.train.episode import Episode, Subject, play
from suboz.train.network import Array, Network

# name: (class in the module train/NAME.py, summary)
ALGORITHMS = {
    "cloning": ("Cloning", "copy LLVM's heuristic, as a warm start"),
    "imitation": ("Imitation", "imitate a search, on the states that the policy reaches"),
    "ppo": ("Ppo", "proximal policy optimisation"),
    "es": ("EvolutionStrategies", "evolution strategies"),
}
Options = TypeVar("Options")
Default = TypeVar("Default", int, float, str, bool)


class State(NamedTuple):
    """All that one step hands to the next, so that a checkpoint of it resumes exactly."""

    network: Network
    memory: Mapping[str, Array]  # the algorithm's own, such as its optimiser's


def option(default: Default, help: str, choices: tuple[str, ...] | None = None) -> Default:
    """A field of an algorithm's `Settings`, which is also an option of `suboz train`."""
    return field(default=default, metadata={"help": help, "choices": choices})


class Algorithm(ABC, Generic[Options]):
    """Draw only from the `random` that a call is given, and keep nothing on `self` but caches."""

    Settings: ClassVar[type[Any]]  # a frozen dataclass of `option`s
    advisors: ClassVar[tuple[str, ...]] = ADVISORS
    steps: ClassVar[int]  # of a run that has neither --steps nor --budget
    evaluate_every: ClassVar[int] = 10
    evaluates_start: ClassVar[bool] = True

    def __init__(self, bench: Bench, advisor: str, settings: Options, seed: int) -> None:
        self.bench, self.advisor, self.settings, self.seed = bench, advisor, settings, seed
        self.offered = probe([bench.compiler]).require(advisor, bench.compiler).features

    def start(self, warm: Network | None, random: np.random.Generator) -> State:
        """The state before the first step. `warm` is the network of --from; by default a clone is made."""
        if warm is None:
            from suboz.train.cloning import clone  # which builds on this module

            warm = clone(self.bench, self.advisor, self.seed, random)
        return State(warm, {})

    @abstractmethod
    def step(self, state: State, random: np.random.Generator) -> tuple[State, dict[str, float]]:
        """Learn a little. Also returns figures for TensorBoard."""

    def player(self, network: Network) -> Callable[[Subject], Episode]:
        """The task that compiles a held-out module with `network`. It must pickle, and load no JAX."""
        return partial(play, network=network)

    def export(self, network: Network, folder: str, saved_model: str | None) -> None:
        # Both load LiteRT, which is slow.
        from suboz.train.export import write_policy
        from suboz.train.export_saved_model import write_saved_model

        write_policy(network, self.offered, folder)
        if saved_model:
            write_saved_model(network, self.offered, saved_model)


def load_algorithm(name: str) -> type[Algorithm[Any]]:
    try:
        found: type[Algorithm[Any]] = getattr(import_module(f"suboz.train.{name}"), ALGORITHMS[name][0])
        import_module("tensorboardX")
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("suboz"):
            raise
        raise SubozError(
            f"training needs {error.name or 'JAX'}, which is not installed",
            fix="install suboz with its `train` extra: pip install 'suboz[train]'",
        ) from error
    return found
