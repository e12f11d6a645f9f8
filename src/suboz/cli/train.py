"""Train a policy on a corpus, and export it.

The run's folder gets a checkpoint after every step, curve.csv, TensorBoard events and, at the end or after
Ctrl-C, the policy. The same command goes on from the checkpoint. Needs the `train` extra.

example:
  suboz train cloning corpus -o runs/clone --held-out re2
  suboz train ppo corpus -o runs/ppo --held-out re2 --from runs/clone --budget 600
  SUBOZ_POLICY=runs/ppo/policy make CC="suboz-cc clang"
"""

import argparse
import dataclasses
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bars
from rich.text import Text

from suboz.cli.building import count, seconds, stoppable
from suboz.compiler.channel import ADVISORS, INLINE
from suboz.errors import SubozError
from suboz.text import printable
from suboz.train.algorithm import ALGORITHMS, load_algorithm
from suboz.train.bench import OBJECTIVES, SIZE
from suboz.train.checkpoint import Point, load_network
from suboz.train.corpus import Corpus, load_corpus
from suboz.train.corpus_writer import merged, random_projects, split
from suboz.train.episode import TIMEOUT
from suboz.train.run import POLICY, SAVED_MODEL, Progress, Training, train
from suboz.workers import open_workers

_HELD_OUT_SHARE = 0.1
_SECONDS_BETWEEN_LINES = 10  # where there is no terminal to redraw
_SETTING = "setting_"
_LARGEST_SETTING = 100_000


