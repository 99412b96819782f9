"""A patch: the one way in which a graph changes."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from xdsl.ir import Operation, OpResult, SSAValue

from nnopt.core.settings import Settings
from nnopt.core.shapes.guards import Guard, collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn

MOST_SOURCE_NODES = 32
"""An op remembers this many source nodes, so that folding a long chain takes linear time."""
_LONGEST_DECODING = 32
"""Weights are decoded in at most this many ops, so the search for an op's inputs can end there."""


class Numerics(Enum):
    """What a rewrite may do to floating-point results. Integer results never change."""

    EXACT = "exact"
    """The same operations on the same numbers, though a sum may take them in another order."""
    ROUNDING = "rounding"
    """Equal in real arithmetic. Rounding and the sign of a zero may differ, so it is kept from sensitive values."""
    ASSUMES_FINITE = "assumes finite"
    """Wrong for NaN or infinity, and so applied only under `fast_math`."""
    LOSSY = "lossy"
    """It gives up precision, and so needs a setting by which the user asks for that."""


@dataclass(eq=False)
class Patch:
    """Replaces values by expressions of the same types. Whatever is left without a user goes."""

    replacements: Mapping[SSAValue, nn.Expr]
    rule: str = ""
    """The name in the log; the pass's own by default."""
    before: Operation | None = None
    """Where the new ops go: after all their operands, and before any remaining user of a replaced value.

    By default they follow the first replaced value.
    """
    key: Hashable = None
    """A patch whose key the session has seen before is skipped."""
    numerics: Numerics = Numerics.ROUNDING
    definitions: Sequence[nn.Expr] = field(default=(), kw_only=True)
    """The `nn.define` of each symbol that the patch brings in. These go first, and may get guards of their own."""
    only_there: bool = field(default=False, kw_only=True)
    """Replace the values only as operands of the op `before`, and leave them to their other users."""
    created: list[nn.Op] | None = field(default=None, init=False)
    """The new ops in order, once the driver has applied the patch; None if it was skipped."""

    @property
    def source_nodes(self) -> tuple[str, ...]:
        """The source nodes of the values to be replaced."""
        return nn.source_nodes_of(*(old.op for old in self.replacements if isinstance(old, OpResult)))

    def is_held_back(self, settings: Settings) -> bool:
        """Whether it must leave sensitive values alone."""
        return self.numerics not in (Numerics.EXACT, Numerics.LOSSY) and not settings.fast_math

    @property
    def new_symbols(self) -> set[str]:
        return {each.operator.symbol for each in self.definitions if isinstance(each.operator, nn.Define)}

    @property
    def position(self) -> Operation:
        owner = next(iter(self.replacements)).owner
        position = self.before or (owner.next_op if isinstance(owner, Operation) else owner.first_op)
        assert position is not None
        return position

    def apply(self) -> tuple[list[SSAValue], tuple[str, ...]]:
        """Gives the new values, and the source nodes of the ops that they made needless. Only the driver calls it."""
        position, created = self.position, list[nn.Op]()
        assert position.parent is not None
        uses = [
            [use for use in old.uses if use.operation is position or not self.only_there] for old in self.replacements
        ]
        values = nn.emit([*self.definitions, *self.replacements.values()], created.append)[len(self.definitions) :]
        position.parent.insert_ops_before(created, position)
        for old, new, users in zip(self.replacements, values, uses):
            for use in users:
                use.operation.operands[use.index] = new
            if old.name_hint is not None and new.name_hint is None and isinstance(new, OpResult):
                new.name_hint = old.name_hint
        removed = remove_unused([old.op for old in self.replacements if isinstance(old, OpResult)])[::-1]
        computing = [op for op in removed if op.inputs] or removed
        _inherit_source_nodes(created, computing)
        self.created = created
        return values, nn.source_nodes_of(*computing)


def remove_unused(ops: Iterable[Operation]) -> list[nn.Op]:
    """Erase those of the ops that nothing uses, and in turn whatever only they used. Users come first in the result."""
    removed: list[nn.Op] = []
    pending = list(ops)
    while pending:
        op = pending.pop()
        if op.parent is None or not isinstance(op, nn.Op) or op.kind is nn.Define:
            continue
        if not any(result.first_use for result in op.results):
            pending += [operand.op for operand in op.inputs if isinstance(operand, OpResult)]
            op.parent.detach_op(op).drop_all_references()
            op.properties = {}  # an op is a reference cycle, which would hold its weights until the next collection
            removed.append(op)
    return removed


def _is_view(op: Operation) -> bool:
    return op.name in ("nn.transpose", "nn.reshape")


def _has_borrowed_names(view: Operation) -> bool:
    producer = view.operands[0].owner
    return isinstance(producer, Operation) and not set(nn.source_nodes_of(view)).isdisjoint(
        nn.source_nodes_of(producer)
    )


def _prepares_weights(op: nn.Op) -> bool:
    """Whether it computes from constants alone, as the ops do that decode a quantized matrix."""
    pending, seen = [op], {op}
    while pending and len(seen) <= _LONGEST_DECODING:
        for operand in pending.pop().inputs:
            if not isinstance(producer := operand.owner, nn.Op):
                return False
            if producer not in seen:
                seen.add(producer)
                pending.append(producer)
    return not pending and all(each.inputs or each.name == "nn.constant" for each in seen)


def _inherit_source_nodes(created: Sequence[nn.Op], removed: Sequence[nn.Op]) -> None:
    """An op that was only rebuilt keeps its own sources. Those of the ops that vanished go to the ones that are new."""
    heirs = [op for op in created if op.inputs] or created
    heirs = [op for op in heirs if not nn.source_nodes_of(op)]
    if not heirs:
        return
    # Layers with tied weights share the ops that prepare them, which have the name of whichever layer came first.
    if len(set(map(nn.source_nodes_of, removed))) > 1:
        removed = [op for op in removed if not _prepares_weights(op)] or removed
    # A view that has moved past other ops takes their names for its own, and leaves them behind when it moves on.
    has_moved = any(map(_is_view, heirs))
    if not all(map(_is_view, removed)):
        removed = [op for op in removed if not (_is_view(op) and (has_moved or _has_borrowed_names(op)))]
    by_name: dict[str, list[Operation]] = {op.name: [] for op in heirs}
    vanished: list[Operation] = []
    for op in removed:
        by_name.get(op.name, vanished).append(op)
    fresh = {op for op in heirs if not by_name[op.name]} or {heirs[-1]}
    for op in heirs:
        ancestors = [*by_name[op.name], *vanished] if op in fresh else by_name[op.name]
        op.location = nn.location_of(nn.source_nodes_of(*(ancestors or removed))[:MOST_SOURCE_NODES])


def guards_needed_by(exprs: Iterable[nn.Expr]) -> Collection[Guard]:
    """What the ops among these expressions require of open sizes."""
    with collecting_guards() as needed:
        for expr in exprs:
            if isinstance(expr, nn.Apply):
                expr.operator.result_types([operand.type for operand in expr.operands], expr.regions)
    return needed


def may_be_equal(a: Type, b: Type) -> bool:
    """Whether two types could be equal for some sizes, as they are when a guard equates two symbols."""
    gaps = [x - y for x, y in zip(a.shape, b.shape)]
    return (a.rank, a.dtype) == (b.rank, b.dtype) and not any(isinstance(gap, int) and gap for gap in gaps)
