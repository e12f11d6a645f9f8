"""A trained network as the SavedModel that a release build of LLVM compiles into itself."""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from suboz.advisors.priority import HIGHEST
from suboz.advisors.table import ADVISOR_TABLE
from suboz.compiler.channel import EVICT, INLINE, PRIORITY
from suboz.errors import SubozError
from suboz.model.builder import OUTPUT_NAME
from suboz.model.output_specs import OutputSpec, write_output_specs
from suboz.tensors import TensorSpec
from suboz.train.export import ILLEGAL_SCORE, column_count, read_specs, unsent_row
from suboz.train.folders import new_folder
from suboz.train.network import LARGEST_INPUT, MASK, NAN_INPUT, PRIORITY_OFFSET, PRIORITY_SCALE, Network

SIGNATURE = "action"


def require_tensorflow() -> None:
    """Cheap, so a long run can ask before it starts."""
    if importlib.util.find_spec("tensorflow") is None:
        raise SubozError("a SavedModel needs TensorFlow", fix="install suboz with its `tensorflow` extra")


def write_saved_model(
    network: Network, offered: Sequence[TensorSpec], folder: str | os.PathLike[str]
) -> None:
    """For a compiler whose advisor sends `offered`. It replaces an earlier SavedModel in `folder`."""
    require_tensorflow()
    if os.path.isdir(folder) and os.listdir(folder) and "saved_model.pb" not in os.listdir(folder):
        raise SubozError(f"{os.fspath(folder)} holds other files", fix="name a new folder for the SavedModel")
    for name, quiet in (("TF_CPP_MIN_LOG_LEVEL", "3"), ("TF_ENABLE_ONEDNN_OPTS", "0")):
        os.environ.setdefault(name, quiet)
    import tensorflow as tf

    decision, model = ADVISOR_TABLE[network.advisor].decision, tf.Module()
    model.weights = [[tf.Variable(array) for array in layer] for layer in network.layers]
    inputs = {
        spec.name: tf.TensorSpec(spec.shape, spec.dtype, spec.name) for spec in read_specs(network, offered)
    }
    action = tf.function(lambda fed: {decision: _reply(tf, network, model.weights, fed)}, autograph=False)
    output = TensorSpec(OUTPUT_NAME, "float" if network.advisor == PRIORITY else "int64_t", [1])
    with new_folder(folder) as staged:
        tf.saved_model.save(model, str(staged), signatures={SIGNATURE: action.get_concrete_function(inputs)})
        write_output_specs([OutputSpec(output, decision)], staged)


def _reply(tf: Any, network: Network, layers: Sequence[Sequence[Any]], fed: dict[str, Any]) -> Any:
    """`Network.replies`, step by step."""
    rows = {
        name: tf.broadcast_to(tf.cast(fed[name], tf.float32), [1, column_count(network)])
        if name in fed
        else unsent_row(network, name)
        for name in network.features
    }
    values = tf.transpose(tf.concat(list(rows.values()), axis=0))
    values = tf.where(tf.math.is_nan(values), NAN_INPUT, values)
    values = tf.sign(values) * tf.math.log1p(tf.minimum(tf.abs(values), LARGEST_INPUT))
    values = (values - network.shift) * network.scale
    for weights, biases in layers[:-1]:
        values = tf.nn.relu(values @ weights + biases)
    scores = (values @ layers[-1][0] + layers[-1][1])[:, 0]
    if network.advisor == INLINE:
        return tf.cast(scores > 0, tf.int64)
    if network.advisor == EVICT:
        return tf.argmax(tf.where(rows[MASK] != 0, scores, ILLEGAL_SCORE), axis=1)
    return tf.clip_by_value((scores + PRIORITY_OFFSET) * PRIORITY_SCALE, 0, HIGHEST)
