"""Which values matter only at some positions of a text, and which positions those are.

This goes backwards from the outputs, which matter everywhere. A few ops read only some positions of an operand.
Attention reads those that its mask shows, a product with a mask those where that is not zero, and a slice or a gather
those that it takes. All such positions together are the *needed* ones. An op that works on each position alone passes
this on to its operands, and any other needs its operands whole. So leaving out the other positions changes no output.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from nnopt.core.dtypes import BOOL, F64, I32, Array
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.transforms.padding.masks import Masking, any_of, anywhere, visible_in
from nnopt.transforms.padding.places import Indices, Place, aligned, in_operands, in_result, is_plain, shape_of

_NOT_FINITE_AT_ZERO = ("div", "rem", "pow", "log", "log1p", "sqrt", "rsqrt", "acosh", "atanh", "asin", "acos")


class Demand(NamedTuple):
    """An element of a value matters only if each of these indices is at a needed position of the element's row."""

    row: Place | None
    positions: frozenset[Place]


class Demands:
    """The demands on the values of a block, for the one text that all the maskings share."""

    def __init__(self, ops: Sequence[nn.Op], indices: Indices, maskings: Sequence[Masking]) -> None:
        """Any user of a value that is not among `ops` needs it whole."""
        self._indices, self._text = indices, maskings[0].text
        self._maskings = {each.op: each for each in maskings}
        self._masked = {each.masked[0]: each for each in maskings if each.masked}
        self._known_at_hidden = _known_at_hidden(ops, maskings)
        self._marks: dict[Hashable, Callable[[], Expr]] = {}
        """Each gives some of the needed positions, as booleans that broadcast to `[rows, n]`."""
        self.of: dict[SSAValue, Demand] = {}
        """The values that do not matter everywhere."""
        self.reasons: dict[SSAValue, nn.Op] = {}
        """For other values, an op that mixes their positions."""

        asked: dict[tuple[object, int], Demand | None] = {}
        for op in reversed(ops):
            if not indices.depends_on_inputs(result := op.results[0]):
                continue
            demands = [asked.get((use.operation, use.index)) for use in result.uses]
            if len(op.results) == 1 and (common := _common(demands)):
                self.of[result] = common
            elif blamed := [use.operation for use, demand in zip(result.uses, demands) if demand is None]:
                self._blame(result, blamed)
            for operand, value in enumerate(op.inputs):
                if indices.depends_on_inputs(value) and is_plain(op):
                    asked[op, operand] = self._asked_by(op, operand)

    def needed(self) -> Expr:
        """`[rows, n]`: the positions that must be computed."""
        maskings = list(self._maskings.values())
        marks = any_of([visible_in(maskings), *(mark() for mark in self._marks.values())])
        needed = nn.stretched(marks, maskings[0].shape)
        # A query that sees no key takes the mean of all, so it needs its whole row.
        blind = []
        distinct = {(each.mask, each.shows, self._query_of(each)): each for each in maskings}
        for (_, _, query), masking in distinct.items():
            queries = nn.bit_and(masking.blind(query), needed) if query else masking.blind(None)
            blind.append(nn.reduce_max(queries, [1]))
        return any_of([needed, *blind])

    def _query_of(self, masking: Masking) -> Place | None:
        """The index of the queries, if only the needed ones matter."""
        demand = self.of.get(masking.op.results[0])
        return masking.query if demand and masking.query in demand.positions else None

    def layouts(self, op: nn.Op) -> list[tuple[Place | None, Place | None]] | None:
        """If an op can work on packed tokens: where the rows and the positions lie in each of its operands."""
        demand = self.of.get(op.results[0])
        if demand is None or len(demand.positions) != 1 or op in self._masked:
            return None
        rows = in_operands(op, demand.row) if demand.row else [None] * len(op.inputs)
        positions = in_operands(op, *demand.positions)
        if rows is None or positions is None:
            return None
        if masking := self._maskings.get(op):
            is_whole = isinstance(op.operator, nn.Attention) and self._query_of(masking) and demand.row == masking.row
            if not is_whole or (demand.row and None in rows[:3]) or nn.type_of(op.results[0]).dtype == F64:
                return None
            key = Place(masking.key.axis - 1, masking.key.size)
            return [(rows[0], positions[0]), (rows[1], key), (rows[2], key), (None, None)]
        if any(row and not position for row, position in zip(rows, positions)):
            return list(zip(rows, positions)) if isinstance(op.operator, nn.Elementwise) else None
        return None if isinstance(op.operator, nn.Attention) else list(zip(rows, positions))

    def _blame(self, value: SSAValue, users: Sequence[object]) -> None:
        """Notes, for the log, which op makes these users need the whole value."""
        for user in users:
            if isinstance(user, nn.Op):
                result = user.results[0]
                keeps_positions = result not in self.of and self._indices.find(result, self._text.position)
                reason = self.reasons.get(result) if keeps_positions else user
                if reason is not None:
                    self.reasons[value] = reason

    def _asked_by(self, op: nn.Op, operand: int) -> Demand | None:
        """What an op needs of one of its operands, or None if it needs all of it."""
        value, positions = op.inputs[operand], set[Place]()
        rows = self._indices.find(value, self._text.row)
        if len(rows) != (self._text.row is not None):
            return None
        row = rows[0] if rows else None
        demand = self.of.get(op.results[0])
        if demand and (row and in_result(op, operand, row)) == demand.row and not self._magnifies_zeros(op):
            sources = filter(None, (in_operands(op, place) for place in demand.positions))
            positions = set(filter(None, (places[operand] for places in sources)))
        masking = self._maskings.get(op) or self._masked.get(op)
        if masking and value is masking.mask:
            return None
        for place in self._indices.find(value, self._text.position):
            if place not in positions and self._reads_some(op, operand, row, place):
                positions.add(place)
        return Demand(row, frozenset(positions)) if positions else None

    def _magnifies_zeros(self, op: nn.Op) -> bool:
        """Padding that is unpacked is zero. A NaN that came of it would outlast a product with a weight of zero."""
        return may_not_be_finite(op) and self.layouts(op) is None

    def _reads_some(self, op: nn.Op, operand: int, row: Place | None, place: Place) -> bool:
        """Whether the op reads only needed positions along an index of an operand, once it has marked its own."""
        value = op.inputs[operand]
        if (masking := self._maskings.get(op)) and isinstance(op.operator, nn.Attention):
            return operand in (1, 2) and place == Place(masking.key.axis - 1, masking.key.size)
        if masking := self._masked.get(op):
            return masking.masked == (op, operand) and place == masking.key
        if value not in self._indices.late:
            return False
        if isinstance(op.operator, nn.Slice | nn.Gather):
            return operand == 0 and self._takes_some(op, op.operator, row, place)
        if isinstance(op.operator, nn.Select):
            return operand != 0 and self._weighs_some(op, operand, 0, row, place)
        is_weighted = op.operator == nn.mul or isinstance(op.operator, nn.Einsum)
        return is_weighted and self._weighs_some(op, operand, 1 - operand, row, place)

    def _weighs_some(self, op: nn.Op, operand: int, other: int, row: Place | None, place: Place) -> bool:
        """Answers `_reads_some` for an op whose `other` operand holds weights, or a condition, for this one."""
        weights, (own_row, position) = op.inputs[other], (_partner(op, operand, other, x) for x in (row, place))
        if (known := self._known_at_hidden.get(weights)) and not isinstance(op.operator, nn.Select):
            same_rows = self._indices.find(weights, self._text.row) == ([own_row] if own_row else [])
            return bool(known[1] == 0) and known[0] == position and same_rows
        if not self._indices.is_early(weights) or position is None:
            return False
        is_else = operand == 2

        def mark() -> Expr:
            is_read = nn.bit_not(nn.Value(weights)) if is_else else nn.cast(nn.Value(weights), BOOL)
            return anywhere(is_read, own_row, position)

        self._marks[weights, is_else, own_row, position] = mark
        return True

    def _takes_some(self, op: nn.Op, operator: nn.Slice | nn.Gather, row: Place | None, place: Place) -> bool:
        """Answers `_reads_some` for an op that takes a few positions. One that takes about all of them marks none."""
        size = shape_of(op.inputs[0])[operator.axis]
        if place.axis != operator.axis:
            return False
        if isinstance(operator, nn.Slice):
            if not dims.is_static([operator.size]) or operator.size == size:
                return False
            taken = nn.slice_axis(nn.iota(size), 0, operator.start, operator.size, operator.step)
        elif op.inputs[1] in self._indices.late or place.size in shape_of(op.inputs[1]):
            return False
        else:
            taken = nn.Value(op.inputs[1])

        def mark() -> Expr:
            zeros, ones = (nn.stretched(nn.constant(x, I32), shape) for x, shape in ((0, [size]), (1, taken.shape)))
            is_taken = nn.cast(nn.scatter(zeros, taken, ones, 0), BOOL)
            own_row = row._replace(axis=0) if row and row.axis == place.axis else None
            return anywhere(is_taken, own_row, place._replace(axis=0))

        self._marks[operator, *op.inputs[1:], row, place] = mark
        return True


