"""The places where a model keeps its queries from some keys, and what their masks say.

No spelling of a mask is recognised. Whatever computes it, the compiled code looks at its numbers.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from nnopt.core.dtypes import BOOL
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.transforms.padding.places import Digits, Indices, Place, aligned, shape_of

HIDDEN = -9000
"""A mask that adds this or less hides a key. The mildest that models use is -10,000."""
SEEN = -4000
"""A query needs a key whose mask is above this, for the hidden ones to get no weight at all."""


class Text(NamedTuple):
    """A batch of texts, by the numbers of its two indices. A single text has no index for its rows."""

    row: int | None
    position: int


@dataclass(frozen=True)
class Masking:
    """An attention op, or a softmax of masked scores in attention that is spelled out."""

    op: nn.Op
    text: Text
    scores: Shape
    row: Place | None
    key: Place
    query: Place | None
    """These three lie in the scores. The last is there only if the queries are of the same text as the keys."""
    mask: SSAValue
    """It broadcasts to the scores, and is added to them or selects from them."""
    shows: bool = True
    """What a boolean mask holds for a key that is seen."""
    masked: tuple[nn.Op, int] | None = None
    """The op before a softmax that applies the mask, and which of its operands the scores are."""

    @property
    def shape(self) -> tuple[Dim, Dim]:
        return self.row.size if self.row else 1, self.key.size

    def visible(self) -> Expr:
        """`[rows, n]`: the keys that some query sees."""
        return self._anywhere(self._above(HIDDEN), self.key)

    def blind(self, along: Place | None) -> Expr:
        """`[rows or 1, n or 1]`: the queries that see no key, and so weigh the hidden ones too."""
        sees = self._above(SEEN)
        return self._anywhere(nn.bit_not(nn.reduce_max(sees, [self.key.axis - len(self.scores) + sees.rank])), along)

    def _above(self, bound: int) -> Expr:
        mask = nn.Value(self.mask)
        if mask.dtype == BOOL:
            return mask if self.shows else nn.bit_not(mask)
        return nn.bit_not(nn.less_equal(mask, bound))  # a NaN hides nothing

    def _anywhere(self, x: Expr, position: Place | None) -> Expr:
        return anywhere(x, aligned(self.row, self.scores, x.shape), aligned(position, self.scores, x.shape))


def anywhere(x: Expr, row: Place | None, position: Place | None) -> Expr:
    """For each row and position, whether a boolean tensor is true at any of its other indices."""
    digits = Digits(x.shape, [row, position])
    kept = [digits.axes[place] for place in (row, position) if place]
    others = [axis for axis in range(len(digits.shape)) if axis not in kept]
    x = nn.reshaped(x, digits.shape)
    if mixed := [axis for axis in others if x.shape[axis] != 1]:
        x = nn.reduce_max(x, mixed)
    x = nn.transposed(x, [*kept, *others]) if kept != sorted(kept) else x
    return nn.reshaped(x, [place.size if place else 1 for place in (row, position)])


def any_of(marks: Iterable[Expr]) -> Expr:
    return reduce(nn.bit_or, marks)


def visible_in(maskings: Iterable[Masking]) -> Expr:
    """The keys that any of these masks shows. Most layers share theirs."""
    return any_of(each.visible() for each in {(each.mask, each.shows): each for each in maskings}.values())


def maskings_by_text(block: Block, indices: Indices) -> dict[Text, list[Masking]]:
    found: dict[Text, list[Masking]] = {}
    for op in nn.ops_of(block):
        for masking in _maskings_of(op, indices):
            found.setdefault(masking.text, []).append(masking)
    return found


def _maskings_of(op: nn.Op, indices: Indices) -> Iterator[Masking]:
    if isinstance(op.operator, nn.Attention):
        _, keys, _, mask = op.inputs
        *leading, _ = shape_of(op.results[0])
        scores, last = (*leading, shape_of(keys)[-2]), len(leading)
        own = [(place, number) for place, number in indices.of(op.results[0]) if place.axis < last]
        own += [(place._replace(axis=last), number) for place, number in indices.of(keys) if place.axis == last - 1]
        yield from _masking(op, indices, scores, own, last, mask)
    elif isinstance(op.operator, nn.Softmax) and len(op.operator.over) == 1:
        (masked,), (axis,) = op.inputs, op.operator.over
        before, scores = masked.owner, shape_of(masked)
        if not isinstance(before, nn.Op) or nn.Value(masked).is_shared:
            return
        for mask, operand, shows in _ways_to_mask(before):
            unmasked = before.inputs[operand]
            if unmasked in indices.late and shape_of(unmasked) == scores:
                yield from _masking(op, indices, scores, list(indices.of(masked)), axis, mask, shows, (before, operand))


def _ways_to_mask(op: nn.Op) -> Iterator[tuple[SSAValue, int, bool]]:
    """What may be a mask in this op, the operand that then holds the scores, and what the mask holds to show a key."""
    if op.operator == nn.add:
        yield from ((op.inputs[1 - operand], operand, True) for operand in (0, 1))
    elif isinstance(op.operator, nn.Select):
        for operand in 1, 2:
            other = nn.constant_of(op.inputs[3 - operand])
            if other is not None and bool((other <= HIDDEN).all()):
                yield op.inputs[0], operand, operand == 1


def _masking(
    op: nn.Op,
    indices: Indices,
    scores: Shape,
    numbers: list[tuple[Place, int]],
    axis: int,
    mask: SSAValue,
    shows: bool = True,
    masked: tuple[nn.Op, int] | None = None,
) -> Iterator[Masking]:
    """The masking, if the mask comes from the inputs and varies along the keys, which are on this axis."""
    key = Place(axis, scores[axis])
    position = dict(numbers).get(key)
    if position is None or not indices.is_early(mask) or aligned(key, scores, shape_of(mask)) is None:
        return
    queries = [place for place, number in numbers if number == position and place != key]
    # The rows are the slowest index of the first axis, if the mask differs between them and they are not the heads.
    firsts = [(place, number) for place, number in numbers if place.axis == 0 and number != position]
    rows = [(place, number) for place, number in firsts if place.size * place.stride == scores[0]]
    rows = [(place, number) for place, number in rows if indices.is_of_an_input(number)]
    row, number = rows[0] if rows and aligned(rows[0][0], scores, shape_of(mask)) else (None, None)
    query = queries[0] if len(queries) == 1 else None
    yield Masking(op, Text(number, position), scores, row, key, query, mask, shows, masked)
