"""Constants, sizes, and the ops that only move elements. Most have a twin that takes its sizes as an operand."""

from collections.abc import Sequence

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.stablehlo import broadcasting
from nnopt.frontends.stablehlo.registry import op
from nnopt.frontends.stablehlo.walker import Node

_EXPANSION_HINTS = ("known_expanding_dimensions", "known_nonexpanding_dimensions")


def check_axes(axes: Ints, rank: int) -> None:
    """StableHLO counts no axis from the end."""
    nn.check(all(0 <= axis < rank for axis in axes), f"the axes {list(axes)} do not fit a tensor of {rank} axes")
    nn.check(len(set(axes)) == len(axes), "an axis is repeated")


def check_lengths(count: int, *lists: Sequence[object]) -> None:
    nn.check(all(len(each) == count for each in lists), f"each of its lists needs {count} entries")


@op("constant")
def constant(node: Node, *, value: Array) -> Expr:
    if nn.stored(value).size == 1:
        return nn.stretched(nn.constant(nn.stored(value).reshape(())), value.shape)
    return nn.constant(value)


def _iota(node: Node, shape: Dims, axis: int) -> Expr:
    check_axes([axis], len(shape))
    return broadcasting.broadcast_in_dim(forms.cast(nn.iota(shape[axis]), node.dtype), shape, [axis])


def _shape_in(node: Node, x: Expr) -> Dims:
    nn.check(node.op.results, "it needs a result")
    return node.sizes_in(x, len(node.op.results[0].type.shape))


@op("iota")
def iota(node: Node, *, iota_dimension: int) -> Expr:
    return _iota(node, node.shape, iota_dimension)


@op("dynamic_iota")
def dynamic_iota(node: Node, shape: Expr, *, iota_dimension: int) -> Expr:
    return _iota(node, _shape_in(node, shape), iota_dimension)


@op("get_dimension_size")
def get_dimension_size(node: Node, x: Expr, *, dimension: int) -> Expr:
    check_axes([dimension], x.rank)
    return nn.dim_value(x.shape[dimension], dtypes.I32)


@op("@shape_assertion")
def shape_assertion(node: Node, condition: Expr, *numbers: Expr, error_message: str = "") -> list[Expr]:
    """An export checks so that a call's sizes fit its symbols. The condition becomes a guard."""
    nn.check(condition.type == nn.FLAG, "its condition must be one boolean")
    if condition.operator is nn.equal and not sizes.example():  # Left to itself, the guess might be that they differ.
        a, b = map(node.known.certain, condition.operands)
        if a is not None and b is not None and dtypes.is_integer(condition.operands[0].dtype):
            require_equal(a.item(), b.item(), "the shapes do not fit the export's symbols: {0} must equal {1}")
            return []
    if (holds := node.known.decided(condition)) is None:
        node.computed.require(condition, "an assertion about the shapes fails")
    elif not holds:
        example = sizes.example()
        for position, x in enumerate(numbers):
            for size in node.sizes_in(x, 1):
                error_message = error_message.replace(f"{{{position}}}", str(dims.substitute(size, example)))
        raise Error(error_message.partition(" Please see http")[0] or "an assertion about the shapes fails")
    return []


@op("optimization_barrier")
@op("@Sharding")
@op("sdy.sharding_constraint", ignoring=["sharding"])
def unchanged(node: Node, *operands: Expr) -> Sequence[Expr]:
    return operands


@op("broadcast_in_dim")
def broadcast_in_dim(node: Node, x: Expr, *, broadcast_dimensions: Ints) -> Expr:
    return broadcasting.broadcast_in_dim(x, node.shape, broadcast_dimensions)


@op("dynamic_broadcast_in_dim", ignoring=_EXPANSION_HINTS)
def dynamic_broadcast_in_dim(node: Node, x: Expr, shape: Expr, *, broadcast_dimensions: Ints) -> Expr:
    return broadcasting.broadcast_in_dim(x, _shape_in(node, shape), broadcast_dimensions)


@op("reshape")
def reshape(node: Node, x: Expr) -> Expr:
    return broadcasting.reshaped(x, node.shape)


@op("dynamic_reshape")
def dynamic_reshape(node: Node, x: Expr, shape: Expr) -> Expr:
    return broadcasting.reshaped(x, _shape_in(node, shape))


@op("transpose")
def transpose(node: Node, x: Expr, *, permutation: Ints) -> Expr:
    return forms.transpose(x, permutation)


@op("reverse")
def reverse(node: Node, x: Expr, *, dimensions: Ints) -> Expr:
    check_axes(dimensions, x.rank)
    for axis in dimensions:
        x = forms.flip(x, axis)
    return x


@op("concatenate")
def concatenate(node: Node, first: Expr, *others: Expr, dimension: int) -> Expr:
    check_axes([dimension], first.rank)
    return nn.joined([first, *others], dimension)


@op("slice")
def slice_(node: Node, x: Expr, *, start_indices: Ints, limit_indices: Ints, strides: Ints) -> Expr:
    check_lengths(x.rank, start_indices, limit_indices, strides)
    for axis, (start, limit, stride) in enumerate(zip(start_indices, limit_indices, strides)):
        nn.check(0 <= start <= limit and stride > 0, f"{start}:{limit}:{stride} is no range")
        require_at_least(x.shape[axis], limit, "an axis of {0} has no range up to {1}")
        x = nn.sliced(x, axis, start, dims.ceil_div(limit - start, stride), stride)
    return x


def _spaced(x: Expr, value: Expr, axis: int, gap: Dim) -> Expr:
    """`x` with `gap` copies of a value between any two of its elements along an axis."""
    size = x.shape[axis]
    if gap == 0 or not sizes.at_least(size, 1):
        return x
    require_at_least(gap, 0, "the interior padding is negative")
    spread = forms.merge_axes(forms.pad_axis(forms.unsqueeze(x, axis + 1), axis + 1, 0, gap, value), axis, axis + 2)
    return nn.sliced(spread, axis, 0, size + (size - 1) * gap)


def padded(x: Expr, value: Expr, low: Dims, high: Dims, interior: Dims) -> Expr:
    """Padding as StableHLO has it. A negative amount crops, even into what is added on the other side."""
    check_lengths(x.rank, low, high, interior)
    nn.check(value.rank == 0 and value.dtype == x.dtype, "it pads with a scalar of its operand's type")
    for axis, gap in enumerate(interior):
        x = _spaced(x, value, axis, gap)
    shape = [a + size + b for a, size, b in zip(low, x.shape, high)]
    before, after = ([dims.maximum(amount, 0) for amount in side] for side in (low, high))
    x = forms.pad(x, value, before, after)
    for axis, size in enumerate(shape):
        x = nn.sliced(x, axis, before[axis] - low[axis], size)
    return x


@op("pad")
def pad(
    node: Node, x: Expr, value: Expr, *, edge_padding_low: Ints, edge_padding_high: Ints, interior_padding: Ints
) -> Expr:
    return padded(x, value, edge_padding_low, edge_padding_high, interior_padding)


@op("dynamic_pad")
def dynamic_pad(node: Node, x: Expr, value: Expr, low: Expr, high: Expr, interior: Expr) -> Expr:
    return padded(x, value, *(node.sizes_in(amounts, x.rank) for amounts in (low, high, interior)))
