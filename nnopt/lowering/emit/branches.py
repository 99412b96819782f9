"""Branches on the open sizes. As with loops, `for ... in` builds each body once, and leaves out one that cannot run."""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Region, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.lowering.emit.builder import Builder, Cell, assign
from nnopt.lowering.emit.numbers import Number
from nnopt.schedule.alternatives import Alternative, Choice


def is_positive(builder: Builder, size: Dim) -> SSAValue:
    """Gives an `i1` that says at run time whether the size is above 0."""
    return (Number(builder, builder.index(size)).convert("index_cast", i64) > 0).value


def branch_on(builder: Builder, condition: SSAValue, carry: Sequence[Cell] = ()) -> Iterator[bool]:
    """Builds the body for a true condition, and then the one for a false one. No load is moved out of either."""
    before, regions = [cell.value for cell in carry], []
    for holds in True, False:
        assign(carry, before)
        block = Block()
        with builder.inside(block, barrier=True):
            yield holds
            is_needed = holds or bool(carry) or not block.is_empty
            builder.op("scf.yield", [cell.value for cell in carry])
        regions.append(Region(block) if is_needed else Region())
    assign(carry, builder.op("scf.if", [condition], [value.type for value in before], regions=regions).results)


def branch(builder: Builder, margin: Dim, carry: Sequence[Cell] = ()) -> Iterator[bool]:
    """Builds the body for a positive margin, and then the one for any other."""
    if dims.is_at_least(margin, 1):
        yield True
    elif dims.is_at_least(0, margin):
        yield False
    else:
        yield from branch_on(builder, is_positive(builder, margin), carry)


def if_positive(builder: Builder, margin: Dim, carry: Sequence[Cell] = ()) -> Iterator[None]:
    """Builds a body that is skipped unless the margin is positive."""
    for holds in branch(builder, margin, carry):
        if holds:
            yield


def first_of(
    builder: Builder, alternatives: Sequence[Alternative[Choice]], carry: Sequence[Cell] = ()
) -> Iterator[Choice]:
    """Builds a body for each alternative. A call runs the first whose margin is positive."""
    first, *others = alternatives
    for holds in branch(builder, first.margin, carry):
        if holds:
            yield first.choice
        else:
            yield from first_of(builder, others, carry)
