"""Result types and verifiers of the ops that only move elements about."""

import math

import numpy as np

from suboz.model.graph import NUMPY_TYPES, Dims, Shape, format_shape, is_static
from suboz.model.ops.facts import (
    HOLE,
    Fact,
    Site,
    broadcast,
    compatible,
    merged,
    product,
    require,
    same_size,
    with_size,
    wrapped,
)
from suboz.tensors import MAX_RANK


def shape_of(site: Site) -> Fact:
    dtype, shape = site.options["out_type"], site["input"].shape
    require(dtype in ("INT32", "INT64"), f"out_type is {dtype}, but must be INT32 or INT64")
    if shape is None:
        return Fact(dtype, (None,))
    sizes = np.array([HOLE if size is None or size >= -HOLE else size for size in shape], NUMPY_TYPES[dtype])
    if HOLE in sizes:
        return Fact(dtype, sizes.shape, partial_value=sizes)
    return Fact(dtype, sizes.shape, value=sizes)


def _requested_shape(site: Site) -> Shape:
    operand, option = site.optional("shape"), site.options["new_shape"]
    if operand is not None and (option is None or operand.shape is None or len(operand.shape) == 1):
        return site.sizes("shape")
    sizes = () if option is None else tuple(map(int, option))
    return () if sizes == (0,) else sizes  # how old converters wrote a scalar


def reshape(site: Site) -> Fact:
    source, wanted = site["input"], _requested_shape(site)
    if wanted is None:
        return Fact(source.dtype, None)
    request = f"the new shape {format_shape(wanted)}"
    require(wanted.count(-1) <= 1, f"{request} has {wanted.count(-1)} entries of -1, but one is the most")
    require(all((size or 0) >= -1 for size in wanted), f"{request} has an entry below -1, the least allowed")
    rest = None
    if is_static(source.shape) and is_static(wanted):
        count = math.prod(source.shape)
        misfit = f"input {format_shape(source.shape)} has {count} elements, which do not fit {request}"
        if -1 not in wanted:
            require(count == math.prod(wanted), misfit)
        else:
            both_empty = 0 in wanted and count == 0
            count = math.prod(filter(None, source.shape)) if both_empty else count
            rest, remainder = divmod(count, math.prod(size for size in wanted if size > 0))
            require(both_empty or not (remainder or 0 in wanted), misfit)
    shape = tuple(rest if size == -1 else size for size in wanted)
    if (axes := _quantized_axes(site)) and is_static(source.shape) and is_static(shape):
        # Every element keeps its scale only if as many elements follow the axis as before.
        before, after = math.prod(source.shape[axes[0] + 1 :]), math.prod(shape[axes[1] + 1 :])
        same_size(before, "the stride of the input's quantised axis", after, "that of the result's")
    return Fact(source.dtype, shape)


def _quantized_axes(site: Site) -> tuple[int, int] | None:
    """Those of the input and of the result, if they have a scale for each index along one."""
    before, after = site.node.operands[0].quantization, site.node.outputs[0].quantization
    return (before.axis, after.axis) if before and after and len(before.scales) > 1 else None


def expand_dims(site: Site) -> Fact:
    source, axis = site["input"], site.integer("axis")
    if source.shape is None:
        return Fact(source.dtype, None)
    if axis is None:
        return Fact(source.dtype, (None,) * (len(source.shape) + 1))
    return Fact(source.dtype, _inserted(source.shape, axis, 1))


