"""The lanes of a vector: which point of a nest each stands for, and how their elements are loaded and stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import i1
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Attribute, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.lowering.emit.builder import INDEX, Builder, element_of, vector_type, width_of
from nnopt.lowering.emit.indices import Slicing, terms_with
from nnopt.lowering.emit.layouts import Layout
from nnopt.schedule.loops import WIDEST_SPAN

(LANE,) = dims.local("lane").symbols
_KINDS = {"arith.addf": "add", "arith.addi": "add", "arith.mulf": "mul", "arith.muli": "mul", "arith.andi": "and"}


class Box(NamedTuple):
    """It describes a subview by positions in the memref that it was taken from."""

    memref: SSAValue
    layout: Layout
    """This is the layout of the whole memref."""
    window: Slicing

    @staticmethod
    def whole(memref: SSAValue, layout: Layout) -> Box:
        return Box(memref, layout, Slicing((0,) * len(layout.shape), layout.shape, (1,) * len(layout.shape)))

    @property
    def shape(self) -> Shape:
        return self.window.sizes

    def locate(self, index: Sequence[Dim]) -> Shape:
        """Gives where one of its elements lies in the whole memref."""
        return tuple(start + i * step for start, i, step in zip(self.window.starts, index, self.window.steps))

    def sliced(self, window: Slicing) -> Box:
        steps = tuple(a * b for a, b in zip(self.window.steps, window.steps))
        return self._replace(window=Slicing(self.locate(window.starts), window.sizes, steps))


class Point(NamedTuple):
    """A point gives each loop a value. Those that run along the vector hold the symbol `LANE`."""

    at: Mapping[str, Dim]
    width: int
    last: Dim | None = None
    """If the vector reaches past the end of its loops, this is the last lane that is inside.

    The lanes after it are copies of it. So they check, fetch and store nothing that it does not.
    """

    def with_loops(self, at: Mapping[str, Dim]) -> Point:
        return Point({**self.at, **at}, self.width, self.last)


def lane_symbol(width: int) -> Dim:
    return dims.local("lane", 0, width - 1) if width > 1 else 0


def reduce_lanes(builder: Builder, combiner: str, vector: SSAValue) -> SSAValue:
    """`combiner` names the arith op that joins two lanes."""
    if width_of(vector) == 1:
        return vector
    kind = CombiningKindAttr(CombiningKindFlag(_KINDS.get(combiner, combiner.removeprefix("arith."))))
    return builder.op("vector.reduction", [vector], [element_of(vector)], {"kind": kind}).results[0]


def lanes_inside(builder: Builder, point: Point) -> SSAValue:
    """Writes the mask of the lanes up to the point's last."""
    assert point.last is not None
    return builder.pure("vector.create_mask", [builder.index(point.last + 1)], vector_type(i1, point.width))


