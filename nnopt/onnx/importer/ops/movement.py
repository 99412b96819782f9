"""Ops that move elements by a pattern that the shapes decide."""

from itertools import accumulate

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.importer.ops import forms
from nnopt.onnx.importer.registry import Dims, Ints, Node, Value, op
from nnopt.onnx.importer.sizes import at_least, at_most, may_guess, same

_FAR = 1 << 20
"""A slice bound beyond this is likelier to mean "to the end" than a position."""


@op("Identity")
def identity(x: Value) -> Value:
    return x


@op("Reshape")
def reshape(x: Expr, shape: Dims, *, allowzero: int = 0) -> Expr:
    result = list(shape)
    for axis, dim in enumerate(shape):
        if not allowzero and (dim,) != x.shape[axis : axis + 1] and same(dim, 0):
            nn.check(axis < x.rank, f"the 0 at position {axis} of the shape has no dimension to copy")
            result[axis] = x.shape[axis]
    if inferred := [axis for axis, dim in enumerate(result) if same(dim, -1)]:
        kept = {axis for axis, dim in enumerate(result) if (dim,) == x.shape[axis : axis + 1]}  # these may be 0
        rest = dims.product(dim for axis, dim in enumerate(result) if axis not in {*kept, inferred[0]})
        nn.check(len(inferred) == 1 and not same(rest, 0), f"the shape {list(shape)} does not decide its -1")
        result[inferred[0]] = dims.product(dim for axis, dim in enumerate(x.shape) if axis not in kept) // rest
    return nn.reshaped(x, result)


@op("Flatten")
def flatten(x: Expr, *, axis: int) -> Expr:
    axis = axis if axis == x.rank else forms.axis_in(axis, x.rank)
    return nn.reshaped(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@op("Squeeze")
def squeeze(x: Expr, axes: Ints | None = None) -> Expr:
    if axes is None:
        return forms.squeeze(x, [axis for axis, dim in enumerate(x.shape) if same(dim, 1)])
    axes = [forms.axis_in(axis, x.rank) for axis in axes]
    for axis in axes:
        require_equal(x.shape[axis], 1, "an axis of {0} cannot be squeezed")
    return forms.squeeze(x, axes)


@op("Unsqueeze")
def unsqueeze(x: Expr, axes: Ints) -> Expr:
    rank = x.rank + len(axes)
    added, kept = set(forms.axes_in(axes, rank)), iter(x.shape)
    return nn.reshaped(x, (1 if axis in added else next(kept) for axis in range(rank)))


@op("Transpose")
def transpose(x: Expr, *, perm: Ints | None = None) -> Expr:
    return forms.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@op("Expand")
def expand(x: Expr, shape: Dims) -> Expr:
    return nn.stretched(x, nn.broadcast_shapes(x.shape, tuple(shape)))


@op("Tile")
def tile(x: Expr, repeats: Dims) -> Expr:
    nn.check(len(repeats) == x.rank, f"it needs {x.rank} repeats, not {len(repeats)}")
    for axis, count in enumerate(repeats):
        if count != 1:
            copies = nn.broadcast(forms.unsqueeze(x, axis), nn.with_dim(x.shape, axis, count, x.shape[axis]))
            x = forms.merge_axes(copies, axis, axis + 2)
    return x


@op("Concat")
def concat(*parts: Expr, axis: int) -> Expr:
    axis = forms.axis_in(axis, parts[0].rank)
    return nn.joined([x for x in parts if x.shape[axis : axis + 1] != (0,)] or parts, axis)


def pieces(x: Expr, axis: int, sizes: Dims) -> list[Expr]:
    require_equal(x.shape[axis], sum(sizes), "an axis of {0} cannot be split into parts that add up to {1}")
    return [nn.sliced(x, axis, start, size) for start, size in zip(accumulate([0, *sizes]), sizes)]


@op("Split")
def split(
    node: Node, x: Expr, split: Dims | None = None, *, axis: int, num_outputs: int | None = None
) -> tuple[Expr, ...]:
    axis, count = forms.axis_in(axis, x.rank), len(node.outputs)
    if not split:
        size = dims.ceil_div(x.shape[axis], count)
        split = [*[size] * (count - 1), size if num_outputs is None else x.shape[axis] - size * (count - 1)]
    nn.check(len(split) == count and num_outputs in (None, count), f"the parts do not match its {count} outputs")
    return tuple(pieces(x, axis, split))


def _position(index: Dim, size: Dim, low: int, high: Dim) -> Dim:
    """A bound of a slice, counted from the start and clamped."""
    is_far = isinstance(index, int) and abs(index) > _FAR
    if not at_least(index, 0, likely=not dims.is_at_least(0, index)):
        index = index + size
        index = index if at_least(index, low, likely=not is_far) else low
    return at_most(index, high, likely=not is_far)


@op("Slice")
def slice_(x: Expr, starts: Dims, ends: Dims, axes: Ints | None = None, steps: Ints | None = None) -> Expr:
    axes = forms.axes_in(range(len(starts)) if axes is None else axes, x.rank)
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        nn.check(step != 0, "a step is 0")
        size = x.shape[axis]
        if step > 0:
            start, end = _position(start, size, 0, size), _position(end, size, 0, size)
        else:
            start, end = _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)
        span = end - start if step > 0 else start - end
        may_be_empty = not may_guess() and step == 1 and dims.is_at_least(span, 0)  # either way it is one op
        if not may_be_empty and not at_least(span, 1):
            x = nn.sliced(x, axis, 0, 0)
        elif abs(step) > _FAR and at_least(abs(step), span):
            x = nn.sliced(x, axis, start, 1)
        else:
            x = nn.sliced(x, axis, start, dims.ceil_div(span, abs(step)), step)
    return x


