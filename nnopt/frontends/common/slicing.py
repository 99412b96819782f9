"""Slicing and padding, by amounts that may be numbers, open dimensions or data."""

from collections.abc import Mapping
from itertools import accumulate

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.computed import Entry, scalar_of
from nnopt.frontends.common.forms import Dims
from nnopt.frontends.common.site import Site
from nnopt.frontends.common.sizes import at_least, at_most, is_computed, may_guess

_FAR = 1 << 20
"""A slice bound beyond this is likelier to mean "to the end" than a position."""


def _has_known_sign(entry: Entry) -> bool:
    """Whether its sign can be proved, or a guard on the inputs can vouch for it."""
    if isinstance(entry, Expr):
        return False
    return not is_computed(entry) or dims.is_at_least(entry, 0) or dims.is_at_least(-1, entry)


def _larger(dim: Dim, limit: Dim, likely: bool = True) -> Dim:
    """The larger of the two; `likely` is whether that is `dim`."""
    if is_computed(dim - limit):
        return -at_most(-dim, -limit)
    return dim if at_least(dim, limit, likely) else limit


def _position(index: Dim, size: Dim, low: int, high: Dim) -> Dim:
    """A bound of a slice, counted from the start and clamped."""
    is_far = isinstance(index, int) and abs(index) > _FAR
    if not at_least(index, 0, likely=not dims.is_at_least(0, index)):
        if dims.is_at_least(index + size, high):
            return high
        index = _larger(index + size, low, likely=not is_far)
    return at_most(index, high, likely=not is_far)


def _sliced(x: Expr, axis: int, start: Dim, end: Dim, step: int) -> Expr:
    size = x.shape[axis]
    if step > 0:
        start, end = _position(start, size, 0, size), _position(end, size, 0, size)
    else:
        start, end = _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)
    span = end - start if step > 0 else start - end
    if may_guess() and abs(step) <= _FAR:
        span = _larger(span, 0)
        return nn.sliced(x, axis, start if span != 0 else 0, dims.ceil_div(span, abs(step)), step if span != 0 else 1)
    if not (step == 1 and dims.is_at_least(span, 0)) and not at_least(span, 1):  # in an export, either way it is one op
        return nn.sliced(x, axis, 0, 0)
    if abs(step) > _FAR and at_least(abs(step), span):
        return nn.sliced(x, axis, start, 1)
    return nn.sliced(x, axis, start, dims.ceil_div(span, abs(step)), step)


def _sliced_by_data(site: Site, x: Expr, axis: int, start: Entry, end: Entry, step: Entry) -> Expr:
    size, stride = scalar_of(x.shape[axis]), forms.cast(scalar_of(step), dtypes.I64)
    site.computed.require(nn.bit_not(nn.equal(stride, 0)), "a step is 0")
    stride = nn.clamp(stride, -(2**61), 2**61)
    back = nn.cast(nn.less(stride, 0), dtypes.I64)

    def position(entry: Entry, low: nn.Operand) -> Expr:
        index = forms.cast(scalar_of(entry), dtypes.I64)
        return nn.clamp(nn.select(nn.less(index, 0), index + size, index), low, size - back)

    begin: Entry = position(start, 0)
    if isinstance(start, int) and isinstance(step, int) and step > 0:
        begin = dims.minimum(start, x.shape[axis]) if start >= 0 else dims.maximum(start + x.shape[axis], 0)
    first = scalar_of(begin)
    span = nn.relu((position(end, -back) - first) * (1 - back * 2))
    count = site.computed.size((span + nn.absolute(stride) - 1) / nn.absolute(stride))
    if isinstance(step, Expr) or step != 1:
        return nn.gather(x, nn.iota(count) * stride + first, axis)
    return nn.sliced(x, axis, site.computed.size(begin), count)


def between(site: Site, x: Expr, axis: int, start: Entry, end: Entry, step: Entry) -> Expr:
    """Python's `x[start:end:step]` along an axis. A negative bound counts from the end, and both are clamped."""
    nn.check(isinstance(step, Expr) or step != 0, "a step is 0")
    is_plain = isinstance(step, int) and (abs(step) <= _FAR or not is_computed(x.shape[axis]))
    if is_plain and _has_known_sign(start) and _has_known_sign(end):
        return _sliced(x, axis, start, end, step)  # type: ignore[arg-type]
    return _sliced_by_data(site, x, axis, start, end, step)


