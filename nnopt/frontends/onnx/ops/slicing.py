"""Slice and Pad, whose bounds may be numbers, open dimensions or data."""

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx.computed import Entry, scalar_of
from nnopt.frontends.onnx.ops import forms
from nnopt.frontends.onnx.registry import Entries, Ints, Node, op
from nnopt.frontends.onnx.sizes import at_least, at_most, is_computed, may_guess

_FAR = 1 << 20
"""A slice bound beyond this is likelier to mean "to the end" than a position."""


def _has_known_sign(entry: Entry) -> bool:
    """Or one that a guard can vouch for."""
    if isinstance(entry, Expr):
        return False
    return not is_computed(entry) or dims.is_at_least(entry, 0) or dims.is_at_least(-1, entry)


def _at_least(dim: Dim, limit: Dim, likely: bool = True) -> Dim:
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
        index = _at_least(index + size, low, likely=not is_far)
    return at_most(index, high, likely=not is_far)


def _sliced(x: Expr, axis: int, start: Dim, end: Dim, step: int) -> Expr:
    size = x.shape[axis]
    if step > 0:
        start, end = _position(start, size, 0, size), _position(end, size, 0, size)
    else:
        start, end = _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)
    span = end - start if step > 0 else start - end
    if may_guess() and abs(step) <= _FAR:
        span = _at_least(span, 0)
        return nn.sliced(x, axis, start if span != 0 else 0, dims.ceil_div(span, abs(step)), step if span != 0 else 1)
    if not (step == 1 and dims.is_at_least(span, 0)) and not at_least(span, 1):  # in an export, either way it is one op
        return nn.sliced(x, axis, 0, 0)
    if abs(step) > _FAR and at_least(abs(step), span):
        return nn.sliced(x, axis, start, 1)
    return nn.sliced(x, axis, start, dims.ceil_div(span, abs(step)), step)


def _sliced_by_data(node: Node, x: Expr, axis: int, start: Entry, end: Entry, step: Entry) -> Expr:
    size, stride = scalar_of(x.shape[axis]), forms.cast(scalar_of(step), dtypes.I64)
    node.computed.require(nn.bit_not(nn.equal(stride, 0)), "a step is 0")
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
    count = node.computed.size((span + nn.absolute(stride) - 1) / nn.absolute(stride))
    if isinstance(step, Expr) or step != 1:
        return nn.gather(x, nn.iota(count) * stride + first, axis)
    return nn.sliced(x, axis, node.computed.size(begin), count)


@op("Slice", moves=True)
def slice_(
    node: Node, x: Expr, starts: Entries, ends: Entries, axes: Ints | None = None, steps: Entries | None = None
) -> Expr:
    axes = forms.axes_in(range(len(starts)) if axes is None else axes, x.rank)
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        nn.check(isinstance(step, Expr) or step != 0, "a step is 0")
        is_plain = isinstance(step, int) and (abs(step) <= _FAR or not is_computed(x.shape[axis]))
        if is_plain and _has_known_sign(start) and _has_known_sign(end):
            x = _sliced(x, axis, start, end, step)  # type: ignore[arg-type]
        else:
            x = _sliced_by_data(node, x, axis, start, end, step)
    return x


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


def _amounts(node: Node, size: Dim, before: Entry, after: Entry, mode: str) -> tuple[Dim, Dim, Dim, Dim]:
    """Where the part that stays starts, its size, and what is added on either side of it."""
    if not isinstance(before, Expr) and not isinstance(after, Expr):
        low, high = _at_least(before, 0), _at_least(after, 0)
        start, kept = low - before, size + before - low + after - high
        if not is_computed(kept) or dims.is_at_least(kept, 0):
            is_gone = mode == "constant" and not at_least(kept, 0)  # the crop reaches into the other side's padding
            return (0, 0, 0, size + before + after) if is_gone else (start, kept, low, high)
    first, last = (nn.clamp(scalar_of(amount), -(2**61), 2**61) for amount in (before, after))
    cropped = nn.clamp(-first, 0, size)
    stays = nn.relu(size - cropped + nn.minimum(last, 0))
    added = nn.clamp(first, 0, nn.relu(first + last + size))
    parts = (cropped, stays, added, first + last + size - stays - added)
    start, kept, low, high = (node.computed.size(part, "it crops more than there is") for part in parts)
    return start, kept, low, high


@op("Pad")
def pad(node: Node, x: Expr, pads: Entries, value: Expr | None = None, axes: Ints | None = None, *, mode: str) -> Expr:
    """Negative amounts crop, before anything is added."""
    forms.one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    axes = forms.axes_in(range(x.rank) if axes is None else axes, x.rank)
    nn.check(len(pads) == 2 * len(axes), f"it needs {2 * len(axes)} pads, not {len(pads)}")
    low: list[Dim] = [0] * x.rank
    high: list[Dim] = [0] * x.rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        start, kept, low[axis], high[axis] = _amounts(node, x.shape[axis], before, after, mode)
        x = nn.sliced(x, axis, start, kept)
    if mode == "constant":
        if isinstance(value, Expr):
            value = forms.scalar(value) if value.type.size != 0 else None
        return forms.pad(x, 0 if value is None else value, low, high)
    for axis in axes:
        if (low[axis], high[axis]) != (0, 0):
            x = _pad_from_itself(x, axis, low[axis], high[axis], mode)
    return x
