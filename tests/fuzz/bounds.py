"""Running error analysis: the reference's results, each with the distance that rounding alone could move it.

Every value carries a radius. An op widens it by what its operands' radii can do to the result, and by its own rounding,
measured against the size of its terms, since sums may be regrouped. So cancellation earns a wide bound just where it
happens, while integers and data movement must be exact. An infinite radius means that any value is right, as after
`floor` of a number that is within rounding of an integer. NaN and infinity with a radius of 0 must come out unchanged.
"""

import itertools
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, F64, I64, is_float
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn

ARITHMETIC_ULPS, LIBRARY_ULPS, WINOGRAD_ULPS = 2, 8, 32
EXACT = {"min", "max", "neg", "abs", "floor", "ceil", "round", "rem", "cast"}
LIBRARY = (nn.log, nn.log1p, nn.acos, nn.power, nn.rsqrt)
OUTLIER_SHARE = 1e-4
"""The most that data outside its window may change an output of a convolution, as a share of the window's terms."""


class Ball(NamedTuple):
    """A value and, for each element, the radius within which a result is right. An infinite radius is called open."""

    value: np.ndarray
    radius: np.ndarray

    @staticmethod
    def exact(value):
        return Ball(np.asarray(value), np.zeros(np.shape(value)))

    @property
    def wide(self):
        return self.value.astype(F64)

    @property
    def size(self):
        """The largest magnitude, or 0 where that is not finite."""
        size = np.abs(self.wide) + self.radius
        return np.where(np.isfinite(size), size, 0)

    @property
    def is_open(self):
        return np.isinf(self.radius)

    @property
    def may_be_zero(self):
        return np.abs(self.wide) <= self.radius

    def opened(self, where):
        return Ball(self.value, np.where(where, np.inf, self.radius))

    def excludes(self, got):
        """Where `got` is wrong."""
        if not is_float(self.value.dtype):
            return (got != self.value) & ~self.is_open
        with np.errstate(all="ignore"):
            return _distance(got.astype(F64), self.wide) > self.radius


def _distance(a, b):
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _apply(operator, *arrays):
    return nn.evaluate_operator(operator, [np.asarray(array) for array in arrays])


def _rounded(value, spread, size, ulps):
    """Adds `ulps` roundings of `size`, and for a 16-bit float one more to store it. What may overflow is open."""
    stored, working = dtypes.float_info(value.dtype), dtypes.float_info(dtypes.working(value.dtype))
    relative = ulps * float(working.eps) + dtypes.is_half(value.dtype) * 1.5 * float(stored.eps)
    radius = spread + relative * size + ulps * float(stored.smallest_subnormal)
    radius = np.where(np.isfinite(value.astype(F64)) | np.isinf(spread), radius, 0)
    return Ball(value, radius).opened(np.isnan(radius) | (size + radius > float(stored.max)))


def _jumps(operator, a, b=None):
    """Where a function is not monotonic between the corners of its operands, or shows bits that may differ."""
    match operator.name:
        case "div":
            return b.may_be_zero  # rules that round may change the sign of a zero
        case "pow":
            return (a.may_be_zero & ((a.radius > 0) | (b.wide <= b.radius))) | ((a.wide <= 0) & (b.radius > 0))
        case "mul":
            return np.isinf(a.wide) & b.may_be_zero & (b.radius > 0)
        case "rem":
            return a.radius + b.radius > 0
        case "eq":
            return (a.radius + b.radius > 0) & (np.abs(a.wide - b.wide) <= a.radius + b.radius)
        case "sin" | "cos" | "tan":
            return a.radius > np.abs(np.cos(a.wide)) / 4
        case "cast" if operator.dtype == dtypes.BOOL:
            return a.may_be_zero & (a.radius > 0)
        case "bitcast":
            return (a.radius > 0) | (a.wide == 0) | np.isnan(a.wide)
    return False


