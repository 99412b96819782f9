"""Ops that move elements by a pattern that the shapes decide."""

from functools import reduce

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, slicing
from nnopt.frontends.common.computed import Entry, refuse_open_mismatch, require_broadcast, scalar_of, stretched
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.sizes import at_least, is_computed, may_guess, same
from nnopt.frontends.onnx.registry import Entries, Node, op
from nnopt.frontends.onnx.values import Value

_ZERO_BESIDE_INFERRED = "a size that the model computed for a Reshape is 0, so it does not decide the -1 beside it"


@op("Identity")
def identity(x: Value) -> Value:
    return x


def _is_positive(entry: Entry, *, may_ask: bool) -> bool:
    if isinstance(entry, Expr):
        return False
    return at_least(entry, 1) if may_ask and not is_computed(entry) else dims.is_at_least(entry, 1)


def _hold_other_axes(entries: Entries, x: Expr, axis: int) -> bool:
    """Whether these entries of a shape hold as many elements as all the axes of x but this one."""
    sizes = [entry for entry in entries if not isinstance(entry, Expr)]
    return len(sizes) == len(entries) and dims.product(sizes) == dims.product(nn.with_dim(x.shape, axis, 1))


def _own_if_zero(x: Expr, axis: int, entry: Expr) -> Expr:
    return entry if axis >= x.rank else nn.select(nn.equal(entry, 0), scalar_of(x.shape[axis]), entry)


def _with_zero_copied(node: Node, x: Expr, shape: Entries, axis: int) -> Entry:
    """One entry of a Reshape's shape, in which a 0 stands for the operand's own size along that axis.

    An open entry may be 0 too. To ask whether it is would give empty calls a version of their own, so the question is
    left out wherever a copied size could not make another valid shape.
    """
    entry, others = shape[axis], (*shape[:axis], *shape[axis + 1 :])
    if isinstance(entry, Expr):
        return _own_if_zero(x, axis, entry)
    if axis < x.rank and entry == x.shape[axis]:
        return entry
    if not isinstance(entry, int) and may_guess():
        if axis >= x.rank:
            return entry
        could_copy = is_computed(entry) and not is_computed(x.shape[axis]) and _hold_other_axes(others, x, axis)
        if not could_copy and all(_is_positive(other, may_ask=is_computed(entry)) for other in others):
            return entry
        if is_computed(entry) and not dims.is_at_least(entry, 1):
            if dims.exact_quotient(x.shape[axis], entry) is not None:  # a 0 would copy a 0
                return entry
            if not any(not isinstance(other, Expr) and other == -1 for other in others):
                return _own_if_zero(x, axis, scalar_of(entry))
            # To allow for the copy, the -1 would have to be computed too, and no later op would know that size.
            node.computed.require(nn.bit_not(nn.equal(scalar_of(entry), 0)), _ZERO_BESIDE_INFERRED)
            return entry
    if not same(entry, 0):
        return entry
    nn.check(axis < x.rank, f"the 0 at position {axis} of the shape has no dimension to copy")
    return x.shape[axis]


def _inferred(node: Node, x: Expr, entries: Entries) -> list[Entry]:
    """Each entry that comes from data may turn out to be the -1."""
    rest = reduce(nn.mul, (nn.absolute(scalar_of(entry)) for entry in entries))
    missing = nn.select(nn.equal(rest, 0), -1, scalar_of(x.type.size) / rest)
    are_open = [nn.equal(scalar_of(entry), -1) for entry in entries if isinstance(entry, Expr) or entry == -1]
    if len(are_open) > 1:
        count = reduce(nn.add, (nn.cast(flag, dtypes.I64) for flag in are_open))
        node.computed.require(nn.less(count, 2), "the shape has more than one -1")

    def resolved(entry: Entry) -> Entry:
        if isinstance(entry, Expr):
            return nn.select(nn.equal(entry, -1), missing, entry)
        return missing if entry == -1 else entry

    return list(map(resolved, entries))


