"""Products, convolutions, norms and softmax."""

from collections.abc import Callable
from typing import Any

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.registry import Call, as_tensor, axes_of, op, widened, with_axis
from nnopt.frontends.common import convolution, forms, sizes
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.windows import Window, explicit_windows

op("mm bmm matmul dot mv")(lambda a, b: a @ b)


@op("addmm baddbmm")
def add_product(bias: Expr, a: Expr, b: Expr, beta: Any = 1, alpha: Any = 1) -> Expr:
    """The bias is not read if beta is 0."""
    y = widened(a) @ widened(b) * as_tensor(alpha, dtypes.working(a.dtype))
    return y if isinstance(beta, int | float) and beta == 0 else y + widened(bias) * as_tensor(beta, y.dtype)


@op("linear")
def linear(x: Expr, w: Expr, bias: Expr | None) -> Expr:
    y = widened(x) @ nn.transposed(widened(w), range(w.rank)[::-1])
    return y if bias is None else y + widened(bias)


def per_axis(given: Ints | int, rank: int) -> list[int]:
    """A window's setting for each of `rank` axes. PyTorch lets one number stand for all of them."""
    numbers = list(sizes.numbers([given] if isinstance(given, int) else given))
    return numbers * rank if len(numbers) == 1 else numbers


def windows_over(space: Dims, kernel: Ints, strides: Ints, padding: Ints, dilations: Ints | int = 1) -> list[Window]:
    """A window for each spatial axis. PyTorch pads both sides of an axis alike."""
    kernel, strides, padding, dilations = (per_axis(each, len(space)) for each in (kernel, strides, padding, dilations))
    return explicit_windows(space, kernel, strides, dilations, [*padding, *padding])


@op("convolution")
def convolve(
    x: Expr,
    w: Expr,
    bias: Expr | None,
    strides: Ints,
    padding: Ints,
    dilations: Ints,
    is_transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Expr:
    x, w, bias, groups = widened(x), widened(w), forms.optional(widened, bias), sizes.number(groups)
    axes = windows_over(x.shape[2:], sizes.numbers(w.shape[2:]), strides, padding, dilations)
    if is_transposed:
        return convolution.convolve_transposed(x, w, bias, axes, groups, per_axis(output_padding, len(axes)))
    return convolution.convolve(x, w, bias, axes, groups)


def affine(y: Expr, scale: Expr | None, bias: Expr | None, arrange: Callable[[Expr], Expr] = lambda x: x) -> Expr:
    y = y if scale is None else y * arrange(forms.cast(scale, y.dtype))
    return y if bias is None else y + arrange(forms.cast(bias, y.dtype))


def _by_channel(y: Expr, scale: Expr | None, bias: Expr | None) -> Expr:
    return affine(y, scale, bias, lambda vector: forms.along(vector, 1, y.rank))


def _moments(call: Call, x: Expr, over: Ints, epsilon: float) -> list[Expr]:
    """The mean and the reciprocal of the deviation, which a norm gives beside its result."""
    moments = nn.reduce_mean(x, over), nn.rsqrt(nn.reduce_mean(nn.square(nn.deviations(x, over)), over) + epsilon)
    return [nn.reshaped(moment, call.shape_of(traced)) for moment, traced in zip(moments, call.fx.meta["val"][1:])]


@op("native_layer_norm")
def layer_norm(call: Call, x: Expr, shape: Ints, scale: Expr | None, bias: Expr | None, epsilon: float) -> list[Expr]:
    x, over = widened(x), range(x.rank - len(shape), x.rank)
    return [affine(nn.layer_norm(x, over, epsilon), scale, bias), *_moments(call, x, over, epsilon)]


@op("native_group_norm")
def group_norm(
    call: Call,
    x: Expr,
    scale: Expr | None,
    bias: Expr | None,
    batch: Dim,
    channels: Dim,
    area: Dim,
    groups: int,
    epsilon: float,
) -> list[Expr]:
    grouped = nn.reshape(widened(x), (x.shape[0], groups, x.shape[1] // groups * dims.product(x.shape[2:])))
    y = nn.reshape(nn.layer_norm(grouped, [2], epsilon), x.shape)
    return [_by_channel(y, scale, bias), *_moments(call, grouped, [2], epsilon)]


@op("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Expr, scale: Expr | None, bias: Expr | None, mean: Expr, variance: Expr, momentum: float, epsilon: float
) -> list[Expr]:
    x = widened(x)
    ones, zeros = (forms.full(mean.shape, number, x.dtype) for number in (1, 0))
    given = (forms.given_or(scale, ones), forms.given_or(bias, zeros), mean, variance)
    nothing = forms.full([0], 0, x.dtype)
    return [nn.apply(nn.BatchNorm(epsilon), x, *(forms.cast(each, x.dtype) for each in given)), nothing, nothing]


@op("_native_batch_norm_legit.no_stats")
def batch_norm_of_batch(
    call: Call, x: Expr, scale: Expr | None, bias: Expr | None, is_training: bool, momentum: float, epsilon: float
) -> list[Expr]:
    x, over = widened(x), [0, *range(2, x.rank)]
    return [_by_channel(nn.layer_norm(x, over, epsilon), scale, bias), *_moments(call, x, over, epsilon)]


@op("_native_batch_norm_legit_functional")
def tracking_batch_norm(
    call: Call,
    x: Expr,
    scale: Expr | None,
    bias: Expr | None,
    mean: Expr,
    variance: Expr,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> list[Expr]:
    """Its last two results are the running mean and variance, updated."""
    if not is_training:
        return [*batch_norm(x, scale, bias, mean, variance, momentum, epsilon), mean, variance]
    x, over = widened(x), [0, *range(2, x.rank)]
    count = dims.product(x.shape[axis] for axis in over)
    measured = nn.reduce_mean(x, over), nn.reduce_sum(nn.square(nn.deviations(x, over)), over) / (count - 1)
    running = [
        forms.cast(old, x.dtype) * (1 - momentum) + nn.reshape(new, old.shape) * momentum
        for old, new in zip((mean, variance), measured)
    ]
    return [*batch_norm_of_batch(call, x, scale, bias, True, momentum, epsilon), *running]


def _declare_softmax(name: str, function: Callable[[Expr, Ints], Expr]) -> None:
    @op(name)
    def softmax(call: Call, x: Expr, axis: int, widens: bool) -> Expr:
        row = forms.cast(with_axis(x), call.dtype)
        return nn.reshaped(function(row, axes_of(row, axis)), x.shape)


_declare_softmax("_softmax", nn.softmax)
_declare_softmax("_log_softmax", nn.log_softmax)
