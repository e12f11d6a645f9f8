"""Small policy folders, built the way a training run would export them."""

import numpy as np

from suboz import GraphBuilder, TensorSpec


def _input(builder, name, dtype=np.int64, shape=(1,)):
    return builder.input(TensorSpec(name, dtype, shape))


def inline_below(folder, limit, feature="callee_basic_block_count", prefix="action_"):
    """Inlines where `feature` is below `limit`, and logs the difference as `margin`."""
    builder = GraphBuilder()
    _input(builder, "action_step_type", np.int32)
    discount = _input(builder, "action_discount", np.float32)
    value = builder.op("ADD", builder.cast(_input(builder, prefix + feature), np.float32), discount)
    margin = builder.op("SUB", float(limit), value)
    decision = builder.cast(builder.op("GREATER", margin, 0.0), np.int64)
    builder.save(folder, {"inlining_decision": decision, "margin": margin})
    return str(folder)


def never_inline(folder):
    return inline_below(folder, 0)


def always_inline(folder):
    return inline_below(folder, 10**6)


def echo(folder, decision, feature, dtype=np.int64):
    """Replies with the value of one feature."""
    builder = GraphBuilder()
    builder.save(folder, {decision: _input(builder, f"action_{feature}", dtype)})
    return str(folder)


def evict_first(folder, offset=0):
    """Chooses the first legal column, plus `offset`; logs the mask again as `legal`."""
    builder = GraphBuilder()
    mask = builder.cast(_input(builder, "action_mask", shape=(1, 33)), np.float32)
    choice = builder.op("ADD", builder.op("ARG_MAX", mask, -1, output_type="INT64"), np.int64(offset))
    builder.save(folder, {"index_to_evict": choice, "legal": mask})
    return str(folder)
