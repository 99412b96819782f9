"""Ops that read an image at coordinates which come from data: GridSample, RoiAlign and DeformConv."""

from functools import reduce

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.convolution import biased
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.indexing import checked
from nnopt.frontends.common.regions import scanned
from nnopt.frontends.common.resampling import Tap, pixel_rows, sampled_at, taps_at, weighted_pixels
from nnopt.frontends.common.windows import explicit_windows
from nnopt.frontends.onnx.ops.convolution import kernel_of
from nnopt.frontends.onnx.registry import Naturals, Node, op


@op("GridSample")
def grid_sample(x: Expr, grid: Expr, *, mode: str, padding_mode: str, align_corners: int) -> Expr:
    mode = mode.removeprefix("bi")
    forms.one_of("mode", mode, "nearest", "linear", "cubic")
    forms.one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    return sampled_at(x, grid, mode, padding_mode, bool(align_corners))


@op("RoiAlign", widens=True)
def roi_align(
    node: Node,
    x: Expr,
    rois: Expr,
    images: Naturals,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Expr:
    """Without a sampling ratio, each region has as many samples as pixels, so the regions are taken one by one."""
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = forms.chosen("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    combine, pool = forms.chosen("mode", mode, {"avg": (nn.add, nn.reduce_mean), "max": (nn.maximum, nn.reduce_max)})
    nn.check(x.rank == 4 and sampling_ratio >= 0, "it needs images of four axes, and a sampling ratio of 0 or more")
    rows, corners, images = pixel_rows(x), rois * spatial_scale - shift, checked(images, x.shape[0])

    def aligned(corners: Expr, images: Expr) -> Expr:
        axes, binned = [], [corners.shape[0]]
        for axis, (size, bins) in enumerate(zip(x.shape[2:], (output_height, output_width))):
            start, end = (forms.along(forms.item(corners, 1, at - axis), 0, 3) for at in (1, 3))
            extent = end - start if shift else nn.maximum(end - start, 1)
            ratio: Dim = sampling_ratio
            has_samples = nn.constant(True)
            if not ratio:
                wanted = nn.cast(nn.ceil(forms.scalar(extent) / bins), dtypes.I64)
                ratio, has_samples = node.computed.size(nn.maximum(wanted, 1)), nn.less(0, wanted)
            samples = nn.cast(forms.positions(bins * ratio, 1 + axis, 3), x.dtype) + 0.5
            at = start + samples * (extent / (bins * ratio))
            is_near = nn.bit_and(nn.equal(nn.clamp(at, -1, size), at), has_samples)
            axes.append([Tap(nn.select(is_near, i, -1), w) for i, w in taps_at(nn.clamp(at, 0, size - 1), "linear")])
            binned += [bins, ratio]
        values = reduce(combine, weighted_pixels(x, rows, forms.along(images, 0, 3), axes))
        return forms.squeeze(pool(nn.reshape(values, (*binned, x.shape[1])), [2, 4]), [2, 4])

    def one(number: Expr) -> list[Expr]:
        return [forms.item(aligned(*(nn.gather(y, nn.reshape(number, [1]), 0) for y in (corners, images))), 0, 0)]

    outer = [rows, corners, images]
    return forms.move_axis(
        aligned(corners, images) if sampling_ratio else scanned(node, rois.shape[0], [], one, outer)[0], 3, 1
    )


@op("DeformConv", widens=True)
def deform_conv(
    x: Expr,
    w: Expr,
    offset: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Expr:
    """Samples the patches `[N * offset groups, taps..., positions..., channels]`, then multiplies by the filter."""
    kernel = kernel_of(w, kernel_shape)
    windows = explicit_windows(x.shape[2:], kernel, strides, dilations, pads)
    nn.check(len(windows) <= 4, "it has more than four spatial axes")
    (batch, channels), counts, rank = x.shape[:2], [a.count for a in windows], len(windows)
    images, taps, positions = batch * offset_group, dims.product(kernel), dims.product(counts)
    offset, axes = nn.reshape(offset, (images, *kernel, rank, *counts)), []
    for i, a in enumerate(windows):
        regular = (
            forms.positions(a.taps, i, 2 * rank) * a.dilation + forms.positions(a.count, rank + i, 2 * rank) * a.stride
        )
        axes.append(taps_at(nn.cast(regular - a.low, x.dtype) + forms.item(offset, 1 + rank, i), "linear"))
    split = nn.reshape(x, (images, channels // offset_group, *x.shape[2:]))
    patches = reduce(nn.add, weighted_pixels(split, pixel_rows(split), forms.positions(images, 0, 2 * rank + 1), axes))
    patches = patches if mask is None else patches * nn.reshape(mask, (*patches.shape[:-1], 1))
    patches = nn.reshape(patches, (batch, offset_group, taps, positions, channels // offset_group))
    patches = nn.reshape(nn.transpose(patches, [0, 3, 2, 1, 4]), (batch, positions, taps, group, channels // group))
    filters = nn.reshape(w, (group, w.shape[0] // group, w.shape[1], taps))
    return biased(nn.reshape(nn.einsum(patches, filters, "nptgc,gkct->ngkp"), (batch, w.shape[0], *counts)), bias)
