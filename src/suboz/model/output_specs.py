"""`output_spec.json`: which of a model's outputs is the decision, and which are only logged."""

import json
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from suboz.errors import SubozError
from suboz.files import write_atomically
from suboz.tensors import TensorSpec

FILE_NAME = "output_spec.json"
MAX_FILE_BYTES = 2**20
_LOGGABLE_TYPES = ("int64_t", "int32_t", "float")
_MOST_PROBLEMS_SHOWN = 10


class OutputSpec(NamedTuple):
    spec: TensorSpec  # its name and port find the model's output
    logging_name: str


def load_output_specs(
    decision_name: str, model_dir: str | os.PathLike[str], override: str | os.PathLike[str] | None = None
) -> list[OutputSpec]:
    """Read `override` ("-" is standard input), or without one the folder's `output_spec.json`."""
    if os.path.isfile(model_dir):
        model_dir = os.path.dirname(model_dir)
    path = os.fspath(override) if override else os.path.join(model_dir, FILE_NAME)
    entries = _read_json(path)
    example = _to_json([OutputSpec(TensorSpec("StatefulPartitionedCall", "int64_t", [1]), decision_name)])
    fix = f"write it like {json.dumps(example)}"
    if not isinstance(entries, list):
        raise SubozError(f"{path} does not hold an array", fix)
    outputs, problems = [], []
    for index, entry in enumerate(entries):
        try:
            outputs.append(_from_json(entry))
        except SubozError as error:
            problems.append(f"\n  entry {index}: {error.cause}")
    if problems:
        shown = "".join(problems[:_MOST_PROBLEMS_SHOWN])
        raise SubozError(f"{path} has faults in {len(problems)} of its {len(entries)} entries:{shown}", fix)
    if not outputs:
        raise SubozError(f"{path} lists no output, but must list {decision_name!r} first", fix)
    if outputs[0].logging_name != decision_name:
        raise SubozError(
            f"{path} starts with {outputs[0].logging_name!r}, but the first output must be {decision_name!r}",
            fix="put the decision first, or use a model that was trained for this decision",
        )
    return outputs


def write_output_specs(outputs: Sequence[OutputSpec], model_dir: str | os.PathLike[str]) -> None:
    for output in outputs:
        require_loggable(output.spec)
    text = json.dumps(_to_json(outputs), indent=2) + "\n"
    write_atomically(os.path.join(model_dir, FILE_NAME), text.encode())


def require_loggable(spec: TensorSpec) -> None:
    if spec.type_name not in _LOGGABLE_TYPES:
        raise SubozError(
            f"output {spec.name!r} is {spec.type_name}, but LLVM allows only {', '.join(_LOGGABLE_TYPES)}",
            fix="cast the output to one of those types",
        )


def _to_json(outputs: Sequence[OutputSpec]) -> list[dict[str, object]]:
    return [{"logging_name": name, "tensor_spec": spec.to_json()} for spec, name in outputs]


def _from_json(entry: object) -> OutputSpec:
    if not isinstance(entry, dict):
        raise SubozError("it is not an object", fix="")
    if "tensor_spec" not in entry:
        raise SubozError('"tensor_spec" is missing', fix="")
    spec = TensorSpec.from_json(entry["tensor_spec"])
    require_loggable(spec)
    if not isinstance(entry.get("logging_name"), str):
        raise SubozError('"logging_name" is missing or not a string', fix="")
    return OutputSpec(spec, entry["logging_name"])


def read_limited(path: str) -> bytes:
    try:
        if path == "-":
            content = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with open(path, "rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SubozError(
            f"cannot open {path}: {error.strerror}",
            fix=f"keep {FILE_NAME} beside the model, or name another file as the override",
        ) from error
    if len(content) > MAX_FILE_BYTES:
        raise SubozError(f"{path} is larger than the limit of 1 MiB", fix=f"name the model's {FILE_NAME}")
    return content


def _read_json(path: str) -> object:
    try:
        return json.loads(read_limited(path))
    except ValueError as error:
        raise SubozError(f"{path} is not JSON: {error}", fix="correct the file at that place") from error
    except RecursionError as error:
        raise SubozError(f"{path} is nested too deeply", fix="write one flat array of outputs") from error