class Lanes:
    """Turns indices that vary along a vector into loads and stores: whole ones where memory is dense."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._from_data: dict[str, SSAValue] = {}
        """This maps each symbol that stands for an index from data to the vector of its integers."""

    def as_index(self, integers: SSAValue) -> Dim:
        if width_of(integers) == 1:
            return self.builder.name(self.builder.pure("arith.index_cast", [integers], INDEX), from_data=True)
        symbol = self.builder.name(self.builder.pure("nn.lanes.index", [integers], INDEX), from_data=True)
        self._from_data.update(dict.fromkeys(symbol.symbols, integers))
        return symbol

    def as_integers(self, position: Dim, point: Point, type: Attribute) -> SSAValue:
        builder = self.builder

        def scalar(dim: Dim) -> SSAValue:
            if isinstance(dim, int):
                return builder.constant(dim, type)
            return builder.pure("arith.index_cast", [builder.index(dim)], type)

        if not self._varies(position):
            return scalar(position)
        name = dims.symbol_name(position)
        if name in self._from_data:
            return self._from_data[name]
        first = 0 if dims.is_from_data(position) else self.in_lane([position], 0)[0]
        (step,) = self._in_each([position - first], point)
        depth, key = builder.home_of([step]), ("lanes", step, type, point.width)
        steps = builder.shared(key, depth, lambda: self._vector_op("nn.lanes.integers", [step], type, point, depth))
        return builder.lanewise("arith.addi", [scalar(first), steps], type)

    def _vector_op(self, name: str, operands: list[SSAValue], element: Attribute, point: Point, depth: int) -> SSAValue:
        return self.builder.op(name, operands, [vector_type(element, point.width)], depth=depth).results[0]

    def in_lane(self, index: Sequence[Dim], lane: int, last: Dim | None = None) -> Shape:
        """Gives the index as it is in one lane."""
        at: dict[str, Dim] = {LANE: lane if last is None else dims.minimum(lane, last)}
        for name in sorted(dims.symbols_of(*index) & self._from_data.keys()):
            at[name] = self.as_index(self.builder.lane(self._from_data[name], lane))
        return dims.substitute_all(index, at)

    def _in_each(self, index: Sequence[Dim], point: Point) -> list[SSAValue]:
        """Writes the index as values that differ from lane to lane."""
        self.builder.bind(LANE, self.builder.pure("nn.lanes.index", [], INDEX))
        if point.last is not None:
            index = dims.substitute_all(index, {LANE: dims.minimum(lane_symbol(point.width), point.last)})
        return [self.builder.index(position) for position in index]

    def _varies(self, *index: Dim) -> bool:
        symbols = dims.symbols_of(*index)
        return LANE in symbols or not symbols.isdisjoint(self._from_data)

    def _offsets(self, box: Box, index: Shape, width: int) -> list[int] | None:
        """Gives the distance of each lane's element from the first lane's, if that is constant."""
        if not dims.symbols_of(*index).isdisjoint(self._from_data):
            return None
        moving = terms_with(box.layout.address(index), [LANE])
        step = dims.exact_quotient(moving, lane_symbol(width))
        if step is not None and LANE not in dims.symbols_of(step):
            return [step * lane for lane in range(width)] if isinstance(step, int) else None
        addresses = [dims.substitute(moving, {LANE: lane}) for lane in range(width)]
        offsets = [address - addresses[0] for address in addresses]
        return list(dims.static(offsets)) if dims.is_static(offsets) else None

    def _adjacent(self, box: Box, start: Shape, length: int) -> SSAValue:
        builder, depth = self.builder, self.builder.home_of([box.memref], start)
        key = (self, box.memref, start, length)
        return builder.shared(key, depth, lambda: builder.load(box.memref, start, length, depth))

    def load(self, box: Box, index: Shape, point: Point) -> SSAValue:
        if not self._varies(*index):
            return self._adjacent(box, index, 1)
        key = (self, box.memref, index, point.width)
        return self.builder.shared(key, self.builder.depth, lambda: self._load_vector(box, index, point))

    def load_words(self, box: Box, terms: Sequence[Shape], point: Point, type: Attribute) -> SSAValue | None:
        """Loads a vector of the words whose terms are at these indices, or gives None unless that lies in one piece.

        LLVM joins the loads of a single word by itself.
        """
        count, first, width = len(terms), terms[0], point.width
        if point.last is not None or not self._varies(*first):
            return None
        steps = [box.layout.address(index) - box.layout.address(first) for index in terms]
        if steps != list(range(count)) or self._offsets(box, first, width) != list(range(0, count * width, count)):
            return None
        span = self._adjacent(box, self.in_lane(first, 0), count * width)
        return self.builder.pure("nn.lanes.word", [span], vector_type(type, width))

    def _load_vector(self, box: Box, index: Shape, point: Point) -> SSAValue:
        builder, width = self.builder, point.width
        offsets = self._offsets(box, index, width)
        is_dense = offsets == list(range(width))
        if is_dense and point.last is not None:
            copies = builder.widen(self._adjacent(box, self.in_lane(index, width - 1, point.last), 1), width)
            operands = [box.memref, *map(builder.index, self.in_lane(index, 0)), lanes_inside(builder, point), copies]
            return builder.op("vector.maskedload", operands, [copies.type]).results[0]
        if offsets is None or point.last is not None or max(offsets) - min(offsets) >= WIDEST_SPAN * width:
            operands = [box.memref, *self._in_each(index, point)]
            return self._vector_op("nn.lanes.load", operands, element_of(box.memref), point, builder.home_of(operands))
        first, length = min(offsets), max(offsets) - min(offsets) + 1
        start, places = self.in_lane(index, offsets.index(first)), [at - first for at in offsets]
        part = 1 << length.bit_length() - 1
        if is_dense or part == length or box.layout.strides[-1] != 1:
            span = self._adjacent(box, start, length)
            return span if is_dense or length == 1 else builder.shuffle(span, places)
        # LLVM would load an odd length in three or four pieces, where two that overlap will do.
        head, tail = (self._adjacent(box, (*start[:-1], start[-1] + shift), part) for shift in (0, length - part))
        return builder.shuffle(head, [at if at < part else at + 2 * part - length for at in places], tail)

    def load_transposed(self, box: Box, indices: Sequence[Shape], width: int) -> None:
        """Loads four rows ahead as 4x4 blocks, if the operand is dense down them and not along their vector."""
        builder = self.builder
        steps = [box.layout.address(index) - box.layout.address(indices[0]) for index in indices]
        if width < 4 or width & (width - 1) or steps != [0, 1, 2, 3] or not self._varies(*indices[0]):
            return

        def interleave(a: SSAValue, b: SSAValue, first: int, size: int) -> SSAValue:
            """Interleaves two vectors within each block of four lanes, which is what one instruction can do."""
            pattern = [first, first + width, first + 1, first + 1 + width]
            pattern = pattern if size == 1 else [pattern[0], pattern[2], pattern[1], pattern[3]]
            return builder.shuffle(a, [block + lane for block in range(0, width, 4) for lane in pattern], b)

        def join(parts: Sequence[SSAValue]) -> SSAValue:
            if len(parts) == 1:
                return parts[0]
            half = len(parts) // 2
            return builder.shuffle(join(parts[:half]), range(4 * len(parts)), join(parts[half:]))

        columns = [builder.load(box.memref, self.in_lane(indices[0], lane), 4) for lane in range(width)]
        a, b, c, d = (join(columns[lane::4]) for lane in range(4))
        pairs = [(interleave(a, b, first, 1), interleave(c, d, first, 1)) for first in (0, 2)]
        rows = [interleave(upper, lower, first, 2) for upper, lower in pairs for first in (0, 2)]
        for index, row in zip(indices, rows):
            builder.shared((self, box.memref, index, width), builder.depth, lambda row=row: row)  # type: ignore[misc]

    def store(self, value: SSAValue, box: Box, index: Shape, point: Point) -> None:
        builder, width = self.builder, point.width
        if width > 1 and self._offsets(box, index, width) != list(range(width)):
            builder.op("nn.lanes.store", [builder.widen(value, width), box.memref, *self._in_each(index, point)])
        elif point.last is None:
            builder.store(builder.widen(value, width), box.memref, self.in_lane(index, 0))
        else:
            start, mask = map(builder.index, self.in_lane(index, 0)), lanes_inside(builder, point)
            builder.op("vector.maskedstore", [box.memref, *start, mask, builder.widen(value, width)])
