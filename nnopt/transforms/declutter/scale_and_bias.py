"""The ways of writing a constant scale and bias, and how a run of them collapses."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.dialects import nn
from nnopt.dialects.nn import batch_norm, constant
from nnopt.rewrite import ROUNDING, View, rule, variables
from nnopt.rewrite.filters import is_trained
from nnopt.rewrite.sensitivity import STEPS
from nnopt.schedule.graphs import LARGEST_BIAS
from nnopt.transforms.declutter.floats import (
    has_normal_reciprocal,
    is_moderate,
    is_normal_product,
    is_power_of_two,
    largest_cancellation,
    magnitude,
    survives_beside,
)

MOST_OPS_BEFORE_A_NORM = 128
"""At most this many ops are followed from a batch norm back to the layers that feed it, which bounds the search."""

x, b, c, f, g = variables("x b c f g")
gain, mean, variance, epsilon = variables("gain mean variance epsilon")


@dataclass(frozen=True)
class Affine:
    """`x * scale + bias`, in float64 and at the rank of x. The scale varies along one axis at most."""

    scale: Array
    bias: Array
    ops: tuple[str, ...] = ()
    """("mul",) or ("add",) if it was read from that one op.

    It tells a run that is collapsed already: a mul, then an add.
    """

    @staticmethod
    def of(x: nn.Expr, scale: Array | float, bias: Array | float, *ops: str) -> Affine | None:
        """The scale and bias of `x`, or None unless they are finite and leave its shape as it is."""
        parts = [np.asarray(part) for part in (scale, bias)]
        if not dtypes.is_float(x.dtype) or any(
            part.ndim > x.rank or not 0 < part.size <= LARGEST_BIAS for part in parts
        ):
            return None
        parts = [part.reshape((1,) * (x.rank - part.ndim) + part.shape) for part in parts]
        fits = all(own in (1, dim) for part in parts for own, dim in zip(part.shape, x.shape))
        if not fits or parts[0].squeeze().ndim > 1:
            return None
        affine = Affine(parts[0].astype(np.float64), parts[1].astype(np.float64), ops)
        return affine if affine.fits(x.dtype) else None

    def fits(self, dtype: DType) -> bool:
        return all(np.isfinite(part.astype(dtype)).all() for part in (self.scale, self.bias))

    @property
    def may_subtract_exactly(self) -> bool:
        """Whether some bias meets data that the scale has not rounded, so that nothing is lost where they cancel."""
        return bool((is_power_of_two(self.scale) & (self.bias != 0)).any())

    def then(self, other: Affine) -> Affine:
        return Affine(self.scale * other.scale, self.bias * other.scale + other.bias)

    def shift(self, x: nn.Expr) -> nn.Expr:
        return x + _trimmed(self.bias) if self.bias.any() else x

    def __call__(self, x: nn.Expr) -> nn.Expr:
        return self.shift(x * _trimmed(self.scale) if (self.scale != 1).any() else x)


def _trimmed(array: Array) -> Array:
    """The array without its leading unit axes, which broadcasting supplies."""
    return array.reshape(array.shape[next((i for i, size in enumerate(array.shape) if size != 1), array.ndim) :])


affine = View("affine", x)


@affine.case(x * constant(c) + constant(b))
def _scale_and_shift(x: nn.Expr, c: Array, b: Array) -> Affine | None:
    return Affine.of(x, c, b)


@affine.case(x * constant(c))
def _scale(x: nn.Expr, c: Array) -> Affine | None:
    return Affine.of(x, c, 0, "mul")


@affine.case(x + constant(b))
def _shift(x: nn.Expr, b: Array) -> Affine | None:
    return Affine.of(x, 1, b, "add")


@affine.case(x - constant(b))
def _subtract(x: nn.Expr, b: Array) -> Affine | None:
    return Affine.of(x, 1, -b) if dtypes.is_float(b.dtype) and b.size <= LARGEST_BIAS else None


@affine.case(constant(b) - x)
def _subtract_from(x: nn.Expr, b: Array) -> Affine | None:
    return Affine.of(x, -1, b)


@affine.case(-x)
def _negate(x: nn.Expr) -> Affine | None:
    return Affine.of(x, -1, 0, "mul")


@affine.case(x / constant(c), setting="div_to_mul")
def _divide(x: nn.Expr, c: Array) -> Affine | None:
    return Affine.of(x, 1 / c.astype(np.float64), 0) if c.size <= LARGEST_BIAS and has_normal_reciprocal(c) else None


CONSTANT_BATCH_NORM = batch_norm(x, constant(gain), constant(b), constant(mean), constant(variance), epsilon)


def _comes_from_trained_layers(start: SSAValue) -> bool:
    """Whether every way from an input to this value leads through trained weights, and then through no step."""
    seen, pending = {start}, [start]
    while pending:
        value = pending.pop()
        if nn.constant_of(value) is not None or is_trained(value):
            continue
        op = value.owner
        if not isinstance(op, nn.Op) or op.regions or len(seen) > MOST_OPS_BEFORE_A_NORM:
            return False
        if op.operator in STEPS or not dtypes.is_float(nn.type_of(value).dtype):
            return False
        pending += [operand for operand in op.inputs if operand not in seen]
        seen.update(op.inputs)
    return True


@affine.case(CONSTANT_BATCH_NORM)
def _normalize(x: nn.Value, gain: Array, b: Array, mean: Array, variance: Array, epsilon: float) -> Affine | None:
    """Gives a batch norm as an `Affine`, unless its mean must be subtracted first.

    Near its mean the norm gives b, which a rounding of the scaled mean must not drown. Data from trained layers has a
    rounding of that size already, so there it is enough that the mean does not dwarf the deviation.
    """
    gain, b, mean, variance = (v.astype(np.float64).reshape(-1, *[1] * (x.rank - 2)) for v in (gain, b, mean, variance))
    scale = gain / np.sqrt(variance + epsilon)
    moved = mean * scale
    if not survives_beside(np.abs(gain) + np.abs(b), moved, x.dtype):
        return None
    if not survives_beside(b, moved, x.dtype) and not _comes_from_trained_layers(x.value):
        return None
    return Affine.of(x, scale, b - moved)


@rule(CONSTANT_BATCH_NORM, numerics=ROUNDING)
def precompute_batch_norm(
    x: nn.Value, gain: Array, b: Array, mean: Array, variance: Array, epsilon: float
) -> nn.Expr | None:
    f = _normalize(x, gain, b, mean, variance, epsilon)
    return f(x) if f else None


def is_not_collapsed(f: Affine, g: Affine) -> bool:
    return f.ops + g.ops != ("mul", "add")


def constants_stay_small(f: Affine, g: Affine) -> bool:
    """A scale per row and one per column would make a whole matrix."""
    shapes = [part.shape for part in (f.scale, f.bias, g.scale, g.bias)]
    fits = math.prod(np.broadcast_shapes(*shapes)) <= max(map(math.prod, shapes))
    return fits and (f.scale * g.scale).squeeze().ndim < 2


def keeps_precision(x: nn.Expr, f: Affine, g: Affine) -> bool:
    """`(x - 1) * 1e38` must not become the difference of two huge numbers."""
    moderate = is_moderate(f.bias, x.dtype) and is_moderate(f.bias * g.scale, x.dtype)
    return moderate and is_normal_product(f.scale, g.scale, x.dtype) and f.then(g).fits(x.dtype)


def keeps_exact_difference(x: nn.Value, f: Affine, g: Affine) -> bool:
    """`x - m` is exact near m, so `(x - m) * s + b` is b there. A rounding of `m * s` must not drown that.

    If x is scaled first or comes from trained weights, the graph itself has such a rounding, which drowns a scale
    alone. It is then enough that the largest b survives.
    """
    moved = f.bias * g.scale
    if f.may_subtract_exactly and not is_trained(x.value):
        return survives_beside(g.bias, moved, x.dtype)
    return not g.bias.any() or magnitude(moved) <= largest_cancellation(x.dtype) * magnitude(g.bias)


@rule(
    affine(affine(x, f), g),
    when=[is_not_collapsed, constants_stay_small, keeps_precision, keeps_exact_difference],
    numerics=ROUNDING,
)
def collapse_affine_run(x: nn.Expr, f: Affine, g: Affine) -> nn.Expr:
    return f.then(g)(x)