def _partner(op: nn.Op, operand: int, other: int, place: Place | None) -> Place | None:
    """Where an index of one operand of an einsum or of an elementwise op lies in another, if that varies along it."""
    old, new = shape_of(op.inputs[operand]), shape_of(op.inputs[other])
    if place is None or not isinstance(op.operator, nn.Einsum):
        return aligned(place, old, new)
    own, letters = op.operator.terms[operand], op.operator.terms[other]
    letter = own[place.axis]
    return place.moved(old, new, letters.index(letter)) if own.count(letter) == letters.count(letter) == 1 else None


def may_not_be_finite(op: nn.Op) -> bool:
    """Whether zeros in place of real data may give an infinity or a NaN."""
    if op.operator == nn.div and nn.constant_of(op.inputs[1]) is not None:
        return False
    return op.operator.name in _NOT_FINITE_AT_ZERO or getattr(op.operator, "epsilon", 1) == 0


def _common(demands: Sequence[Demand | None]) -> Demand | None:
    """What satisfies all these users of a value."""
    partial = [demand for demand in demands if demand]
    if not partial or len(partial) < len(demands):
        return None
    positions = frozenset.intersection(*(demand.positions for demand in partial))
    return Demand(partial[0].row, positions) if positions else None


def _known_at_hidden(ops: Sequence[nn.Op], maskings: Sequence[Masking]) -> dict[SSAValue, tuple[Place, Array]]:
    """The values that hold one known number at all the hidden keys, each with the index of the keys.

    A masked softmax holds 0 there, and so does what a quantized model makes of it.
    """
    results = ((each.op.results[0], each.key) for each in maskings if each.masked)
    known: dict[SSAValue, tuple[Place, Array]]
    known = {value: (key, np.zeros((), nn.type_of(value).dtype)) for value, key in results}
    for op in ops:
        is_followed = isinstance(op.operator, nn.Elementwise | nn.Reshape | nn.Transpose)
        if not is_followed or known.keys().isdisjoint(op.inputs):
            continue
        places = {in_result(op, operand, known[x][0]) for operand, x in enumerate(op.inputs) if x in known}
        numbers = [known[x][1] if x in known else nn.constant_of(x) for x in op.inputs]
        scalars = [number.reshape(()) for number in numbers if number is not None and number.size == 1]
        if len(scalars) == len(numbers) and len(places) == 1 and (place := places.pop()):
            is_view = not isinstance(op.operator, nn.Elementwise)
            known[op.results[0]] = place, scalars[0] if is_view else nn.evaluate_operator(op.operator, scalars)
    return known
