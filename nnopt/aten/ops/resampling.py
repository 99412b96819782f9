"""Pools, interpolation and the other ops on the geometry of an image."""

from collections.abc import Sequence
from typing import Any

from nnopt.aten.ops.layers import per_axis
from nnopt.aten.registry import Call, Ints, op, widened
from nnopt.core.dtypes import F32, I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.errors import Unsupported
from nnopt.onnx.importer import sizes
from nnopt.onnx.importer.ops import forms, pooling, resize, sampling, transposed_convolution


def _batched(x: Expr, rank: int) -> Expr:
    """An image with `rank` spatial axes, given a batch of one if it has none, as PyTorch allows."""
    return x if x.rank == rank + 2 else forms.unsqueeze(x, 0)


def _window(rank: int, kernel: Ints, strides: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any]:
    steps = {"kernel_shape": per_axis(kernel, rank), "strides": per_axis(strides or kernel, rank)}
    return {**steps, "pads": per_axis(padding, rank) * 2, "auto_pad": "NOTSET", "ceil_mode": ceil_mode}


def _like(y: Expr, x: Expr) -> Expr:
    """The result `y` without its batch, if the operand `x` had none."""
    return y if y.rank == x.rank else forms.squeeze(y, [0])


def _declare_max_pools(rank: int) -> None:
    op(f"adaptive_max_pool{rank}d")(lambda call, x, shape: (_adaptive(call, x, rank, is_mean=False),))

    @op(f"max_pool{rank}d_with_indices")
    def max_pool(
        call: Call, x: Expr, kernel: Ints, strides: Ints, padding: Ints, dilations: Ints, ceil_mode: bool
    ) -> list[Expr]:
        window = _window(rank, kernel, strides, padding, ceil_mode)
        y, *places = pooling.max_pool(call.node, _batched(x, rank), dilations=per_axis(dilations, rank), **window)
        return [_like(each, x) for each in (y, *(nn.rem(at, dims.product(x.shape[-rank:])) for at in places))]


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
        window = _window(rank, kernel, strides, padding, ceil_mode)
        image = _batched(widened(x), rank)
        return _like(pooling.average_pool(image, count_include_pad=counts_padding, divisor=divisor, **window), x)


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


def _nearest(call: Call, x: Expr, scales: Sequence[float | None], offset: float) -> Expr:
    """Resize by taking the nearest pixel, whose position is worked out in float32 as PyTorch does."""
    for axis, scale in enumerate(scales, 2):
        old, new = x.shape[axis], call.shape[axis]
        if isinstance(times := dims.exact_quotient(new, old), int) and scale in (None, times):
            copies = nn.broadcast(forms.unsqueeze(x, axis + 1), nn.with_dim(x.shape, axis, old, times))
            x = forms.merge_axes(copies, axis, axis + 2)
            continue
        step = nn.constant(1 / scale, F32) if scale else nn.dim_value(old, F32) / nn.dim_value(new, F32)
        x = nn.gather(x, nn.minimum(nn.cast((nn.cast(nn.iota(new), F32) + offset) * step, I64), old - 1), axis)
    return x


def _interpolated(
    call: Call, x: Expr, aligns_corners: bool, scales: Sequence[float | None], mode: str, antialias: bool
) -> Expr:
    if antialias and aligns_corners:
        raise Unsupported("antialiasing with aligned corners is not supported")
    if mode == "linear" and not antialias:  # PyTorch copies an axis that keeps its size, whatever the scale
        axes = zip(x.shape[2:], call.shape[2:], scales)
        scales = [
            1 if scale and 1 < scale < 2 and not sizes.at_least(new, old + 1) else scale for old, new, scale in axes
        ]
    is_scaled = not aligns_corners and all(scales) and not all(float(scale or 0).is_integer() for scale in scales)
    return resize.resize(
        call.node,
        x,
        None,
        [float(scale or 0) for scale in scales] if is_scaled else None,
        () if is_scaled else call.shape[2:],
        mode=mode,
        coordinate_transformation_mode="align_corners" if aligns_corners else "half_pixel",
        nearest_mode="floor",
        cubic_coeff_a=-0.5 if antialias else -0.75,
        exclude_outside=antialias,
        extrapolation_value=0,
        antialias=antialias,
        axes=range(2, x.rank),
        scaled_sizes=call.shape[2:],
    )


def _scales(x: Expr, given: Sequence[Any]) -> Sequence[float | None]:
    """The scale of each spatial axis, or None. One overload gives them in a list, and the other one by one."""
    scales = given[0] if len(given) == 1 and isinstance(given[0], list | None) else given
    if not all(isinstance(scale, float | int | None) for scale in scales or ()):
        raise sizes.need_numbers(*x.shape)
    return scales or [None] * (x.rank - 2)


def _declare_nearest(name: str, offset: float) -> None:
    op(f"{name} {name}.vec")(lambda call, x, shape, *by: _nearest(call, x, _scales(x, by), offset))


def _declare_filter(name: str, mode: str) -> None:
    @op(f"{name} {name}.vec")
    def interpolate(call: Call, x: Expr, shape: Any, aligns_corners: bool, *by: Any) -> Expr:
        return _interpolated(call, x, aligns_corners, _scales(x, by), mode, name.endswith("_aa"))


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _declare_average_pools(_rank)
    _declare_nearest(f"upsample_nearest{_rank}d", 0)
    _declare_nearest(f"_upsample_nearest_exact{_rank}d", 0.5)
    _declare_filter(f"upsample_{_linear}{_rank}d", "linear")
_declare_max_pools(2)
_declare_max_pools(3)
_declare_filter("upsample_bicubic2d", "cubic")
_declare_filter("_upsample_bilinear2d_aa", "linear")
_declare_filter("_upsample_bicubic2d_aa", "cubic")


@op("grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Expr, grid: Expr, mode: int, padding: int, aligns_corners: bool) -> Expr:
    ways = {"mode": ("linear", "nearest", "cubic")[mode], "padding_mode": ("zeros", "border", "reflection")[padding]}
    return sampling.grid_sample(x, grid, align_corners=aligns_corners, **ways)


@op("col2im")
def col2im(x: Expr, shape: Sequence[Dim], kernel: Ints, dilations: Ints, padding: Ints, strides: Ints) -> Expr:
    window = {"strides": per_axis(strides, 2), "dilations": per_axis(dilations, 2), "pads": per_axis(padding, 2) * 2}
    y = transposed_convolution.col2im(_batched(x, 1), shape, per_axis(kernel, 2), **window)
    return y if x.rank == 3 else forms.squeeze(y, [0])
