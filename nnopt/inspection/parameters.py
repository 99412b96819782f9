"""How many parameters a model has, whatever form its weights are stored in.

A graph does not say which of its constants were trained, so this goes by what each is used for. A quantized weight
counts once for each of its codes, however many of them share a byte. What only serves to decode or to index does not
count, and neither do scalars.
"""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import I64, U8, Array
from nnopt.core.shapes import dims
from nnopt.dialects import nn


def count_parameters(module: ModuleOp) -> int | None:
    """None for a module that is already lowered, whose weights are packed and padded."""
    if nn.is_lowered(module):
        return None
    ops = [op for op in module.walk() if isinstance(op, nn.Op)]
    auxiliary = {id(array) for op in ops for value in _scales_and_zeros(op) for array in _constants_behind(value)}
    weights: dict[int, tuple[Array, int]] = {}
    for op in ops:
        for array, count in _weights_read_by(op):
            if id(array) not in auxiliary and count > weights.get(id(array), (array, 0))[1]:
                weights[id(array)] = array, count
    return _total(list(weights.values()))


def _producer(value: SSAValue) -> nn.Op | None:
    """The op that computes a value. A region's last arguments stand for the last operands of the op that holds it."""
    while isinstance(value, BlockArgument):
        holder, from_end = value.block.parent_op(), len(value.block.args) - value.index
        if not isinstance(holder, nn.Op) or from_end > len(holder.operands):
            return None
        value = holder.operands[-from_end]
    return value.owner if isinstance(value.owner, nn.Op) else None


def _size(value: SSAValue) -> dims.Dim:
    return nn.type_of(value).size


def _reads_a_code_book(op: nn.Op) -> bool:
    if not isinstance(op.operator, nn.Gather):
        return False
    table, indices = map(nn.type_of, op.operands)
    return table.rank == 1 and indices.dtype == U8


def _unpacks(op: nn.Op) -> bool:
    """Whether it hands on the elements of its first operand, or the fields in them, without any arithmetic."""
    return isinstance(op.operator, (*nn.VIEWS, nn.Cast)) or op.operator in (nn.shift_right, nn.bit_and)


def _weights_read_by(op: nn.Op) -> Iterator[tuple[Array, int]]:
    """The constants that an op computes with, each with the number of parameters that it holds."""
    if _unpacks(op) or op.regions:
        return
    operands = list(op.operands)
    if isinstance(op.operator, nn.Stored):
        stored = operands[op.operator.first_stored :]
        rows, columns = op.operator.matrix_shape(*map(nn.type_of, stored))
        codes = _stored(stored[0])
        if codes is not None:
            yield codes[0], rows * columns
        return
    if isinstance(op.operator, nn.Gather):
        operands = operands[1:] if _reads_a_code_book(op) else operands[:1]
    for array, count in filter(None, map(_stored, operands)):
        if array.ndim and array.dtype not in (I64, dtypes.BOOL):
            yield array, count


def _stored(value: SSAValue) -> tuple[Array, int] | None:
    """The constant that a value is unpacked from, and how many numbers that holds.

    A byte holds one for each shift that is applied to it. Those that only fill up a row's last block are cut off.
    """
    fields, kept, op = Fraction(1), Fraction(1), _producer(value)
    while op is not None and _unpacks(op):
        before, after = _size(op.operands[0]), _size(op.results[0])
        ratio = Fraction(after, before) if isinstance(before, int) and isinstance(after, int) and before else 1
        if op.operator is nn.shift_right:
            fields *= ratio
        elif isinstance(op.operator, nn.Slice) and op.operator.start == 0:
            kept *= ratio if op.operator.axis == nn.type_of(op.results[0]).rank - 1 else 1
        op = _producer(op.operands[0])
    if op is None or not isinstance(op.operator, nn.Constant):
        return None
    array = op.operator.value.array
    return array, int(array.size * fields * kept) if array.dtype == U8 else array.size


def _scales_and_zeros(op: nn.Op) -> list[SSAValue]:
    """The operands with which an op turns codes into numbers, or numbers into codes."""
    if op.operator is nn.round_even:
        ratio = _producer(op.operands[0])
        return [ratio.operands[1]] if ratio is not None and ratio.operator is nn.div else []
    if op.operator not in (nn.mul, nn.sub, nn.add):
        return []
    left, right = op.operands
    if op.operator is nn.add:
        rounded = _producer(left)
        return [right] if rounded is not None and rounded.operator is nn.round_even else []
    for codes, other in [(left, right), (right, left)] if op.operator is nn.mul else [(left, right)]:
        if _size(codes) == _size(op.results[0]) and _are_codes(codes, other):
            return [other]
    return []


def _are_codes(value: SSAValue, scale: SSAValue) -> bool:
    """Whether a value is integers or entries of a code book, perhaps less a zero point.

    Floats of 8 bits or fewer are widened as they are read, so a constant matrix with a smaller scale is codes too.
    """
    while not dtypes.is_integer(nn.type_of(value).dtype):
        op = _producer(value)
        if op is None or isinstance(op.operator, nn.Broadcast):
            return False
        if isinstance(op.operator, nn.Constant):
            matrix, scales = op.operator.value.array, _constants_behind(scale)
            return matrix.ndim > 1 and all(each.size < matrix.size for each in scales)
        if _reads_a_code_book(op):
            return True
        if not _unpacks(op) and op.operator is not nn.sub:
            return False
        value = op.operands[0]
    return True


def _constants_behind(scale: SSAValue) -> list[Array]:
    """The constants that a scale or a zero point is made of. There are none if it holds data, other than scalars."""
    constants, pending, seen = [], [scale], set[SSAValue]()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        op = _producer(value)
        if op is not None and isinstance(op.operator, nn.Constant):
            constants.append(op.operator.value.array)
        elif op is not None and (_unpacks(op) or isinstance(op.operator, nn.Gather)):
            pending.append(op.operands[0])
        elif op is not None and op.operator in (nn.mul, nn.div):
            pending += op.operands
        elif _size(value) != 1:
            return []
    return constants


def _total(weights: list[tuple[Array, int]]) -> int:
    """Exporters write a tied matrix twice, often once transposed, so equal matrices count once.

    Vectors and uniform matrices are often equal by chance, as all biases are before training.
    """
    total = 0
    matrices: dict[tuple[object, ...], list[Array]] = defaultdict(list)
    for array, count in weights:
        bits = array.view(f"u{array.itemsize}")
        if array.ndim > 1 and bits.min() != bits.max():
            alike = matrices[array.dtype, array.size, int(bits.sum(dtype=np.uint64))]
            if any(_is_copy(bits, other) for other in alike):
                continue
            alike.append(bits)
        total += count
    return total


def _is_copy(matrix: Array, other: Array) -> bool:
    return np.array_equal(matrix.ravel(), other.ravel()) or np.array_equal(matrix.T, other)
