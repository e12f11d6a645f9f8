"""A training run: steps of an algorithm, with held-out measures, checkpoints and events, then the export."""

import fcntl
import json
import math
import os
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from suboz.compiler.channel import INLINE
from suboz.compiler.elf import read_bytes
from suboz.compiler.probe import probe
from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.train.algorithm import Algorithm, State, load_algorithm
from suboz.train.bench import SIZE, Bench
from suboz.train.checkpoint import NAME, Checkpoint, Point, read_checkpoint, write_checkpoint
from suboz.train.corpus import Corpus
from suboz.train.episode import TIMEOUT
from suboz.train.named import reads_facts
from suboz.train.network import Network

CURVE, EVENTS, POLICY, SAVED_MODEL = "curve.csv", "events", "policy", "saved_model"


@dataclass(frozen=True)
class Training:
    algorithm: str
    corpus: Corpus
    held_out: Corpus | None  # None measures the training modules
    folder: Path
    compiler: str
    settings: Any = None  # the algorithm's `Settings`; by default its usual ones
    advisor: str = INLINE
    objective: str = SIZE
    seed: int = 0
    warm: Network | None = None
    steps: int | None = None  # this and `budget` count the whole run, over all its resumptions
    budget: float | None = None
    evaluate_every: int | None = None
    timeout: float = TIMEOUT
    saved_model: bool = False


class Progress(NamedTuple):
    step: int
    seconds: float
    done: float  # from 0 to 1
    point: Point | None  # if this step was measured


class Trained(NamedTuple):
    checkpoint: Checkpoint
    plain: float  # the held-out modules' measure with no policy
    was_interrupted: bool


def train(
    training: Training,
    workers: Executor,
    warn: Callable[[str], None] = print,
    progress: Callable[[Progress], None] = lambda _: None,
) -> Trained:
    """Start a run, or go on with the one in its folder. Ctrl-C ends it at its last whole step."""
    began = time.monotonic()
    kind = load_algorithm(training.algorithm)
    settings = training.settings or kind.Settings()
    _check(training, kind)
    recipe = _recipe(training, settings)
    with _claimed(training.folder):
        checkpoint = _earlier_checkpoint(training.folder, recipe)

        def bench_of(corpus: Corpus) -> Bench:
            return Bench(corpus, training.compiler, workers, warn, training.objective, training.timeout)

        bench = bench_of(training.corpus)
        held_out = bench_of(training.held_out) if training.held_out else bench
        algorithm = kind(bench, training.advisor, settings, training.seed)
        if checkpoint:
            bench.skipped.update(checkpoint.skipped)
            bench.compiles = checkpoint.compiles
            began = time.monotonic() - checkpoint.seconds
        else:
            network, memory = algorithm.start(training.warm, _random(training.seed, 0))
            checkpoint = Checkpoint(recipe, network, dict(memory))
        was_interrupted = False
        with closing(_Loop(training, algorithm, held_out, checkpoint, began, progress)) as loop:
            try:
                loop.run()
            except KeyboardInterrupt:
                was_interrupted = True
        checkpoint = read_checkpoint(training.folder)
        saved_model = str(training.folder / SAVED_MODEL) if training.saved_model else None
        algorithm.export(checkpoint.network, str(training.folder / POLICY), saved_model)
    return Trained(checkpoint, held_out.plain_measure, was_interrupted)