def _elementwise(operator, value, operands):
    result = Ball.exact(value).opened(reduce(np.logical_or, (x.is_open for x in operands)))
    if isinstance(operator, nn.Bitcast) and is_float(value.dtype):
        result = result.opened(np.isnan(result.wide))
    if not is_float(operands[0].value.dtype):
        return result
    result = result.opened(_jumps(operator, *operands))
    if isinstance(operator, nn.Bitcast):
        return result
    ends = [(x.wide - x.radius, x.wide + x.radius) if x.radius.any() else (x.wide,) for x in operands]
    corners = [_apply(operator, *corner) for corner in itertools.product(*ends)]
    if not is_float(value.dtype):
        return result.opened(reduce(np.logical_or, (corner != value for corner in corners)))
    spread = reduce(np.maximum, (_distance(corner.astype(F64), result.wide) for corner in corners), result.radius)
    if operator.name in EXACT:
        return Ball(value, spread)
    if operator.name in ("mul", "div"):  # a factor that a rule folds into a later one no longer overflows here
        overflows = np.isinf(result.wide) & np.isfinite(operands[0].wide) & np.isfinite(operands[1].wide)
        spread = np.where(overflows, np.inf, spread)
    if operator is nn.exp:
        spread = spread + float(np.finfo(dtypes.working(value.dtype)).smallest_normal)  # attention flushes to zero
    size = operands[0].size + operands[1].size if operator.name in ("add", "sub") else result.size
    return _rounded(value, spread, size, ARITHMETIC_ULPS if operator.name in ("add", "sub", "mul") else LIBRARY_ULPS)


def _summed(value, size, spread, terms, is_open):
    """Rounding errors of a long sum grow with the root of its length, unless they conspire."""
    if not is_float(value.dtype):
        return Ball.exact(value).opened(is_open)
    return _rounded(value, spread, size, 2 * ARITHMETIC_ULPS + terms**0.5).opened(is_open)


def _finite(radius):
    return np.where(np.isinf(radius), 0, radius)


def _sum(operator, value, x):
    size, spread, is_open = (_apply(operator, part) for part in (x.size, _finite(x.radius), x.is_open.astype(F64)))
    return _summed(value, size, spread, _apply(operator, np.ones(x.value.shape)).max(initial=0), is_open > 0)


def _running_product(operator, value, x):
    whole = nn.ReduceProd(operator.over if isinstance(operator, nn.Reduce) else (operator.axis,))
    is_open = _apply(nn.ReduceSum(whole.over), x.radius) == np.inf
    if not is_float(value.dtype):
        return Ball.exact(value).opened(is_open)
    limits = dtypes.float_info(dtypes.working(value.dtype))
    sizes = np.where(x.size > 0, x.size, 1)
    is_open |= _apply(whole, np.maximum(sizes, 1)) > float(limits.max)  # in some order of the factors
    is_open |= _apply(whole, np.minimum(sizes, 1)) < float(limits.smallest_normal)
    is_open = is_open | np.isinf(value.astype(F64)) & (_apply(nn.ReduceSum(whole.over), x.may_be_zero.astype(F64)) > 0)
    size = _apply(operator, x.size)
    spread = size - _apply(operator, np.where(x.size > 0, np.abs(x.wide), 0))
    terms = dims.product(x.value.shape[axis] for axis in whole.over)
    return _rounded(value, spread, size, ARITHMETIC_ULPS + terms).opened(is_open)


