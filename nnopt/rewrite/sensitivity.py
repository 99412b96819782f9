"""Which values must be computed as the graph wrote them.

A rewrite that rounds differently moves its result by one part in ten million, and the next op can turn that into
anything: `floor(41 / 41)` is 1, but `floor(41 * (1 / 41))` is 0. A float value is *sensitive* if it *reaches* a step,
such as `floor` or a comparison, or the edge of a function's domain, such as the 0 of `sqrt` or of a divisor. The reach
goes back through movement, elementwise ops, reductions and regions. It ends at products and norms, whose long sums
have no last bit that a graph could rely on.

A product with weights that were written by hand is the exception, since its sums may be exact. Its result is always
sensitive, so nothing is folded into its weights. If it takes a difference, then so is its data.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, OpResult, SSAValue

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.rewrite.filters import filter_of, is_hand_written
from nnopt.rewrite.lengths import is_norm, is_sum_of_squares, scalar_of
from nnopt.rewrite.patch import Patch

STEPS = (nn.equal, nn.less, nn.less_equal, nn.floor, nn.ceil, nn.round_even, nn.rem)
EDGES = (nn.log, nn.log1p, nn.asin, nn.acos, nn.acosh, nn.atanh, nn.tan)
"""The functions whose domains have an edge. Roots, powers and divisors count too, unless their operand is a length."""
_PRODUCTS = (nn.Einsum, nn.MatMul, nn.StoredProduct, nn.ExpertMatMul, nn.Conv)
END_THE_REACH = (*_PRODUCTS, nn.Attention, nn.RowAttention, nn.Normalize)

REFUSAL = "a sensitive value"
"""What a trace lists, beside the names of a rule's guards, as the reason that the rule did not fire."""


class Sensitivity:
    """Tells which values are sensitive, by looking ahead from each that it is asked about. It remembers the answers.

    A value that was found sensitive stays so whatever patches follow, so a fresh analysis may find fewer.
    """

    def __init__(self) -> None:
        self._sensitive: set[SSAValue] = set()
        self._safe: set[SSAValue] = set()

    def __contains__(self, value: SSAValue) -> bool:
        return self._reaches_a_risk(value) or is_hand_written(value)

    def forbids(self, patch: Patch) -> bool:
        """Whether the patch computes a sensitive value anew: one that it replaces, or one on the way there."""
        return any(self._forbids(old, new) for old, new in patch.replacements.items())

    def follow(self, patch: Patch, values: Sequence[SSAValue]) -> None:
        """Takes note of an applied patch, and of the values that it gave. Whatever feeds them may now reach more."""
        pending = [*values, *(operand for op in patch.created or () for operand in op.inputs)]
        while pending:
            if (value := pending.pop()) in self._safe:
                self._safe.remove(value)
                pending += _feeding(value)

    def _forbids(self, old: SSAValue, new: nn.Expr) -> bool:
        made = nn.post_order([new])
        kept = {expr.value for expr in made if isinstance(expr, nn.Value)}
        if any(map(_sums_anew, made)):  # attention would scale the data before a filter subtracts it
            return any(map(_subtracts, _computed_between(kept, old)))
        if old in self:
            return True
        if _is_recognition(_behind_views(new)):  # the composite answers for the roots and divisors inside it
            return False
        return any(value in self for value in _computed_between(kept, old))

    def _reaches_a_risk(self, start: SSAValue) -> bool:
        came_from: dict[SSAValue, SSAValue | None] = {start: None}
        pending = deque([start])
        while pending:
            value = pending.popleft()
            if value in self._safe or not dtypes.is_float(nn.type_of(value).dtype):
                continue
            if value in self._sensitive or any(value in _at_risk(use.operation) for use in value.uses):
                on_the_way: SSAValue | None = value
                while on_the_way is not None:
                    self._sensitive.add(on_the_way)
                    on_the_way = came_from[on_the_way]
                return True
            for later in _fed_by(value):
                if later not in came_from:
                    came_from[later] = value
                    pending.append(later)
        self._safe.update(came_from)
        return False


def _sums_anew(expr: nn.Expr) -> bool:
    """A sum of products may always be taken in another way: inside attention, by blocks, or exactly, in integers."""
    return isinstance(expr, nn.Apply) and (
        isinstance(expr.operator, nn.Attention | nn.StoredProduct) or expr.operator.parameters.get("widen", False)
    )


