"""Where the rows of a batch and the positions of a text lie in each tensor, followed from op to op."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn


class Place(NamedTuple):
    """One index of a tensor. It is a whole axis, or a digit of one that a reshape has merged, as in `[rows * n, d]`."""

    axis: int
    size: Dim
    stride: Dim = 1
    """How far along the axis one step of this index goes."""

    def moved(self, old: Shape, new: Shape, axis: int) -> "Place | None":
        """The same index on an equally long axis of another tensor, which may spell that length differently."""
        if self.size == old[self.axis]:
            return Place(axis, new[axis]) if new[axis] != 1 else None
        return self._replace(axis=axis) if new[axis] == old[self.axis] else None

    def reshaped(self, old: Shape, new: Shape) -> "Place | None":
        """The same index after a reshape, unless that cuts it in two."""
        stride = self.stride * dims.product(old[self.axis + 1 :])
        for axis, size in enumerate(new if 0 not in new else ()):
            within = dims.exact_quotient(stride, dims.product(new[axis + 1 :]))
            if within is not None and dims.exact_quotient(size, within * self.size) is not None:
                return Place(axis, self.size, within)
        return None


def shape_of(value: SSAValue) -> Shape:
    return nn.type_of(value).shape


def is_product(op: nn.Op) -> bool:
    """Whether it is a product, a convolution or attention, which is where a model's time goes."""
    return op.operator.rereads and op.operator.takes_epilogue


def is_plain(op: nn.Op) -> bool:
    return not isinstance(op.operator, nn.Structured) and not op.operator.is_users


def _axes(op: nn.Op) -> nn.AxisMap:
    return op.operator.axes(nn.type_of(op.results[0]), *map(nn.type_of, op.inputs)) if is_plain(op) else {}


def in_operands(op: nn.Op, place: Place) -> list[Place | None] | None:
    """Where an index of the result lies in each operand, with None for an operand that does not vary along it.

    If the op mixes the elements along that index, there is no answer.
    """
    shape = shape_of(op.results[0])
    if isinstance(op.operator, nn.Reshape):
        return [own] if (own := place.reshaped(shape, shape_of(op.inputs[0]))) else None
    if (partners := _axes(op).get(place.axis)) is None:
        return None
    places = [None if axis is None else place.moved(shape, shape_of(x), axis) for x, axis in zip(op.inputs, partners)]
    return places if places.count(None) == partners.count(None) else None


def in_result(op: nn.Op, operand: int, place: Place) -> Place | None:
    """Where an index of an operand lies in the result, unless the op mixes the elements along it."""
    old, new = shape_of(op.inputs[operand]), shape_of(op.results[0])
    if isinstance(op.operator, nn.Reshape):
        return place.reshaped(old, new)
    axis = next((axis for axis, partners in _axes(op).items() if partners[operand] == place.axis), None)
    return None if axis is None else place.moved(old, new, axis)


def _outlasting(op: nn.Op, operand: int, place: Place) -> Place | None:
    """An op that mixes the positions of a text may still give a result for each, as a padded convolution does."""
    old, new = shape_of(op.inputs[operand]), shape_of(op.results[0])
    mixes = isinstance(op.operator, nn.Windowed | nn.Cumulative | nn.AlongAxes)
    return place if mixes and operand == 0 and old[place.axis] == new[place.axis] else None


def aligned(place: Place | None, old: Shape, new: Shape) -> Place | None:
    """The same index in a tensor that broadcasts against this one."""
    if place is None or (axis := place.axis + len(new) - len(old)) < 0:
        return None
    return place.moved(old, new, axis)


class Digits:
    """A shape whose axes are cut up so that some of its indices become whole axes."""

    def __init__(self, shape: Shape, places: Iterable[Place | None]) -> None:
        self._groups: list[list[Dim]] = [[] for _ in shape]
        """The new axes that each old one is cut into."""
        self.axes: dict[Place, int] = {}
        wanted = [place for place in places if place]
        for axis, (size, group) in enumerate(zip(shape, self._groups)):
            own = [place for place in wanted if place.axis == axis]
            if len(own) == 2 and dims.exact_quotient(own[0].stride, own[1].stride * own[1].size) is None:
                own.reverse()
            for place in own:
                if (outer := size // (place.size * place.stride)) != 1:
                    group.append(outer)
                self.axes[place] = len(self.shape)
                group.append(place.size)
                size = place.stride
            if size != 1 or not own:
                group.append(size)

    @property
    def shape(self) -> Shape:
        return tuple(size for group in self._groups for size in group)

    def merged(self, shape: Sequence[Dim]) -> Shape:
        """Undoes the cuts for a shape that has other sizes."""
        sizes = iter(shape)
        return tuple(dims.product([next(sizes) for _ in group]) for group in self._groups)


class Indices:
    """Which indices run together, in all the values of a block that depend on its arguments.

    Each index has a number. Two get the same number where an op runs along both, as the sum of two tensors does. So
    the positions of a text have one number throughout a model, and those of an equally long text have another.
    """

    def __init__(self, block: Block) -> None:
        self._numbers: dict[SSAValue, dict[Place, int]] = {}
        self._equals: dict[int, int] = {}
        self._fresh, self._arguments = count(), block.args
        self.late: set[SSAValue] = set()
        """The values that depend on a product. The others, such as masks, are cheap, and can be had before any."""
        for argument in block.args:
            self._note(argument, {})
        for op in nn.ops_of(block):
            if any(x in self._numbers for x in op.inputs):
                for result in op.results:
                    self._note(result, self._inherited(op))
                if is_product(op) or op.regions or not self.late.isdisjoint(op.inputs):
                    self.late.update(op.results)

    def _inherited(self, op: nn.Op) -> dict[Place, int]:
        """A mask may serve two texts that are equally long. So it links no indices once it meets a product's result."""
        numbers: dict[Place, int] = {}
        operands = list(enumerate(op.inputs[:3] if isinstance(op.operator, nn.Attention) else op.inputs))
        late = [(operand, value) for operand, value in operands if value in self.late]
        for operand, value in dict.fromkeys([*late, *operands]):
            for place, number in self.of(value):
                if own := in_result(op, operand, place) or _outlasting(op, operand, place):
                    first = self._least(numbers.setdefault(own, number))
                    if value in self.late or not late:
                        self._equals[self._least(number)] = first
        return numbers

    def _note(self, value: SSAValue, numbers: dict[Place, int]) -> None:
        known = {place.axis for place in numbers}
        sizes = enumerate(shape_of(value))
        new = [Place(axis, size) for axis, size in sizes if axis not in known and size not in (0, 1)]
        self._numbers[value] = numbers | dict(zip(new, self._fresh))

    def _least(self, number: int) -> int:
        while self._equals.get(number, number) != number:
            number = self._equals[number]
        return number

    def depends_on_inputs(self, value: SSAValue) -> bool:
        return value in self._numbers

    def is_of_an_input(self, number: int) -> bool:
        return any(self.find(argument, number) for argument in self._arguments)

    def is_early(self, value: SSAValue) -> bool:
        """Whether it depends on the inputs, but on no product."""
        return value in self._numbers and value not in self.late

    def of(self, value: SSAValue) -> Iterator[tuple[Place, int]]:
        return ((place, self._least(number)) for place, number in self._numbers.get(value, {}).items())

    def find(self, value: SSAValue, number: int | None) -> list[Place]:
        return [place for place, own in self.of(value) if own == number]
