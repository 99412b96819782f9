"""Indexing by several axes at once, as a gather or a scatter along one axis of a tensor whose axes are merged."""

from collections.abc import Sequence

import numpy as np

from nnopt.core import dtypes
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Dims


def checked(indices: Expr, size: Dim) -> Expr:
    """The indices counted from the start of an axis, with an error at run time for one that is out of range.

    Once merged with others, such an index might land on a valid element.
    """
    return nn.gather(nn.iota(size), indices, 0)


def flat_index(indices: Sequence[Expr], shape: Dims) -> Expr:
    """The position in a merged axis, from an index for each of its parts."""
    flat = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat = flat * size + index
    return flat


def _element_index(data: Expr, indices: Expr, axis: int) -> Expr:
    """The position in the flattened data of each element that `indices`, which must be in range, picks along `axis`."""
    nn.check(indices.rank == data.rank, "the data and the indices need one rank")
    parts = [forms.positions(size, other, data.rank) for other, size in enumerate(indices.shape)]
    for other, (size, used) in enumerate(zip(data.shape, indices.shape)):
        if other != axis:
            require_at_least(size, used, "the indices have a dimension of {1} where the data has {0}")
    parts[axis] = indices
    return flat_index(parts, data.shape)


def take_along(data: Expr, indices: Expr, axis: int) -> Expr:
    """NumPy's `take_along_axis`, for indices that are in range."""
    return nn.gather(forms.merge_axes(data, 0, data.rank), _element_index(data, indices, axis), 0)


def put_along(data: Expr, indices: Expr, updates: Expr, axis: int, combine: str) -> Expr:
    """NumPy's `put_along_axis`, for indices that are in range. `combine` is as for `scattered`."""
    index = _element_index(data, indices, axis)
    return nn.reshaped(scattered(forms.merge_axes(data, 0, data.rank), index, updates, combine), data.shape)


def scattered(data: Expr, index: Expr, updates: Expr, combine: str) -> Expr:
    """A scatter along the first axis. `combine` is "replace", "add", "mul", "min", "max" or "mean"."""
    if combine == "mean":
        return _scattered_mean(data, index, updates)
    if data.dtype == dtypes.BOOL:
        combine = {"add": "max", "mul": "min"}.get(combine, combine)
    return nn.scatter(data, index, updates, 0, combine)


def _scattered_mean(data: Expr, index: Expr, updates: Expr) -> Expr:
    """Each element becomes the mean of itself and its updates."""
    wide = dtypes.F64 if dtypes.is_float(data.dtype) else np.dtype(f"{data.dtype.kind}8")
    ones = forms.full(index.shape, 1, wide)
    counts = forms.along(nn.scatter(forms.full(data.shape[:1], 1, wide), index, ones, 0, "add"), 0, data.rank)

    def total(initial: Expr, added: Expr) -> Expr:
        return nn.scatter(initial, index, added, 0, "add")

    # The sum itself may not fit, so each term is divided first, and the remainders of integers are summed apart.
    own, given, shares = forms.cast(data, wide), forms.cast(updates, wide), nn.gather(counts, index, 0)
    mean = total(own / counts, given / shares)
    if dtypes.is_integer(wide):
        rest = total(nn.rem(own, counts), nn.rem(given, shares))
        mean = mean + (rest - forms.floor_mod(rest, counts)) / counts
    return forms.cast(mean, data.dtype)
