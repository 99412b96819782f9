"""Making an op in a third of the time that xDSL 0.75 takes, which would be an eighth of the whole lowering."""

from collections.abc import Mapping, Sequence
from functools import cache

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Attribute, Operation, OpResult, Region, SSAValue, SSAValues, Use

_NOWHERE = UnknownLoc()


def create_op(
    kind: type[Operation],
    operands: Sequence[SSAValue],
    types: Sequence[Attribute],
    properties: Mapping[str, Attribute],
    regions: Sequence[Region] = (),
) -> Operation:
    """The op that `kind.create` would give. It sets the fields directly, where that goes through their setters."""
    op = kind.__new__(kind)
    op._operands = SSAValues(operands)
    op._operand_uses = uses = tuple([Use(op, number) for number in range(len(operands))])
    for operand, use in zip(operands, uses):
        operand.add_use(use)
    op.results = SSAValues([OpResult(type, op, number) for number, type in enumerate(types)])
    op.properties, op.attributes, op.location = {**_defaults_of(kind), **properties}, {}, _NOWHERE
    for region in regions:
        op.add_region(region)
    return op


@cache
def _defaults_of(kind: type[Operation]) -> Mapping[str, Attribute]:
    blank = kind.create()
    return blank.properties
