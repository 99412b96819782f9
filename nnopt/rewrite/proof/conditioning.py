"""Comparing the two sides of a rewrite where no fixed tolerance will do.

Beside a value of 1e30, a tolerance that follows the largest value would pass anything, and one that follows each result
would take a cancellation for a fault. So where the sides differ, both are evaluated again and again with noise of a few
roundings on every float. An element is wrong only if the difference is far more than the noise moves either side by.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.ir import OpResult, SSAValue

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.rewrite.patch import Numerics
from nnopt.rewrite.proof.suspects import HEADROOM

Side = SSAValue | nn.Expr

LOSSY_SHARE = 0.25
"""A lossy rewrite may move a result by this much of the largest value."""
NOISY_RUNS = 32
"""A value that stands at a step crosses it in every other run, so it is all but sure to do so in one of these."""
_NOISE, _HALF_NOISE = 16, 2
"""The most that noise moves a value by, in roundings. A 16-bit float has few bits to spare."""
_MARGIN, _HALF_MARGIN = 64, 4
"""A difference must be this many times larger than the effect of the noise."""

_SAME_BITS_EVERYWHERE = {
    *("constant", "reshape", "transpose", "broadcast", "slice", "concat", "pad", "gather", "select", "cast", "bitcast"),
    *("add", "sub", "mul", "div", "rem", "neg", "abs", "min", "max", "floor", "ceil", "round", "sqrt"),
    *("eq", "lt", "le", "is_nan", "and", "or", "xor", "not", "shl", "shr", "reduce_max", "reduce_min", "max_pool"),
}
"""The last bit of any other op may depend on the order of a sum, or on which of its loops NumPy takes."""
_ONLY_CHOOSE = {"select", "min", "max", "reduce_max", "reduce_min", "max_pool"}
_SUMS = {"reduce_sum", "sum_pool", "cumulative", "matmul", "einsum", "conv"}


class Evaluation:
    """The values of ops and of expressions on one set of inputs. Composites are written out, to show their insides."""

    def __init__(self, feeds: Mapping[SSAValue, Array], sizes: Mapping[str, int]) -> None:
        self.feeds, self.sizes = feeds, sizes
        self.known: dict[Side, Array] = {}
        self.used: set[str] = set()
        """The names of the primitives that were evaluated."""

    def of(self, side: Side) -> Array:
        side = side.value if isinstance(side, nn.Value) else side
        if side in self.known:
            return self.known[side]
        if isinstance(side, nn.Result):
            self.known[side] = self._results_of(side.operands[0])[side.index]
        elif isinstance(side, nn.Apply) and side.regions:
            self.known[side] = self._results_of(side)[0]
        elif isinstance(side, nn.Apply):
            self.known[side] = self._apply(side.operator, list(map(self.of, side.operands)))
        elif isinstance(side, OpResult):
            op = side.op
            assert isinstance(op, nn.Op)
            operands = list(map(self.of, op.operands))
            self._compute_sizes(op)
            if isinstance(op.operator, nn.Structured) or len(op.results) > 1:
                self.used.add(op.operator.name)
                results = reference.evaluate_op(op, operands, self.sizes)
                self.known.update(zip(op.results, map(self._rounded, results)))
            else:
                self.known[side] = self._apply(op.operator, operands)
        else:
            assert isinstance(side, SSAValue)
            self.known[side] = self._rounded(self.feeds[side])
        return self.known[side]

    def _results_of(self, op: nn.Expr) -> list[Array]:
        """An op with regions or with several results is evaluated whole, as it is where it stands in a graph."""
        assert isinstance(op, nn.Apply)
        self.used.add(op.operator.name)
        return list(map(self._rounded, nn.evaluate_results(op, list(map(self.of, op.operands)), self.sizes)))

    def _compute_sizes(self, op: nn.Op) -> None:
        """Gives values to the symbols of an op that its block defines."""
        if op.parent is not None and (unknown := nn.symbols_used_by(op) - self.sizes.keys()):
            for definition in nn.ops_of(op.parent, nn.Define):
                if (name := nn.symbol_defined_by(definition)) in unknown:
                    size = int(self.of(definition.results[0]))
                    self.sizes = {**self.sizes, name: size}

    @property
    def floats(self) -> list[Array]:
        return [array for array in self.known.values() if dtypes.is_float(array.dtype)]

    def _apply(self, operator: nn.Operator, operands: list[Array]) -> Array:
        operator = operator.bound(self.sizes)
        if not operator.is_composite:
            self.used.add(operator.name)
            return self._primitive(operator, operands)
        arguments = [nn.Placeholder(Type(x.shape, x.dtype)) for x in operands]
        self.known.update(zip(arguments, operands))
        expansion = nn.expand(operator, arguments)
        assert expansion is not None
        return self.of(expansion)

    def _primitive(self, operator: nn.Operator, operands: list[Array]) -> Array:
        return nn.evaluate_operator(operator, operands)

    def _rounded(self, array: Array) -> Array:
        return array


class _NoisyEvaluation(Evaluation):
    """Inputs and computed floats are moved at random. Constants stay, since an exponent must remain a whole number."""

    def __init__(self, plain: Evaluation, random: np.random.Generator, *, excuses_overflow: bool) -> None:
        super().__init__(plain.feeds, plain.sizes)
        self.random, self.excuses_overflow = random, excuses_overflow

    def _rounded(self, array: Array) -> Array:
        if not dtypes.is_float(array.dtype):
            return array
        most = (_HALF_NOISE if dtypes.is_half(array.dtype) else _NOISE) * float(dtypes.float_info(array.dtype).eps)
        factors = 1 + self.random.uniform(-most, most, array.shape)
        return np.asarray(array.astype(np.float64) * factors).astype(array.dtype)

    def _primitive(self, operator: nn.Operator, operands: list[Array]) -> Array:
        if operator.name in _SUMS:  # its terms and partial sums are rounded, even where they come from constants
            operands = list(map(self._rounded, operands))
        result = nn.evaluate_operator(operator, operands)
        if not operator.computes or operator.name in _ONLY_CHOOSE or not dtypes.is_float(result.dtype):
            return result
        limits, wide = dtypes.float_info(result.dtype), result.astype(np.float64)
        anything = self.random.uniform(-1, 1, result.shape)
        has_faded = np.abs(wide) < float(limits.smallest_normal)
        if isinstance(operator, nn.Elementwise):
            for operand in operands:  # a zero that comes of a zero is exact
                has_faded = has_faded & (operand != 0)
        wide = np.where(has_faded, anything * float(limits.smallest_normal), wide)
        if self.excuses_overflow:
            wide = np.where(_may_overflow(operator, operands, wide), anything * float(limits.max), wide)
        return self._rounded(wide.astype(result.dtype))


def _may_overflow(operator: nn.Operator, operands: Sequence[Array], result: Array) -> Array:
    """Tells where an op makes an infinity of its own, and does not pass one on.

    A pole counts, and so does a sum that would overflow in some order of its terms.
    """
    tamed = [np.where(np.isfinite(x), x, 1).astype(x.dtype) if dtypes.is_float(x.dtype) else x for x in operands]
    if isinstance(operator, nn.Elementwise):
        return np.asarray(np.isinf(result) & np.isinf(nn.evaluate_operator(operator, tamed)))
    return np.asarray(~np.isfinite(nn.evaluate_operator(operator, [np.asarray(abs(x)) for x in tamed])))


def fault_in_bits(values: Evaluation, old: Side, new: Side) -> str | None:
    """Where the new side differs at all, if only in the sign of a zero. All NaNs count as one."""
    before, after = values.of(old), values.of(new)
    wrong = _differ(before, after)
    if dtypes.is_float(before.dtype):
        wrong |= (before == 0) & (np.signbit(before.astype(np.float64)) != np.signbit(after.astype(np.float64)))
    return _first_fault(before, after, wrong)


def fault_beyond_noise(values: Evaluation, old: Side, new: Side, numerics: Numerics) -> str | None:
    """What is wrong with the new side, if anything.

    A rewrite may remove an overflow. Only one that assumes finite values may make one, or lose a NaN or an infinity.
    """
    before, after = values.of(old), values.of(new)
    if before.shape != after.shape:
        return f"it gives the shape {list(after.shape)}, where the original gives {list(before.shape)}"
    wrong = _differ(before, after)
    if not wrong.any():
        return None
    if not values.floats or (numerics is Numerics.EXACT and values.used <= _SAME_BITS_EVERYWHERE):
        return _first_fault(before, after, wrong)
    if numerics is Numerics.ASSUMES_FINITE and _leaves_the_finite(values, old):
        return None

    has_halves = any(dtypes.is_half(x.dtype) for x in values.floats)
    noise, margin = (_HALF_NOISE, _HALF_MARGIN) if has_halves else (_NOISE, _MARGIN)
    a, b = before.astype(np.float64), after.astype(np.float64)
    gap = np.where(np.isfinite(a) & np.isfinite(b), np.abs(a - b), np.inf)
    if dtypes.is_float(before.dtype):
        eps = max(float(dtypes.float_info(x.dtype).eps) for x in values.floats)
        wrong &= ~(np.isfinite(gap) & (gap <= margin * noise * eps * np.abs(a)))
        if values.used & _SUMS:  # the terms of a sum that ends near the largest float may pass it
            is_huge = np.isfinite(a) & (np.abs(a) >= float(dtypes.float_info(before.dtype).max) / HEADROOM)
            wrong &= np.isfinite(b) | ~is_huge
    if numerics is Numerics.LOSSY:
        wrong &= gap > LOSSY_SHARE * max(np.abs(x.astype(np.float64)).max(initial=0) for x in values.floats)

    random = np.random.default_rng(0)
    for _ in range(NOISY_RUNS):
        for side, plain in (old, a), (new, b):
            if not wrong.any():
                return None
            noisy = _NoisyEvaluation(values, random, excuses_overflow=side is old).of(side).astype(np.float64)
            is_unmoved = (noisy == plain) | (np.isnan(noisy) & np.isnan(plain))
            wrong &= is_unmoved | (np.abs(noisy - plain) < gap / margin)
    return _first_fault(before, after, wrong)


def _leaves_the_finite(values: Evaluation, old: Side) -> bool:
    """Whether either side meets an infinity, or the old one a NaN. A NaN that only the new one makes is no excuse."""
    if any(np.isinf(x).any() for x in values.floats):
        return True
    original = Evaluation(values.feeds, values.sizes)
    original.of(old)
    return any(np.isnan(x).any() for x in original.floats)


def _differ(old: Array, new: Array) -> Array:
    return np.asarray((old != new) & ((old == old) | (new == new)))


def _first_fault(old: Array, new: Array, wrong: Array) -> str | None:
    if not wrong.any():
        return None
    at = tuple(map(int, np.argwhere(wrong)[0]))
    return f"it gives {new[at]}{f' at {list(at)}' if at else ''}, where the original gives {old[at]}"