def _pad_from_itself(x: Expr, axis: int, low: Dim, high: Dim, mode: str) -> Expr:
    size = x.shape[axis]
    require_at_least(size, 1, "an empty axis has nothing to pad with")
    if mode == "edge" or (mode == "reflect" and size == 1):
        ends = [(nn.sliced(x, axis, 0, 1), low), (nn.sliced(x, axis, size - 1, 1), high)]
        before, after = (nn.stretched(end, nn.with_dim(x.shape, axis, count)) for end, count in ends)
    elif mode == "reflect" and at_least(size - 1, low) and at_least(size - 1, high):
        before, after = nn.sliced(x, axis, low, low, -1), nn.sliced(x, axis, size - 2, high, -1)
    elif mode == "wrap" and at_least(size, low) and at_least(size, high):
        before, after = nn.sliced(x, axis, size - low, low), nn.sliced(x, axis, 0, high)
    else:
        period = size if mode == "wrap" else 2 * size - 2
        if same(period, 0):
            return _pad_from_itself(x, axis, low, high, "edge")
        index = forms.floor_mod(nn.iota(low + size + high) - low, period)
        return nn.gather(x, index if mode == "wrap" else nn.minimum(index, period - index), axis)
    return nn.joined([piece for piece in (before, x, after) if piece.shape[axis] != 0], axis)


@op("Pad")
def pad(x: Expr, pads: Dims, value: Expr | None = None, axes: Ints | None = None, *, mode: str) -> Expr:
    """Negative amounts crop, before anything is added."""
    forms.one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    axes = forms.axes_in(range(x.rank) if axes is None else axes, x.rank)
    nn.check(len(pads) == 2 * len(axes), f"it needs {2 * len(axes)} pads, not {len(pads)}")
    low: list[Dim] = [0] * x.rank
    high: list[Dim] = [0] * x.rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        low[axis], high[axis] = (amount if at_least(amount, 0) else 0 for amount in (before, after))
        start = low[axis] - before
        kept = x.shape[axis] - start - (high[axis] - after)
        if mode == "constant" and not at_least(kept, 0):  # the crop reaches into the other side's padding
            start, kept, low[axis], high[axis] = 0, 0, 0, x.shape[axis] + before + after
        x = nn.sliced(x, axis, start, kept)
    if mode == "constant":
        if isinstance(value, Expr):
            value = forms.scalar(value) if value.type.size != 0 else None
        return forms.pad(x, 0 if value is None else value, low, high)
    for axis in axes:
        if (low[axis], high[axis]) != (0, 0):
            x = _pad_from_itself(x, axis, low[axis], high[axis], mode)
    return x


@op("DepthToSpace")
def depth_to_space(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    n, channels, h, w = x.shape
    b, c = blocksize, channels // blocksize**2
    layouts = {"DCR": ((n, b, b, c, h, w), (0, 3, 4, 1, 5, 2)), "CRD": ((n, c, b, b, h, w), (0, 1, 4, 2, 5, 3))}
    shape, perm = forms.chosen("mode", mode, layouts)
    return nn.reshape(nn.transpose(nn.reshape(x, shape), perm), (n, c, h * b, w * b))


@op("SpaceToDepth")
def space_to_depth(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    n, c, height, width = x.shape
    b, h, w = blocksize, height // blocksize, width // blocksize
    perm = forms.chosen("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    return nn.reshape(nn.transpose(nn.reshape(x, (n, c, h, b, w, b)), perm), (n, c * b * b, h, w))


@op("Trilu")
def trilu(x: Expr, k: Expr | None = None, *, upper: int) -> Expr:
    if x.rank < 2:
        raise Error("it needs a matrix")
    diagonal = nn.iota(x.shape[-1]) - forms.positions(x.shape[-2], 0, 2)
    offset = 0 if k is None else forms.cast(forms.scalar(k), dtypes.I64)
    return nn.select(nn.less_equal(offset, diagonal) if upper else nn.less_equal(diagonal, offset), x, 0)
