"""A reduction whose vectors run along its own loops, as those of a dot product or of a row's sum do."""

from collections.abc import Sequence
from functools import reduce

from xdsl.ir import Operation, SSAValue

from nnopt.dialects.nn import yielded
from nnopt.lowering.emit.builder import Builder, Cell, element_of, width_of
from nnopt.lowering.linalg_to_affine.grid import Grid
from nnopt.lowering.linalg_to_affine.lanes import Point, lanes_inside, reduce_lanes
from nnopt.lowering.linalg_to_affine.nests import Evaluator
from nnopt.lowering.linalg_to_affine.reductions import joining_op
from nnopt.lowering.linalg_to_affine.stretches import TileAt, column_stretches
from nnopt.lowering.linalg_to_affine.sums import summing_loops
from nnopt.lowering.linalg_to_affine.totals import Totals


def reduce_along(grid: Grid, body: Evaluator, points: Sequence[Point], start: SSAValue, block: int) -> list[SSAValue]:
    """Gives the total of each point, as a scalar. A long sum is taken in blocks of `block` terms.

    Each vector of a step has totals of its own, which hides the latency of adding. They are joined at the end.
    """
    builder, schedule = body.builder, grid.schedule
    stretches = column_stretches(grid.extent(schedule.columns), schedule.lanes, schedule.vectors, masks=schedule.masks)
    if not stretches:
        return [start] * len(points)
    slots = list(dict.fromkeys(slot for stretch in stretches for slot in enumerate(stretch.parts)))
    keys = [(number, slot) for number in range(len(points)) for slot in slots]
    totals = Totals([Cell(builder.widen(start, width)) for _, (_, width) in keys])
    cells = dict(zip(keys, totals.cells))
    for counters in summing_loops(builder, grid.steps[:-1], totals, block, stretches[-1].stop):
        for stretch in stretches:
            used = Totals([cells[i, slot] for i in range(len(points)) for slot in enumerate(stretch.parts)])
            for (step,) in summing_loops(builder, [stretch.stop - stretch.first], used, block):
                vectors = grid.vectors(schedule.columns, TileAt(stretch, stretch.first + step, 0))
                for number, point in enumerate(points):
                    at = {**point.at, **grid.named(grid.stepped, counters)}
                    for i, vector in enumerate(vectors):
                        cell = cells[number, (i, vector.width)]
                        cell.value = _next_inside(body, vector.with_loops(at), cell.value)
    combiner = yielded(body.nest.body)[0].owner
    assert isinstance(combiner, Operation)
    name = joining_op(combiner)
    return [_joined(builder, name, [cells[number, slot].value for slot in slots]) for number in range(len(points))]


def _next_inside(body: Evaluator, point: Point, before: SSAValue) -> SSAValue:
    """Gives the totals after one more step, in which the lanes past the end of the reduction do not change."""
    after = body.next_total(point, before)
    if point.last is None:
        return after
    return body.builder.lanewise("arith.select", [lanes_inside(body.builder, point), after, before], element_of(before))


def _joined(builder: Builder, combiner: str, vectors: Sequence[SSAValue]) -> SSAValue:
    """Combines all the lanes of all the vectors into one scalar."""

    def join(values: Sequence[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: builder.lanewise(combiner, [a, b], element_of(a)), values)

    widths = sorted(set(map(width_of, vectors)))
    by_width = [[vector for vector in vectors if width_of(vector) == width] for width in widths]
    return join([reduce_lanes(builder, combiner, join(same)) for same in by_width])
