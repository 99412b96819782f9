"""A `linalg.generic` as a loop nest, and its body at one point of the loops, or at a vector's worth of points."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import arith, cf, memref
from xdsl.dialects.builtin import IndexType, f32
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.system.forks import cached_property
from nnopt.dialects.xdsl_compat.upstream import IndexCastOp
from nnopt.lowering.emit.approximations import APPROXIMATIONS
from nnopt.lowering.emit.builder import INDEX, Builder, element_of, itemsize_of, width_of
from nnopt.lowering.emit.indices import Indices, Slicing, compute_index, is_index_arithmetic
from nnopt.lowering.emit.layouts import Layout
from nnopt.lowering.emit.numbers import LANEWISE, Number
from nnopt.schedule.loops import CACHE_LINE, WIDEST_SPAN

LANE = "%lane"
_KINDS = {"arith.addf": "add", "arith.addi": "add", "arith.mulf": "mul", "arith.muli": "mul", "arith.andi": "and"}


class Box(NamedTuple):
    """A subview, as positions in the memref that it was taken from."""

    memref: SSAValue
    layout: Layout
    """Of the whole memref."""
    window: Slicing

    @staticmethod
    def whole(memref: SSAValue, layout: Layout) -> Box:
        return Box(memref, layout, Slicing((0,) * len(layout.shape), layout.shape, (1,) * len(layout.shape)))

    @property
    def shape(self) -> Shape:
        return self.window.sizes

    def locate(self, index: Sequence[Dim]) -> Shape:
        """Where one of its elements lies in the whole memref."""
        return tuple(start + i * step for start, i, step in zip(self.window.starts, index, self.window.steps))

    def sliced(self, window: Slicing) -> Box:
        steps = tuple(a * b for a, b in zip(self.window.steps, window.steps))
        return self._replace(window=Slicing(self.locate(window.starts), window.sizes, steps))


class Reference(NamedTuple):
    """How a nest reads or writes one operand."""

    box: Box
    position: Shape
    """In the whole memref, as expressions of the nest's loops."""


@dataclass(frozen=True)
class Nest:
    loops: Sequence[str]
    extents: Shape
    reductions: int
    inputs: Sequence[Reference]
    outputs: Sequence[Reference]
    body: Block


class Point(NamedTuple):
    """A value for each loop. Those that run along the vector hold the symbol `LANE`."""

    at: Mapping[str, Dim]
    width: int


def lane_symbol(width: int) -> Dim:
    return dims.symbol(LANE, 0, width - 1) if width > 1 else 0


