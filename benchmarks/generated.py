"""Inputs of any size for the benchmarks of time: C projects, training logs and policies."""

from pathlib import Path

import numpy as np

from suboz import GraphBuilder, Logger, TensorSpec

# LLVM declines to inline `settle`, though little of it would be left.
_FUNCTIONS = """
static int settle{n}(const struct request *r) {{
  if (r->kind == 1) {{ emit(r->low); emit(r->high); emit(scale(r->low)); return 1; }}
  if (r->kind == 2) {{ emit(r->high); emit(scale(r->high)); emit({n}); return 2; }}
  return r->low + {n};
}}
int step{n}(int value) {{
  struct request first = {{0, value, {n}}}, second = {{0, scale(value), value}};
  emit(settle{n}(&first));
  return settle{n}(&second);
}}
"""
_HEAD = "struct request { int kind, low, high; };\nint scale(int);\nvoid emit(int);\n"
_MAIN = """
static volatile int last;
int scale(int value) {{ return value % 100 * 7; }}
void emit(int value) {{ last = value; }}
int step{0};
int (*const steps[])(int) = {{step{1}}};
int main(void) {{ for (unsigned i = 0; i < sizeof steps / sizeof *steps; i++) emit(steps[i](last)); }}
"""
_MAKEFILE = """
CFLAGS = -Oz -ffunction-sections -fdata-sections -fstack-size-section
program: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(CC) $^ -Wl,--gc-sections -o $@
"""
_FEATURES, _WIDTH = 40, 16


def source(numbers: range) -> str:
    """Two functions for each number."""
    return _HEAD + "".join(_FUNCTIONS.format(n=number) for number in numbers)


def write_project(folder: Path, files: int) -> None:
    folder.mkdir(parents=True)
    numbers = range(files - 1)
    for number in numbers:
        (folder / f"part{number}.c").write_text(source(range(number, number + 1)))
    declared = ", step".join(f"{number}(int)" for number in numbers)
    (folder / "main.c").write_text(_MAIN.format(declared, ", step".join(map(str, numbers))))
    (folder / "Makefile").write_text(_MAKEFILE)


def write_log(path: Path, steps: int) -> None:
    names = ["cost_estimate", *(f"feature{number}" for number in range(1, _FEATURES))]
    rows = np.random.default_rng(0).integers(0, 200, (steps, _FEATURES), np.int64)
    specs = [TensorSpec(name, np.int64, (1,)) for name in names]
    with Logger(path, specs, TensorSpec("reward", np.float32, (1,))) as logger:
        for row in rows:
            logger.log_step(row.tobytes(), reward=1.0)


def write_policy(folder: Path, layers: int) -> None:
    builder, random = GraphBuilder(), np.random.default_rng(0)
    feature = builder.input(TensorSpec("action_cost_estimate", np.int64, (1,)))
    value, width = builder.cast(builder.reshape(feature, [1, 1]), np.float32), 1
    for outputs in [_WIDTH] * layers + [2]:
        dense = builder.dense(value, weights=random.normal(0, 0.3, (width, outputs)), bias=np.zeros(outputs))
        value, width = builder.op("TANH", dense), outputs
    builder.save(folder, {"inlining_decision": builder.op("ARG_MAX", value, -1, output_type="INT64")})
