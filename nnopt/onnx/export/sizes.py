"""Open dimensions as tensors, computed from the shapes of the tensors that have them."""

from collections.abc import Sequence
from functools import reduce
from itertools import groupby

from nnopt.core.dtypes import I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Atom, Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.export.graph import Graph, Inexpressible, int64s


def vector(graph: Graph, values: Sequence[Dim]) -> Expr:
    """An int64 vector that holds these sizes."""
    if dims.is_static(values):
        return int64s(values)
    if (whole := next((x for x in _sources(graph, values) if x.shape == tuple(values)), None)) is not None:
        return _shape_of(graph, whole)
    parts = []
    for is_number, group in groupby(values, lambda dim: isinstance(dim, int)):
        run = list(group)
        parts += [int64s(run)] if is_number else [_size(graph, dim) for dim in run]
    return nn.concat(parts, 0) if len(parts) > 1 else parts[0]


def _sources(graph: Graph, values: Sequence[Dim]) -> list[Expr]:
    return [graph.sizes[name][0] for name in sorted(dims.symbols_of(*values)) if name in graph.sizes]


def _shape_of(graph: Graph, x: Expr) -> Expr:
    return graph.node("Shape", Type((x.rank,), I64), x)


def _size(graph: Graph, dim: Dim) -> Expr:
    """A vector whose one element is this size."""
    terms = []
    for monomial, factor in sorted(dims.terms_of(dim).items(), reverse=True):
        factors = [_atom(graph, atom) for atom in monomial]
        terms.append(reduce(nn.mul, factors if factors and factor == 1 else [*factors, int64s([factor])]))
    return reduce(nn.add, terms) if terms else int64s([0])


def _atom(graph: Graph, atom: Atom) -> Expr:
    if atom.kind == "symbol":
        if atom.name not in graph.sizes:
            raise Inexpressible(f"no input gives the size of {atom.name}")
        x, axis = graph.sizes[atom.name]
        return nn.gather(_shape_of(graph, x), int64s([axis]), 0)
    args = [_size(graph, arg) for arg in atom.args]
    if atom.kind != "floordiv":
        return reduce(nn.minimum if atom.kind == "min" else nn.maximum, args)
    a, b = args
    if all(dims.is_at_least(arg, 0) for arg in atom.args):
        return a / b
    return (a - graph.node("Mod", a.type, a, b)) / b  # Div rounds towards zero
