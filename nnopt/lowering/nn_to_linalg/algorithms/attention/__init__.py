"""Attention, by one method for many queries and by another for few. Open sizes get both, and each call chooses."""

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.lowering.emit.branches import first_of
from nnopt.lowering.nn_to_linalg.algorithms.attention.along_keys import attend_along_keys
from nnopt.lowering.nn_to_linalg.algorithms.attention.caches import append_rows
from nnopt.lowering.nn_to_linalg.algorithms.attention.operands import Operands
from nnopt.lowering.nn_to_linalg.algorithms.attention.rows import attend_within_rows
from nnopt.lowering.nn_to_linalg.algorithms.attention.tiles import attend_in_tiles
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.schedule.alternatives import Alternative
from nnopt.schedule.attention import FEWEST_FOR_TILES


def _flops(op: nn.Apply) -> Dim:
    keys, depth = op.operands[1].shape[-2:]
    return 2 * dims.product(op.shape[:-1]) * keys * (depth + op.shape[-1])


@algorithm(nn.Attention, flops=_flops, stores_tiles=True, widens=True)
def lower_attention(epilogue: Epilogue, attention: nn.Attention) -> None:
    operands = Operands(epilogue, attention)
    alternatives = [Alternative(attend_along_keys, FEWEST_FOR_TILES - operands.queries), Alternative(attend_in_tiles)]
    for attend in first_of(epilogue.kernel.builder, alternatives, operands.results):
        attend(operands)


def _flops_in_rows(op: nn.Apply) -> Dim:
    """Only the data tells how long the rows are. This counts them as equal, and each past as filling its pages."""
    q, _, _, _, counts, _, *past = op.operands
    keys = q.shape[-2] // dims.maximum(counts.shape[0], 1) + (past[0].shape[-2] * past[2].shape[1] if past else 0)
    return 2 * dims.product(op.shape[:-1]) * keys * (q.shape[-1] + op.shape[-1])


@algorithm(nn.RowAttention, kind="attention", flops=_flops_in_rows, stores_tiles=True, widens=True)
def lower_row_attention(epilogue: Epilogue, attention: nn.RowAttention) -> None:
    attend_within_rows(epilogue, attention)


@algorithm(nn.AppendRows, kind="copy")
def lower_append_rows(epilogue: Epilogue, append: nn.AppendRows) -> None:
    append_rows(epilogue)
