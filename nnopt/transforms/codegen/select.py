"""nn-select: the layout and the algorithms that suit one CPU."""

from dataclasses import replace
from functools import reduce

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Shape
from nnopt.core.shapes.types import Type
from nnopt.core.target import PRESETS, Target
from nnopt.dialects import nn
from nnopt.dialects.nn import constant, layer_norm, reshape
from nnopt.rewrite import ROUNDING, Pass, RulePass, either, one_of, rule, variables
from nnopt.schedule.loops import FEWEST_SHARED_ROWS, LONG_REDUCTION, typical
from nnopt.schedule.winograd import TYPICAL_SIDE, winograd_tile
from nnopt.transforms.codegen.byte_products import multiply_bytes
from nnopt.transforms.codegen.codes import pool_codes
from nnopt.transforms.codegen.layout import keep_channels_last
from nnopt.transforms.codegen.merge_products import merge_products
from nnopt.transforms.codegen.windows import drop_taps_in_padding, pool_one_axis_at_a_time
from nnopt.transforms.declutter.matrices import with_zeros_after_each_row

x, w, grouped, shape, epsilon = variables("x w grouped shape epsilon")
conv, f, along = one_of("conv", nn.Conv), one_of("f", nn.Elementwise), one_of("along", nn.AlongAxes)

LARGEST_WINOGRAD_WEIGHT = 1e6


def is_plain_3x3(conv: nn.Conv, x: nn.Expr, w: Array) -> bool:
    return conv.suits_winograd(x.type, Type(w.shape, w.dtype)) and not conv.winograd


def has_moderate_weights(w: Array) -> bool:
    """The transforms enlarge a sum's terms, so they could overflow where the direct sum does not."""
    return bool(w.min(initial=0) >= -LARGEST_WINOGRAD_WEIGHT and w.max(initial=0) <= LARGEST_WINOGRAD_WEIGHT)


@rule(conv(x, constant(w)), when=[is_plain_3x3, has_moderate_weights], numerics=ROUNDING, setting="winograd")
def use_winograd(
    conv: nn.Conv, x: nn.Expr, w: Array, result: nn.Expr, target: Target = PRESETS["avx2"]
) -> nn.Expr | None:
    sizes = dict.fromkeys(dims.symbols_of(*result.shape), TYPICAL_SIDE)
    sizes |= dict.fromkeys(dims.symbols_of(result.shape[0]), 1)  # an open batch counts as one image
    batch, height, width = (max(dims.evaluate(dim, sizes), 1) for dim in result.shape[:3])
    tile = winograd_tile(batch, height, width, w.shape[1], len(w), target)
    return replace(conv, winograd=tile)(x, w) if tile else None


def cannot_use_its_tile(conv: nn.Conv, x: nn.Expr, w: nn.Expr) -> bool:
    """Text may name a tile that was never possible, or that no longer is once its sizes are pinned."""
    is_possible = conv.winograd in nn.WINOGRAD_TILES and conv.suits_winograd(x.type, w.type) and w.array is not None
    return bool(conv.winograd) and not is_possible


@rule(conv(x, w), when=cannot_use_its_tile)
def convolve_directly(conv: nn.Conv, x: nn.Expr, w: nn.Expr) -> nn.Expr:
    return replace(conv, winograd=0)(x, w)


def is_long_over_several_axes(along: nn.AlongAxes, x: nn.Expr) -> bool:
    """Threads cannot share one total, but they can share the many of a first stage, or many whole rows."""
    sizes = [x.shape[axis] for axis in along.over if x.shape[axis] != 1]
    rows = dims.product(x.shape[: min(along.over, default=0)])
    is_by_rows = rows * dims.product(sizes) == x.type.size and typical(rows) >= FEWEST_SHARED_ROWS
    return not along.staged and len(sizes) > 1 and typical(dims.product(sizes)) > LONG_REDUCTION and not is_by_rows


@rule(along(x), when=is_long_over_several_axes)
def reduce_in_stages(along: nn.AlongAxes, x: nn.Expr) -> nn.Expr:
    return replace(along, staged=True)(x)


def has_odd_integer_channels(conv: nn.Conv, w: Array) -> bool:
    """The integer dot product takes two channels at a time."""
    return conv.widen and conv.channels_last and conv.groups == 1 and w.shape[1] % 2 == 1


@rule(conv(x, constant(w)), when=has_odd_integer_channels)
def pair_up_channels(conv: nn.Conv, x: nn.Expr, w: Array) -> nn.Expr:
    filters = np.concatenate([w, np.zeros_like(w[:, :1])], 1)
    return conv(with_zeros_after_each_row(x, 1), filters)


def is_group_norm(x: nn.Expr, grouped: Shape, shape: Shape) -> bool:
    is_image = x.rank > 2 and shape == x.shape and len(grouped) == 3 and grouped[0] == shape[0] and x.type.size != 0
    return is_image and x.dtype == dtypes.F32 and dims.is_static([shape[1], grouped[1]]) and shape[1] % grouped[1] == 0


group_norm = layer_norm(reshape(x, grouped), [2], epsilon)


@rule(reshape(either(group_norm, f(group_norm)), shape), when=is_group_norm, numerics=ROUNDING)
def normalize_groups_by_channel(x: nn.Expr, grouped: Shape, epsilon: float, f: nn.Operator | None = None) -> nn.Expr:
    """It works from each channel's means, which need no reshape of x and so suit any layout."""
    split = (*grouped[:2], x.shape[1] // grouped[1])

    def by_channel(of_groups: nn.Expr) -> nn.Expr:
        return reshape(nn.broadcast(of_groups, split), (*x.shape[:2], *[1] * (x.rank - 2)))

    def mean(y: nn.Expr) -> nn.Expr:
        return by_channel(nn.reduce_mean(reshape(nn.reduce_mean(y, range(2, y.rank)), split), [2]))

    # As in layer norm, the mean is that of the differences from the group's first element.
    corner = reduce(lambda y, axis: nn.slice_axis(y, axis, 0, 1), range(2, x.rank), x)
    first = by_channel(nn.slice_axis(reshape(corner, split), 2, 0, 1))
    offset = mean(x - first)
    centre = first + offset
    centred = x - centre - (first - centre + offset)  # the last term is what rounding the centre lost
    y = centred * nn.rsqrt(mean(nn.square(centred)) + epsilon)
    return y if f is None else f(y)


def select_pass(target: Target) -> Pass:
    convolutions = [drop_taps_in_padding, use_winograd.given(target=target), convolve_directly]
    integers = [multiply_bytes.given(target=target), pair_up_channels, pool_codes]
    rules = [*convolutions, *integers, pool_one_axis_at_a_time, normalize_groups_by_channel, reduce_in_stages]
    return RulePass("nn-select", [*rules, merge_products, keep_channels_last])
