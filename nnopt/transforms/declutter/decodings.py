"""Guards that keep the decoding of narrow weights whole, for code generation to find."""

from xdsl.ir import SSAValue

from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import stored
from nnopt.schedule.graphs import LONGEST_DECODING
from nnopt.schedule.narrow import FEWEST_NARROW_WEIGHTS


def is_no_decoded_table(f: nn.Operator, operands: list[nn.Expr], whole: nn.Value, axis: int) -> bool:
    """The product is not a large table times the scales of its blocks, which a gather's kernel decodes itself.

    A table with a scale for each column does not count, since its rows have no blocks.
    """
    is_table = f is nn.mul and (whole.rank, axis) == (2, 0) and dims.is_at_least(whole.type.size, FEWEST_NARROW_WEIGHTS)
    is_by_column = any(x.shape[-2:] in (whole.shape[1:], (1, *whole.shape[1:])) for x in operands)
    return not (is_table and not is_by_column and _is_fixed(whole.value))


def leaves_weights_narrow(c: list[Array], result: nn.Value) -> bool:
    """Kernels decode a product's weights or a table themselves, from a fraction of the memory."""
    size, nbytes = (dims.evaluate(count, {}) for count in (result.type.size, result.type.nbytes))
    widens = bool(c) and size >= FEWEST_NARROW_WEIGHTS and nbytes > sum(stored(array).nbytes for array in c)
    return not (widens and _becomes_weights(result.value))


def _becomes_weights(value: SSAValue) -> bool:
    """Whether a few ops with constants lead from the value to an operand of a product, or to the table of a gather."""
    pending = [value]
    for _ in range(LONGEST_DECODING):
        if not pending:
            break
        for use in pending.pop().uses:
            if not isinstance(op := use.operation, nn.Op) or op.regions:
                continue
            if all(_is_fixed(operand) for i, operand in enumerate(op.inputs) if i != use.index):
                pending.append(op.results[0])
            elif isinstance(op.operator, nn.ExpertMatMul):
                return use.index == 2
            elif isinstance(op.operator, nn.Einsum | nn.MatMul | nn.Gather):
                return use.index == 0 if isinstance(op.operator, nn.Gather) else not op.operator.widen
    return False


def _is_fixed(value: SSAValue) -> bool:
    """Whether it comes from constants alone, by a few steps."""
    pending = [value]
    for _ in range(2 * LONGEST_DECODING):
        if not isinstance(op := pending.pop().owner, nn.Op) or not op.operator.is_static:
            return False
        pending += op.inputs
        if not pending:
            return True
    return False
