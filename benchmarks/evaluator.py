"""Compare ModelEvaluator with LiteRT's interpreter, in CPU time and in alternating rounds.

    python benchmarks/evaluator.py [MODEL.tflite ...]

It always measures an inlining policy shaped like ml-compiler-opt's, and then each model that is named.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from suboz import ModelEvaluator, SubozError, load_output_specs, read_interface
from suboz.model.graph import Array

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from model.policies import FEATURES, TRAINING_ONLY, observations, write_inlining_policy

ROUNDS = 15
ROUND_SECONDS = 0.02


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def race(contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Each contender's median time for one call."""
    repeats = {}
    for name, work in contenders.items():
        work()
        repeats[name] = max(1, int(ROUND_SECONDS / cpu_seconds(work, 3)))
    rounds = [
        {name: cpu_seconds(work, repeats[name]) for name, work in contenders.items()} for _ in range(ROUNDS)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def litert(path: Path) -> Any:
    interpreter = Interpreter(model_path=str(path))
    interpreter.allocate_tensors()
    return interpreter


def measure_policy(title: str, folder: Path, columns: Sequence[Array]) -> None:
    """Both sides start from the observations' values and end with an array for each decision."""
    interpreter = litert(folder / "model.tflite")
    indices = {each["name"]: each["index"] for each in interpreter.get_input_details()}
    for spec in TRAINING_ONLY:
        interpreter.set_tensor(indices[f"{spec.name}:0"], np.zeros(spec.shape, spec.dtype))
    decision = interpreter.get_output_details()[0]["index"]
    count = len(columns[0])
    rows = [
        [(indices[f"{s.name}:0"], c[row]) for s, c in zip(FEATURES, columns, strict=True)]
        for row in range(count)
    ]
    payloads = [row.tobytes() for row in np.hstack(columns)]

    def load() -> ModelEvaluator:
        outputs = load_output_specs("inlining_decision", folder)[:1]
        return ModelEvaluator(folder, [*FEATURES, *TRAINING_ONLY], outputs)

    evaluator = load()
    observation = evaluator.input_bytes[: len(payloads[0])]
    values = np.hstack(columns).tolist()
    arrays = [[(index, value) for index, (_, value) in enumerate(row)] for row in rows]

    def with_litert() -> list[Array]:
        decisions = []
        for row in rows:
            for index, value in row:
                interpreter.set_tensor(index, value)
            interpreter.invoke()
            decisions.append(interpreter.get_tensor(decision))
        return decisions

    def invoke_only() -> None:
        for _ in rows:
            interpreter.invoke()

    def from_bytes() -> list[Array]:
        decisions = []
        for payload in payloads:
            observation[:] = payload
            decisions.append(evaluator.evaluate()[0])
        return decisions

    def from_numbers() -> list[Array]:
        decisions = []
        for row in values:
            for index, value in enumerate(row):
                evaluator.input(index)[0] = value
            decisions.append(evaluator.evaluate()[0])
        return decisions

    def from_arrays() -> list[Array]:
        decisions = []
        for row in arrays:
            for index, value in row:
                evaluator.input(index)[...] = value
            decisions.append(evaluator.evaluate()[0])
        return decisions

    def in_a_batch() -> Array:
        return evaluator.evaluate_batch([*columns, *[None] * len(TRAINING_ONLY)])[0]

    ours = {
        "input_bytes[:] = bytes": from_bytes,
        "input(i)[0] = number": from_numbers,
        "input(i)[...] = array": from_arrays,
        "evaluate_batch": in_a_batch,
    }
    expected = np.ravel(with_litert())
    times = race({"LiteRT": with_litert, "LiteRT, invoke() alone": invoke_only, **ours})
    print(f"{title}: {expected.mean():.0%} of {count} inlined, loads in {cpu_seconds(load) * 1e3:.0f} ms")
    for name, seconds in times.items():
        differing = f"{np.sum(np.ravel(ours[name]()) != expected)} decisions differ" if name in ours else ""
        print(f"  {name:28}{seconds / count * 1e6:7.2f} us {times['LiteRT'] / seconds:6.1f}x  {differing}")


def measure_model(path: Path) -> None:
    try:
        evaluator = ModelEvaluator(path, *read_interface(path))
        for index in range(len(evaluator.input_specs)):
            evaluator.input(index)[...] = 1
        evaluator.evaluate()
    except SubozError as error:
        print(f"  {path.name:48}skipped: {error.cause[:70]}")
        return
    interpreter = litert(path)
    inputs = [
        (each["index"], np.ones(each["shape"], each["dtype"])) for each in interpreter.get_input_details()
    ]
    outputs = [each["index"] for each in interpreter.get_output_details()]

    def with_litert() -> list[Array]:
        for index, value in inputs:
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    theirs, ours = race({"LiteRT": with_litert, "suboz": evaluator.evaluate}).values()
    print(f"  {path.name:48}{theirs * 1e6:10.2f} us {ours * 1e6:10.2f} us {ours / theirs:6.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", type=Path)
    models = parser.parse_args().models
    rng = np.random.default_rng(1)
    wide = [1e6] * len(FEATURES)
    for title, sizes, with_z_score in [
        ("Inlining policy", (), False),
        ("Every feature spans millions", (wide,), False),
        ("With square roots and z-scores", (), True),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            write_inlining_policy(Path(folder), observations(rng, 20_000, *sizes), with_z_score=with_z_score)
            measure_policy(title, Path(folder), observations(rng, 2048, *sizes))
    if models:
        print(f"{'Other models':50}{'LiteRT':>13}{'suboz':>14}{'ratio':>7}")
    for path in models:
        measure_model(path)


if __name__ == "__main__":
    main()