class _Loop:
    def __init__(
        self,
        training: Training,
        algorithm: Algorithm[Any],
        held_out: Bench,
        checkpoint: Checkpoint,
        began: float,
        progress: Callable[[Progress], None],
    ) -> None:
        from tensorboardX import SummaryWriter

        self._training, self._algorithm, self._held_out = training, algorithm, held_out
        self._checkpoint, self._began, self._progress = checkpoint, began, progress
        self._steps = training.steps or (math.inf if training.budget else algorithm.steps)
        self._save()
        # A killed run may have logged a step that it did not keep.
        self._events = SummaryWriter(str(training.folder / EVENTS), purge_step=checkpoint.step + 1)

    def run(self) -> None:
        checkpoint, training = self._checkpoint, self._training
        every = training.evaluate_every or self._algorithm.evaluate_every
        while True:
            is_last = self._done() >= 1
            is_measured = bool(checkpoint.curve) and checkpoint.curve[-1].step == checkpoint.step
            is_due = checkpoint.step % every == 0 and (checkpoint.step or self._algorithm.evaluates_start)
            point = self._evaluate() if (is_last or is_due) and not is_measured else None
            self._progress(Progress(checkpoint.step, checkpoint.seconds, self._done(), point))
            if is_last:
                return
            state, figures = self._algorithm.step(
                State(checkpoint.network, checkpoint.memory), _random(training.seed, checkpoint.step + 1)
            )
            if not all(np.isfinite(array).all() for layer in state.network.layers for array in layer):
                raise SubozError(
                    f"the weights overflowed in step {checkpoint.step + 1}",
                    fix="train again in a new folder, with a lower --learning-rate",
                )
            checkpoint.network, checkpoint.memory = state.network, dict(state.memory)
            checkpoint.step += 1
            for name, value in figures.items():
                self._events.add_scalar(f"train/{name}", value, checkpoint.step)
            self._save()

    def _done(self) -> float:
        by_time = self._checkpoint.seconds / (self._training.budget or math.inf)
        return min(max(self._checkpoint.step / self._steps, by_time), 1)

    def _evaluate(self) -> Point:
        checkpoint, held_out = self._checkpoint, self._held_out
        measure = held_out.measure(self._algorithm.player(checkpoint.network))
        seconds, saving = time.monotonic() - self._began, 1 - measure / held_out.plain_measure
        point = Point(checkpoint.step, round(seconds, 1), checkpoint.compiles, measure, saving)
        checkpoint.curve.append(point)
        self._events.add_scalar(f"held_out/{self._training.objective}", measure, point.step)
        self._events.add_scalar("held_out/saving_percent", 100 * saving, point.step)
        rows = ("{},{},{},{:.10g},{:.5f}\n".format(*row) for row in checkpoint.curve)
        write_atomically(
            self._training.folder / CURVE, "".join([",".join(Point._fields), "\n", *rows]).encode()
        )
        self._save()
        return point

    def _save(self) -> None:
        checkpoint, bench = self._checkpoint, self._algorithm.bench
        checkpoint.seconds = time.monotonic() - self._began
        checkpoint.compiles, checkpoint.skipped = bench.compiles, sorted(bench.skipped)
        write_checkpoint(checkpoint, self._training.folder)

    def close(self) -> None:
        self._events.close()


def _random(seed: int, step: int) -> np.random.Generator:
    """Each step has its own generator, so a checkpoint need not hold one."""
    return np.random.default_rng([seed, step, 1])


def _check(training: Training, kind: type[Algorithm[Any]]) -> None:
    advisor = training.advisor
    if advisor not in kind.advisors:
        raise SubozError(f"{training.algorithm} cannot train the {advisor} advisor", fix="use ppo or es")
    if advisor == INLINE and training.objective != SIZE:
        raise SubozError("inlining is trained only for size", fix="add --advisor evict or --advisor priority")
    if training.warm and training.warm.advisor != advisor:
        raise SubozError(
            f"the run to start from trained the {training.warm.advisor} advisor, not {advisor}",
            fix=f"use --advisor {training.warm.advisor}, or drop --from",
        )
    if training.warm and reads_facts(training.warm) and training.algorithm != "imitation":
        raise SubozError(
            "the run to start from has --shipped, so its network reads more than LLVM's features",
            fix="use imitation, or drop --from",
        )
    probe([training.compiler]).require(advisor, training.compiler)


def _recipe(training: Training, settings: Any) -> dict[str, Any]:
    """Its keys name the things on the command line."""
    warm = training.warm and zlib.crc32(b"".join(a.tobytes() for pair in training.warm.layers for a in pair))
    return {
        "algorithm": training.algorithm,
        "corpus": _fingerprint(training.corpus),
        "--held-out": training.held_out and _fingerprint(training.held_out),
        "--compiler": probe([training.compiler]).version,
        "--from": warm,
        **{f"--{name}": getattr(training, name) for name in ("advisor", "objective", "seed")},
        **{f"--{name.replace('_', '-')}": value for name, value in asdict(settings).items()},
    }


def _fingerprint(corpus: Corpus) -> str:
    """It does not depend on where the corpus lies."""
    links = [(link.modules, link.roots and sorted(link.roots), link.folding) for link in corpus.links]
    checksum = zlib.crc32(json.dumps(links, default=list).encode())
    for module in corpus.modules:
        checksum = zlib.crc32(json.dumps(module.arguments).encode(), checksum)
        checksum = zlib.crc32(read_bytes(module.bitcode), checksum)
    return f"{len(corpus.modules)} modules ({checksum:08x})"


def _earlier_checkpoint(folder: Path, recipe: dict[str, Any]) -> Checkpoint | None:
    if not (folder / NAME).exists():
        return None
    checkpoint = read_checkpoint(folder)
    for key, value in recipe.items():
        if (before := checkpoint.recipe.get(key, value)) != value:
            raise SubozError(
                f"{folder} holds a run whose {key} was {before}, not {value}",
                fix="repeat its command to go on with it, or give another -o; --from can start at its policy",
            )
    return checkpoint


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise SubozError(
            f"cannot make the folder {folder}: {error.strerror}", fix="give another -o"
        ) from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise SubozError(
                f"another run is using {folder}", fix="wait for it, or give another -o"
            ) from error
        except OSError:
            pass  # some file systems have no locks
        yield
    finally:
        os.close(descriptor)
