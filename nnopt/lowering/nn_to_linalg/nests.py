"""Whole loop nests: the caller writes their bodies, and this file finds their schedules and writes their linalg ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.linalg.ops import FillOp
from xdsl.ir import Operation

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.lowered import ScheduleAttr
from nnopt.lowering.emit.attributes import SCHEDULE, SUM_BLOCK, Labels
from nnopt.lowering.emit.branches import first_of
from nnopt.lowering.emit.builder import Builder
from nnopt.lowering.emit.layouts import storage
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.accuracy import sum_block
from nnopt.lowering.nn_to_linalg.generics import Generic, loop_symbols, stride_along
from nnopt.lowering.nn_to_linalg.tensors import Tensor
from nnopt.schedule.alternatives import Alternative
from nnopt.schedule.costs import body_cost
from nnopt.schedule.loops import Loops
from nnopt.schedule.nests import schedule_loops
from nnopt.schedule.schedule import Schedule


@contextmanager
def _body(builder: Builder, parallel: Sequence[Dim], reduction: Sequence[Dim] = ()) -> Iterator[Generic]:
    extents = [*parallel, *reduction]
    g = Generic(builder, extents, len(reduction), loop_symbols(extents))
    with builder.inside(g.block, barrier=True):
        yield g


@contextmanager
def generic(builder: Builder, machine: Machine, extents: Sequence[Dim], *, is_in_l1: bool = False) -> Iterator[Generic]:
    """Writes a nest that has only parallel loops."""
    with _body(builder, extents) as g:
        yield g
    if g.schedule:
        alternatives = [Alternative(g.schedule)]
    else:
        alternatives = schedule_loops(replace(_describe(g, machine), is_in_l1=is_in_l1), machine)
    g.close()
    for schedule in first_of(builder, alternatives, g.written):
        g.emit({SCHEDULE: ScheduleAttr(schedule)})


@contextmanager
def reduction(
    builder: Builder,
    machine: Machine,
    parallel: Sequence[Dim],
    reduced: Sequence[Dim],
    start: tuple[float, DType],
    step: Callable[[Generic, Number], Number],
    plan: Callable[[Generic, Loops], Schedule] | None = None,
    labels: Labels | None = None,
) -> Iterator[tuple[Generic, Number]]:
    """Writes three ops that become one loop nest: a fill, the reduction, and an epilogue that the caller fills in.

    `step` gives the next total from the last one. The caller gets the epilogue and the finished total.
    """
    value, dtype = start
    totals = Tensor.empty(builder, [extent for extent in parallel if extent != 1], dtype)
    with _body(builder, parallel, reduced) as g:
        here = totals[g.loops[: len(totals.shape)]]
        total = g.block.insert_arg(nn.element_type(storage(dtype)), 0)
        g.outputs.append((here, step(g, Number(builder, total))))
    g.close()
    with _body(builder, parallel) as epilogue:
        yield epilogue, epilogue.load(here)
    epilogue.close()
    loops = _describe(g, machine, epilogue)
    own = plan(g, loops) if plan else g.schedule
    alternatives = [Alternative(own)] if own else schedule_loops(loops, machine)
    for schedule in first_of(builder, alternatives, epilogue.written):
        # Totals stay in registers only if nothing else uses their tensor, so each branch needs its own.
        empty = totals if len(alternatives) == 1 else Tensor.empty(builder, totals.shape, dtype)
        fill = FillOp([scalars.literal(builder, value, dtype).value], [empty.read()])
        totals.write(builder.add(fill).results[0])
        g.emit({**(labels or {}), **_accuracy(g, dtype), SCHEDULE: ScheduleAttr(schedule)})
        epilogue.emit()


def _accuracy(g: Generic, dtype: DType) -> Labels:
    combiner, terms = g.outputs[0][1].value.owner, dims.product(g.extents[len(g.extents) - g.reductions :])
    block = sum_block(combiner.name, dtype, terms) if isinstance(combiner, Operation) else 0
    return {SUM_BLOCK: IntegerAttr(block, i64)} if block else {}


def _describe(g: Generic, machine: Machine, epilogue: Generic | None = None) -> Loops:
    """Gathers what the scheduler needs to know of a nest, together with its epilogue if it is a reduction."""
    if epilogue is None:
        later = []
        accesses = [*(access for access, _ in g.outputs), *g.accesses]
    else:
        # The epilogue's first access reads the totals, which never reach memory.
        later = [*(access for access, _ in epilogue.outputs), *epilogue.accesses[1:]]
        accesses = [*g.accesses, *later]
    types = [access.tensor.dtype for access in accesses]
    return Loops(
        extents=tuple(extent for extent in g.extents if extent != 1),
        reductions=g.reduction_loops,
        strides=tuple(tuple(stride_along(access.address, loop) for loop in g.loops) for access in accesses),
        epilogue_operands=len(later),
        itemsize=max(map(_lane_bytes, types), default=4),
        narrowest=min((dtype.itemsize for dtype in types), default=4),
        cost=_cost(g),
        chain=_longest_chain(g),
        epilogue_cost=0 if epilogue is None else _cost(epilogue),
        threads=1 if g.builder.in_loop else machine.threads,
        gathers=any(dims.is_from_data(access.address) for access in g.accesses),
    )


def _lane_bytes(dtype: DType) -> int:
    """An int64 counts as four bytes, so that a nest which reads indices keeps the lanes of its float32 data."""
    return 8 if dtype == dtypes.F64 else min(dtype.itemsize, 4)


def _cost(g: Generic) -> int:
    return body_cost((op.name for op in g.block.ops), len(g.inputs))


def _longest_chain(g: Generic) -> int:
    """Gives the cost of the longest chain of ops in the body that wait for each other."""
    lengths: dict[object, int] = {}
    for op in g.block.ops:
        longest_before = max((lengths.get(operand.owner, 0) for operand in op.operands), default=0)
        lengths[op] = longest_before + body_cost([op.name], 0)
    return max(lengths.values(), default=0)