@op("Reshape", moves=True)
def reshape(node: Node, x: Expr, shape: Entries, *, allowzero: int = 0) -> Expr:
    entries = list(shape)
    if not allowzero:
        for axis in range(len(shape)):
            entries[axis] = _with_zero_copied(node, x, entries, axis)
    if any(isinstance(entry, Expr) for entry in entries):
        entries = _inferred(node, x, entries)
    result = [node.computed.size(entry) for entry in entries]
    if inferred := [axis for axis, dim in enumerate(result) if same(dim, -1)]:
        kept = {axis for axis, dim in enumerate(result) if (dim,) == x.shape[axis : axis + 1]}  # these may be 0
        rest = dims.product(dim for axis, dim in enumerate(result) if axis not in {*kept, inferred[0]})
        whole = dims.product(dim for axis, dim in enumerate(x.shape) if axis not in kept)
        is_safe = may_guess() and (is_computed(rest) or dims.exact_quotient(whole, rest) is not None)
        nn.check(len(inferred) == 1 and (is_safe or not same(rest, 0)), f"the shape {result} does not decide its -1")
        result[inferred[0]] = whole // rest
    return nn.reshaped(x, result)


@op("Flatten", moves=True)
def flatten(x: Expr, *, axis: int) -> Expr:
    axis = axis if axis == x.rank else forms.axis_in(axis, x.rank)
    return nn.reshaped(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@op("Squeeze", moves=True)
def squeeze(x: Expr, axes: Ints | None = None) -> Expr:
    if axes is None:
        return forms.squeeze(x, [axis for axis, dim in enumerate(x.shape) if same(dim, 1)])
    axes = [forms.axis_in(axis, x.rank) for axis in axes]
    for axis in axes:
        require_equal(x.shape[axis], 1, "an axis of {0} cannot be squeezed")
    return forms.squeeze(x, axes)


@op("Unsqueeze", moves=True)
def unsqueeze(x: Expr, axes: Ints) -> Expr:
    rank = x.rank + len(axes)
    added, kept = set(forms.axes_in(axes, rank)), iter(x.shape)
    return nn.reshaped(x, (1 if axis in added else next(kept) for axis in range(rank)))


@op("Transpose", moves=True)
def transpose(x: Expr, *, perm: Ints | None = None) -> Expr:
    return forms.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@op("Expand", moves=True)
def expand(node: Node, x: Expr, shape: Entries) -> Expr:
    sizes: list[Dim] = []
    for axis, entry in enumerate(shape, x.rank - len(shape)):
        size, own = node.computed.size(entry), x.shape[axis] if axis >= 0 else 1
        if is_computed(size, own) and size != own and 1 not in (size, own):
            wanted, other = sorted((size, own), key=lambda dim: not isinstance(dim, int))
            whole = wanted if isinstance(wanted, int) else node.computed.broadcast_size(wanted, other)
            require_broadcast(size, whole)
            x, size = stretched(x, axis, whole), whole
        refuse_open_mismatch([dim for dim in (size, x.shape[axis] if axis >= 0 else 1) if dim != 1])
        sizes.append(size)
    return nn.stretched(x, nn.broadcast_shapes(x.shape, tuple(sizes)))


@op("Tile", moves=True)
def tile(x: Expr, repeats: Dims) -> Expr:
    return forms.tiled(x, repeats)


@op("Concat", moves=slice(None))
def concat(*parts: Expr, axis: int) -> Expr:
    axis = forms.axis_in(axis, parts[0].rank)
    return nn.joined([x for x in parts if x.shape[axis : axis + 1] != (0,)] or parts, axis)


@op("Split", moves=True)
def split(
    node: Node, x: Expr, split: Dims | None = None, *, axis: int, num_outputs: int | None = None
) -> tuple[Expr, ...]:
    axis, count = forms.axis_in(axis, x.rank), len(node.outputs)
    if not split:
        size = dims.ceil_div(x.shape[axis], count)
        split = [*[size] * (count - 1), size if num_outputs is None else x.shape[axis] - size * (count - 1)]
    nn.check(len(split) == count and num_outputs in (None, count), f"the parts do not match its {count} outputs")
    return tuple(slicing.pieces(x, axis, split))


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
