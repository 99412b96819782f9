"""Transposes move towards the outputs, for as long as that moves no more data, until they cancel or are absorbed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.regrouping import Regrouping
from nnopt.dialects import nn
from nnopt.dialects.nn import Axes, Expr, constant, inverse, reshape, reshaped, transpose, transposed
from nnopt.rewrite import Patch, analysis, each, either, named, one_of, rule, variables
from nnopt.schedule.graphs import LONGEST_DETOUR
from nnopt.transforms.declutter.products import along_axes, is_portable, with_terms

x, y, c, w, p, q, shape, before, after, fill, _ = variables("x y c w p q shape before after fill _")
f = one_of("f", nn.Elementwise, nn.AlongAxes, nn.Cumulative, nn.Pool, nn.Slice, nn.Concat, nn.Pad)
einsum, conv, pad = one_of("einsum", nn.Einsum), one_of("conv", nn.Conv), one_of("pad", nn.Pad)


def _permuted(f: nn.Operator, perm: Axes) -> nn.Operator:
    other = f.permuted(perm)
    assert other is not None
    return other


def _bytes(values: list[Expr | None]) -> Dim:
    return sum(value.type.nbytes for value in values if value is not None)


def share_one_perm(p: list[Axes | None], result: Expr) -> bool:
    perms = {perm for perm in p if perm}
    return len(perms) == 1 and len(perms.pop()) == result.rank


def moves_no_more(x: list[Expr | None], result: Expr) -> bool:
    distinct = {each.value: each for each in x if isinstance(each, nn.Value)}
    return dims.is_usually_at_least(_bytes(list(distinct.values())), result.type.nbytes)


@rule(f(each(either(transpose(x, p), named(c, constant(_))))), when=[share_one_perm, moves_no_more])
def sink_transposes(f: nn.Operator, x: list[Expr | None], p: list[Axes | None], c: list[Expr]) -> Expr:
    perm = next(filter(None, p))
    operands = [transposed(weights, inverse(perm)) if own is None else own for own, weights in zip(x, c)]
    return transposed(_permuted(f, inverse(perm))(*operands), perm)


def cancel(p: Axes, q: Axes) -> bool:
    return p == inverse(q)


def others_are_no_larger(before: list[Expr], after: list[Expr], result: Expr) -> bool:
    return dims.is_usually_at_least(result.type.nbytes, _bytes([*before, *after]))


@rule(transpose(f(*before, transpose(x, p), *after), q), when=[cancel, others_are_no_larger])
def cancel_transposes_around(f: nn.Operator, before: list[Expr], x: Expr, after: list[Expr], q: Axes) -> Expr:
    return _permuted(f, q)(*(transposed(y, q) for y in before), x, *(transposed(y, q) for y in after))


def grows(x: Expr, result: Expr) -> bool:
    return dims.is_usually_at_least(result.type.size, x.type.size + 1)


@rule(transpose(pad(x, fill), p), when=grows)
def transpose_before_pad(pad: nn.Pad, x: Expr, fill: Expr, p: Axes) -> Expr:
    return pad.permuted(p)(transposed(x, p), fill)


@rule(transpose(einsum(x, y), p))
def absorb_result_transpose(einsum: nn.Einsum, x: Expr, y: Expr, p: Axes) -> Expr:
    left, right, result = einsum.terms
    return with_terms(einsum, left, right, "".join(result[i] for i in p))(x, y)


def turns_only_the_image(x: Expr, p: Axes, result: Expr) -> bool:
    return p[:2] == (0, 1) and dims.is_usually_at_least(x.type.nbytes, result.type.nbytes)


@rule(conv(transpose(x, p), named(w, constant(_))), when=[is_portable, turns_only_the_image])
def turn_filter(conv: nn.Conv, x: Expr, w: Expr, p: Axes) -> Expr:
    back = inverse(p)
    return transposed(along_axes(conv, back[2:])(x, transposed(w, back)), p)


def _order(x: Expr, p: Axes, shape: Shape) -> list[int] | None:
    return Regrouping(tuple(x.shape[i] for i in p), shape).before_transpose(p)


def merges_only_neighbours(x: Expr, p: Axes, shape: Shape) -> bool:
    """The axes that the reshape merges were side by side before the transpose too."""
    return _order(x, p, shape) is not None


@rule(
    either(
        transpose(reshape(transpose(x, p), shape), q),
        reshape(transpose(named(x, reshape(_, _)), p), shape),
    ),
    when=merges_only_neighbours,
)
def reshape_before_transpose(x: Expr, p: Axes, shape: Shape, q: Axes | None = None) -> Expr:
    order = _order(x, p, shape) or []
    perm = inverse(order)
    return transposed(reshaped(x, [shape[i] for i in order]), [perm[i] for i in q or range(len(shape))])


def _rejoined(start: nn.Op, perm: Axes, order: Mapping[Operation, int]) -> Patch | None:
    """Follow all that is computed from a transpose, in the old layout, to the first value in which it meets again."""
    untransposed: dict[SSAValue, Expr] = {start.results[0]: nn.Value(start.operands[0])}
    waiting = {use.operation for use in start.results[0].uses}
    while len(untransposed) <= LONGEST_DETOUR and waiting <= order.keys():
        waiting.remove(op := min(waiting, key=order.__getitem__))
        operator, result = nn.operator_of(op.results[0]), nn.Value(op.results[0])
        others = [nn.Value(operand) for operand in op.operands if operand not in untransposed]
        if not operator or operator not in f or result.rank != len(perm) or any(y.array is None for y in others):
            return None
        operands = [
            untransposed[y] if y in untransposed else transposed(nn.Value(y), inverse(perm)) for y in op.operands
        ]
        untransposed[result.value] = new = _permuted(operator, inverse(perm))(*operands)
        if not waiting and moves_no_more([nn.Value(start.results[0])], result):
            return Patch({result.value: transposed(new, perm)})
        waiting |= {use.operation for use in result.value.uses}
    return None


@analysis()
def sink_shared_transposes(block: Block) -> Iterator[Patch]:
    """A transpose with several users moves to where all that they compute joins again."""
    order: dict[Operation, int] = {op: index for index, op in enumerate(nn.ops_of(block))}
    pending = nn.ops_of(block, nn.Transpose)[::-1]
    while pending:
        op = pending.pop()
        is_fork = op.parent is not None and nn.Value(op.results[0]).is_shared
        if is_fork and isinstance(op.operator, nn.Transpose) and (patch := _rejoined(op, op.operator.perm, order)):
            yield patch
            pending += (patch.created or [])[-1:]


TRANSPOSE_RULES = [
    sink_transposes,
    cancel_transposes_around,
    transpose_before_pad,
    absorb_result_transpose,
    turn_filter,
    reshape_before_transpose,
    sink_shared_transposes,
]
