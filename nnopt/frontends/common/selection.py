"""Finding elements by their values: those that are not 0, and the largest or the smallest."""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, I64
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.indexing import take_along
from nnopt.frontends.common.site import Site


def positions_in(site: Site, mask: Expr) -> Expr:
    """The positions of the elements that are not 0, counted through the whole tensor."""

    def compact() -> Expr:
        if (value := site.known.certain(mask)) is not None and value.dtype != object:
            return forms.int64s(np.flatnonzero(value))
        flags = forms.merge_axes(forms.cast(mask, BOOL), 0, mask.rank)
        ones = nn.cast(flags, I64)
        count = site.computed.size(forms.scalar(nn.reduce_sum(ones, [0])))
        places = nn.select(flags, nn.cumulative(ones, 0) - 1, nn.dim_value(count, I64))  # the others share a spare one
        return nn.sliced(nn.scatter(forms.full([count + 1], 0, I64), places, nn.iota(flags.shape[0]), 0), 0, 0, count)

    return site.computed.remembered(("positions", mask), compact)


def coordinates_in(site: Site, x: Expr) -> Expr:
    """The coordinates of the elements that are not 0, with a row for each axis."""
    rest, coordinates = positions_in(site, x), list[Expr]()
    if not x.rank:
        return forms.full((0, *rest.shape), 0, I64)
    for size in reversed(x.shape[1:]):
        rest, coordinates = rest / size, [nn.rem(rest, size), *coordinates]
    return forms.stack([rest, *coordinates], 0)


def arg_extreme(x: Expr, axis: int, largest: bool, last: bool = False) -> Expr:
    """The position of the first largest or smallest element along an axis, or of the `last`.

    As in NumPy, a NaN is both the largest and the smallest. It takes two reductions, since those vectorize.
    """
    size = x.shape[axis]
    require_at_least(size, 1, "an empty axis has no largest or smallest element")
    found = nn.equal(x, (nn.reduce_max if largest else nn.reduce_min)(x, [axis]))
    found = nn.bit_or(found, nn.is_nan(x)) if dtypes.is_float(x.dtype) else found
    index = forms.positions(size, axis, x.rank)
    if last:
        return nn.reduce_max(nn.select(found, index, 0), [axis])
    return nn.reduce_min(nn.select(found, index, size), [axis])


def top(x: Expr, count: Dim, axis: int, largest: bool) -> tuple[Expr, Expr]:
    """The `count` largest or smallest elements along an axis, in order, and their positions."""
    order = nn.arg_sort(x, axis, count, largest)
    return take_along(x, order, axis), order
