"""Attention, in one way for many queries and in another for few. Open sizes get both, and each call chooses."""

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.lowering.emit.branches import first_of
from nnopt.lowering.nn_to_linalg.algorithms.attention.along_keys import attend_along_keys
from nnopt.lowering.nn_to_linalg.algorithms.attention.operands import Operands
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
