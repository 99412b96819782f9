"""Reading an image between its pixels, at coordinates that may come from data."""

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
from nnopt.frontends.common import forms
from nnopt.frontends.common.indexing import flat_index


class Tap(NamedTuple):
    """A pixel's position along one axis, which may be outside the image, and its share."""

    position: Expr
    weight: Expr


def cubic_weight(distance: Expr, a: float) -> Expr:
    """Keys's kernel, for distances that are not negative."""
    near = (distance * (a + 2) - (a + 3)) * nn.square(distance) + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return nn.select(nn.less_equal(distance, 1), near, nn.select(nn.less_equal(2, distance), 0, far))


def taps_at(at: Expr, mode: str) -> list[Tap]:
    """The pixels along one axis that make up the coordinate `at`. The mode is "nearest", "linear" or "cubic"."""
    if mode == "nearest":
        return [Tap(nn.cast(nn.round_even(at), dtypes.I64), nn.constant(1, at.dtype))]
    below = nn.floor(at)
    index, part = nn.cast(below, dtypes.I64), at - below
    if mode == "linear":
        return [Tap(index, 1 - part), Tap(index + 1, part)]
    return [Tap(index + offset, cubic_weight(nn.absolute(part - offset), -0.75)) for offset in range(-1, 3)]


def pixel_rows(x: Expr) -> Expr:
    """`[N, C, ...]` as a matrix with a row for each pixel, so that a pixel's channels are one run of memory."""
    return forms.merge_axes(forms.move_axis(x, 1, x.rank - 1), 0, x.rank - 1)


def weighted_pixels(x: Expr, rows: Expr, image: Expr, axes: Sequence[Sequence[Tap]]) -> list[Expr]:
    """The pixels times their weights, for each combination of one tap per axis. A pixel outside the image is zero.

    `rows` are the `pixel_rows` of x.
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


def _reflected(index: Expr, size: Dim, about_centres: bool) -> Expr:
    """Mirror an index into its axis, about the centres of the outermost pixels or about their outer edges."""
    period = dims.maximum(2 * size - 2, 1) if about_centres else 2 * size
    index = forms.floor_mod(index, period)
    return nn.minimum(index, period - index if about_centres else period - 1 - index)


def _in_first_period(coordinate: Expr) -> Expr:
    """The coordinate from -2 to 2 that reflects to the same place, exactly. All huge floats are whole periods."""
    coordinate = nn.clamp(coordinate, -(2.0**60), 2.0**60)
    return coordinate - nn.round_even(coordinate / 4) * 4


def sampled_at(x: Expr, grid: Expr, mode: str, padding: str, aligns_corners: bool) -> Expr:
    """Read the images `[N, C, ...]` at the points `[N, ..., axes]`, whose coordinates run from -1 to 1.

    A point gives its coordinate along the last axis first. The mode is as for `taps_at`, and `padding` says what lies
    outside an image: "zeros", "border" or "reflection".
    """
    space, last = x.shape[2:], x.rank - 1
    nn.check(grid.rank == x.rank and len(space) <= 4, f"the grid does not fit {len(space)} axes")
    require_equal(grid.shape[-1], len(space), "the grid has {0} coordinates for {1} axes")
    real = dtypes.F64 if dtypes.F64 in (x.dtype, grid.dtype) else dtypes.F32
    axes = []
    for axis, size in enumerate(space):
        coordinate = forms.cast(forms.item(grid, last, len(space) - 1 - axis), real)
        unit = (_in_first_period(coordinate) if padding == "reflection" else coordinate) + 1
        at = unit / 2 * (size - 1) if aligns_corners else (unit * size - 1) / 2
        taps = taps_at(at if padding == "reflection" else nn.clamp(at, -3, size + 2), mode)
        if padding == "border":
            taps = [Tap(nn.clamp(index, 0, size - 1), weight) for index, weight in taps]
        elif padding == "reflection":
            taps = [Tap(_reflected(index, size, aligns_corners), weight) for index, weight in taps]
        axes.append(taps)
    terms = weighted_pixels(x, pixel_rows(forms.cast(x, real)), forms.positions(x.shape[0], 0, last), axes)
    return forms.cast(forms.move_axis(reduce(nn.add, terms), last, 1), x.dtype)
