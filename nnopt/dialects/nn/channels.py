"""A scan as one graph of expressions, and the axes along which it falls into independent scans: its *channels*.

Four operators that are no part of the dialect stand for the loop. So the whole of a scan can be described, compared and
cached like the computation of any other kernel.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nnopt.core.dtypes import I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import AxisMap
from nnopt.dialects.nn.control import Scan
from nnopt.dialects.nn.elementwise import add, mul, neg, sub
from nnopt.dialects.nn.emission import post_order
from nnopt.dialects.nn.indexing import Gather
from nnopt.dialects.nn.movement import Broadcast
from nnopt.dialects.nn.operator import Apply, DimValue, Expr, Operator
from nnopt.dialects.nn.views import VIEWS
from nnopt.schedule.loops import typical


@dataclass(frozen=True)
class OfScan(Operator, in_dialect=False):
    """This is a part of a scan of `length` steps. Each but the step's number holds the elements of its last operand."""

    arity = None
    is_users = False
    length: Dim

    def infer(self, *operands: Type) -> Type:
        return operands[0]

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return {axis: (axis,) * len(operands) for axis in range(result.rank)}


@dataclass(frozen=True)
class StepNumber(OfScan, in_dialect=False):
    name = "step_number"

    def infer(self, *operands: Type) -> Type:
        return Type((), I64)


@dataclass(frozen=True)
class Carried(OfScan, in_dialect=False):
    """This is a carried value at the start of a step. Its operand is what it starts as."""

    name = "carried"


@dataclass(frozen=True)
class Last(OfScan, in_dialect=False):
    """This is a carried value after all the steps. Its operands are the `Carried` and what each step makes of it."""

    name = "last"


@dataclass(frozen=True)
class Stacked(OfScan, in_dialect=False):
    """This holds its operand's value in each step, along a new first axis."""

    name = "stacked"

    def infer(self, *operands: Type) -> Type:
        return Type((self.length, *operands[0].shape), operands[0].dtype)

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return {axis + 1: (axis,) for axis in range(operands[0].rank)}


def as_expressions(scan: Scan, operands: Sequence[Expr], body: Callable[[list[Expr]], list[Expr]]) -> list[Expr]:
    """Gives the results of a scan. `body` gives what its region yields, from the region's arguments."""
    length, count = scan.length, scan.carried
    state = [Carried(length)(initial) for initial in operands[:count]]
    yielded = body([StepNumber(length)(), *state, *operands[count:]])
    last = [Last(length)(now, following) for now, following in zip(state, yielded)]
    return [*last, *(Stacked(length)(row) for row in yielded[count:])]


def row_position(gather: Expr, step: Dim) -> Dim | None:
    """Gives the position that a gather reads in a step, if it moves evenly with the steps and is always in range."""
    if not isinstance(gather.operator, Gather) or gather.operands[1].type != Type((), I64):
        return None
    data, index = gather.operands
    parts = post_order([index])
    numbers = [part.operator for part in parts if isinstance(part.operator, StepNumber)]
    if not numbers:
        return None

    def at(number: Dim) -> Dim | None:
        values: dict[Expr, Dim] = {}
        for part in parts:
            xs = [values[operand] for operand in part.operands]
            if isinstance(part.operator, StepNumber):
                values[part] = number
            elif isinstance(part.operator, DimValue) and part.dtype == I64:
                values[part] = part.operator.value
            elif part.array is not None and part.type == index.type:
                values[part] = int(part.array)
            elif part.operator in (add, sub):
                values[part] = xs[0] + xs[1] if part.operator is add else xs[0] - xs[1]
            elif part.operator is neg:
                values[part] = -xs[0]
            elif part.operator is mul and any(x.array is not None for x in part.operands):
                values[part] = xs[0] * xs[1]
            else:
                return None
        return values[index]

    first, second, last = at(0), at(1), at(numbers[0].length - 1)
    if first is None or second is None or last is None:
        return None
    low, high = (first, last) if dims.is_at_least(second, first) else (last, first)
    is_in_range = dims.is_at_least(low, 0) and dims.is_at_least(data.shape[gather.operator.axis] - 1, high)
    return at(step) if is_in_range else None


_Axis = tuple[Expr, int]


