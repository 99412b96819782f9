"""A table of 16-bit floats that a product and a gather hold once between them.

The product is an ordinary one, whose panels have the machine's usual width. The gather reads those same panels.
"""

from collections.abc import Callable

from nnopt.core.dtypes import F32
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.nn_to_linalg.algorithms.contraction import Contraction, Counters, Factor
from nnopt.lowering.nn_to_linalg.algorithms.narrow import matmul_flops
from nnopt.lowering.nn_to_linalg.algorithms.panels import Panels
from nnopt.lowering.nn_to_linalg.algorithms.stored_forms import stored_type, widened
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index
from nnopt.schedule.tiles import usual_panel


def _are_halves(operator: nn.Narrow) -> bool:
    return operator.bits == 16


def _matrix(op: nn.Apply, operator: nn.Narrow) -> Expr:
    """Gives the table as float32. The rules leave it with no scale and no zero, but a model in text may have them."""
    halves, scales, zeros = op.operands[1:]
    is_plain = scales.array is not None and zeros.array is not None and scales.array == 1 and zeros.array == 0
    return nn.cast(halves, F32) if is_plain else operator.matrix(halves, scales, zeros)


@algorithm(nn.NarrowMatMul, kind="matmul", flops=matmul_flops, when=_are_halves)
def lower_product_with_halves(epilogue: Epilogue, operator: nn.NarrowMatMul) -> None:
    x, matrix = epilogue.anchor.operands[0], _matrix(epilogue.anchor, operator)
    rows = {f"m{axis}": size for axis, size in enumerate(x.shape[:-1])}
    extents: dict[str, Dim] = {**rows, "n": matrix.shape[0], "k": matrix.shape[1]}

    def along(*last: str) -> Callable[[Counters], Index]:
        return lambda at: [at[loop] for loop in (*rows, *last)]

    left = Factor(x, [*rows, "k"], along("k"), can_pack=False)
    right = Factor(matrix, ["n", "k"], lambda at: [at["n"], at["k"]], True, usual_panel(epilogue.kernel.target))
    Contraction(epilogue, extents, [*rows, "n"], ["k"], (left, right), along("n")).lower()


@algorithm(nn.NarrowGather, kind="gather", when=_are_halves)
def lower_gather_of_halves(epilogue: Epilogue, operator: nn.NarrowGather) -> None:
    kernel, anchor = epilogue.kernel, epilogue.anchor
    indices, matrix = anchor.operands[0], _matrix(anchor, operator)
    panels = Panels(matrix.shape, (), (0,), (1,), usual_panel(kernel.target), stored_type(kernel, matrix))
    weights = kernel.constant_behind(matrix)
    packed = None if weights is None else kernel.packed(weights, panels).seen_through(panels.locate)
    with kernel.generic(anchor.shape) as g:
        *place, column = g.index
        row = g.checked(kernel.element(g, indices, place), indices.dtype, matrix.shape[0], kernel.nodes[anchor])
        if packed is None:
            epilogue.store(g, g.index, kernel.element(g, matrix, [row, column]))
        else:
            epilogue.store(g, g.index, widened(kernel, g.load(packed[row, column]), packed.dtype))
