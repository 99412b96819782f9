"""Reductions over axes and over windows.

A region that is one of the usual functions, or JAX's argmax or argmin, becomes the op for that. Any other is applied to
whole tensors, which the specification allows since it leaves the grouping of the elements open.
"""

from collections.abc import Callable, Sequence

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, U8
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.selection import arg_extreme
from nnopt.frontends.common.windows import Window, geometry
from nnopt.frontends.stablehlo.broadcasting import unstretched
from nnopt.frontends.stablehlo.formulas import Formula
from nnopt.frontends.stablehlo.ops.movement import check_axes, check_lengths, padded
from nnopt.frontends.stablehlo.registry import op
from nnopt.frontends.stablehlo.walker import Node

_REDUCTIONS: dict[nn.Operator | None, Callable[[Expr, Ints], Expr]] = {
    nn.add: nn.reduce_sum,
    nn.mul: nn.reduce_prod,
    nn.maximum: nn.reduce_max,
    nn.minimum: nn.reduce_min,
}


def check_same_shape(tensors: Sequence[Expr]) -> None:
    for x in tensors[1:]:
        nn.check(x.rank == tensors[0].rank, "its operands differ in rank")
        for own, needed in zip(x.shape, tensors[0].shape):
            require_equal(own, needed, "its operands have dimensions of {0} and {1}")


def _parts(node: Node, operands: Sequence[Expr]) -> tuple[list[Expr], list[Expr], Formula]:
    """The tensors and their initial values, in the types that the region takes, and that region."""
    count = len(operands) // 2
    nn.check(count > 0 and len(operands) == 2 * count, "it takes an initial value for each tensor")
    nn.check(not any(x.rank for x in operands[count:]), "its initial values must be scalars")
    check_same_shape(operands[:count])
    formula = node.formula(2 * count, count)
    types = [x.dtype for x in formula.arguments]
    nn.check(types == [x.dtype for x in formula.results] * 2, "its region must give the types that it takes")
    converted = list(map(forms.cast, operands, types))
    return converted[:count], converted[count:], formula


def _is_neutral(node: Node, initial: Expr, function: nn.Operator | None) -> bool:
    if not isinstance(function, nn.Function) or function not in _REDUCTIONS:
        return False
    return node.known.is_all(initial, nn.neutral(function, initial.dtype))


def _including(node: Node, initial: Expr, function: nn.Operator | None, total: Expr) -> Expr:
    assert function is not None
    return total if _is_neutral(node, initial, function) else function(total, initial)


def _choice_of_extreme(largest: bool) -> Callable[..., list[Expr]]:
    """JAX's region for an argmax or an argmin. It prefers a NaN, and the first of equals."""

    def choose(value: Expr, index: Expr, other: Expr, other_index: Expr) -> list[Expr]:
        wins = nn.bit_or(value > other if largest else value < other, nn.bit_not(nn.equal(value, value)))
        stays = nn.bit_or(wins, nn.bit_and(nn.equal(value, other), index < other_index))
        return [nn.select(wins, value, other), nn.select(stays, index, other_index)]

    return choose


def _counts_along(x: Expr, axis: int) -> bool:
    """Whether each element is its own position along an axis, in a type that can hold every position."""
    counter = own = unstretched(x)
    if not dtypes.is_integer(x.dtype) or x.dtype.itemsize < 4:
        return False
    if isinstance(counter.operator, nn.Reshape):
        counter = counter.operands[0]
    if isinstance(counter.operator, nn.Cast):
        counter = counter.operands[0]
    is_along = own.rank >= x.rank - axis and own.shape[axis - x.rank] == own.type.size == x.shape[axis]
    return is_along and isinstance(counter.operator, nn.Iota)