def _contraction(operator, value, a, b, winograd):
    def product(left, right):
        return _apply(replace(operator, widen=False), np.asarray(left, F64), np.asarray(right, F64))

    is_open = False
    ones_a, ones_b = np.ones(a.value.shape), np.ones(b.value.shape)
    unsure_a, unsure_b = (x.may_be_zero & (x.radius > 0) for x in (a, b))
    for left, right in (
        (a.is_open, ones_b),
        (ones_a, b.is_open),
        (np.isinf(a.wide), unsure_b),
        (unsure_a, np.isinf(b.wide)),
    ):
        if left.any() and right.any():
            is_open = is_open | (product(left, right) > 0)
    size, spread = product(a.size, b.size), 0
    if a.radius.any() or b.radius.any():
        spread = product(_finite(a.radius), b.size) + product(a.size, _finite(b.radius))
    if winograd and _suits_winograd(operator, b.value):
        # Its transforms mix a whole tile, so an error is relative to the largest neighbour, up to a limit.
        largest = np.where(a.is_open, np.inf, a.size).max((2, 3), keepdims=True, initial=0)
        weights = np.sqrt(np.square(b.size).mean((2, 3), keepdims=True))  # the taps' errors add as their squares
        mixed = WINOGRAD_ULPS * np.finfo(F32).eps * np.einsum("nchw,kchw->nkhw", largest, weights)
        spread = spread + np.fmin(mixed, OUTLIER_SHARE * size.max(1, keepdims=True, initial=0))
    return _summed(value, size, spread, product(ones_a, ones_b).max(initial=0), is_open)


def _suits_winograd(conv, w):
    if not isinstance(conv, nn.Conv) or w.dtype != F32 or min(w.shape[:2]) < 4:
        return False
    return (w.shape[2:], conv.strides, conv.dilations, conv.groups) == ((3, 3), (1, 1), (1, 1), 1)


def _scatter(operator, value, data, indices, updates):
    def summed(old, new):
        return _apply(replace(operator, combine="add"), old, indices.value, new)

    if operator.combine == "replace":
        return Ball(value, _apply(operator, data.radius, indices.value, updates.radius))
    spread = summed(data.radius, updates.radius)
    if not is_float(value.dtype) or operator.combine in ("min", "max"):
        return Ball(value, spread)
    steps = summed(np.zeros(value.shape), np.ones(updates.value.shape))
    if operator.combine == "mul":
        return _rounded(value, 0, Ball.exact(value).size, ARITHMETIC_ULPS).opened((spread > 0) | (steps > 1))
    return _rounded(value, spread, summed(data.size, updates.size) * steps, ARITHMETIC_ULPS)


def _arg_sort(operator, value, x):
    """The order is open where two neighbours in it could swap."""
    order = _apply(replace(operator, count=x.value.shape[operator.axis]), x.value)
    gaps = np.abs(np.diff(np.take_along_axis(x.wide, order, operator.axis), axis=operator.axis))
    reach = 2 * x.radius.max(operator.axis, keepdims=True, initial=0)
    may_swap = (gaps <= reach).any(operator.axis, keepdims=True) & (reach > 0)
    return Ball.exact(value).opened(may_swap | np.isinf(reach))


def _forest(operator, value, keys, nodes, values, walks):
    def summed(array):
        return _apply(replace(operator, combine="add"), keys.value, nodes.value, array, walks.value)

    spread = summed(values.radius)
    result = _summed(value, summed(values.size), _finite(spread), walks.value.shape[1], np.isinf(spread))
    return result.opened(keys.is_open.any(1)[:, None, None])


