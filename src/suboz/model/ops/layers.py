"""Result types of neural-network layers. Images are NHWC and filters OHWI."""

from suboz.model.graph import format_shape
from suboz.model.ops.facts import Fact, Site, broadcast, product, require, same_size


def _window_count(site: Site, axis: str, size: int | None, window: int | None) -> int | None:
    padding, stride = site.options["padding"], site.options[f"stride_{axis}"]
    dilation = site.options.get(f"dilation_{axis}_factor", 1)
    require(padding in ("SAME", "VALID"), f"padding is {padding}, but must be SAME or VALID")
    require(stride > 0, f"stride_{axis} is {stride}, but must be positive")
    require(dilation > 0, f"dilation_{axis}_factor is {dilation}, but must be positive")
    if size is None or window is None:
        return None
    require(window > 0, f"the window is {window} wide, but must be positive")
    reach = (window - 1) * dilation + 1 if padding == "VALID" else 1
    room = size - reach + stride
    require(room > -stride, f"the window covers {reach} elements, but the input has {size}")
    return int(max(room, 0) // stride)  # a quotient between -1 and 0 truncates to 0


def _slide(site: Site, height: int | None, width: int | None, channels: int | None) -> Fact:
    batch, rows, columns, _ = site.ranked("input", 4)
    rows, columns = _window_count(site, "h", rows, height), _window_count(site, "w", columns, width)
    return Fact(site.result_type("input"), (batch, rows, columns, channels))


def _units(site: Site, units: int | None) -> int | None:
    bias = site.optional("bias")
    if bias is None or bias.shape is None:
        return units
    return same_size(product(bias.shape), "the size of bias", units, "the number of output channels")


def _require_multiple(whole: int | None, whole_role: str, part: int | None, part_role: str) -> None:
    divides = whole is None or part is None or (part > 0 and whole % part == 0)
    require(divides, f"{whole_role} is {whole}, which is no multiple of {part_role}, {part}")


def _require_matching_weights(site: Site, name: str) -> None:
    data, weights = site["input"].dtype, site[name].dtype
    require(weights != "FLOAT32" or data == weights, f"input is {data}, but {name} is {weights}")


def convolution(site: Site) -> Fact:
    units, height, width, depth = site.ranked("filter", 4)
    _require_matching_weights(site, "filter")
    _require_multiple(site.ranked("input", 4)[3], "the input's depth", depth, "the filter's depth")
    return _slide(site, height, width, _units(site, units))


def depthwise_convolution(site: Site) -> Fact:
    one, height, width, units = site.ranked("filter", 4)
    _require_matching_weights(site, "filter")
    same_size(one, "the filter's first dimension", 1, "that of a depthwise filter")
    _require_multiple(units, "the filter's depth", site.ranked("input", 4)[3], "the input's depth")
    return _slide(site, height, width, _units(site, units))


def pool(site: Site) -> Fact:
    return _slide(
        site, site.options["filter_height"], site.options["filter_width"], site.ranked("input", 4)[3]
    )


def fully_connected(site: Site) -> Fact:
    dtype, shape = site.result_type("input"), site["input"].shape
    units, depth = site.ranked("weights", 2)
    units = _units(site, units)
    _require_matching_weights(site, "weights")
    if not site.options["keep_num_dims"]:
        count = None if shape is None else product(shape)
        _require_multiple(count, f"the size of input {format_shape(shape)}", depth, "the weights' depth")
        return Fact(dtype, (None if count is None or not depth else count // depth, units))
    if shape is None:
        return Fact(dtype, None)
    require(shape, "input is a scalar, but must have a dimension to multiply")
    same_size(shape[-1], "the input's last dimension", depth, "the weights' depth")
    return Fact(dtype, (*shape[:-1], units))


def batch_matmul(site: Site) -> Fact:
    dtype, left, right = site.result_type("x"), site["x"].shape, site["y"].shape
    if left is None or right is None:
        return Fact(dtype, None)
    shapes = f"x is {format_shape(left)} and y is {format_shape(right)}"
    require(min(len(left), len(right)) >= 2, f"{shapes}, but both need rank 2 or more")
    rows, inner = reversed(left[-2:]) if site.options["adj_x"] else left[-2:]
    other, columns = reversed(right[-2:]) if site.options["adj_y"] else right[-2:]
    same_size(inner, "the inner dimension of x", other, "that of y")
    return Fact(dtype, (*(broadcast(left[:-2], right[:-2]) or ()), rows, columns))


def svdf(site: Site) -> Fact:
    batch, depth = site.ranked("input", 2)
    filters, weights_depth = site.ranked("feature_weights", 2)
    rank = site.options["rank"]
    same_size(depth, "the input's depth", weights_depth, "that of feature_weights")
    same_size(
        site.ranked("time_weights", 2)[0], "the height of time_weights", filters, "the number of filters"
    )
    require(rank > 0, f"rank is {rank}, but must be positive")
    _require_multiple(filters, "the number of filters", rank, "rank")
    return Fact(site.result_type("input"), (batch, _units(site, filters and filters // rank)))


def _lstm(site: Site, rank: int) -> Fact:
    *leading, depth = site.ranked("input", rank)
    cells, weights_depth = site.ranked("input_to_output_weights", 2)
    recurrent = "recurrent_to_output_weights"
    require(site.optional(recurrent), f"the FULL kernel needs {recurrent}, but the node omits it")
    # Diagonal recurrent weights are a vector, and then there are as many outputs as cells.
    recurrent_shape = site.ranked(recurrent, 1 if site.options.get("diagonal_recurrent_tensors") else 2)
    same_size(depth, "the input's depth", weights_depth, "that of input_to_output_weights")
    same_size(recurrent_shape[0], f"the height of {recurrent}", cells, "the number of cells")
    return Fact(site.result_type("input"), (*leading, recurrent_shape[-1]))


def lstm(site: Site) -> Fact | list[Fact]:
    if site.options["kernel_type"] == "FULL":
        return _lstm(site, 2)
    # The basic kernel has other operands: input, activations, weights, bias and state.
    require(len(site.all) == 5, f"the BASIC kernel takes 5 operands, but the node has {len(site.all)}")
    source, activations, weights, _, state = site.all
    batch = source.shape[0] if source.shape else None
    gates, depth = weights.shape if weights.shape and len(weights.shape) == 2 else (None, None)
    shapes = [activations.shape, state.shape, (batch, depth), (batch, gates)]
    return [Fact(tensor.dtype, shape) for tensor, shape in zip(site.node.outputs, shapes, strict=False)]


def sequence_lstm(site: Site) -> Fact:
    return _lstm(site, 3)
