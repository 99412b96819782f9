"""Matrix products and convolutions. No precision that they can ask for is higher than what they get."""

from collections.abc import Callable, Sequence

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, F32, I8, I32, U8, DType
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.convolution import convolve_transposed
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.windows import Window, geometry
from nnopt.frontends.stablehlo.ops.movement import check_axes, check_lengths, padded
from nnopt.frontends.stablehlo.registry import op
from nnopt.frontends.stablehlo.walker import Node

_BATCH_LETTERS = [letter for letter in nn.LETTERS if letter not in "mkn"]


def _multiplied(product: Callable[[Expr, Expr], Expr], a: Expr, b: Expr, result: DType) -> Expr:
    """A product in the type of its result, or in that of its operands if those are wider floats."""
    if any(dtypes.is_float(x.dtype) for x in (a, b)) and not dtypes.is_float(result):
        raise Unsupported("a product of floats cannot give integers")
    working = I32 if result == BOOL else result
    for x in a, b:
        if dtypes.is_float(x.dtype) and x.dtype != working:
            working = max(working, x.dtype, F32, key=lambda dtype: dtype.itemsize)
    return forms.cast(product(forms.cast(a, working), forms.cast(b, working)), result)


@op("dot_general", ignoring=["precision_config"])
def dot_general(
    node: Node,
    a: Expr,
    b: Expr,
    *,
    lhs_batching_dimensions: Ints = (),
    rhs_batching_dimensions: Ints = (),
    lhs_contracting_dimensions: Ints = (),
    rhs_contracting_dimensions: Ints = (),
) -> Expr:
    """The result has the batch axes, then the other axes of `a`, and then those of `b`."""
    own = [*lhs_batching_dimensions, *lhs_contracting_dimensions]
    partners = [*rhs_batching_dimensions, *rhs_contracting_dimensions]
    check_axes(own, a.rank)
    check_axes(partners, b.rank)
    check_lengths(len(lhs_batching_dimensions), rhs_batching_dimensions)
    check_lengths(len(own), partners)
    if a.rank + b.rank > len(_BATCH_LETTERS):
        raise Unsupported(f"its operands have more than {len(_BATCH_LETTERS)} axes")
    left, right = _BATCH_LETTERS[: a.rank], _BATCH_LETTERS[a.rank : a.rank + b.rank]
    rows = [axis for axis in range(a.rank) if axis not in own]
    columns = [axis for axis in range(b.rank) if axis not in partners]
    for term, axes, letter in (left, rows, "m"), (left, lhs_contracting_dimensions, "k"), (right, columns, "n"):
        if axes:
            term[axes[-1]] = letter
    for axis, partner in zip(own, partners):
        right[partner] = left[axis]
    result = [*(left[axis] for axis in (*lhs_batching_dimensions, *rows)), *(right[axis] for axis in columns)]
    equation = f"{''.join(left)},{''.join(right)}->{''.join(result)}"
    if node.dtype == I32 and {a.dtype, b.dtype} <= {I8, U8}:
        return nn.einsum(a, b, equation, widen=True)
    return _multiplied(lambda a, b: nn.einsum(a, b, equation), a, b, node.dtype)


