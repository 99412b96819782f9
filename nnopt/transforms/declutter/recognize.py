"""nn-recognize: finds the composites that exporters spell out. It runs before the rules that would blur them."""

import math

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import (
    Axes,
    Expr,
    clamp,
    erf,
    erfc,
    exp,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    reduce_max,
    reduce_mean,
    reduce_sum,
    relu,
    rsqrt,
    select,
    sigmoid,
    sqrt,
    square,
    tanh,
    transpose,
)
from nnopt.rewrite import (
    ASSUMES_FINITE,
    ROUNDING,
    RulePass,
    either,
    named,
    near,
    other_than,
    rule,
    scalar,
    shorthand,
    variables,
)
from nnopt.transforms.declutter.attention import ATTENTION_RULES
from nnopt.transforms.declutter.turned_attention import Origins, recognize_turned_attention, through, turned

x, y, shifted, over, epsilon, count, factor, gain = variables("x y shifted over epsilon count factor gain")
perm, inner, middle, outer = variables("perm inner middle outer")


@shorthand
def squared(x: Expr) -> Expr:
    return either(x * x, x**2, square(x))


@shorthand
def cubed(x: Expr) -> Expr:
    return either(x**3, squared(x) * x)


@shorthand
def times(x: Expr, factor: float) -> Expr:
    return either(x * near(factor), x / near(1 / factor))


@shorthand
def product(x: Expr, y: Expr, factor: float) -> Expr:
    return either(times(x * y, factor), times(x, factor) * y, x * times(y, factor))


@shorthand
def divided(x: Expr, y: Expr) -> Expr:
    return either(x / y, x * (1 / y))


@shorthand
def clipped(x: Expr, top: float) -> Expr:
    return either(clamp(x, 0, top), minimum(either(relu(x), maximum(x, 0)), top), maximum(minimum(x, top), 0))


def counts_the_terms(x: Expr, over: Axes, count: float) -> bool:
    """A mean of integers or of 16-bit floats is taken in a wider type than their sum."""
    return x.dtype in (dtypes.F32, dtypes.F64) and dims.product(x.shape[axis] for axis in over) == float(count)


@rule(reduce_sum(x, over) / scalar(count), when=counts_the_terms)
def recognize_mean(x: Expr, over: Axes) -> Expr:
    return reduce_mean(x, over)


@shorthand
def centred(x: Expr, over: Axes) -> Expr:
    """A mean that drops its axis and is broadcast back along another has a reshape here, and does not match."""
    return x - reduce_mean(x, over)


@shorthand
def over_root_mean_square(x: Expr, over: Axes, epsilon: nn.Var) -> Expr:
    variance = reduce_mean(squared(x), over) + scalar(epsilon)
    return either(divided(x, sqrt(variance)), x * either(rsqrt(variance), variance**-0.5))


def is_finite(epsilon: float) -> bool:
    return math.isfinite(epsilon)


@rule(
    over_root_mean_square(centred(x, over), over, epsilon), when=is_finite, numerics=ROUNDING, setting="fuse_layernorm"
)
def recognize_layer_norm(x: Expr, over: Axes, epsilon: float) -> Expr:
    return nn.layer_norm(x, over, epsilon)


@rule(
    over_root_mean_square(named(x, other_than(centred(y, over))), over, epsilon),
    when=is_finite,
    numerics=ROUNDING,
)
def recognize_rms_norm(x: Expr, over: Axes, epsilon: float) -> Expr:
    return nn.rms_norm(x, over, epsilon)


@shorthand
def inverse_root(x: Expr, epsilon: nn.Var) -> Expr:
    return either(rsqrt(x + scalar(epsilon)), 1 / sqrt(x + scalar(epsilon)))


@shorthand
def variance_from_moments(x: Expr, over: Axes) -> Expr:
    """Flax takes the variance so, and keeps it from rounding to below 0."""
    difference = reduce_mean(squared(x), over) - squared(reduce_mean(x, over))
    return either(maximum(difference, 0), relu(difference), difference)


@rule(
    either(
        centred(x, over) * inverse_root(variance_from_moments(x, over), epsilon),
        centred(x, over) / sqrt(variance_from_moments(x, over) + scalar(epsilon)),
    ),
    when=is_finite,
    numerics=ROUNDING,
    setting="fuse_layernorm",
)
def recognize_layer_norm_from_moments(x: Expr, over: Axes, epsilon: float) -> Expr:
    return nn.layer_norm(x, over, epsilon)


