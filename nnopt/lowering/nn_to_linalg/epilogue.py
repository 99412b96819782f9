"""The work that follows an op's result element by element, and so runs before that is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import Regrouping, reshaped_index
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr
from nnopt.lowering.emit.builder import Cell
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.generics import Generic, loop_symbols
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.tensors import Access, Index, Tensor, roots


@dataclass(frozen=True)
class Rows:
    """This is a box along the leading axes of a tensor. The default is the whole tensor."""

    starts: Sequence[Dim] = ()
    sizes: Sequence[Dim] = ()
    most: Sequence[Dim] = ()
    """These are the sizes of the largest such box, which scratch memory must hold."""

    def extents(self, shape: Sequence[Dim]) -> list[Dim]:
        return [*self.sizes, *shape[len(self.sizes) :]]

    def capacity(self, shape: Sequence[Dim]) -> list[Dim]:
        return [*self.most, *shape[len(self.most) :]]

    def in_tensor(self, index: Index) -> Index:
        return [*(i + start for i, start in zip(index, self.starts)), *index[len(self.starts) :]]

    def in_box(self, index: Index) -> Index:
        return [*(i - start for i, start in zip(index, self.starts)), *index[len(self.starts) :]]


@dataclass(frozen=True)
class Epilogue:
    """It takes each element of an op's result, and stores the values that follow from that element in its place."""

    kernel: KernelBuilder
    anchor: Apply
    targets: Sequence[tuple[Expr, Tensor]]
    rows: Rows = Rows()
    """This part of the result is wanted now. Only reductions are ever asked for less than all."""

    @property
    def result(self) -> Tensor:
        """Gives the tensor for the result of an op that takes no epilogue."""
        ((_, tensor),) = self.targets
        return tensor

    @property
    def carried(self) -> list[Cell]:
        """Gives what a loop or a branch must carry in order to store the results."""
        return roots(*(tensor for _, tensor in self.targets))

    @property
    def can_store_parts(self) -> bool:
        return stores_parts(self.anchor, [expr for expr, _ in self.targets])

    def destination(self, index: Index) -> Access:
        expr, tensor = self.targets[0]
        return tensor[self._indices(index)[expr]]

    def store(self, g: Generic, index: Index, value: Number) -> None:
        g.memo[self.anchor, tuple(index)] = value
        indices = self._indices(index)
        for expr, at in indices.items():
            if isinstance(expr.operator, nn.Reshape):  # Its index need not lead back to the same spelling.
                source = expr.operands[0]
                g.memo[expr, tuple(at)] = self.kernel.element(g, source, indices[source])
        values = [self.kernel.element(g, expr, indices[expr]) for expr, _ in self.targets]
        for (expr, tensor), result in zip(self.targets, values):
            g.store(tensor[indices[expr]], result)

    def _indices(self, index: Index) -> Mapping[Expr, Index]:
        indices = follow(self.anchor, index, [expr for expr, _ in self.targets])
        assert indices is not None
        return indices


def stores_parts(anchor: Expr, targets: Sequence[Expr]) -> bool:
    """Says whether an element can be stored at a part's start plus its place in the part, which no map can divide."""
    indices = follow(anchor, loop_symbols(anchor.shape), targets)
    if indices is None:
        return False
    terms = (term for target in targets for position in indices[target] for term in dims.terms_of(position))
    return all(atom.kind != "floordiv" for term in terms for atom in term)


def follow(anchor: Expr, index: Index, targets: Sequence[Expr]) -> dict[Expr, Index] | None:
    """Follows one element of `anchor` to the targets, and gives its index in each value on the way.

    It gives None unless each element goes to just one place.
    """
    indices: dict[Expr, Index] = {anchor: list(index)}
    for expr in nn.post_order(targets, [anchor]):
        reached = [operand for operand in expr.operands if operand in indices]
        if not reached:
            continue
        at, shape = indices[reached[0]], reached[0].shape
        match expr.operator:
            case nn.Transpose(perm):
                indices[expr] = [at[axis] for axis in perm]
            case nn.Reshape() if Regrouping(shape, expr.shape).is_affine:
                indices[expr] = reshaped_index(at, shape, expr.shape)
            case nn.Elementwise() if all(x.shape == expr.shape and indices[x] == at for x in reached):
                indices[expr] = at
            case _:
                return None
    return indices if all(target in indices for target in targets) else None