class Analysis:
    """Carries the bounds through one call. `is_finite` tells afterwards whether every value was an ordinary number."""

    def __init__(self, sizes, winograd):
        self.sizes, self.winograd, self.is_finite = dict(sizes), winograd, True

    def block(self, block, arguments):
        values = self.values(block, arguments)
        return [values[result] for result in nn.yielded(block)]

    def values(self, block, arguments):
        values = dict(zip(block.args, arguments))
        for op in list(block.ops)[:-1]:
            operator, operands = op.operator.bound(self.sizes), [values[operand] for operand in op.operands]
            if isinstance(operator, nn.Define):
                self.sizes[operator.symbol], values[op.results[0]] = int(operands[0].value), operands[0]
            elif operator.is_users:  # its body is built for the open sizes, as a branch in it may need
                arguments = [nn.Placeholder(nn.type_of(operand)) for operand in op.operands]
                body = nn.build_region(arguments, op.operator.checked_expansion(arguments))
                values.update(zip(op.results, self.block(body.block, operands)))
            elif op.regions:
                values.update(
                    zip(op.results, self.control(operator, operands, [region.block for region in op.regions]))
                )
            else:
                values[op.results[0]] = self.operator(operator, operands)
        return values

    def control(self, operator, operands, blocks):
        if isinstance(operator, nn.If):
            results = self.block(blocks[0 if operands[0].value else 1], operands[1:])
            return [result.opened(operands[0].is_open) for result in results]
        state, others, steps = operands[: operator.carried], operands[operator.carried :], []
        if isinstance(operator, nn.While):
            while state[0].value and not state[0].is_open:
                state = self.block(blocks[0], [*state, *others])
            return [result.opened(state[0].is_open) for result in state]
        for step in range(operator.length):
            results = self.block(blocks[0], [Ball.exact(np.array(step, I64)), *state, *others])
            state = results[: operator.carried]
            steps.append(results[operator.carried :])
        if not steps:
            types = [nn.type_of(value).bound(self.sizes) for value in nn.yielded(blocks[0])[operator.carried :]]
            return [*state, *(Ball.exact(np.zeros((0, *shape), dtype)) for shape, dtype in types)]
        return [*state, *(Ball(*map(np.stack, zip(*balls))) for balls in zip(*steps))]

    def operator(self, operator, operands):
        if operator.is_composite:
            return self.composite(operator, operands)
        value = _apply(operator, *(x.value for x in operands))
        result = self.primitive(operator, value, operands) if value.size and operands else Ball.exact(value)
        radius = np.broadcast_to(result.radius, value.shape)
        self.is_finite &= bool(np.isfinite(result.wide + radius).all())
        return Ball(value, radius)

    def composite(self, operator, operands):
        result = self.expansion(partial(nn.expand, operator), operands)
        if operator is nn.erfc:  # It may become part of a GELU, whose promise is that of 1 + erf(x).
            as_erf = self.expansion(lambda arguments: 1 - nn.erf(*arguments), operands)
            return Ball(result.value, np.maximum(result.radius, as_erf.radius))
        if not dtypes.is_half(result.value.dtype):
            return result
        if isinstance(operator, nn.BatchNorm | nn.MatMul):
            # Rules give these new constants of their own type, so each step may round to 16 bits.
            narrow = self.expansion(lambda arguments: operator.expand(*arguments), operands)
            return Ball(result.value, narrow.radius + _distance(narrow.wide, result.wide))
        return _rounded(result.value, result.radius, result.size, 1)

    def expansion(self, expand, operands):
        values = {nn.Placeholder(Type(x.value.shape, x.value.dtype)): x for x in operands}
        root = expand(list(values))
        for expr in nn.post_order([root], set(values)):
            values[expr] = self.operator(expr.operator, [values[x] for x in expr.operands])
        return values[root]

    def row_attention(self, operator, value, operands):
        """Each row is attention in plain ops. A value that is not finite may reach a query that does not see it."""

        def plain(arguments):
            q, k, v, bias, is_hidden = arguments
            scores = operator.within_row.scores(q, k)
            scores = nn.tanh(scores / operator.cap) * operator.cap if operator.cap else scores
            scores = nn.select(nn.equal(bias, -np.inf), bias, scores + bias) if operator.hides else scores + bias
            weights = nn.softmax(nn.select(is_hidden, -np.inf, scores), [q.rank - 1])
            return nn.matmul(nn.select(nn.is_nan(weights), 0, weights) if operator.zero_nan else weights, v)

        values = [x.value.astype(dtypes.working(x.value.dtype)) for x in operands]
        radii = [x.radius if is_float(x.value.dtype) else x.value for x in operands]
        radius = np.zeros(value.shape)
        for (own, *arrays), (_, *spreads) in zip(operator.rows_of(*values), operator.rows_of(*radii)):
            balls, is_hidden = list(map(Ball, arrays, spreads)), operator.hidden(*arrays[3].shape[-2:])
            row = self.expansion(plain, [*balls, Ball.exact(is_hidden)])
            is_wild = (~np.isfinite(balls[2].wide + balls[2].radius)).any(-2, keepdims=True) & is_hidden.any()
            radius[..., own, :] = row.opened(is_wild).radius
        return _rounded(value, radius, Ball(value, radius).size, 1)

    def primitive(self, operator, value, operands):
        match operator:
            case nn.Select():
                condition, a, b = operands
                return Ball(value, np.where(condition.value, a.radius, b.radius)).opened(condition.is_open)
            case nn.Elementwise():
                return _elementwise(operator, value, operands)
            case nn.Einsum() | nn.Conv():
                return _contraction(operator, value, *operands, self.winograd)
            case nn.ReduceSum() | nn.SumPool() | nn.Cumulative(combine="add"):
                return _sum(operator, value, *operands)
            case nn.ReduceProd() | nn.Cumulative():
                return _running_product(operator, value, *operands)
            case nn.ReduceMax() | nn.ReduceMin():
                return Ball(value, _apply(nn.ReduceMax(operator.over), operands[0].radius).clip(0))
            case nn.Gather():
                data, indices = operands
                return Ball(value, _apply(operator, data.radius, indices.value)).opened(indices.is_open.any())
            case nn.Scatter():
                return _scatter(operator, value, *operands).opened(operands[1].is_open.any())
            case nn.ExpertMatMul():
                return self.expansion(lambda arguments: operator.in_plain_ops(*arguments), operands)
            case nn.RowAttention():
                return self.row_attention(operator, value, operands)
            case nn.AppendRows():
                return Ball(value, _apply(operator, operands[0].radius, operands[1].radius, operands[2].value))
            case nn.Forest():
                return _forest(operator, value, *operands)
            case nn.ArgSort():
                return _arg_sort(operator, value, *operands)
        return Ball(value, _apply(operator, *(x.radius for x in operands)).clip(0))


