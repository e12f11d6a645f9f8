"""Graphs for tests, and LiteRT's own interpreter as the reference to compare with."""

import warnings
from contextlib import suppress

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from suboz import GraphBuilder, SubozError, TensorSpec
from suboz.model.graph import Graph, Model, Node, Tensor
from suboz.model.ops.table import OPS


def tensor(shape, dtype="FLOAT32", name="t"):
    return Tensor(name, dtype, None if shape is None else tuple(shape))


def ints(*values):
    return Tensor.constant(values, np.int32)


def scalar(value):
    return Tensor.constant(value, np.int32)


def node(op, inputs, outputs, **options):
    return Node(op, list(inputs), list(outputs), options, OPS[op].options_table)


def one_op(op, *operands, result=None, **options):
    result = result or tensor(None, operands[0].dtype, "result")
    inputs = [operand for operand in operands if not operand.is_constant]
    return Model([Graph(inputs, [result], [node(op, operands, [result], **options)])])


def ops_of(model):
    return [each.op for each in model.graphs[0].nodes]


def reference(content, inputs=None, keep_all=False, accelerated=False):
    """Run LiteRT on the inputs, or on seeded ones. Returns the interpreter and its outputs."""
    resolver = OpResolverType.AUTO if accelerated else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with warnings.catch_warnings(action="ignore"):
        interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=keep_all,
        )
    interpreter.allocate_tensors()
    rng = np.random.default_rng(0)
    for position, details in enumerate(interpreter.get_input_details()):
        seeded = np.asarray(rng.uniform(1, 4, details["shape"])).astype(details["dtype"])
        interpreter.set_tensor(details["index"], seeded if inputs is None else inputs[position])
    interpreter.invoke()
    # LiteRT cannot return a string that a loop only passed along.
    numeric = [each["index"] for each in interpreter.get_output_details() if each["dtype"] is not np.bytes_]
    return interpreter, list(map(interpreter.get_tensor, numeric))


def reference_or_skip(path, keep_all=False):
    try:
        return reference(path.read_bytes(), keep_all=keep_all)
    except (RuntimeError, ValueError):
        assert path.stem in ("litert_custom_sinh", "micro_audio_preprocessor_int8", "micro_person_detect")
        pytest.skip("LiteRT cannot run this model")


def random_model(seed, steps=30, first_size=None):
    """Random ops on random operands, some of them constants. The builder turns down those that do not fit."""
    rng, builder = np.random.default_rng(seed), GraphBuilder()
    shapes = [[int(n) for n in rng.integers(1, 5, rng.integers(1, 5))] for _ in range(2)]
    shapes = [[first_size or shape[0], *shape[1:]] for shape in shapes]
    pool = [builder.input(TensorSpec(f"x{i}", np.float32, shape)) for i, shape in enumerate(shapes)]
    pool.append(Tensor.constant(rng.normal(size=shapes[0]), np.float32))
    for _ in range(steps):
        x, y = pool[-1] if rng.random() < 0.5 else rng.choice(pool), rng.choice(pool)
        count = len(builder.nodes)
        with suppress(SubozError):
            result = _random_op(rng, builder, x, y)
            if result.shape and _is_usable(result):
                pool.append(result)
                continue
        del builder.nodes[count:]
    results = dict.fromkeys([*pool[::7], *pool[3:][-4:]])
    return builder.model({f"y{index}": each for index, each in enumerate(results)})


def _is_usable(result):
    return len(result.allocated_shape) < 5 and 0 < np.prod(result.allocated_shape) < 2000


def _random_op(rng, b, x, y):
    rank, sizes = len(x.shape), np.array(x.shape)
    axis = int(rng.integers(-rank, rank))
    begin = rng.integers(0, sizes)
    window = {
        "padding": str(rng.choice(["SAME", "VALID"])),
        "stride_h": int(rng.integers(1, 3)),
        "stride_w": 1,
    }

    def weights(*shape):
        return rng.normal(0, 0.5, shape).astype(np.float32)

    def piece(whole):
        start = rng.integers(0, whole.shape)
        size = np.where(rng.random(rank) < 0.4, -1, rng.integers(1, np.array(whole.shape) - start + 1))
        return b.op("SLICE", whole, start.tolist(), size.tolist())

    def strided():
        masks = {f"{name}_mask": int(rng.integers(2**rank)) for name in ("begin", "end")}
        steps = rng.choice([1, 2, -1], rank).tolist()
        return b.op(
            "STRIDED_SLICE", x, (begin - 1).tolist(), rng.integers(-5, 6, rank).tolist(), steps, **masks
        )

    def by_own_shape():
        first = b.op("STRIDED_SLICE", b.op("SHAPE", x, out_type="INT32"), [0], [1], [1], shrink_axis_mask=1)
        flat = b.op("RESHAPE", x, b.op("PACK", first, -1, values_count=2))
        flat.shape = (x.shape[0], int(sizes.prod()) // x.shape[0])
        return flat

    choices = [
        lambda: b.op(str(rng.choice(["TANH", "RELU6", "LOGISTIC", "NEG", "SIN"])), x),
        lambda: b.op("SQRT", b.op("ABS", x)),
        lambda: b.op(str(rng.choice(["ADD", "SUB", "MUL", "MAXIMUM"])), x, y),
        lambda: b.op(
            str(rng.choice(["SUM", "MEAN", "REDUCE_MAX"])), x, [axis], keep_dims=bool(rng.integers(2))
        ),
        lambda: b.op("RESHAPE", x, rng.permutation([*sizes[1:], -1]).tolist()),
        lambda: b.op("TRANSPOSE", x, rng.permutation(rank).tolist()),
        lambda: b.op("EXPAND_DIMS", x, axis),
        lambda: b.op("SQUEEZE", x),
        lambda: b.op("PACK", x, b.op("NEG", x), values_count=2, axis=axis),
        lambda: b.concatenate([x, y], axis),
        lambda: piece(x),
        lambda: piece(b.concatenate([x, b.op("NEG", x), b.op("COS", x)], axis)),
        lambda: b.op("PAD", x, rng.integers(0, 2, (rank, 2)).tolist()),
        lambda: b.op("TILE", x, rng.integers(1, 3, rank).tolist()),
        lambda: b.op("GATHER", x, rng.integers(0, sizes[axis], (1, 2)).tolist(), axis=axis),
        lambda: b.op(
            "ONE_HOT", b.op("ARG_MAX", b.op("ROUND", x), axis, output_type="INT32"), 3, 1.0, 0.0, axis=-1
        ),
        lambda: b.op("REVERSE_V2", x, [axis % rank]),
        lambda: b.op("CUMSUM", x, axis, reverse=bool(rng.integers(2))),
        lambda: b.op("FAKE_QUANT", x, min=-1.3, max=float(rng.uniform(1, 3)), num_bits=16),
        lambda: b.dense(x, weights(sizes[-1], 3), weights(3), "RELU"),
        lambda: b.op("BATCH_MATMUL", x, x, adj_y=True),
        lambda: b.op("CONV_2D", x, weights(2, 2, 1, sizes[-1]), weights(2), dilation_h_factor=2, **window),
        lambda: b.op(
            "DEPTHWISE_CONV_2D", x, weights(1, 1, 2, 2 * sizes[-1]), weights(2 * sizes[-1]), **window
        ),
        lambda: b.op("MAX_POOL_2D", x, filter_height=2, filter_width=1, **window),
        strided,
        by_own_shape,
    ]
    return choices[rng.integers(len(choices))]()