def _subtracts(value: SSAValue) -> bool:
    return (found := filter_of(value)) is not None and found.subtracts


def _behind_views(expr: nn.Expr) -> nn.Expr:
    while isinstance(expr.operator, nn.VIEWS):
        expr = expr.operands[0]
    return expr


def _is_recognition(new: nn.Expr) -> bool:
    """Whether it is one composite op on values that the graph has already."""
    is_composite = isinstance(new, nn.Apply) and new.operator.is_composite
    return is_composite and all(isinstance(operand, nn.Value) for operand in new.operands)


def _computed_between(kept: set[SSAValue], last: SSAValue) -> Iterator[SSAValue]:
    """The values that arithmetic gives on the way from those that a patch keeps to one that it replaces."""
    seen, pending = {last, *kept}, [last]
    while pending:
        value = pending.pop()
        if isinstance(value, OpResult) and value.op.operands:
            if not isinstance(nn.operator_of(value), nn.VIEWS):
                yield value
            pending += [operand for operand in value.op.operands if operand not in seen]
            seen.update(value.op.operands)


def _at_risk(op: Operation) -> Sequence[SSAValue]:
    """The operands that an op takes to a step, to an edge, or into an exact difference."""
    if not isinstance(op, nn.Op):
        return ()
    operator, operands = op.operator, op.inputs
    if operator.is_users and operator.is_composite:
        arguments = [nn.Placeholder(nn.type_of(operand)) for operand in operands]
        arrays = map(nn.constant_of, operands)  # a filter is known by its weights, so the body must see those
        known = [argument if array is None else nn.constant(array) for argument, array in zip(arguments, arrays)]
        block, _ = nn.build_block(arguments, operator.checked_expansion(known))
        inside = Sensitivity()
        return [operand for operand, argument in zip(operands, block.args) if argument in inside]
    match operator:
        case nn.ArgSort() | nn.Bitcast() | nn.Opaque(is_smooth=False):
            return operands
        case nn.Cast(dtype):
            return () if dtypes.is_float(dtype) else operands
        case nn.Conv() | nn.Einsum() | nn.MatMul():
            return operands if _subtracts(op.results[0]) else ()
        case nn.BatchNorm():
            return operands[-1:]  # the variance
    if operator is nn.div:
        return () if _is_safe_to_raise(operands[1], -1.0) else operands[1:]
    if operator in (nn.sqrt, nn.rsqrt):
        return () if _is_safe_to_raise(operands[0], 0.5 if operator is nn.sqrt else -0.5) else operands
    if operator is nn.power:
        exponent = scalar_of(operands[1])
        return () if exponent is not None and _is_safe_to_raise(operands[0], exponent) else operands
    return operands if operator in STEPS or operator in EDGES else ()


def _is_safe_to_raise(base: SSAValue, exponent: float) -> bool:
    if exponent >= 0 and exponent.is_integer():
        return True
    return is_sum_of_squares(base) if exponent == 0.5 else exponent < 0 and is_norm(base)


def _fed_by(value: SSAValue) -> Iterator[SSAValue]:
    """The values that make this one sensitive if they are."""
    for use in value.uses:
        op = use.operation.parent_op() if isinstance(use.operation, nn.Yield) else use.operation
        if op is not None:
            arguments = [argument for region in op.regions for argument in region.block.args]
            yield from (later for later in (*op.results, *arguments) if value in _feeding(later))


def _feeding(value: SSAValue) -> Sequence[SSAValue]:
    """The values that a sensitive one makes sensitive in turn."""
    owner = value.owner
    if isinstance(owner, nn.Op) and not owner.regions:
        return () if isinstance(owner.operator, END_THE_REACH) else owner.inputs
    op = owner if isinstance(owner, Operation) else owner.parent_op()
    if not isinstance(op, nn.Op):  # the value is an input
        return ()
    carried = op.operator.parameters.get("carried", 0)
    if isinstance(value, OpResult):
        starts = [op.operands[value.index]] if value.index < carried else []
        return [*starts, *(nn.yielded(region.block)[value.index] for region in op.regions)]
    # A region's last arguments stand for the op's last operands.
    block = op.regions[0].block
    position = value.index + len(op.operands) - len(block.args)  # type: ignore[attr-defined]
    if position < 0:  # the value is the number of a scan's step
        return ()
    return [op.operands[position], *([nn.yielded(block)[position]] if position < carried else [])]
