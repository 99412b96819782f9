"""A `linalg.generic` as a loop nest, and its body at one point of the loops, or at a vector's worth of points."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import arith, cf, memref
from xdsl.dialects.builtin import IndexType
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.system.forks import cached_property
from nnopt.dialects.lowered import WordOp
from nnopt.dialects.xdsl_compat.upstream import IndexCastOp
from nnopt.lowering.emit.approximations import APPROXIMATIONS
from nnopt.lowering.emit.builder import Builder, itemsize_of, width_of
from nnopt.lowering.emit.indices import Indices, compute_index, is_index_arithmetic
from nnopt.lowering.emit.numbers import LANEWISE, Number
from nnopt.lowering.linalg_to_affine.lanes import Box, Lanes, Point, reduce_lanes
from nnopt.schedule.loops import SHORTEST_CACHE_LINE
from nnopt.schedule.schedule import Schedule

_MEANINGFUL = ("predicate", "table", "way", "largest")
"""These properties say what a lanewise op computes. Any others are flags, which the lowering may ignore."""


class Reference(NamedTuple):
    """It says where a nest reads or writes one operand."""

    box: Box
    position: Shape
    """This is the element's position in the whole memref, as expressions of the nest's loops."""


@dataclass(frozen=True)
class Nest:
    loops: Sequence[str]
    extents: Shape
    reductions: int
    inputs: Sequence[Reference]
    outputs: Sequence[Reference]
    body: Block


class Evaluator:
    """Writes out the body of one nest. Values that are the same in all lanes stay scalars."""

    def __init__(
        self,
        builder: Builder,
        nest: Nest,
        indices: Indices,
        box_of: Callable[[SSAValue], Box],
        outside: Callable[[SSAValue], SSAValue],
    ) -> None:
        self.builder, self.nest = builder, nest
        self.indices, self.box_of, self.outside = indices, box_of, outside
        self._operands = [*nest.inputs, *nest.outputs]
        self._lanes = Lanes(builder)
        self._loops_of = [sorted(dims.symbols_of(*operand.position) & set(nest.loops)) for operand in self._operands]
        self._positions: dict[tuple[object, ...], Shape] = {}
        self._behind: dict[SSAValue, set[str]] = {}

    @cached_property
    def may_stray(self) -> bool:
        """Says whether the body has a check or a load that could move out of a loop, and fail if that has no steps."""
        axes = (axis for box, position in self.nest.inputs for axis in zip(position, box.layout.shape))
        reads_nothing = any(isinstance(at, int) and not dims.is_at_least(size, at + 1) for at, size in axes)
        return reads_nothing or any(isinstance(op, cf.AssertOp | memref.LoadOp) for op in self.nest.body.ops)

    def loops_behind(self, value: SSAValue) -> set[str]:
        """Gives the nest's loops along which a value of the body may vary."""
        body, op = self.nest.body, value.owner
        if op is body:
            return set(self._loops_of[body.args.index(value)])
        if not isinstance(op, Operation) or op.parent is not body:
            return set()
        if value not in self._behind:
            own = {self.nest.loops[op.dim.value.data]} if isinstance(op, IndexOp) else set()
            self._behind[value] = own.union(*map(self.loops_behind, op.operands))
        return self._behind[value]

    def evaluate(
        self, point: Point, given: Mapping[SSAValue, SSAValue], only: SSAValue | None = None
    ) -> list[SSAValue]:
        """Writes the body, and gives the values that it yields. `given` holds the arguments that are not in memory.

        With `only`, it gives that value of the body instead, and writes no op that the value does not need.
        """
        body = self.nest.body
        assert body.last_op is not None
        needed = None if only is None else _needed_for(only, body)
        values = dict(given)
        positions: dict[SSAValue, Dim] = {}

        def position(old: SSAValue) -> Dim:
            return positions[old] if old in positions else self.indices[old]

        def value(old: SSAValue) -> SSAValue:
            if old not in values:
                values[old] = self._input(body.args.index(old), point) if old.owner is body else self.outside(old)
            return values[old]

        for op in body.ops:
            if op is body.last_op or (needed is not None and op not in needed):
                continue
            loaded = self._whole_words(op, point) if isinstance(op, WordOp) else None
            if loaded is not None:
                values[op.results[0]] = loaded
            elif is_index_arithmetic(op):
                positions[op.results[0]] = compute_index(op, list(map(position, op.operands)))
            elif op.name in LANEWISE:
                values[op.results[0]] = self._lanewise(op, list(map(value, op.operands)))
            elif isinstance(op, IndexOp):
                positions[op.result] = point.at[self.nest.loops[op.dim.value.data]]
            elif isinstance(op, IndexCastOp) and isinstance(op.source.type, IndexType):
                values[op.results[0]] = self._lanes.as_integers(position(op.source), point, op.results[0].type)
            elif isinstance(op, IndexCastOp):
                positions[op.results[0]] = self._lanes.as_index(value(op.source))
            elif isinstance(op, memref.LoadOp):
                box = self.box_of(op.memref)
                values[op.res] = self._lanes.load(box, box.locate(list(map(position, op.indices))), point)
            elif isinstance(op, cf.AssertOp):
                self._check(value(op.arg), op)
            else:
                assert isinstance(op, arith.ConstantOp)
                values[op.result] = self.outside(op.result)
        return [value(old) for old in (body.last_op.operands if only is None else [only])]

    def place_of(self, value: SSAValue, point: Point) -> Reference | None:
        """Says where a value of the body lies, if it is only loaded, from a place that follows from the loops."""
        body, op = self.nest.body, value.owner
        if op is body and value in body.args[: len(self.nest.inputs)]:
            number = body.args.index(value)
            return Reference(self._operands[number].box, self._position(number, point))
        if not isinstance(op, memref.LoadOp) or op.parent is not body:
            return None
        positions: dict[SSAValue, Dim] = {}

        def position(old: SSAValue) -> Dim:
            return positions[old] if old in positions else self.indices[old]

        needed = _needed_for(value, body) - {op}
        for inner in (inner for inner in body.ops if inner in needed):
            if isinstance(inner, IndexOp):
                positions[inner.result] = point.at[self.nest.loops[inner.dim.value.data]]
            elif is_index_arithmetic(inner):
                positions[inner.results[0]] = compute_index(inner, list(map(position, inner.operands)))
            elif not isinstance(inner, arith.ConstantOp):
                return None
        box = self.box_of(op.memref)
        return Reference(box, box.locate(list(map(position, op.indices))))

    def next_total(self, point: Point, total: SSAValue) -> SSAValue:
        """Gives the total of a reduction after one more step."""
        (value,) = self.evaluate(point, {self.nest.body.args[-1]: total})
        return self.builder.widen(value, point.width)

    def _whole_words(self, op: WordOp, point: Point) -> SSAValue | None:
        """Loads words in one piece, if their terms lie side by side already."""
        found = (self.place_of(term, point) for term in op.terms)
        places = [place for place in found if place is not None]
        if len(places) < len(op.terms) or len({box.memref for box, _ in places}) > 1:
            return None
        return self._lanes.load_words(places[0].box, [position for _, position in places], point, op.result.type)

    def _lanewise(self, op: Operation, operands: Sequence[SSAValue]) -> SSAValue:
        function = APPROXIMATIONS.get(op.results[0].type, {}).get(op.name)
        if function is not None:
            return function(*(Number(self.builder, operand) for operand in operands)).value
        properties = {key: item for key, item in op.properties.items() if key in _MEANINGFUL}
        return self.builder.lanewise(op.name, operands, op.results[0].type, properties)

    def _input(self, number: int, point: Point) -> SSAValue:
        return self._lanes.load(self._operands[number].box, self._position(number, point), point)

    def _position(self, number: int, point: Point) -> Shape:
        operand = self._operands[number]
        key = (number, *(point.at[loop] for loop in self._loops_of[number]))
        if key not in self._positions:
            self._positions[key] = tuple(dims.substitute(position, point.at) for position in operand.position)
        return self._positions[key]

    def _check(self, condition: SSAValue, op: Operation) -> None:
        def check() -> SSAValue:
            holds = reduce_lanes(self.builder, "arith.andi", condition)
            depth = self.builder.home_of([holds])
            self.builder.op("cf.assert", [holds], [], op.properties, depth=depth).attributes.update(op.attributes)
            return holds

        home = self.builder.home_of([condition]) if width_of(condition) == 1 else self.builder.depth
        self.builder.shared(("check", condition), home, check)

    def load_transposed(self, points: Sequence[Point]) -> None:
        """Loads one vector of each of a tile's four rows ahead, for the inputs that are dense down those rows."""
        if points[0].last is not None:  # A masked vector cannot be loaded in whole blocks.
            return
        for number, (box, _) in enumerate(self.nest.inputs):
            self._lanes.load_transposed(box, [self._position(number, point) for point in points], points[0].width)

    def prefetch(self, points: Sequence[Point], rows: Sequence[int]) -> None:
        """Fetches the cache lines of one row of a tile, in the operands after the first that differ from row to row."""
        names = {self.nest.loops[loop] for loop in rows}
        for box, position in [*self.nest.inputs[1:], *self.nest.outputs]:
            if names.isdisjoint(dims.symbols_of(*position)):
                continue
            vectors_per_line = max(SHORTEST_CACHE_LINE // (points[0].width * itemsize_of(box.memref)), 1)
            for point in points[::vectors_per_line]:
                index = tuple(dims.substitute(each, point.at) for each in position)
                self.builder.prefetch(box.memref, self._lanes.in_lane(index, 0))

    def fetch_ahead(self, point: Point, schedule: Schedule) -> None:
        for number, (box, _) in enumerate(self.nest.inputs[: schedule.fetched]):
            index = self._lanes.in_lane(self._position(number, point), 0)
            if index:
                beyond = index[-1] + schedule.ahead // itemsize_of(box.memref)
                self.builder.prefetch(box.memref, [*index[:-1], beyond], is_due=True)

    def store_results(self, point: Point, given: Mapping[SSAValue, SSAValue]) -> None:
        for (box, position), value in zip(self.nest.outputs, self.evaluate(point, given)):
            self._lanes.store(value, box, tuple(dims.substitute(each, point.at) for each in position), point)


def _needed_for(value: SSAValue, body: Block) -> set[Operation]:
    """Gives the ops of a body that a value depends on."""
    needed = {value.owner} if isinstance(value.owner, Operation) else set()
    for op in reversed(list(body.ops)):
        if op in needed:
            needed.update(operand.owner for operand in op.operands if isinstance(operand.owner, Operation))
    return needed
