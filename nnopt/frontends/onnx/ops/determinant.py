"""Det, by Gaussian elimination with partial pivoting."""

from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.regions import scanned
from nnopt.frontends.common.selection import arg_extreme
from nnopt.frontends.onnx.registry import Node, op


@op("Det", widens=True)
def determinant(node: Node, x: Expr) -> Expr:
    size = require_equal(x.shape[-2], x.shape[-1], "a matrix of {0} by {1} has no determinant")
    if size == 0:
        return forms.full(x.shape[:-2], 1, x.dtype)
    matrices = forms.merge_axes(x, 0, x.rank - 2)
    rows = forms.positions(size, 1, 3)

    def eliminate(step: Expr, matrix: Expr, product: Expr) -> list[Expr]:
        here = nn.reshape(step, [1])
        candidates = nn.select(nn.less(rows, step), -1, nn.absolute(nn.gather(matrix, here, 2)))
        best = arg_extreme(candidates, 1, largest=True)
        top = nn.reduce_sum(nn.select(nn.equal(rows, best), matrix, 0), [1])
        matrix = nn.select(nn.equal(rows, best), nn.gather(matrix, here, 1), matrix)
        pivot = nn.gather(top, here, 2)
        factors = nn.select(nn.equal(pivot, 0), 0, nn.gather(matrix, here, 2) / pivot)
        return [matrix - factors * top, product * nn.select(nn.equal(best, step), pivot, -pivot)]

    _, product = scanned(node, size, [matrices, forms.full((matrices.shape[0], 1, 1), 1, x.dtype)], eliminate)
    return nn.reshape(product, x.shape[:-2])
