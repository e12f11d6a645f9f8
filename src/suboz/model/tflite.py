"""The evaluator's backend for `.tflite` files."""

import os
from collections.abc import Callable, Sequence

from suboz.model.binding import Feed, Fetch, as_result
from suboz.model.graph import Array, Model, Tensor
from suboz.model.litert import FAILURES, Kernel, failure
from suboz.model.reader import parse_model, read_model_bytes


class TfliteModel:
    def __init__(self, model: Model, content: bytes) -> None:
        self.model = model
        self.content = content
        self.inputs = model.graphs[0].inputs
        self.outputs = model.graphs[0].outputs

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "TfliteModel":
        content = read_model_bytes(path)
        return cls(parse_model(content, os.fspath(path)), content)

    def required_inputs(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return self.inputs

    def runner(self, feeds: Sequence[Feed], fetches: Sequence[Fetch]) -> "TfliteRunner":
        return TfliteRunner(self, feeds, fetches)


class TfliteRunner:
    def __init__(self, source: TfliteModel, feeds: Sequence[Feed], fetches: Sequence[Fetch]) -> None:
        by_tensor = {feed.tensor: feed for feed in feeds}
        self._feeds = [by_tensor[tensor] for tensor in source.inputs]
        self._fetches = fetches
        self._positions = [source.outputs.index(fetch.tensor) for fetch in fetches]
        self._kernel = Kernel(source.content, [feed.shape for feed in self._feeds])

    def bind(self, record: Array) -> Callable[[], list[Array]]:
        kernel = self._kernel
        set_tensor, invoke, get_tensor = (
            kernel.native.SetTensor,
            kernel.native.Invoke,
            kernel.native.GetTensor,
        )
        feeds = [(i, feed.view(record)) for i, feed in zip(kernel.input_indices, self._feeds, strict=True)]
        fetches = [
            (
                kernel.output_indices[position],
                None if fetch.tensor.dtype == "BOOL" else fetch.spec.shape or None,
                fetch,
            )
            for position, fetch in zip(self._positions, self._fetches, strict=True)
        ]

        def evaluate() -> list[Array]:
            try:
                for index, value in feeds:
                    set_tensor(index, value, 0)
                invoke(0)
                results = []
                for index, ready_shape, fetch in fetches:
                    value = get_tensor(index, 0)
                    results.append(value if value.shape == ready_shape else as_result(value, fetch))
            except FAILURES as error:
                raise failure("run the model", error) from error
            return results

        return evaluate

    def run_batch(self, records: Array) -> list[Array] | None:
        return None