class _AlgorithmParser(argparse.ArgumentParser):
    """Adds its algorithm's own options only once it is chosen, since that loads JAX."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        group = self.add_argument_group("settings of the algorithm")
        for field in dataclasses.fields(load_algorithm(self.get_default("algorithm")).Settings):
            kinds: dict[type, dict[str, Any]] = {
                bool: {"action": argparse.BooleanOptionalAction},
                int: {"type": _number if field.default else _natural, "metavar": "N"},
                float: {"type": _amount, "metavar": "X"},
                str: {
                    "choices": field.metadata["choices"],
                    "metavar": None if field.metadata["choices"] else "TEXT",
                },
            }
            group.add_argument(
                "--" + field.name.replace("_", "-"),
                dest=_SETTING + field.name,
                default=field.default,
                help=f"{field.metadata['help']} (default: %(default)s)",
                **kinds[type(field.default)],
            )
        return super().parse_known_args(args, namespace)


def _number(text: str) -> int:
    if count(text) > _LARGEST_SETTING:
        raise argparse.ArgumentTypeError(f"{text} is over the limit of {_LARGEST_SETTING:,}")
    return int(text)


def _natural(text: str) -> int:
    return 0 if text == "0" else count(text)


def _amount(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= _LARGEST_SETTING:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {_LARGEST_SETTING:,}")
    return number


def configure(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_subparsers(metavar="ALGORITHM", required=True, parser_class=_AlgorithmParser)
    for name, (_, summary) in ALGORITHMS.items():
        command = choices.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"example: suboz train {name} corpus -o runs/{name}",
        )
        command.set_defaults(algorithm=name)
        _add_run_options(command)


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpora", nargs="+", metavar="CORPUS", help="a folder made by `suboz corpus`")
    add("--output", "-o", required=True, metavar="RUN", help="the run's folder")
    add(
        "--held-out",
        action="append",
        metavar="PROJECT|CORPUS",
        help="measure on this, and do not train on it; may be repeated (default: a tenth of the projects)",
    )
    add("--no-held-out", action="store_true", help="train and measure on every module")
    add("--from", dest="warm", metavar="RUN", help="start from this run's policy (default: clone LLVM's)")
    add("--advisor", choices=ADVISORS, help=f"default: that of --from, or {INLINE}")
    add(
        "--objective",
        choices=OBJECTIVES,
        default=SIZE,
        help="speed is for evict and priority (default: size)",
    )
    add("--seed", type=_natural, default=0, metavar="N", help="default: 0")
    add("--steps", type=count, metavar="N", help="stop at this step (default: the algorithm's own)")
    add("--budget", type=seconds, metavar="SECONDS", help="stop once the run has taken this long in all")
    add("--evaluate-every", type=count, metavar="N", help="steps between measures of the held-out modules")
    add("--saved-model", action="store_true", help="also export a SavedModel; needs the tensorflow extra")
    add("--compiler", metavar="CLANG", help="default: an installed clang of the corpus's version")
    add(
        "--timeout",
        type=seconds,
        default=TIMEOUT,
        metavar="SECONDS",
        help="of a compile (default: %(default)g)",
    )
    add("--jobs", "-j", type=count, metavar="N", help="compiles at once (default: all cores)")
    add("--cluster", metavar="ADDRESS", help="run the compiles on this Dask scheduler's workers")


def run(args: argparse.Namespace) -> int:
    if args.saved_model:
        from suboz.train.export_saved_model import require_tensorflow  # loads LiteRT, which is slow

        require_tensorflow()  # before the work, not after it
    corpus, held_out = _corpora(args)
    compiler = corpus.compiler(args.compiler)
    if held_out:
        held_out.compiler(compiler)
    warm = load_network(args.warm) if args.warm else None
    settings = {
        key.removeprefix(_SETTING): value for key, value in vars(args).items() if key.startswith(_SETTING)
    }
    training = Training(
        args.algorithm,
        corpus,
        held_out,
        Path(args.output),
        compiler,
        load_algorithm(args.algorithm).Settings(**settings),
        args.advisor or (warm.advisor if warm else INLINE),
        args.objective,
        args.seed,
        warm,
        args.steps,
        args.budget,
        args.evaluate_every,
        args.timeout,
        args.saved_model,
    )
    with stoppable() as signals, _Display(training) as display:

        def show(progress: Progress) -> None:
            display.show(progress)
            if signals:  # JAX's garbage-collection hook can swallow the interrupt itself
                raise KeyboardInterrupt

        try:
            with open_workers(args.jobs, args.cluster, [compiler], display.say) as (workers, _):
                trained = train(training, workers, display.say, show)
        except KeyboardInterrupt:
            display.say("interrupted. The same command goes on from the last checkpoint, if there is one.")
            return 128 + signals[0]
    checkpoint = trained.checkpoint
    if trained.was_interrupted:
        print(f"Interrupted after step {checkpoint.step}. The same command goes on from there.")
    else:
        verdict = display.verdict(checkpoint.curve[-1])
        print(f"After {checkpoint.step} steps in {checkpoint.seconds:.0f} s, {verdict}.")
    for name in (POLICY, SAVED_MODEL)[: 1 + args.saved_model]:
        print(printable(f"Wrote {training.folder / name}."))
    return 128 + signals[0] if signals else 0


def _corpora(args: argparse.Namespace) -> tuple[Corpus, Corpus | None]:
    """What to train on, and what to hold out."""
    corpus, chosen = _load(args.corpora), args.held_out or []
    if chosen and args.no_held_out:
        raise SubozError("--held-out and --no-held-out contradict each other", fix="drop one of them")
    if args.no_held_out or (not chosen and len(corpus.projects) == 1):
        return corpus, None
    projects = [name for name in chosen if name in corpus.projects or not os.path.exists(name)]
    if not chosen:
        projects = random_projects(corpus, _HELD_OUT_SHARE, args.seed)
    parts = [load_corpus(path) for path in chosen if path not in projects]
    if projects:
        corpus, part = split(corpus, projects)
        parts.append(part)
    held_out = parts[0] if len(parts) == 1 else merged(parts)
    trained_on = {os.path.realpath(module.bitcode) for module in corpus.modules}
    if any(os.path.realpath(module.bitcode) in trained_on for module in held_out.modules):
        raise SubozError("the held-out modules are among those to train on", fix="use --no-held-out for that")
    return corpus, held_out


def _load(paths: Sequence[str]) -> Corpus:
    corpora = [load_corpus(path) for path in paths]
    return corpora[0] if len(corpora) == 1 else merged(corpora)


class _Display:
    """A bar where there is a terminal, and a line for each measure."""

    def __init__(self, training: Training) -> None:
        self._training, self._console, self._shown_at = training, Console(file=sys.stderr), 0.0
        self._bars = Bars(
            TextColumn("{task.description}"),
            BarColumn(24),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self._bars.add_task("Preparing", total=None)

    def __enter__(self) -> "_Display":
        corpus, held_out = self._training.corpus, self._training.held_out
        kept = f"{len(held_out.modules)}, of {', '.join(held_out.projects)}" if held_out else "none"
        self.say(f"training on {len(corpus.modules)} modules, and holding out {kept}")
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def say(self, text: str) -> None:
        self._console.print(Text(printable(f"suboz: {text}")), soft_wrap=True)

    def show(self, progress: Progress) -> None:
        minutes, rest = divmod(round(progress.seconds), 60)
        status = f"step {progress.step}, {minutes}:{rest:02}"
        self._bars.update(self._task, description=status.capitalize(), total=1, completed=progress.done)
        is_due = not self._console.is_terminal and progress.seconds >= self._shown_at + _SECONDS_BETWEEN_LINES
        if progress.point or is_due:
            self._shown_at = progress.seconds
            self.say(f"{status}: {self.verdict(progress.point)}" if progress.point else status)

    def verdict(self, point: Point) -> str:
        modules = "held-out" if self._training.held_out else "training"
        is_size = self._training.objective == SIZE
        measure = f"size is {point.measure:,.0f} bytes" if is_size else f"spill cost is {point.measure:.3f}"
        side = "below" if point.saving >= 0 else "above"
        return f"the {modules} {measure}, {abs(point.saving):.2%} {side} the plain build"
