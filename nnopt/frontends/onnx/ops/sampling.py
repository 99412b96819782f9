"""Ops that read an image at coordinates which come from data: GridSample, RoiAlign and DeformConv."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx.ops import forms
from nnopt.frontends.onnx.ops.convolution import biased, kernel_of
from nnopt.frontends.onnx.ops.indexing import checked, flat_index
from nnopt.frontends.onnx.ops.regions import scanned
from nnopt.frontends.onnx.ops.resize import cubic_weight
from nnopt.frontends.onnx.ops.windows import explicit_windows
from nnopt.frontends.onnx.registry import Ints, Naturals, Node, op


class Tap(NamedTuple):
    """A pixel's position along one axis, which may be outside the image, and its share."""

    position: Expr
    weight: Expr


def _taps(at: Expr, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [Tap(nn.cast(nn.round_even(at), dtypes.I64), nn.constant(1, at.dtype))]
    below = nn.floor(at)
    index, part = nn.cast(below, dtypes.I64), at - below
    if mode == "linear":
        return [Tap(index, 1 - part), Tap(index + 1, part)]
    return [Tap(index + offset, cubic_weight(nn.absolute(part - offset), -0.75)) for offset in range(-1, 3)]


def _pixel_rows(x: Expr) -> Expr:
    """`[N, C, ...]` as a matrix with a row for each pixel, so that a pixel's channels are one run of memory."""
    return forms.merge_axes(forms.move_axis(x, 1, x.rank - 1), 0, x.rank - 1)


def _weighted_pixels(x: Expr, rows: Expr, image: Expr, axes: Sequence[Sequence[Tap]]) -> list[Expr]:
    """The pixels times their weights, for each combination of one tap per axis. A pixel outside the image is zero.

    `rows` are the `_pixel_rows` of x.
    """
    space = x.shape[2:]
    terms = []
    for taps in itertools.product(*axes):
        inside = [nn.clamp(tap.position, 0, size - 1) for tap, size in zip(taps, space)]
        is_inside = reduce(nn.bit_and, (nn.equal(tap.position, index) for tap, index in zip(taps, inside)))
        weight = reduce(nn.mul, (tap.weight for tap in taps))
        pixels = nn.gather(rows, flat_index([image, *inside], (x.shape[0], *space)), 0)
        weighted = pixels * forms.unsqueeze(weight, weight.rank)
        terms.append(nn.select(forms.unsqueeze(is_inside, is_inside.rank), weighted, 0))
    return terms


def _reflected(index: Expr, size: Dim, about_centres: int) -> Expr:
    period = dims.maximum(2 * size - 2, 1) if about_centres else 2 * size
    index = forms.floor_mod(index, period)
    return nn.minimum(index, period - (not about_centres) - index)


def _in_first_period(coordinate: Expr) -> Expr:
    """The coordinate from -2 to 2 that reflects to the same place, exactly. All huge floats are whole periods."""
    coordinate = nn.clamp(coordinate, -(2.0**60), 2.0**60)
    return coordinate - nn.round_even(coordinate / 4) * 4


@op("GridSample")
def grid_sample(x: Expr, grid: Expr, *, mode: str, padding_mode: str, align_corners: int) -> Expr:
    mode = mode.removeprefix("bi")
    forms.one_of("mode", mode, "nearest", "linear", "cubic")
    forms.one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    space, last = x.shape[2:], x.rank - 1
    nn.check(grid.rank == x.rank and len(space) <= 4, f"the grid does not fit {len(space)} axes")
    require_equal(grid.shape[-1], len(space), "the grid has {0} coordinates for {1} axes")
    real = dtypes.F64 if dtypes.F64 in (x.dtype, grid.dtype) else dtypes.F32
    axes = []
    for axis, size in enumerate(space):
        coordinate = forms.cast(forms.item(grid, last, len(space) - 1 - axis), real)
        unit = (_in_first_period(coordinate) if padding_mode == "reflection" else coordinate) + 1
        at = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        taps = _taps(at if padding_mode == "reflection" else nn.clamp(at, -3, size + 2), mode)
        if padding_mode == "border":
            taps = [Tap(nn.clamp(index, 0, size - 1), weight) for index, weight in taps]
        elif padding_mode == "reflection":
            taps = [Tap(_reflected(index, size, align_corners), weight) for index, weight in taps]
        axes.append(taps)
    terms = _weighted_pixels(x, _pixel_rows(forms.cast(x, real)), forms.positions(x.shape[0], 0, last), axes)
    return forms.cast(forms.move_axis(reduce(nn.add, terms), last, 1), x.dtype)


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
    rows, corners, images = _pixel_rows(x), rois * spatial_scale - shift, checked(images, x.shape[0])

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
            axes.append([Tap(nn.select(is_near, i, -1), w) for i, w in _taps(nn.clamp(at, 0, size - 1), "linear")])
            binned += [bins, ratio]
        values = reduce(combine, _weighted_pixels(x, rows, forms.along(images, 0, 3), axes))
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
        axes.append(_taps(nn.cast(regular - a.low, x.dtype) + forms.item(offset, 1 + rank, i), "linear"))
    split = nn.reshape(x, (images, channels // offset_group, *x.shape[2:]))
    patches = reduce(
        nn.add, _weighted_pixels(split, _pixel_rows(split), forms.positions(images, 0, 2 * rank + 1), axes)
    )
    patches = patches if mask is None else patches * nn.reshape(mask, (*patches.shape[:-1], 1))
    patches = nn.reshape(patches, (batch, offset_group, taps, positions, channels // offset_group))
    patches = nn.reshape(nn.transpose(patches, [0, 3, 2, 1, 4]), (batch, positions, taps, group, channels // group))
    filters = nn.reshape(w, (group, w.shape[0] // group, w.shape[1], taps))
    return biased(nn.reshape(nn.einsum(patches, filters, "nptgc,gkct->ngkp"), (batch, w.shape[0], *counts)), bias)
