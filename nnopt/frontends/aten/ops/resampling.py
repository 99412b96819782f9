"""Pools, and the other ops on the geometry of an image."""

import math
from collections.abc import Sequence

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.ops.layers import windows_over
from nnopt.frontends.aten.registry import Call, op, widened
from nnopt.frontends.common import convolution, forms, pooling, resampling
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.windows import Window


def _batched(x: Expr, rank: int) -> Expr:
    """An image with `rank` spatial axes, given a batch of one if it has none, as PyTorch allows."""
    return x if x.rank == rank + 2 else forms.unsqueeze(x, 0)


def _rounded(axes: list[Window], ceil_mode: bool) -> list[Window]:
    return [w.rounded_up() for w in axes] if ceil_mode else axes


def _like(y: Expr, x: Expr) -> Expr:
    """The result `y` without its batch, if the operand `x` had none."""
    return y if y.rank == x.rank else forms.squeeze(y, [0])


def _declare_max_pools(rank: int) -> None:
    op(f"adaptive_max_pool{rank}d")(lambda call, x, shape: (_adaptive(call, x, rank, is_mean=False),))

    @op(f"max_pool{rank}d_with_indices")
    def max_pool(
        call: Call, x: Expr, kernel: Ints, strides: Ints, padding: Ints, dilations: Ints, ceil_mode: bool
    ) -> list[Expr]:
        image, space = _batched(x, rank), x.shape[-rank:]
        axes = _rounded(windows_over(space, kernel, strides or kernel, padding, dilations), ceil_mode)
        y = pooling.maxima(image, axes)
        if not call.wants(1):
            return [_like(y, x)]
        within_channel = nn.rem(pooling.positions_of_maxima(image, y, axes), dims.product(space))
        return [_like(y, x), _like(within_channel, x)]


def _declare_average_pools(rank: int) -> None:
    adaptive = "adaptive_avg_pool1d" if rank == 1 else f"_adaptive_avg_pool{rank}d"
    op(adaptive)(lambda call, x, shape: _adaptive(call, x, rank, is_mean=True))

    @op(f"avg_pool{rank}d")
    def average_pool(
        x: Expr,
        kernel: Ints,
        strides: Ints,
        padding: Ints,
        ceil_mode: bool,
        counts_padding: bool,
        divisor: int | None = None,
    ) -> Expr:
        given = windows_over(x.shape[-rank:], kernel, strides or kernel, padding)
        image, axes = _batched(widened(x), rank), _rounded(given, ceil_mode)
        if divisor is not None:
            return _like(pooling.sums(image, axes) / divisor, x)
        return _like(pooling.means(image, axes, given, counts_padding), x)


def _adaptive(call: Call, x: Expr, rank: int, *, is_mean: bool) -> Expr:
    """Window i runs from `floor(i * old / new)` to `ceil((i + 1) * old / new)`."""
    x = widened(x)
    for axis in range(x.rank - rank, x.rank):
        old, new = x.shape[axis], call.shape[axis]
        if (taps := dims.exact_quotient(old, new)) is not None:
            windows = nn.reshape(x, nn.with_dim(x.shape, axis, new, taps))
            x = forms.squeeze((nn.reduce_mean if is_mean else nn.reduce_max)(windows, [axis + 1]), [axis + 1])
            continue
        steps = forms.positions(new, 0, 2)
        start, end = steps * old / new, ((steps + 1) * old + (new - 1)) / new
        places = start + nn.iota(old // new + 2)
        windows = nn.gather(x, nn.minimum(places, end - 1), axis)
        inside, count = (nn.reshaped(y, y.shape + (1,) * (x.rank - axis - 1)) for y in (places < end, end - start))
        mean = nn.reduce_sum(nn.select(inside, windows, 0), [axis + 1]) / nn.cast(count, x.dtype)
        x = forms.squeeze(mean if is_mean else nn.reduce_max(windows, [axis + 1]), [axis + 1])
    return x


for _rank in 1, 2, 3:
    _declare_average_pools(_rank)
_declare_max_pools(2)
_declare_max_pools(3)


@op("grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Expr, grid: Expr, mode: int, padding: int, aligns_corners: bool) -> Expr:
    """A coordinate that is not finite gives NaN in some of eager mode's kernels, and lies far outside in the rest."""
    blend, outside = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    far = -math.inf if x.rank == 4 else math.inf
    y = resampling.sampled_at(x, nn.select(nn.is_nan(grid), far, grid), blend, outside, aligns_corners)
    if x.rank == 4 and (blend == "cubic" or (blend, outside) == ("linear", "zeros")):
        is_finite = nn.reduce_min(abs(grid) < math.inf, [3])
        return nn.select(forms.move_axis(is_finite, 3, 1), y, math.nan)
    return y


@op("col2im")
def col2im(x: Expr, shape: Sequence[Dim], kernel: Ints, dilations: Ints, padding: Ints, strides: Ints) -> Expr:
    y = convolution.folded(_batched(x, 1), windows_over(shape, kernel, strides, padding, dilations))
    return y if x.rank == 3 else forms.squeeze(y, [0])
