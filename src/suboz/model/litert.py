"""Running models on LiteRT's kernels."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from suboz.errors import SubozError
from suboz.model.graph import Array, Graph, Model
from suboz.model.writer import serialize_model
from suboz.text import printable

FAILURES = (RuntimeError, ValueError, MemoryError)  # how LiteRT reports a model that it cannot run
_STDERR_LOCK = threading.Lock()


def failure(action: str, error: Exception) -> SubozError:
    reason = printable(" ".join(str(error).split())[:300])
    return SubozError(f"LiteRT cannot {action}: {reason}", fix="run `suboz model check` on the model")


@contextmanager
def without_chatter() -> Iterator[None]:
    """Drop LiteRT's notices, which have no switch and would land among a compiler's diagnostics."""
    if sys.__stderr__ is None:
        yield
        return
    with _STDERR_LOCK, tempfile.TemporaryFile() as captured, open(os.dup(2), "wb") as stderr:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            captured.seek(0)
            stderr.writelines(line for line in captured if not line.startswith((b"INFO: ", b"WARNING: ")))


class Kernel:
    """A model's first subgraph, ready to run on inputs of the given shapes."""

    def __init__(
        self, content: bytes, input_shapes: Sequence[tuple[int, ...]], accelerated: bool = True
    ) -> None:
        resolver = OpResolverType.AUTO if accelerated else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            with without_chatter():
                self._owner = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
                # The Python methods around this object cost as much as running a small model.
                self.native: Any = self._owner._interpreter
                self.input_indices: list[int] = self.native.InputIndices().tolist()
                for index, shape in zip(self.input_indices, input_shapes, strict=True):
                    if self._shape(index) != shape:
                        self.native.ResizeInputTensor(index, np.array(shape, np.int32), False)
                self.native.AllocateTensors()
        except FAILURES as error:
            raise failure("load the model", error) from error
        self.output_indices: list[int] = self.native.OutputIndices().tolist()

    def _shape(self, index: int) -> tuple[int, ...]:
        return tuple(self.native.TensorSize(index, 0).tolist())

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            for index, value in zip(self.input_indices, inputs, strict=True):
                self.native.SetTensor(index, value)
            self.native.Invoke()
            return [np.asarray(self.native.GetTensor(index, 0)) for index in self.output_indices]
        except FAILURES as error:
            raise failure("run the model", error) from error


def run_graph(graph: Graph, inputs: Sequence[Array] = ()) -> list[Array]:
    """Evaluate a graph once, without paying for the accelerator's preparation."""
    shapes = [value.shape for value in inputs]
    return Kernel(serialize_model(Model([graph])), shapes, accelerated=False).run(inputs)
