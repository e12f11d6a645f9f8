"""The evaluator's backend for TensorFlow SavedModels.

A SavedModel is a program: its ops can write files, open connections and call Python. Only the part that
computes the bound outputs and restores their variables is loaded, and only if it keeps to arithmetic.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from suboz.errors import SubozError
from suboz.model.binding import Feed, Fetch, as_result
from suboz.model.graph import Array, Tensor
from suboz.model.reader import MAX_FILE_BYTES
from suboz.model.writer import MODEL_FILE_NAME
from suboz.text import printable

_FILE_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_HARMLESS_OP_NAMES = """
    Abs Add AddN AddV2 All Any ArgMax ArgMin Assert Assign AssignVariableOp AvgPool BatchMatMul
    BatchMatMulV2 BatchMatMulV3 BatchToSpaceND BiasAdd Bitcast BitwiseAnd BitwiseOr BitwiseXor
    BroadcastArgs BroadcastTo Bucketize Case Cast Ceil CheckNumerics ClipByValue ConcatV2 Const Conv2D Cos
    Cumprod Cumsum DepthwiseConv2dNative DisableCopyOnRead Div DivNoNan Einsum Elu EnsureShape Equal Erf
    Erfc Exp ExpandDims Expm1 FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
    FakeQuantWithMinMaxVarsPerChannel Fill Floor FloorDiv FloorMod FusedBatchNormV3 GatherNd GatherV2
    Greater GreaterEqual Identity IdentityN If IsFinite IsInf IsNan LeakyRelu LeftShift Less LessEqual Log
    Log1p LogicalAnd LogicalNot LogicalOr LogSoftmax LowerBound MatMul Max Maximum MaxPool Mean Min
    Minimum MirrorPad Mul MulNoNan Multinomial Neg NoOp NotEqual OneHot OnesLike Pack Pad PadV2
    PartitionedCall Placeholder PlaceholderWithDefault Pow Prod RandomStandardNormal RandomUniform
    RandomUniformInt Range Rank ReadVariableOp RealDiv Reciprocal Relu Relu6 Reshape ResourceGather
    RestoreV2 ReverseV2 RightShift Round Rsqrt ScatterNd Select SelectV2 Selu Shape ShapeN Sigmoid Sign
    Sin Size Slice Softmax Softplus Softsign SpaceToBatchND Split SplitV Sqrt Square SquaredDifference
    Squeeze StatefulPartitionedCall StatelessCase StatelessIf StatelessMultinomial StatelessWhile
    StopGradient StridedSlice Sub Sum Tanh TensorListFromTensor TensorListGetItem TensorListReserve
    TensorListSetItem TensorListStack TensorScatterUpdate Tile TopKV2 Transpose Unpack UpperBound
    VarHandleOp VariableV2 VarIsInitializedOp Where While ZerosLike"""
HARMLESS_OPS = frozenset(_HARMLESS_OP_NAMES.split())


def find_saved_model(path: str) -> str | None:
    """The SavedModel's graph file, if that is what `path` means. A folder's `model.tflite` comes first."""
    if os.path.basename(path) in _FILE_NAMES:
        return path
    if os.path.exists(os.path.join(path, MODEL_FILE_NAME)):
        return None
    return next(filter(os.path.isfile, (os.path.join(path, name) for name in _FILE_NAMES)), None)


def _tensorflow() -> Any:
    # Errors arrive as exceptions, and oneDNN announces itself whatever the log level.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    try:
        import tensorflow
    except ImportError as error:
        raise SubozError(
            "evaluating a SavedModel needs TensorFlow",
            fix="install suboz[tensorflow], or convert the model to model.tflite",
        ) from error
    return tensorflow


def _unusable(path: str, reason: object) -> SubozError:
    summary = printable(" ".join(str(reason).split())[:300])
    return SubozError(f"cannot use the SavedModel {path}: {summary}", fix="copy or export the model again")


def _read_serving_graph(path: str) -> Any:
    from google.protobuf import message, text_format
    from tensorflow.core.protobuf import saved_model_pb2

    saved = saved_model_pb2.SavedModel()
    try:
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise _unusable(path, "it is larger than the limit of 1 GiB")
        with open(path, "rb") as file:
            content = file.read()
        if path.endswith(".pbtxt"):
            text_format.Parse(content.decode("utf-8-sig"), saved, allow_unknown_field=True)
        else:
            saved.ParseFromString(content)
    except (OSError, ValueError, RecursionError, message.Error, text_format.Error) as error:
        raise _unusable(path, error) from error
    for meta_graph in saved.meta_graphs:
        if list(meta_graph.meta_info_def.tags) == ["serve"]:
            return meta_graph
    raise _unusable(path, "it has no graph tagged 'serve'")


def _node_name(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def _functions_named(attributes: Any) -> Iterator[str]:
    for value in attributes.values():
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function.name
            yield from _functions_named(function.attr)


class SavedModel:
    def __init__(self, path: str) -> None:
        self._tf = _tensorflow()
        self._path = path
        self._meta_graph = _read_serving_graph(path)
        self._nodes = {node.name: node for node in self._meta_graph.graph_def.node}
        signatures = [each for key, each in sorted(self._meta_graph.signature_def.items()) if key[:2] != "__"]
        self.inputs = self._tensors(info for each in signatures for info in each.inputs.values())
        self.outputs = self._tensors(info for each in signatures for info in each.outputs.values())

    def _tensors(self, infos: Iterable[Any]) -> list[Tensor]:
        tensors = []
        for name, info in sorted({info.name: info for info in infos}.items()):
            sizes = tuple(
                None if dimension.size < 0 else dimension.size for dimension in info.tensor_shape.dim
            )
            try:
                dtype = self._tf.as_dtype(info.dtype).name.upper()
            except (TypeError, ValueError) as error:
                raise _unusable(self._path, error) from error
            tensors.append(Tensor(name, dtype, None if info.tensor_shape.unknown_rank else sizes))
        return tensors

    def _ancestors(self, references: Iterable[str]) -> dict[str, Any]:
        found, pending = {}, list(map(_node_name, references))
        while pending:
            if (name := pending.pop()) not in found:
                if name not in self._nodes:
                    raise _unusable(self._path, f"it refers to the node '{name}', which it lacks")
                found[name] = self._nodes[name]
                pending.extend(map(_node_name, found[name].input))
        return found

    def required_inputs(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        used = self._ancestors(tensor.name for tensor in outputs)
        return [tensor for tensor in self.inputs if _node_name(tensor.name) in used]

    def _harmless_graph(self, roots: Iterable[str]) -> Any:
        """A graph with only the nodes and functions that the roots need."""
        whole = self._meta_graph.graph_def
        library = {function.signature.name: function for function in whole.library.function}
        graph = self._tf.compat.v1.GraphDef(versions=whole.versions, node=self._ancestors(roots).values())
        pending, functions, refused = list(graph.node), {}, set()
        while pending:
            node = pending.pop()
            node.device = ""
            node.attr.pop("_class", None)
            if node.op not in HARMLESS_OPS and node.op not in library:
                refused.add(node.op)
            for name in (node.op, *_functions_named(node.attr)):
                if name in library and name not in functions:
                    functions[name] = library[name]
                    pending.extend(library[name].node_def)
                elif name not in library and name not in HARMLESS_OPS:  # a call can name an op as well
                    refused.add(name)
        if refused:
            raise SubozError(
                f"{self._path} uses ops that are not known to be plain arithmetic, so it was not run: "
                + printable(", ".join(sorted(refused))),
                fix="remove them from the model, or convert it to model.tflite",
            )
        graph.library.function.extend(functions.values())
        return graph

    def runner(self, feeds: Sequence[Feed], fetches: Sequence[Fetch]) -> "SavedModelRunner":
        v1, saver = self._tf.compat.v1, self._meta_graph.saver_def
        restore = [saver.restore_op_name, saver.filename_tensor_name] if saver.restore_op_name else []
        inputs, outputs = [feed.tensor.name for feed in feeds], [fetch.tensor.name for fetch in fetches]
        definition = self._harmless_graph([*inputs, *outputs, *restore])
        failures = (self._tf.errors.OpError, ValueError, TypeError, KeyError)
        try:
            with self._tf.Graph().as_default() as graph:
                v1.import_graph_def(definition, name="")
            session = v1.Session(graph=graph, config=v1.ConfigProto(inter_op_parallelism_threads=-1))
            if restore:
                checkpoint = os.path.join(os.path.dirname(self._path), "variables", "variables")
                session.run(saver.restore_op_name, {saver.filename_tensor_name: checkpoint})
            call = session.make_callable(outputs, inputs)
        except failures as error:
            raise _unusable(self._path, error) from error

        def run(values: Sequence[Array]) -> Any:
            try:
                return call(*values)
            except failures as error:
                raise _unusable(self._path, error) from error

        return SavedModelRunner(run, feeds, fetches)


class SavedModelRunner:
    def __init__(
        self, run: Callable[[Sequence[Array]], Any], feeds: Sequence[Feed], fetches: Sequence[Fetch]
    ) -> None:
        self._run, self._feeds, self._fetches = run, feeds, fetches

    def bind(self, record: Array) -> Callable[[], list[Array]]:
        values = [feed.view(record) for feed in self._feeds]

        def evaluate() -> list[Array]:
            # TensorFlow may return the very memory that it was fed.
            pairs = zip(self._run(values), self._fetches, strict=True)
            return [as_result(np.array(value), fetch) for value, fetch in pairs]

        return evaluate

    def run_batch(self, records: Array) -> None:
        """Nothing shows that the rows of a SavedModel's batch are independent."""
