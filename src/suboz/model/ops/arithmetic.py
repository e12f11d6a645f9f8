"""Result types of elementwise ops and reductions."""

import numpy as np

from suboz.model.graph import format_shape
from suboz.model.ops.facts import Fact, Site, broadcast, require, with_size, wrapped


def unary(site: Site) -> Fact:
    return Fact(site.result_type("input"), site["input"].shape)


def conversion(site: Site) -> Fact:
    return Fact(site.declared.dtype, site["input"].shape)


def binary(site: Site) -> Fact:
    site.same_type("x", "y")
    return Fact(site.result_type("x"), broadcast(site["x"].shape, site["y"].shape))


def comparison(site: Site) -> Fact:
    return Fact("BOOL", binary(site).shape)


def select(site: Site) -> Fact:
    condition, chosen = site["condition"], binary(site)
    require(condition.dtype == "BOOL", f"condition is {condition.dtype}, but must be BOOL")
    if site.node.op == "SELECT" and len(condition.shape or ()) == 1 and len(chosen.shape or ()) > 1:
        return chosen  # the condition picks whole rows
    return Fact(chosen.dtype, broadcast(condition.shape, chosen.shape))


def bucketize(site: Site) -> Fact:
    boundaries = site.options["boundaries"]
    require(boundaries is not None, "the op needs boundaries, but the node has none")
    boundaries = np.asarray(boundaries)
    for index in np.flatnonzero(boundaries[1:] < boundaries[:-1])[:1]:
        first, second = boundaries[index : index + 2]
        require(False, f"boundaries must be sorted, but {first:g} comes before {second:g}")
    return Fact("INT32", site["input"].shape)


def fake_quant(site: Site) -> Fact:
    low, high, bits = site.options["min"], site.options["max"], site.options["num_bits"]
    require(low < high, f"min is {low:g}, but must be below max, which is {high:g}")
    require(2 <= bits <= 16, f"num_bits is {bits}, but must be 2 to 16")
    require(site["input"].dtype == "FLOAT32", f"input is {site['input'].dtype}, but must be FLOAT32")
    return unary(site)


def reduction(site: Site) -> Fact:
    dtype, shape, axes = site.result_type("input"), site["input"].shape, site.integers("axes")
    keep = site.options["keep_dims"]
    if shape is None:
        return Fact(dtype, None)
    if axes is None:
        return Fact(dtype, (None,) * len(shape) if keep else None)
    if not shape:
        return Fact(dtype, ())
    if any(not -len(shape) <= axis < len(shape) for axis in axes):
        return Fact(dtype, None)
    for axis in sorted({axis % len(shape) for axis in axes}, reverse=True):
        shape = with_size(shape, axis, 1) if keep else with_size(shape, axis)
    return Fact(dtype, shape)


def arg_extreme(site: Site) -> Fact:
    dtype, shape, axis = site.options["output_type"], site["input"].shape, site.integer("axis")
    require(dtype in ("INT32", "INT64"), f"output_type is {dtype}, but must be INT32 or INT64")
    if shape is None:
        return Fact(dtype, None)
    if axis is None:
        return Fact(dtype, (None,) * (len(shape) - 1))
    return Fact(dtype, with_size(shape, wrapped(axis, len(shape))))


def cumulative(site: Site) -> Fact:
    shape, axis_shape = site["input"].shape, site["axis"].shape
    require(not axis_shape, f"axis has the shape {format_shape(axis_shape)}, but must be a scalar")
    if (axis := site.integer("axis")) is not None and shape is not None:
        wrapped(axis, len(shape))
    return unary(site)


def multinomial(site: Site) -> Fact:
    batch, _ = site.ranked("logits", 2)
    samples = site.integer("num_samples")
    require((samples or 0) >= 0, f"num_samples is {samples}, but must be at least 0")
    return Fact(site.declared.dtype, (batch, samples))