def pieces(x: Expr, axis: int, lengths: Dims) -> list[Expr]:
    """Split an axis into parts of these lengths."""
    require_equal(x.shape[axis], sum(lengths), "an axis of {0} cannot be split into parts that add up to {1}")
    return [nn.sliced(x, axis, start, size) for start, size in zip(accumulate([0, *lengths]), lengths)]


def _pad_from_itself(x: Expr, axis: int, low: Dim, high: Dim, mode: str) -> Expr:
    """A size that is computed must exceed the constant amounts that reflect it, as in ONNX Runtime."""
    size, is_plain = x.shape[axis], not is_computed(low, high)
    require_at_least(size, dims.minimum(low + high, 1), "an empty axis has nothing to pad with")
    if is_plain and (mode == "edge" or (mode == "reflect" and size == 1)):
        ends = [(nn.sliced(x, axis, 0, 1), low), (nn.sliced(x, axis, size - 1, 1), high)]
        before, after = (nn.stretched(end, nn.with_dim(x.shape, axis, count)) for end, count in ends)
    elif is_plain and mode == "reflect" and at_least(size - 1, low) and at_least(size - 1, high):
        before, after = nn.sliced(x, axis, low, low, -1), nn.sliced(x, axis, size - 2, high, -1)
    elif is_plain and mode == "wrap" and not is_computed(size) and at_least(size, low) and at_least(size, high):
        before, after = nn.sliced(x, axis, size - low, low), nn.sliced(x, axis, 0, high)
    else:
        index, period = nn.iota(low + size + high) - low, dims.maximum(size if mode == "wrap" else 2 * size - 2, 1)
        index = nn.clamp(index, 0, size - 1) if mode == "edge" else forms.floor_mod(index, period)
        return nn.gather(x, nn.minimum(index, period - index) if mode == "reflect" else index, axis)
    return nn.joined([piece for piece in (before, x, after) if piece.shape[axis] != 0], axis)


def _amounts(site: Site, size: Dim, before: Entry, after: Entry, mode: str) -> tuple[Dim, Dim, Dim, Dim]:
    """Where the part that stays starts, its size, and what is added on either side of it."""
    if not isinstance(before, Expr) and not isinstance(after, Expr):
        low, high = _larger(before, 0), _larger(after, 0)
        start, kept = low - before, size + before - low + after - high
        if not is_computed(kept) or dims.is_at_least(kept, 0):
            is_gone = mode == "constant" and not at_least(kept, 0)  # the crop reaches into the other side's padding
            return (0, 0, 0, size + before + after) if is_gone else (start, kept, low, high)
    first, last = (nn.clamp(scalar_of(amount), -(2**61), 2**61) for amount in (before, after))
    cropped = nn.clamp(-first, 0, size)
    stays = nn.relu(size - cropped + nn.minimum(last, 0))
    added = nn.clamp(first, 0, nn.relu(first + last + size))
    parts = (cropped, stays, added, first + last + size - stays - added)
    start, kept, low, high = (site.computed.size(part, "it crops more than there is") for part in parts)
    return start, kept, low, high


def padded(site: Site, x: Expr, amounts: Mapping[int, tuple[Entry, Entry]], mode: str, value: nn.Operand = 0) -> Expr:
    """Adds elements before and after each axis, as `amounts` says. Negative amounts crop, before anything is added.

    The mode is "constant", which adds `value`, or "reflect", "edge" or "wrap", as in NumPy.
    """
    low: list[Dim] = [0] * x.rank
    high: list[Dim] = [0] * x.rank
    for axis, (before, after) in amounts.items():
        start, kept, low[axis], high[axis] = _amounts(site, x.shape[axis], before, after, mode)
        x = nn.sliced(x, axis, start, kept)
    if mode == "constant":
        return forms.pad(x, value, low, high)
    for axis in amounts:
        if (low[axis], high[axis]) != (0, 0):
            x = _pad_from_itself(x, axis, low[axis], high[axis], mode)
    return x