def _inserted(shape: Dims, axis: int, size: int | None) -> Dims:
    axis = wrapped(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def squeeze(site: Site) -> Fact:
    dtype, shape, listed = site["input"].dtype, site["input"].shape, site.options["squeeze_dims"]
    if shape is None:
        return Fact(dtype, None)
    if listed is None or not len(listed):
        return Fact(dtype, tuple(size for size in shape if size != 1) if is_static(shape) else None)
    for axis in sorted({wrapped(int(axis), len(shape)) for axis in listed}, reverse=True):
        same_size(shape[axis], f"dimension {axis}", 1, "the size that can be squeezed")
        shape = with_size(shape, axis)
    return Fact(dtype, shape)


def _per_dimension(site: Site, *names: str) -> Shape:
    """The input's shape, given vector operands that have one entry for each of its dimensions."""
    shape = site["input"].shape
    rank, role = None if shape is None else len(shape), "the input's rank"
    for name in names:
        (length,) = site.ranked(name, 1)
        same_size(length, f"the length of {name}", rank, role)
        if rank is None:
            rank, role = length, f"the length of {name}"
    return shape if shape is not None or rank is None or rank > MAX_RANK else (None,) * rank


def transpose(site: Site) -> Fact:
    dtype, shape, order = site["input"].dtype, _per_dimension(site, "perm"), site.integers("perm")
    if shape is None or order is None:
        return Fact(dtype, shape and (None,) * len(shape))
    axes = [wrapped(axis, len(shape), "an entry of perm") for axis in order]
    require(len(set(axes)) == len(axes), f"perm is {order}, but must name each of {len(axes)} axes once")
    if (quantized := _quantized_axes(site)) and 0 <= quantized[1] < len(axes):
        role = f"the axis that perm moves to the result's quantised axis {quantized[1]}"
        same_size(quantized[0], "the input's quantised axis", axes[quantized[1]], role)
    return Fact(dtype, tuple(shape[axis] for axis in axes))


def slice_(site: Site) -> Fact:
    dtype, shape = site["input"].dtype, _per_dimension(site, "begin", "size")
    if shape is None:
        return Fact(dtype, None)
    unknown = (None,) * len(shape)
    spans = zip(shape, site.sizes("begin") or unknown, site.sizes("size") or unknown, strict=True)
    sizes = []
    for axis, (extent, begin, size) in enumerate(spans):
        require((begin or 0) >= 0, f"begin[{axis}] is {begin}, but must be at least 0")
        require((size or 0) >= -1, f"size[{axis}] is {size}, but must be at least -1")
        end = (begin or 0) + max(size or 0, 0)
        require(
            extent is None or end <= extent, f"the slice reaches {end} on axis {axis}, whose size is {extent}"
        )
        to_end = None if extent is None or begin is None else extent - begin
        sizes.append(to_end if size == -1 else size)
    return Fact(dtype, tuple(sizes))


def dynamic_slice(site: Site) -> Fact:
    listed = site.options["slice_sizes"]
    sizes = () if listed is None else tuple(map(int, listed))
    same_size(len(site.all) - 1, "the number of starts", len(sizes), "the length of slice_sizes")
    for axis, (size, extent) in enumerate(zip(sizes, site.ranked("input", len(sizes)), strict=True)):
        fits = size >= 0 and (extent is None or size <= extent)
        require(fits, f"slice_sizes[{axis}] is {size}, but that axis has size {extent}")
    return Fact(site["input"].dtype, sizes)


def strided_slice(site: Site) -> Fact:
    dtype, shape, options = site["input"].dtype, site["input"].shape, site.options
    (count,) = site.ranked("begin", 1)
    for name in ("end", "strides"):
        count = same_size(site.ranked(name, 1)[0], f"the length of {name}", count, "the length of begin")
    if shape is None or count is None or count > MAX_RANK:
        return Fact(dtype, None)
    begins, ends, strides = (site.sizes(name) or (None,) * count for name in ("begin", "end", "strides"))

    def marked(mask: str, entry: int) -> bool:
        return bool(options[f"{mask}_mask"] >> entry & 1)

    indexing = sum(not (marked("ellipsis", entry) or marked("new_axis", entry)) for entry in range(count))
    require(indexing <= len(shape), f"the slice indexes {indexing} axes, but the input has {len(shape)}")
    remaining, skipped = list(shape), len(shape) - indexing
    sizes: list[int | None] = []
    for entry, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        require(stride != 0, f"strides[{entry}] is 0, but must be another number")
        if marked("ellipsis", entry):
            sizes, remaining, skipped = sizes + remaining[:skipped], remaining[skipped:], 0
        elif marked("new_axis", entry):
            sizes.append(1)
        elif marked("shrink_axis", entry):
            remaining.pop(0)
        else:
            extent = remaining.pop(0)
            open_begin, open_end = marked("begin", entry), marked("end", entry)
            if options["offset"] and not open_end:
                end = None if begin is None or end is None else begin + end
            if extent is None or None in (stride, open_begin or begin, open_end or end):
                sizes.append(None)
            else:
                sizes.append(
                    len(range(extent)[None if open_begin else begin : None if open_end else end : stride])
                )
    return Fact(dtype, (*sizes, *remaining))


def _common_type(parts: list[Fact]) -> str:
    require(parts, "the op needs at least one operand, but the node has none")
    for index, part in enumerate(parts):
        require(
            part.dtype == parts[0].dtype,
            f"operand 0 is {parts[0].dtype}, but operand {index} is {part.dtype}",
        )
    return parts[0].dtype


def _common_shape(parts: list[Fact], shapes: list[Shape]) -> Shape:
    common = None
    for index, shape in enumerate(shapes):
        if not compatible(common, shape):
            actual = format_shape(parts[index].shape)
            require(False, f"operand {index} is {actual}, but those before it need {format_shape(common)}")
        common = merged(common, shape)
    return common


def concatenation(site: Site) -> Fact:
    parts = site.all
    dtype, ranked = _common_type(parts), [part.shape for part in parts if part.shape is not None]
    if not ranked:
        return Fact(dtype, None)
    if not any(ranked) and site.options["axis"] == 0:
        return Fact(dtype, (len(parts),) if len(ranked) == len(parts) else (None,))  # LiteRT joins scalars
    axis = wrapped(site.options["axis"], len(ranked[0]))
    opened = [
        part.shape and tuple(None if i == axis else n for i, n in enumerate(part.shape)) for part in parts
    ]
    common = _common_shape(parts, opened) or ()
    terms = [part.shape[axis] if part.shape else None for part in parts]
    return Fact(dtype, with_size(common, axis, None if None in terms else sum(filter(None, terms))))


def pack(site: Site) -> Fact:
    parts = site.all
    same_size(site.options["values_count"], "values_count", len(parts), "the number of operands")
    dtype, common = _common_type(parts), _common_shape(parts, [part.shape for part in parts])
    return Fact(dtype, None if common is None else _inserted(common, site.options["axis"], len(parts)))


def unpack(site: Site) -> list[Fact]:
    shape = site["input"].shape
    same_size(site.options["num"], "num", len(site.node.outputs), "the number of results")
    if shape is not None:
        axis = wrapped(site.options["axis"], len(shape))
        same_size(site.options["num"], "num", shape[axis], f"dimension {axis}")
        shape = with_size(shape, axis)
    return [Fact(site["input"].dtype, shape)] * len(site.node.outputs)


def split(site: Site) -> list[Fact]:
    shape, axis, count = site["input"].shape, site.integer("axis"), len(site.node.outputs)
    same_size(site.options["num_splits"], "num_splits", count, "the number of results")
    if shape is None or axis is None:
        shape = shape and (None,) * len(shape)
    elif (extent := shape[axis := wrapped(axis, len(shape))]) is not None:
        require(extent % count == 0, f"dimension {axis} is {extent}, which {count} parts do not divide")
        shape = with_size(shape, axis, extent // count)
    return [Fact(site["input"].dtype, shape)] * count


def gather(site: Site) -> Fact:
    dtype, shape, picks = site["input"].dtype, site["input"].shape, site["indices"].shape
    indices = site.integers("indices")
    if shape is None or picks is None:
        return Fact(dtype, None)
    axis, shared = wrapped(site.options["axis"], len(shape)), site.options["batch_dims"]
    shared += len(picks) if shared < 0 else 0
    most = min(axis, len(picks))
    require(0 <= shared <= most, f"batch_dims is {shared}, but axis and indices allow only 0 to {most}")
    if indices and (extent := shape[axis]) is not None:
        low, high = min(indices), max(indices)
        require(
            low >= 0 and high < extent, f"indices span {low} to {high}, but axis {axis} has size {extent}"
        )
    return Fact(dtype, with_size(shape, axis, *picks[shared:]))


def one_hot(site: Site) -> Fact:
    dtype, shape, depth = site.same_type("on", "off"), site["indices"].shape, site.integer("depth")
    require((depth or 0) >= 0, f"depth is {depth}, but must be at least 0")
    return Fact(dtype, None if shape is None else _inserted(shape, site.options["axis"], depth))


def tile(site: Site) -> Fact:
    dtype, shape = site["input"].dtype, _per_dimension(site, "multiples")
    if shape is None:
        return Fact(dtype, None)
    multiples = _nonnegative_sizes(site, "multiples") or (None,) * len(shape)
    return Fact(dtype, tuple(map(product, zip(shape, multiples, strict=True))))


def pad(site: Site) -> Fact:
    dtype, shape, amounts = site["input"].dtype, site["input"].shape, site.integers("paddings")
    rows, columns = site.ranked("paddings", 2)
    same_size(columns, "the width of paddings", 2, "the number of ends of an axis")
    if shape is None:
        return Fact(dtype, None)
    same_size(rows, "the height of paddings", len(shape), "the input's rank")
    if amounts is None:
        return Fact(dtype, (None,) * len(shape))
    require(min(amounts, default=0) >= 0, f"paddings holds {min(amounts, default=0)}, but the least is 0")
    ends = zip(shape, amounts[::2], amounts[1::2], strict=True)
    return Fact(dtype, tuple(None if size is None else before + size + after for size, before, after in ends))


def _nonnegative_sizes(site: Site, name: str) -> Shape:
    sizes = site.sizes(name)
    require(all((n or 0) >= 0 for n in sizes or ()), f"{name} is {format_shape(sizes)}, but the least is 0")
    return sizes


def fill(site: Site) -> Fact:
    site.ranked("value", 0)
    return Fact(site["value"].dtype, _nonnegative_sizes(site, "shape"))


def broadcast_to(site: Site) -> Fact:
    source, target = site["input"], _nonnegative_sizes(site, "shape")
    fits = compatible(broadcast(source.shape, target), target)
    require(fits, f"input {format_shape(source.shape)} is larger than the shape {format_shape(target)}")
    return Fact(source.dtype, target)
