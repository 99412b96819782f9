"""nn-recognize: finds the composites that exporters spell out. It runs before the rules that would blur them."""

import math

from nnopt.dialects import nn
from nnopt.dialects.nn import (
    Axes,
    Expr,
    clamp,
    erf,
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

x, y, shifted, over, epsilon = variables("x y shifted over epsilon")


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
def half_gated(x: Expr, y: Expr) -> Expr:
    return either(product(x, y + 1, 0.5), x * (times(y, 0.5) + 0.5))


@rule(half_gated(x, erf(times(x, math.sqrt(0.5)))), numerics=ROUNDING)
def recognize_gelu(x: Expr) -> Expr:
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


@rule(share_of_sum(exp(x - reduce_max(x, over)), over), numerics=ROUNDING)
def recognize_softmax(x: Expr, over: Axes) -> Expr:
    return nn.softmax(x, over)


@rule(share_of_sum(exp(x), over), numerics=ASSUMES_FINITE)
def recognize_unshifted_softmax(x: Expr, over: Axes) -> Expr:
    return nn.softmax(x, over)


@rule(shifted - log(reduce_sum(exp(named(shifted, x - reduce_max(x, over))), over)), numerics=ROUNDING)
def recognize_log_of_softmax_sum(x: Expr, over: Axes) -> Expr:
    return nn.log_softmax(x, over)


@rule(either(select(less(x, 0), x * y, x), select(less_equal(0, x), x, x * y)))
def recognize_leaky_relu(x: Expr, y: Expr) -> Expr:
    return nn.leaky_relu(x, y)


RECOGNIZE = RulePass(
    "nn-recognize",
    [
        recognize_layer_norm,
        recognize_rms_norm,
        recognize_gelu,
        recognize_gelu_tanh,
        recognize_sigmoid,
        recognize_silu,
        recognize_hard_swish,
        recognize_leaky_relu,
        recognize_softmax,
        recognize_unshifted_softmax,
        recognize_log_of_softmax_sum,
        *ATTENTION_RULES,
    ],
)
