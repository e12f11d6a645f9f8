"""Whether a development-mode LLVM would load a policy, and read from it what its author meant."""

import math
import os
from collections.abc import Iterator, Sequence

from suboz.errors import SubozError
from suboz.model.binding import describe, match_specs, name_and_port
from suboz.model.litert import Kernel
from suboz.model.output_specs import load_output_specs
from suboz.model.tflite import TfliteModel, require_runnable
from suboz.model.writer import MODEL_FILE_NAME
from suboz.tensors import TensorSpec
from suboz.text import printable

FEED_PREFIX = "action_"
# Inputs that policies exported by TF-Agents have and never read. LLVM leaves them at zero.
TRAINING_ONLY = (
    TensorSpec("discount", "float", [1]),
    TensorSpec("reward", "float", [1]),
    TensorSpec("step_type", "int32_t", [1]),
)


def loading_faults(
    path: str | os.PathLike[str],
    features: Sequence[TensorSpec],
    advice: TensorSpec,
    feed_prefix: str = FEED_PREFIX,
) -> list[str]:
    """`features` is what the compiler sends, and `advice` the reply that it expects."""
    offered = [spec.renamed(feed_prefix + spec.name) for spec in features]
    offered += [spec.renamed(FEED_PREFIX + spec.name) for spec in TRAINING_ONLY]  # the flag misses these
    source, faults, outputs = TfliteModel.read(path), [], []
    if not os.path.isdir(path) and os.path.basename(path) != MODEL_FILE_NAME:
        faults.append(f"the file is called {os.path.basename(path)}, but LLVM opens model.tflite")
    try:
        outputs = [output.spec for output in load_output_specs(advice.name, path)]
    except SubozError as error:
        faults.append(error.cause)
    if outputs and (outputs[0].type_name, outputs[0].element_count) != (
        advice.type_name,
        advice.element_count,
    ):
        faults.append(printable(f"the decision is declared as {outputs[0]}, but LLVM reads it as {advice}"))
    feeds, fetches, mismatches = match_specs(source, offered, outputs)
    for tensor in (*source.inputs, *(fetch.tensor for fetch in fetches)):
        if tensor.name != "{}:{}".format(*name_and_port(tensor)):
            faults.append(
                f"{describe(tensor)} has no port in its name, but LLVM looks tensors up as name:port"
            )
    for feed in feeds:
        if math.prod(start := feed.tensor.allocated_shape) != math.prod(feed.shape):
            faults.append(
                f"{describe(feed.tensor)} starts as {list(start)}, "
                f"but LLVM sends {list(feed.shape)} and never resizes an input"
            )
    return [*faults, *mismatches, *_interpreter_faults(source)]


def _interpreter_faults(source: TfliteModel) -> Iterator[str]:
    nodes = [node for graph in source.model.graphs for node in graph.nodes]
    if custom := sorted({node.custom_code or "" for node in nodes if node.op == "CUSTOM"}):
        yield printable(f"the model uses the custom ops {', '.join(custom)}, but LLVM has builtin ops only")
        return
    try:
        require_runnable(source.model)
        kernel = Kernel(source.content, [tensor.allocated_shape for tensor in source.inputs])
    except SubozError as error:
        yield error.cause
        return
    for position, index in enumerate(kernel.input_indices):
        if index != position:
            yield (
                f"input {position} is tensor {index}, but LLVM writes it to tensor {position}; "
                "`suboz model optimize` puts the inputs first"
            )
            return