def _arg_extreme(
    node: Node, tensors: Sequence[Expr], initials: Sequence[Expr], formula: Formula, over: Ints
) -> list[Expr] | None:
    """The extreme and its position, if that is what the reduction finds."""
    if len(tensors) != 2 or len(over) != 1 or not _counts_along(tensors[1], over[0]):
        return None
    (x, positions), (axis,) = tensors, over
    for function in nn.maximum, nn.minimum:
        starts_neutral = _is_neutral(node, initials[0], function) and node.known.is_all(initials[1], 0)
        if starts_neutral and formula.is_spelled_as(_choice_of_extreme(function is nn.maximum)):
            if not sizes.at_least(x.shape[axis], 1):
                return None
            position = arg_extreme(x, axis, function is nn.maximum)
            return [_REDUCTIONS[function](x, over), forms.cast(position, positions.dtype)]
    return None


def _in_pairs(tensors: Sequence[Expr], initials: Sequence[Expr], formula: Formula, over: Ints) -> list[Expr]:
    """Computes any reduction. Neighbours are combined until one is left, so the elements keep their order."""
    kept = [axis for axis in range(tensors[0].rank) if axis not in over]
    rows = [forms.merge_axes(forms.transpose(x, [*over, *kept]), 0, len(over)) for x in tensors]
    shape = rows[0].shape[1:]
    while (count := sizes.number(rows[0].shape[0])) > 1:
        pairs = formula(*(nn.sliced(x, 0, start, count // 2, 2) for start in range(2) for x in rows))
        rows = [nn.joined([y, nn.sliced(x, 0, count - 1, 1)], 0) if count % 2 else y for x, y in zip(rows, pairs)]
    if count == 0:
        return [nn.stretched(initial, shape) for initial in initials]
    return formula(*initials, *(nn.reshape(x, shape) for x in rows))


@op("reduce", regions=1)
def reduce(node: Node, *operands: Expr, dimensions: Ints) -> list[Expr]:
    tensors, initials, formula = _parts(node, operands)
    check_axes(dimensions, tensors[0].rank)
    over, functions = sorted(dimensions), [formula.combiner(position) for position in range(len(tensors))]
    if all(function in _REDUCTIONS for function in functions):
        totals = [_REDUCTIONS[function](x, over) if over else x for function, x in zip(functions, tensors)]
        totals = [_including(node, *each) for each in zip(initials, functions, totals)]
    elif (found := _arg_extreme(node, tensors, initials, formula, over)) is not None:
        totals = found
    else:
        return _in_pairs(tensors, initials, formula, over)
    return [forms.squeeze(total, over) for total in totals]


def _pool(x: Expr, function: nn.Operator | None, axes: list[Window]) -> Expr:
    if x.dtype == BOOL:
        return nn.cast(_pool(nn.cast(x, U8), function, axes), BOOL)
    if function is nn.minimum:
        mirror = nn.neg if dtypes.is_float(x.dtype) else nn.bit_not
        return mirror(_pool(mirror(x), nn.maximum, axes))
    return (nn.sum_pool if function is nn.add else nn.max_pool)(x, [a.taps for a in axes], *geometry(axes))


def _running_axis(shape: Dims, window: Dims, low: Dims, high: Dims) -> tuple[int, bool] | None:
    """The axis of a running total, if the window is one, and whether it runs backwards."""
    active = [axis for axis, each in enumerate(zip(window, low, high)) if each != (1, 0, 0)]
    if len(active) != 1 or window[active[0]] != shape[active[0]]:
        return None
    (axis,) = active
    margins = (low[axis], high[axis])
    return (axis, margins[0] == 0) if margins in ((shape[axis] - 1, 0), (0, shape[axis] - 1)) else None


def _running(x: Expr, function: nn.Operator | None, axis: int, backwards: bool) -> Expr:
    """A running total by a commutative function. A maximum or a minimum looks twice as far back with each step."""
    assert function is not None
    if backwards:
        return forms.flip(_running(forms.flip(x, axis), function, axis, False), axis)
    if function in (nn.add, nn.mul):
        return nn.cumulative(x, axis, function.name)
    size = sizes.number(x.shape[axis])
    for distance in (1 << step for step in range((size - 1).bit_length())):
        later = function(nn.sliced(x, axis, 0, size - distance), nn.sliced(x, axis, distance, size - distance))
        x = nn.concat([nn.sliced(x, axis, 0, distance), later], axis)
    return x


def _by_doubling(tensors: list[Expr], formula: Formula, axis: int, window: Window) -> list[Expr]:
    """Computes any reduction over a window along one axis, from the totals of runs of 1, 2, 4 and more taps."""
    runs, totals, covered = tensors, list[Expr](), 0
    for length in (1 << step for step in range(window.taps.bit_length())):
        if length > 1:
            shift = length // 2 * window.dilation
            size = runs[0].shape[axis] - shift
            runs = formula(*(nn.sliced(x, axis, start, size) for start in (0, shift) for x in runs))
        if window.taps & length:
            parts = [nn.sliced(x, axis, covered * window.dilation, window.count, window.stride) for x in runs]
            totals = formula(*totals, *parts) if totals else parts
            covered += length
    return totals


def _over_windows(
    node: Node, operands: Sequence[Expr], window: Dims, strides: Ints, spacings: Ints, dilations: Ints, padding: Dims
) -> list[Expr]:
    tensors, initials, formula = _parts(node, operands)
    x, initial, low, high = tensors[0], initials[0], padding[::2], padding[1::2]
    check_lengths(x.rank, window, strides, spacings, dilations, low, high)
    steps = {*strides, *spacings, *dilations}
    nn.check(all(step > 0 for step in steps), "its strides and dilations must be positive")
    function = formula.combiner() if len(tensors) == 1 else None
    is_neutral = _is_neutral(node, initial, function)
    running = _running_axis(x.shape, window, low, high)
    if is_neutral and steps == {1} and running is not None:
        return [_running(x, function, *running)]
    taps = sizes.numbers(window)
    nn.check(min(taps, default=1) > 0, "its window is empty")
    can_pool = x.rank > 0 and function in (nn.add, nn.maximum, nn.minimum)
    is_plain = set(spacings) <= {1} and all(dims.is_at_least(amount, 0) for amount in padding)
    if not (can_pool and is_neutral and is_plain and x.dtype != BOOL and 0 not in x.shape):
        gaps = [spacing - 1 for spacing in spacings]
        tensors = [padded(x, initial, low, high, gaps) for x, initial in zip(tensors, initials)]
        low = high = [0] * x.rank
    axes = [Window(*each) for each in zip(tensors[0].shape, taps, strides, dilations, low, high)]
    if can_pool:
        return [_including(node, initial, function, _pool(tensors[0], function, axes))]
    for axis in reversed(range(x.rank)):  # The last axis goes first, which keeps the elements of a window in order.
        tensors = _by_doubling(tensors, formula, axis, axes[axis])
    return formula(*initials, *tensors)


@op("reduce_window", regions=1)
def reduce_window(
    node: Node,
    first: Expr,
    *others: Expr,
    window_dimensions: Ints,
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Ints = (),
) -> list[Expr]:
    strides, spacings, dilations = (
        each or [1] * first.rank for each in (window_strides, base_dilations, window_dilations)
    )
    padding = padding or [0] * 2 * first.rank
    return _over_windows(node, [first, *others], window_dimensions, strides, spacings, dilations, padding)


@op("@stablehlo.dynamic_reduce_window", regions=1)
def dynamic_reduce_window(node: Node, *operands: Expr) -> list[Expr]:
    nn.check(len(operands) >= 7, "it takes tensors, their initial values, and five lists of sizes")
    rank = operands[0].rank
    window, padding = node.sizes_in(operands[-5], rank), node.sizes_in(operands[-1], 2 * rank)
    strides, spacings, dilations = (sizes.numbers(node.sizes_in(each, rank)) for each in operands[-4:-1])
    return _over_windows(node, operands[:-5], window, strides, spacings, dilations, padding)