@rule(
    either(
        named(y, centred(x, over)) * (named(factor, inverse_root(variance_from_moments(x, over), epsilon)) * gain),
        y * (named(factor, inverse_root(reduce_mean(squared(y), over), epsilon)) * gain),
    ),
    numerics=ROUNDING,
)
def apply_gain_after_norm(y: Expr, factor: Expr, gain: Expr) -> Expr:
    """Flax multiplies the gain into the inverse root, where it would hide the norm."""
    return y * factor * gain


@shorthand
def half_gated(x: Expr, y: Expr) -> Expr:
    return either(product(x, y + 1, 0.5), x * (times(y, 0.5) + 0.5))


@rule(half_gated(x, erf(times(x, math.sqrt(0.5)))), numerics=ROUNDING)
def recognize_gelu(x: Expr) -> Expr:
    return nn.gelu(x)


@rule(product(x, erfc(either(times(-x, math.sqrt(0.5)), times(x, -math.sqrt(0.5)))), 0.5), numerics=ROUNDING)
def recognize_gelu_from_erfc(x: Expr) -> Expr:
    return nn.gelu(x)


@shorthand
def gelu_cubic(x: Expr) -> Expr:
    outer, inner = math.sqrt(2 / math.pi), 0.044715
    quadratic = either(times(squared(x), inner), times(x, inner) * x)
    return either(times(x + either(times(cubed(x), inner), quadratic * x), outer), product(x, quadratic + 1, outer))


@rule(half_gated(x, tanh(gelu_cubic(x))), numerics=ROUNDING)
def recognize_gelu_tanh(x: Expr) -> Expr:
    return nn.gelu_tanh(x)


@rule(1 / (exp(-x) + 1), numerics=ROUNDING)
def recognize_sigmoid(x: Expr) -> Expr:
    return sigmoid(x)


@rule(either(x * sigmoid(x), x / (exp(-x) + 1)), numerics=ROUNDING)
def recognize_silu(x: Expr) -> Expr:
    return nn.silu(x)


@rule(either(x * clipped(times(x, 1 / 6) + 0.5, 1), product(x, clipped(x + 3, 6), 1 / 6)), numerics=ROUNDING)
def recognize_hard_swish(x: Expr) -> Expr:
    return nn.hard_swish(x)


@shorthand
def share_of_sum(x: Expr, over: Axes) -> Expr:
    return divided(x, reduce_sum(x, over))


@shorthand
def peak(x: Expr, over: Axes) -> Expr:
    """JAX starts the maximum from minus infinity."""
    return either(reduce_max(x, over), maximum(reduce_max(x, over), -math.inf))


def lines_up(y: Expr, over: Axes, perm: Axes, inner: Origins, middle: Origins, outer: Origins) -> bool:
    """Each maximum meets the row that it was taken of."""
    kept = [None if axis in over or size == 1 else axis for axis, size in zip(perm, y.shape)]
    return through(outer, through(middle, inner)) == kept


@rule(named(y, transpose(x, perm)) - turned(turned(turned(peak(x, over), inner), middle), outer), when=lines_up)
def take_peak_after_transpose(y: Expr, over: Axes, perm: Axes) -> Expr:
    """Under `vmap`, JAX moves an axis in the middle of a softmax."""
    return y - reduce_max(y, nn.moved(over, perm))


@rule(share_of_sum(exp(x - peak(x, over)), over), numerics=ROUNDING)
def recognize_softmax(x: Expr, over: Axes) -> Expr:
    return nn.softmax(x, over)


@rule(share_of_sum(exp(x), over), numerics=ASSUMES_FINITE)
def recognize_unshifted_softmax(x: Expr, over: Axes) -> Expr:
    return nn.softmax(x, over)


@rule(shifted - log(reduce_sum(exp(named(shifted, x - peak(x, over))), over)), numerics=ROUNDING)
def recognize_log_of_softmax_sum(x: Expr, over: Axes) -> Expr:
    return nn.log_softmax(x, over)


@rule(either(select(less(x, 0), x * y, x), select(less_equal(0, x), x, x * y)))
def recognize_leaky_relu(x: Expr, y: Expr) -> Expr:
    return nn.leaky_relu(x, y)


RECOGNIZE = RulePass(
    "nn-recognize",
    [
        recognize_mean,
        recognize_layer_norm,
        recognize_layer_norm_from_moments,
        recognize_rms_norm,
        apply_gain_after_norm,
        recognize_gelu,
        recognize_gelu_from_erfc,
        recognize_gelu_tanh,
        recognize_sigmoid,
        recognize_silu,
        recognize_hard_swish,
        recognize_leaky_relu,
        take_peak_after_transpose,
        recognize_softmax,
        recognize_unshifted_softmax,
        recognize_log_of_softmax_sum,
        *ATTENTION_RULES,
        recognize_turned_attention,
    ],
)