def reduce_lanes(builder: Builder, combiner: str, vector: SSAValue) -> SSAValue:
    """`combiner` names the arith op that joins two lanes."""
    if width_of(vector) == 1:
        return vector
    kind = CombiningKindAttr(CombiningKindFlag(_KINDS.get(combiner, combiner.removeprefix("arith."))))
    return builder.op("vector.reduction", [vector], [element_of(vector)], {"kind": kind}).results[0]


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
        self._lanes: dict[str, SSAValue] = {}
        """For each symbol that stands for an index from data, its integer in each lane."""
        self._loops_of = [sorted(dims.symbols_of(*operand.position) & set(nest.loops)) for operand in self._operands]
        self._positions: dict[tuple[object, ...], Shape] = {}

    @cached_property
    def may_stray(self) -> bool:
        """Whether the body has a check or a load that could be moved out of a loop, and fail if that has no steps."""
        axes = (axis for box, position in self.nest.inputs for axis in zip(position, box.layout.shape))
        reads_nothing = any(isinstance(at, int) and not dims.is_at_least(size, at + 1) for at, size in axes)
        return reads_nothing or any(isinstance(op, cf.AssertOp | memref.LoadOp) for op in self.nest.body.ops)

    def evaluate(
        self, point: Point, given: Mapping[SSAValue, SSAValue], until: Sequence[SSAValue] | None = None
    ) -> list[SSAValue]:
        """The yielded values, or those of `until`. `given` holds the arguments that do not come from memory."""
        body = self.nest.body
        values = dict(given)
        positions: dict[SSAValue, Dim] = {}

        def position(old: SSAValue) -> Dim:
            return positions[old] if old in positions else self.indices[old]

        def value(old: SSAValue) -> SSAValue:
            if old not in values:
                values[old] = self._input(body.args.index(old), point) if old.owner is body else self.outside(old)
            return values[old]

        assert body.last_op is not None
        for op in body.ops:
            if op is body.last_op or (until is not None and all(old in values for old in until)):
                break
            if is_index_arithmetic(op):
                positions[op.results[0]] = compute_index(op, list(map(position, op.operands)))
            elif op.name in LANEWISE:
                values[op.results[0]] = self._lanewise(op, list(map(value, op.operands)))
            elif isinstance(op, IndexOp):
                positions[op.result] = point.at[self.nest.loops[op.dim.value.data]]
            elif isinstance(op, IndexCastOp) and isinstance(op.source.type, IndexType):
                values[op.results[0]] = self._integers(position(op.source), point.width, op)
            elif isinstance(op, IndexCastOp):
                positions[op.results[0]] = self._from_data(value(op.source))
            elif isinstance(op, memref.LoadOp):
                box = self.box_of(op.memref)
                values[op.res] = self.load(box, box.locate(list(map(position, op.indices))), point.width)
            elif isinstance(op, cf.AssertOp):
                self._check(value(op.arg), op)
            else:
                assert isinstance(op, arith.ConstantOp)
                values[op.result] = self.outside(op.result)
        return [value(old) for old in until or body.last_op.operands]

    def _lanewise(self, op: Operation, operands: Sequence[SSAValue]) -> SSAValue:
        if op.name in APPROXIMATIONS and op.results[0].type == f32:
            return APPROXIMATIONS[op.name](*(Number(self.builder, operand) for operand in operands)).value
        properties = {key: item for key, item in op.properties.items() if key in ("predicate", "table")}
        return self.builder.lanewise(op.name, operands, op.results[0].type, properties)

    def _input(self, number: int, point: Point) -> SSAValue:
        return self.load(self._operands[number].box, self._position(number, point), point.width)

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
            self.builder.op("cf.assert", [holds], [], op.properties, depth=depth)
            return holds

        self.builder.shared(
            ("check", condition),
            self.builder.home_of([condition]) if width_of(condition) == 1 else self.builder.depth,
            check,
        )

    def _from_data(self, integers: SSAValue) -> Dim:
        if width_of(integers) == 1:
            return self.builder.name(self.builder.pure("arith.index_cast", [integers], INDEX), from_data=True)
        name = f"%lanes{len(self._lanes)}"
        self._lanes[name] = integers
        return dims.symbol(name)

    def _in_lane(self, index: Sequence[Dim], lane: int) -> Shape:
        at: dict[str, Dim] = {LANE: lane}
        for name in dims.symbols_of(*index) & self._lanes.keys():
            at[name] = self._from_data(self.builder.lane(self._lanes[name], lane))
        return tuple(dims.substitute(position, at) for position in index)

    def _varies(self, *index: Dim) -> bool:
        symbols = dims.symbols_of(*index)
        return LANE in symbols or not symbols.isdisjoint(self._lanes)

    def _integers(self, position: Dim, width: int, cast: Operation) -> SSAValue:
        builder, type = self.builder, cast.results[0].type

        def scalar(dim: Dim) -> SSAValue:
            if isinstance(dim, int):
                return builder.constant(dim, type)
            return builder.pure("arith.index_cast", [builder.index(dim)], type)

        if not self._varies(position):
            return scalar(position)
        if (name := dims.symbol_name(position)) in self._lanes:
            return self._lanes[name]
        lanes = [self._in_lane([position], lane)[0] for lane in range(width)]
        steps = builder.assemble([scalar(lane - lanes[0]) for lane in lanes])
        return builder.lanewise("arith.addi", [scalar(lanes[0]), steps], type)

    def _offsets(self, box: Box, index: Shape, width: int) -> list[int] | None:
        """How far each lane's element is from the first lane's, if that is constant."""
        if not dims.symbols_of(*index).isdisjoint(self._lanes):
            return None
        terms = dims.terms_of(box.layout.address(index)).items()
        moving = dims.from_terms({m: factor for m, factor in terms if any(LANE in atom.symbols for atom in m)})
        if moving == lane_symbol(width):
            return list(range(width))
        addresses = [dims.substitute(moving, {LANE: lane}) for lane in range(width)]
        offsets = [address - addresses[0] for address in addresses]
        return list(dims.static(offsets)) if dims.is_static(offsets) else None

    def load(self, box: Box, index: Shape, width: int) -> SSAValue:
        builder = self.builder

        def run(start: Shape, length: int) -> SSAValue:
            depth = builder.home_of([box.memref], start)
            key = (self, box.memref, start, length)
            return builder.shared(key, depth, lambda: builder.load(box.memref, start, length, depth))

        if not self._varies(*index):
            return run(index, 1)

        def vector() -> SSAValue:
            offsets = self._offsets(box, index, width)
            if offsets is None or max(offsets) - min(offsets) >= WIDEST_SPAN * width:
                return builder.assemble([run(self._in_lane(index, lane), 1) for lane in range(width)])
            first = min(offsets)
            span = run(self._in_lane(index, offsets.index(first)), max(offsets) - first + 1)
            is_whole = offsets == list(range(width)) or width_of(span) == 1
            return span if is_whole else builder.shuffle(span, [offset - first for offset in offsets])

        return builder.shared((self, box.memref, index, width), builder.depth, vector)

    def load_transposed(self, points: Sequence[Point]) -> None:
        """Load ahead the inputs that are dense down these four rows and not along their vector, as 4x4 blocks."""
        builder, width = self.builder, points[0].width
        if width < 4 or width & (width - 1):
            return

        def interleave(a: SSAValue, b: SSAValue, first: int, size: int) -> SSAValue:
            """Within each block of four lanes, which is what one instruction can do."""
            pattern = [first, first + width, first + 1, first + 1 + width]
            pattern = pattern if size == 1 else [pattern[0], pattern[2], pattern[1], pattern[3]]
            return builder.shuffle(a, [block + lane for block in range(0, width, 4) for lane in pattern], b)

        def join(parts: Sequence[SSAValue]) -> SSAValue:
            if len(parts) == 1:
                return parts[0]
            return builder.shuffle(
                join(parts[: len(parts) // 2]), range(4 * len(parts)), join(parts[len(parts) // 2 :])
            )

        for number, (box, _) in enumerate(self.nest.inputs):
            indices = [self._position(number, point) for point in points]
            steps = [box.layout.address(index) - box.layout.address(indices[0]) for index in indices]
            if steps != [0, 1, 2, 3] or not self._varies(*indices[0]):
                continue
            columns = [builder.load(box.memref, self._in_lane(indices[0], lane), 4) for lane in range(width)]
            a, b, c, d = (join(columns[lane::4]) for lane in range(4))
            pairs = [(interleave(a, b, first, 1), interleave(c, d, first, 1)) for first in (0, 2)]
            rows = [interleave(upper, lower, first, 2) for upper, lower in pairs for first in (0, 2)]
            for index, row in zip(indices, rows):
                builder.shared((self, box.memref, index, width), builder.depth, lambda row=row: row)  # type: ignore[misc]

    def prefetch(self, points: Sequence[Point], rows: Sequence[int]) -> None:
        """The cache lines of one row of a tile, in the operands after the first that differ from row to row."""
        names = {self.nest.loops[loop] for loop in rows}
        for box, position in [*self.nest.inputs[1:], *self.nest.outputs]:
            if names.isdisjoint(dims.symbols_of(*position)):
                continue
            for point in points[:: max(CACHE_LINE // (points[0].width * itemsize_of(box.memref)), 1)]:
                index = tuple(dims.substitute(each, point.at) for each in position)
                self.builder.prefetch(box.memref, self._in_lane(index, 0))

    def store_results(self, point: Point, given: Mapping[SSAValue, SSAValue]) -> None:
        for number, value in enumerate(self.evaluate(point, given)):
            self._store(number, point, value)

    def _store(self, number: int, point: Point, value: SSAValue) -> None:
        box, position = self.nest.outputs[number]
        index = tuple(dims.substitute(each, point.at) for each in position)
        if point.width == 1 or self._offsets(box, index, point.width) == list(range(point.width)):
            self.builder.store(self.builder.widen(value, point.width), box.memref, self._in_lane(index, 0))
            return
        for lane in range(point.width):
            self.builder.store(self.builder.lane(value, lane), box.memref, self._in_lane(index, lane))
