"""The same ops on packed tokens. A packed value keeps its axes: it has one row, which holds all the needed tokens."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from nnopt.core.shapes.dims import Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.transforms.padding.demand import Demands
from nnopt.transforms.padding.places import Digits, Place, shape_of


class Layout:
    """Where the rows and the positions lie in a tensor, and how it is packed and unpacked."""

    def __init__(self, packing: nn.Packing, shape: Shape, row: Place | None, position: Place) -> None:
        self._packing, self._shape, self._digits = packing, shape, Digits(shape, [row, position])
        self._position = self._digits.axes[position]
        self._first = [self._digits.axes[place] for place in (row, position) if place]
        self._others = [axis for axis in range(len(self._digits.shape)) if axis not in self._first]
        self._rest = tuple(self._digits.shape[axis] for axis in self._others)
        """The shape of one token."""
        sizes = dict.fromkeys(self._first, 1) | {self._position: packing.tokens}
        self._packed_digits = tuple(sizes.get(axis, size) for axis, size in enumerate(self._digits.shape))
        self.packed_shape = self._digits.merged(self._packed_digits)

    def pack(self, x: Expr) -> Expr:
        order = [*self._first, *self._others]
        x = nn.transposed(nn.reshaped(x, self._digits.shape), order)
        if len(self._first) == 2:
            tokens = self._packing.pack(nn.reshaped(x, (*self._packing.mask.shape, *self._rest)))
        else:  # all rows are alike
            tokens = nn.gather(x, self._packing.positions, 0)
        tokens = nn.reshaped(tokens, [self._packed_digits[axis] for axis in order])
        return nn.reshaped(nn.transposed(tokens, nn.inverse(order)), self.packed_shape)

    def unpack(self, x: Expr) -> Expr:
        order = [*self._first, *self._others]
        x = nn.transposed(nn.reshaped(x, self._packed_digits), order)
        rows = self._packing.unpack(nn.reshaped(x, (self._packing.tokens, *self._rest)))
        rows = nn.reshaped(rows, [self._digits.shape[axis] for axis in order])
        return nn.reshaped(nn.transposed(rows, nn.inverse(order)), self._shape)


def rebuilt(
    ops: Sequence[nn.Op], chosen: Collection[nn.Op], demands: Demands, packing: nn.Packing
) -> dict[SSAValue, Expr]:
    """New expressions for the results of the chosen ops, which work on packed tokens, and of all that follow them."""
    whole: dict[SSAValue, Expr] = {}
    packed: dict[tuple[SSAValue, Place | None, Place], Expr] = {}

    def as_whole(value: SSAValue) -> Expr:
        return whole[value] if value in whole else nn.Value(value)

    def as_packed(value: SSAValue, row: Place | None, position: Place) -> Expr:
        if (value, row, position) not in packed:
            packed[value, row, position] = Layout(packing, shape_of(value), row, position).pack(as_whole(value))
        return packed[value, row, position]

    for op in ops:
        if op not in chosen:
            if any(value in whole for value in op.inputs):
                copy = nn.copy_of(op, list(map(as_whole, op.inputs)))
                whole.update(zip(op.results, [copy] if len(op.results) == 1 else copy.results))
            continue
        result = op.results[0]
        row, (position,) = demands.of[result]
        layout, operands = Layout(packing, shape_of(result), row, position), []
        for value, (own_row, own_position) in zip(op.inputs, demands.layouts(op) or ()):
            if own_position:
                operands.append(as_packed(value, own_row, own_position))
            elif own_row:  # each token gets its row's
                operands.append(layout.pack(nn.stretched(as_whole(value), shape_of(result))))
            else:
                operands.append(as_whole(value))
        new = _on_tokens(op.operator, operands, layout.packed_shape, packing, row)
        new.source_nodes = nn.source_nodes_of(op)
        packed[result, row, position], whole[result] = new, layout.unpack(new)
    return whole


def _on_tokens(
    operator: nn.Operator, operands: list[Expr], shape: Shape, packing: nn.Packing, row: Place | None
) -> nn.Apply:
    if isinstance(operator, nn.Reshape | nn.Broadcast):
        return nn.Apply(replace(operator, shape=shape), operands)
    if not isinstance(operator, nn.Attention):
        return nn.Apply(operator, operands)
    q, k, v, mask = operands
    first, *others = (1,) * (q.rank - mask.rank) + mask.shape
    mask = nn.reshaped(mask, (packing.mask.shape[0], row.stride, *others) if row else (1, first, *others))
    within_rows = nn.RowAttention(operator.scale, operator.zero_nan, operator.hides)
    return nn.Apply(within_rows, [q, k, v, mask, packing.counts, packing.positions])