def _batch_as_channels(x: Expr, groups: int) -> Expr:
    """Each group of filters sees its own part of the batch, so those parts can stand side by side as channels."""
    split = nn.reshape(x, (groups, x.shape[0] // groups, *x.shape[1:]))
    return forms.merge_axes(forms.move_axis(split, 0, 1), 1, 3)


def _transposed(x: Expr, w: Expr, axes: list[Window], spacings: Ints, groups: int) -> Expr:
    """A convolution of data whose elements are spaced apart, without the products of the zeros between them."""
    filters, channels, *taps = w.shape
    w = nn.reshape(w, (groups, filters // groups, channels, *taps))
    w = forms.merge_axes(forms.move_axis(w, 2, 1), 0, 2)
    for axis in range(2, w.rank):
        w = forms.flip(w, axis)
    cropped = [
        Window(a.size, a.taps, spacing, a.dilation, a.reach - 1 - a.low, a.reach - 1 - a.high)
        for a, spacing in zip(axes, spacings)
    ]
    return convolve_transposed(x, w, None, cropped, groups, [0] * len(axes))


def _convolved(x: Expr, w: Expr, axes: list[Window], spacings: Ints, groups: int) -> Expr:
    """Data `[N, C, ...]` with a filter `[K, C / groups, ...]`."""
    if not axes:
        one = Window(1, 1, 1, 1, 0, 0)
        return forms.squeeze(_convolved(forms.unsqueeze(x, 2), forms.unsqueeze(w, 2), [one], [1], groups), [2])
    is_spaced = any(spacing > 1 for spacing in spacings)
    if is_spaced and all(a.stride == 1 and dims.is_at_least(a.reach - 1, a.low) for a in axes):
        return _transposed(x, w, axes, spacings, groups)
    strides, dilations, low, high = geometry(axes)
    before, after = ([dims.maximum(amount, 0) for amount in side] for side in (low, high))
    if is_spaced or (before, after) != (low, high):
        gaps = [spacing - 1 for spacing in spacings]
        x = padded(x, nn.constant(0, x.dtype), [0, 0, *low], [0, 0, *high], [0, 0, *gaps])
        before = after = [0] * len(axes)
    return nn.conv(x, w, strides, dilations, before, after, groups)


def _per_axis(given: Sequence[int] | None, count: int) -> Ints:
    nn.check(not given or (len(given) == count and min(given) > 0), f"a stride or a dilation needs {count} entries > 0")
    return given or [1] * count


@op("convolution", ignoring=["precision_config"])
@op("dynamic_conv", ignoring=["precision_config"])
def convolution(
    node: Node,
    x: Expr,
    w: Expr,
    *computed_padding: Expr,
    input_order: Ints,
    kernel_order: Ints,
    output_order: Ints,
    feature_group_count: int,
    batch_group_count: int,
    window_strides: Ints | None = None,
    padding: Ints | None = None,
    lhs_dilation: Ints | None = None,
    rhs_dilation: Ints | None = None,
    window_reversal: Ints = (),
) -> Expr:
    nn.check(len(computed_padding) == (node.op.name == "stablehlo.dynamic_conv"), "its operands do not fit it")
    nn.check(x.rank == w.rank >= 2, "the data and the filter need one rank, at least 2")
    check_lengths(x.rank, input_order, kernel_order, output_order)
    x, w, count = forms.transpose(x, input_order), forms.transpose(w, kernel_order), x.rank - 2
    amounts: Dims = node.sizes_in(computed_padding[0], 2 * count) if computed_padding else padding or [0] * 2 * count
    check_lengths(2 * count, amounts)
    check_lengths(count, window_reversal or [False] * count)
    for axis, is_reversed in enumerate(window_reversal, 2):
        w = forms.flip(w, axis) if is_reversed else w
    nn.check(min(feature_group_count, batch_group_count) == 1, "one of its two counts of groups must be 1")
    groups = feature_group_count * batch_group_count
    if groups > 1:
        nn.check(sizes.number(w.shape[0]) % groups == 0, "the groups must divide the filters")
    if batch_group_count > 1:
        x = _batch_as_channels(x, groups)
    strides, dilations, spacings = (_per_axis(each, count) for each in (window_strides, rhs_dilation, lhs_dilation))
    taps = sizes.numbers(w.shape[2:])
    axes = [Window(*each) for each in zip(x.shape[2:], taps, strides, dilations, amounts[::2], amounts[1::2])]
    y = _multiplied(lambda x, w: _convolved(x, w, axes, spacings, groups), x, w, node.dtype)
    return forms.transpose(y, nn.inverse(output_order))
