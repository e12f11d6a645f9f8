"""Time the log readers on synthetic logs with the shapes of LLVM's three advisors.

    python benchmarks/logs.py [--steps 1000000] [--folder DIR]

Times are CPU seconds. The baseline reads a record at a time and makes one array for each tensor.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from suboz import Logger, TensorSpec, read_columns, read_log

INTEGER, REAL = TensorSpec("", np.int64, (1,)), TensorSpec("", np.float32, (1,))
SHAPES = {  # features, steps in each context, and the share of --steps
    "inliner": ([INTEGER] * 40, None, 1),
    "priority": ([INTEGER, INTEGER, REAL, REAL], 100, 1),
    "eviction": (
        [TensorSpec("", np.int64, (1, 33))] * 6
        + [TensorSpec("", np.float32, (1, 33))] * 14
        + [REAL, INTEGER],
        10,
        0.1,
    ),
}
STREAM = """
import sys
from suboz import read_log
for step in read_log(sys.argv[1]):
    step.features["f0"]
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def write_log(path: Path, specs: list[TensorSpec], per_context: int | None, steps: int) -> None:
    features = [spec.renamed(f"f{number}") for number, spec in enumerate(specs)]
    random = np.random.default_rng(0)
    payloads = [random.bytes(sum(spec.nbytes for spec in specs)) for _ in range(1000)]
    with Logger(path, features, REAL.renamed("reward")) as logger:
        for step in range(steps):
            if per_context and step % per_context == 0:
                logger.switch_context(f"function{step}")
            logger.log_step(payloads[step % 1000], reward=0.5)


def record_at_a_time(path: Path) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    with path.open("rb") as file:
        header = json.loads(file.readline())
        specs = map(TensorSpec.from_json, [*header["features"], header["score"]])
        *features, (score_bytes, score_type) = [(spec.nbytes, spec.dtype) for spec in specs]
        while line := file.readline():
            if "observation" in json.loads(line):
                tensors = [np.frombuffer(file.read(size), dtype) for size, dtype in features]
                file.readline()
                json.loads(file.readline())
                yield tensors, np.frombuffer(file.read(score_bytes), score_type)
                file.readline()


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(name: str, path: Path, steps: int) -> None:
    specs, per_context, _ = SHAPES[name]
    writing = seconds(lambda: write_log(path, specs, per_context, steps))
    baseline = seconds(lambda: sum(1 for _ in record_at_a_time(path)))
    # The first call also pays for getting fresh memory, which is slow in a virtual machine.
    first, *later = [seconds(lambda: read_columns(path)) for _ in range(3)]
    columns = min(later)
    streaming = seconds(lambda: sum(1 for _ in read_log(path)))
    peak = int(subprocess.check_output([sys.executable, "-c", STREAM, path])) * 1024
    print(
        f"{name:9} {steps:8} steps {path.stat().st_size / 1e6:4.0f} MB  Logger {writing:5.2f} s"
        f"  baseline {baseline:5.2f} s  read_columns {columns:5.2f} s (x{baseline / columns:.0f};"
        f" first call {first:.2f} s, x{baseline / first:.0f})"
        f"  read_log {streaming:5.2f} s in {peak / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--folder", help="where to put the temporary log")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        for name, (_, _, share) in SHAPES.items():
            measure(name, Path(folder, "log"), int(args.steps * share))


if __name__ == "__main__":
    main()
