"""One layout for the whole graph: convolutions take their channels last, and the ops between them follow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from nnopt.core.shapes.dims import Shape
from nnopt.core.shapes.regrouping import Regrouping
from nnopt.dialects import nn
from nnopt.dialects.nn import Axes, Expr
from nnopt.rewrite import Patch, analysis


class Permuted(NamedTuple):
    """A value, and `expr`, which is that value transposed by `perm`."""

    expr: Expr
    perm: Axes


def _permute(x: Expr, perm: Sequence[int]) -> Expr:
    moving = [axis for axis in perm if x.shape[axis] != 1]
    return nn.reshaped(x, [x.shape[axis] for axis in perm]) if moving == sorted(moving) else nn.transpose(x, perm)


Known = dict[SSAValue, Permuted]
"""The values that the graph already holds in another layout."""


@analysis()
def keep_channels_last(block: Block) -> Iterator[Patch]:
    """Convolutions take their channels last, and the ops after them keep that layout.

    Each op that can follow is rewritten with a transpose back behind it, which dies when its users follow in turn.
    """
    known: Known = {}
    for op in nn.ops_of(block):
        if op.parent is None or (new := _in_new_layout(op, known)) is None:
            continue
        patch = Patch({op.results[0]: nn.transpose(new.expr, nn.inverse(new.perm))})
        yield patch
        if patch.created:
            back = patch.created[-1]
            known[back.results[0]] = Permuted(nn.Value(back.operands[0]), new.perm)


def _operand(value: SSAValue, perm: Axes, known: Known) -> Expr:
    """Gives an operand for an op whose result is transposed by `perm`."""
    x = nn.Value(value)
    if x.rank == 0:
        return x
    if x.rank != len(perm):
        return _permute(nn.reshape(x, (1,) * (len(perm) - x.rank) + x.shape), perm)
    if value in known:
        return _permute(known[value].expr, [known[value].perm.index(axis) for axis in perm])
    return _permute(x, perm)


def _in_new_layout(op: nn.Op, known: Known) -> Permuted | None:
    """A convolution takes its channels last. Any other op follows the known operand that has most axes, if it can."""
    operator, rank = op.operator, nn.type_of(op.results[0]).rank
    if isinstance(operator, nn.Conv) and not operator.channels_last:
        perm = (0, *range(2, rank), 1)
        operands = [_operand(op.operands[0], perm, known), nn.Value(op.operands[1])]
        return Permuted(nn.Apply(replace(operator, channels_last=True), operands), perm)
    candidates = [value for value in op.operands if value in known and nn.type_of(value).size != 0]
    if not candidates or isinstance(operator, nn.Structured):
        return None
    leader = max(candidates, key=lambda value: sum(dim != 1 for dim in nn.type_of(value).shape))
    x, perm = known[leader]
    match operator:
        case nn.Transpose(order):
            return Permuted(x, tuple(order.index(axis) for axis in perm))
        case nn.Reshape(shape):
            return _reshaped(known[leader], nn.type_of(leader).shape, shape)
        case nn.BatchNorm():
            if leader is not op.operands[0]:
                return None
            return Permuted(operator.along(perm.index(1), x, *map(nn.Value, op.operands[1:])), perm)
        case nn.Gather(axis) if leader is op.operands[0] and nn.type_of(op.operands[1]).rank == 1:
            return Permuted(nn.gather(x, nn.Value(op.operands[1]), perm.index(axis)), perm)
    if len(perm) != rank or (permuted := operator.permuted(perm)) is None:
        return None
    return Permuted(nn.Apply(permuted, [_operand(value, perm, known) for value in op.operands]), perm)


def _reshaped(x: Permuted, old: Shape, new: Shape) -> Permuted | None:
    """A reshape can follow if the axes that it merges are still neighbours, in order."""
    order = [axis for axis in x.perm if old[axis] != 1]
    groups = Regrouping(old, new).solid_groups
    for before, after in groups:
        if not before or not after:
            return None
        start = order.index(before[0])
        if order[start : start + len(before)] != before:
            return None
    moving = [axis for _, after in sorted(groups, key=lambda group: order.index(group[0][0])) for axis in after]
    perm = (*(axis for axis in range(len(new)) if axis not in moving), *moving)
    return Permuted(nn.reshape(x.expr, [new[axis] for axis in perm]), perm)