def analyse(module, arrays, *, winograd):
    """The outputs with their bounds, and whether every value on the way was finite."""
    function = nn.entry_of(module)
    analysis = Analysis(nn.signature_of(function).bind(arrays), winograd)
    with np.errstate(all="ignore"):
        results = analysis.block(function.body.block, [Ball.exact(array) for array in arrays])
    return results, analysis.is_finite and all(np.isfinite(array.astype(F64)).all() for array in arrays)


def _last_step(op, values, sizes):
    """An op, or the last one in its body if it is a user's own, as an expression. Also the arrays of its operands."""
    leaves = {nn.Placeholder(Type(values[x].value.shape, values[x].value.dtype)): values[x].value for x in op.operands}
    operands = [
        leaf if nn.constant_of(x) is None else nn.constant(leaves[leaf]) for x, leaf in zip(op.operands, leaves)
    ]
    last = nn.Apply(op.operator.bound(sizes), operands)
    while last.operator.is_users:
        last = nn.expand(last.operator, last.operands)
    return last, [nn.evaluate_expression(x, leaves) for x in last.operands]


def _may_round(last):
    """Whether it is a quotient by a constant, a batch norm or a product."""
    is_scaled = last.operator is nn.div and last.operands[1].array is not None
    return is_scaled or isinstance(last.operator, nn.BatchNorm | nn.MatMul | nn.Conv)


def as_written(module, arrays):
    """The outputs with no room for rounding, but that of the op which ends the graph, on exact operands."""
    function = nn.entry_of(module)
    analysis = Analysis(nn.signature_of(function).bind(arrays), winograd=False)

    def bound(result):
        ball = Ball.exact(values[result].value)
        if nn.operator_of(result) in LIBRARY:
            return _rounded(ball.value, 0, ball.size, LIBRARY_ULPS)
        is_last = not any(isinstance(use.operation, nn.Op) for use in result.uses)
        if not is_last or not isinstance(result.owner, nn.Op) or result.op.regions:
            return ball
        last, operands = _last_step(result.op, values, analysis.sizes)
        return analysis.operator(last.operator, list(map(Ball.exact, operands))) if _may_round(last) else ball

    with np.errstate(all="ignore"):
        values = analysis.values(function.body.block, [Ball.exact(array) for array in arrays])
        return list(map(bound, nn.yielded(function.body.block)))