class Channels:
    """This finds the axes along which no op of a scan mixes positions, so that it can run for a few at a time.

    The scan's operands are whole in memory, so they and the views and rows of them can be read anywhere: they are
    *given*. Every other value is computed for the positions at hand, and ties its axes to those of its operands.
    """

    def __init__(self, results: Sequence[Expr]) -> None:
        self.order = post_order(results)
        self.given: set[Expr] = set()
        self.varying: set[Expr] = set()
        """These values differ from step to step, or check an index, which must not happen unless a step is taken."""
        self.users: dict[Expr, list[Expr]] = defaultdict(list)
        for x in self.order:
            if self._is_given(x):
                self.given.add(x)
            if isinstance(x.operator, OfScan | Gather) or not self.varying.isdisjoint(x.operands):
                self.varying.add(x)
            for operand in x.operands:
                self.users[operand].append(x)
        self.computed = [x for x in self.order if isinstance(x, Apply) and x not in self.given]

        classes, mixed = self._classes_of_axes()
        largest = max(self.computed, key=lambda x: typical(dims.product(step_shape(x))))
        axes = [axis for axis in _long_axes(largest) if classes[largest, axis] not in mixed]
        numbers = {classes[largest, axis]: number for number, axis in enumerate(axes)}
        self.sizes: list[Dim] = [largest.shape[axis] for axis in axes]
        """These are the sizes of the channel axes, in the order in which the largest value has them."""
        self.of: dict[Expr, dict[int, int]] = {
            x: {axis: numbers[classes[x, axis]] for axis in _long_axes(x) if classes[x, axis] in numbers}
            for x in self.computed
        }
        """This maps each channel axis of a value to its place in `sizes`.

        A given value is listed only if all of its users read it alike.
        """
        for x in self.order:
            if x in self.given and self.given.isdisjoint(self.users[x]):
                first, *others = self._as_read(x)
                if all(other == first for other in others):
                    self.of[x] = first

    def elements_per_channel(self) -> Dim:
        """Counts the elements at one position of the channels, in the largest value that a step goes through."""
        summed = [operand for x in self.computed if x.operator.has_loops for operand in x.operands]
        counts: list[Dim] = []
        for x in [*self.computed, *summed]:
            counts.append(dims.product(n for axis, n in enumerate(step_shape(x)) if axis not in self.of.get(x, {})))
        return dims.maximum(1, *counts)

    def itemsize(self) -> int:
        """Gives the bytes of an element of the widest carried or stacked value, which is at least that of a float32."""
        ends = [x for x in self.computed if isinstance(x.operator, Last | Stacked) and dims.product(step_shape(x)) != 1]
        return max([4, *(x.dtype.itemsize for x in ends)])

    def ends_every_row(self) -> bool:
        """Whether the last channel axis is also the last of each row that a step reads or stacks, if it has it."""
        read = [x for x in self.of if x in self.given and x in self.varying and not isinstance(x.operator, Broadcast)]
        for x in [*read, *(x for x in self.computed if isinstance(x.operator, Stacked))]:
            for axis, channel in self.of[x].items():
                if channel == len(self.sizes) - 1 and axis != _long_axes(x)[-1]:
                    return False
        return True

    def _is_given(self, x: Expr) -> bool:
        if not x.operands:
            return not isinstance(x.operator, StepNumber)
        return x.operands[0] in self.given and (isinstance(x.operator, VIEWS) or row_position(x, 0) is not None)

    def _classes_of_axes(self) -> tuple[dict[_Axis, _Axis], set[_Axis]]:
        """Gives each axis the one that stands for all that run with it, and says which of those are mixed."""
        leaders: dict[_Axis, _Axis] = {(x, axis): (x, axis) for x in self.computed for axis in _long_axes(x)}

        def leader(axis: _Axis) -> _Axis:
            while leaders[axis] != axis:
                leaders[axis] = leaders[leaders[axis]]
                axis = leaders[axis]
            return axis

        mixed: list[_Axis] = []
        for x in self.computed:
            kept_apart = x.operator.axes(x.type, *(operand.type for operand in x.operands))
            mixed += [(x, axis) for axis in _long_axes(x) if axis not in kept_apart]
            for position, operand in enumerate(x.operands):
                if operand not in self.given:
                    partners = dict(_partners(x, position))
                    for own in _long_axes(operand):
                        if own in partners:
                            leaders[leader((operand, own))] = leader((x, partners[own]))
                        else:
                            mixed.append((operand, own))
        classes = {axis: leader(axis) for axis in leaders}
        for x in self.computed:  # a value that has one class twice, as an outer product may, joins all its positions
            own_classes = [classes[x, axis] for axis in _long_axes(x)]
            mixed += [each for each in own_classes if own_classes.count(each) > 1]
        return classes, {classes[axis] for axis in mixed}

    def _as_read(self, x: Expr) -> Iterator[dict[int, int]]:
        """Yields the channel axes that each use of a given value sees in it."""
        for user in self.users[x]:
            for position, operand in enumerate(user.operands):
                if operand is x:
                    yield {own: self.of[user][axis] for own, axis in _partners(user, position) if axis in self.of[user]}


def step_shape(x: Expr) -> tuple[Dim, ...]:
    """Gives the shape of the part of a value that one step computes."""
    return (1, *x.shape[1:]) if isinstance(x.operator, Stacked) else x.shape


def _long_axes(x: Expr) -> list[int]:
    return [axis for axis, size in enumerate(step_shape(x)) if size != 1]


def _partners(x: Expr, position: int) -> Iterator[tuple[int, int]]:
    """Yields each axis of an operand that runs with an axis of the op's result, together with that axis."""
    assert x.operator is not None
    for axis, partners in x.operator.axes(x.type, *(operand.type for operand in x.operands)).items():
        own = partners[position]
        if own is not None and x.shape[axis] != 1 and x.operands[position].shape[own] != 1:
            yield own, axis
