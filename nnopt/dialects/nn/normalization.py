"""Composites that normalize: batch, layer and RMS norm, softmax, and attention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core import dtypes
from nnopt.core.shapes.guards import require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import AxisMap, broadcast_axes, check, check_axes, check_same_dtype
from nnopt.dialects.nn.contraction import MatMul, matmul
from nnopt.dialects.nn.elementwise import cast, equal, exp, is_nan, log1p, rsqrt, select, sqrt, square
from nnopt.dialects.nn.movement import reshape, slice_axis, transpose
from nnopt.dialects.nn.operator import Apply, Expr, Operand, Operator, apply, plain
from nnopt.dialects.nn.reduction import AlongAxes, reduce_max, reduce_mean, reduce_sum


def _check_floats(*operands: Type, parameter: float = 0.0) -> None:
    check_same_dtype(*operands)
    check(dtypes.is_float(operands[0].dtype), f"it is not defined for {operands[0].dtype.name}")
    check(math.isfinite(parameter), "its parameters must be finite")


def from_first(x: Expr, over: Sequence[int]) -> Expr:
    """x less its first element along these axes. That is exact where the elements are close together."""
    first = x
    for axis in over if x.type.size != 0 else ():
        first = slice_axis(first, axis, 0, 1)
    return x - first


def deviations(x: Expr, over: Sequence[int]) -> Expr:
    """x less its mean. A mean of x itself would be rounded, which shows on a flat row and around a large mean."""
    shifted = from_first(x, over)
    return shifted - reduce_mean(shifted, over)


@dataclass(frozen=True)
class BatchNorm(Operator):
    """Operands: the data `[N, C, ...]`, then scale, bias, mean and variance, each `[C]`."""

    name = "batch_norm"
    arity = 5
    epsilon: float

    def infer(self, *operands: Type) -> Type:
        x, *statistics = operands
        _check_floats(*operands, parameter=self.epsilon)
        check(x.rank >= 2 and all(s.rank == 1 for s in statistics), "expected data [N, C, ...] and four vectors [C]")
        for statistic in statistics:
            require_equal(x.shape[1], statistic.shape[0], "the data has {0} channels, a parameter has {1}")
        return x

    def expand(self, *operands: Expr) -> Expr:
        return self.along(1, *operands)

    def along(self, axis: int, *operands: Expr) -> Expr:
        """The expansion for data that has its channels on this axis."""
        x, scale, bias, mean, variance = operands
        column = (x.shape[axis], *[1] * (x.rank - axis - 1))
        gain = scale / sqrt(variance + self.epsilon)
        return (x - reshape(mean, column)) * reshape(gain, column) + reshape(bias, column)

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return {axis: (axis, *[0 if axis == 1 else None] * 4) for axis in range(result.rank)}


@dataclass(frozen=True)
class Normalize(AlongAxes):
    def infer(self, *operands: Type) -> Type:
        _check_floats(*operands, parameter=getattr(self, "epsilon", 0.0))
        check_axes(self.over, operands[0].rank)
        return operands[0]


@dataclass(frozen=True)
class LayerNorm(Normalize):
    """Zero mean and unit variance. A scale and a bias are ops of their own, which fusion puts in the same kernel."""

    name = "layer_norm"
    epsilon: float

    def expand(self, *operands: Expr) -> Expr:
        (x,) = operands
        return rms_norm(deviations(x, self.over), self.over, self.epsilon)


@dataclass(frozen=True)
class RmsNorm(Normalize):
    name = "rms_norm"
    epsilon: float

    def expand(self, *operands: Expr) -> Expr:
        (x,) = operands
        return x * rsqrt(reduce_mean(square(x), self.over) + self.epsilon)


@dataclass(frozen=True)
class Softmax(Normalize):
    name = "softmax"

    def expand(self, *operands: Expr) -> Expr:
        return self.with_weights(operands[0], exp, 1)

    def with_weights(self, x: Expr, weigh: Operator, factor: float) -> Expr:
        """The expansion with `weigh` in place of `exp`. That must be `exp` times `factor`, which cancels here."""
        weights = weigh(x - reduce_max(x, self.over))
        return weights * (1 / reduce_sum(weights, self.over))


@dataclass(frozen=True)
class LogSoftmax(Normalize):
    name = "log_softmax"

    def expand(self, *operands: Expr) -> Expr:
        return self.with_weights(operands[0], exp, 1)

    def with_weights(self, x: Expr, weigh: Operator, factor: float) -> Expr:
        """The expansion with `weigh` in place of `exp`. That must be `exp` times `factor`.

        The largest term stays out of the sum, or it would round away a log-probability near zero.
        """
        shifted = x - reduce_max(x, self.over)
        is_peak = equal(shifted, 0)
        other_peaks = reduce_sum(cast(is_peak, x.dtype), self.over) - 1
        others = reduce_sum(select(is_peak, 0, weigh(shifted)), self.over)
        return shifted - log1p((others if factor == 1 else others * (1 / factor)) + other_peaks)


@dataclass(frozen=True)
class Attention(Operator):
    """`softmax(q @ k.T * scale + mask) @ v` for q `[..., Lq, D]`, k `[..., Lk, D]` and v `[..., Lk, Dv]`.

    The leading axes broadcast, and the mask broadcasts to the scores; without one it is a scalar zero.
    """

    name = "attention"
    arity = 4
    computes = has_loops = takes_epilogue = rereads = True
    scale: float
    zero_nan: bool = False
    """Replace NaN by 0 after the softmax, so that a fully masked row gives zeros."""
    hides: bool = False
    """Where the mask is minus infinity, so is the score, even if the key holds a NaN or an infinity."""

    def infer(self, *operands: Type) -> Type:
        q, k, v, mask = operands
        _check_floats(*operands, parameter=self.scale)
        check(q.rank == k.rank == v.rank >= 2, "q, k and v need one rank, at least 2")
        scores = MatMul().infer(q, Type((*k.shape[:-2], k.shape[-1], k.shape[-2]), k.dtype))
        check(mask.rank <= scores.rank, "the mask has more axes than the scores")
        for own, needed in zip(reversed(mask.shape), reversed(scores.shape)):
            if own != 1:
                require_equal(own, needed, "the mask has a dimension of {0} where the scores have {1}")
        return MatMul().infer(scores, v)

    @property
    def scales_first(self) -> bool:
        """A scale that shrinks goes before the product and one that enlarges after it, so neither adds an overflow."""
        return abs(self.scale) < 1

    def scores(self, q: Expr, k: Expr) -> Expr:
        last = q.rank - 1
        keys = transpose(k, [*range(last - 1), last, last - 1])
        if self.scales_first:
            return matmul(q * self.scale, keys)
        return matmul(q, keys) if self.scale == 1 else matmul(q, keys) * self.scale

    def expand(self, *operands: Expr) -> Expr:
        q, k, v, mask = operands
        scores = self.scores(q, k) + mask
        weights = softmax(select(equal(mask, -math.inf), mask, scores) if self.hides else scores, [q.rank - 1])
        return matmul(select(is_nan(weights), 0, weights) if self.zero_nan else weights, v)

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        last = result.rank - 1
        axes = broadcast_axes(result, operands, skip=[last])
        q, _, _, mask = axes[last - 1]
        return {**axes, last - 1: (q, None, None, mask), last: (None, None, last, None)}


def batch_norm(x: Expr, scale: Operand, bias: Operand, mean: Operand, variance: Operand, epsilon: float) -> Expr:
    return apply(BatchNorm(plain(epsilon)), x, scale, bias, mean, variance)


def layer_norm(x: Expr, over: Sequence[int], epsilon: float) -> Expr:
    return Apply(LayerNorm(plain(over), plain(epsilon)), [x])


def rms_norm(x: Expr, over: Sequence[int], epsilon: float) -> Expr:
    return Apply(RmsNorm(plain(over), plain(epsilon)), [x])


def softmax(x: Expr, over: Sequence[int]) -> Expr:
    return Apply(Softmax(plain(over)), [x])


def log_softmax(x: Expr, over: Sequence[int]) -> Expr:
    return Apply(LogSoftmax(plain(over)), [x])


def attention(q: Expr, k: Expr, v: Expr, mask: Operand, scale: float, zero_nan: bool = False) -> Expr:
    return apply(Attention(plain(scale), zero_nan), q, k, v, mask)
