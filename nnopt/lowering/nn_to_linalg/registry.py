"""The algorithm of each operator that has loops of its own: one record, which its file in `algorithms/` registers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue

Lower = TypeVar("Lower", bound=Callable[[Epilogue, Any], None])


@dataclass(frozen=True)
class Algorithm:
    family: type[nn.Operator]
    lower: Callable[[Epilogue, Any], None]
    """It writes the loops, given the operator. An op that takes no epilogue has a single target, its own result."""
    kind: str | None
    """A profile calls its kernels by this word, or by the operator's name if it is None."""
    flops: Callable[[nn.Apply], Dim]
    """It counts the operations of the plain way to compute an op: two for a multiply-add, and one for any other."""
    stores_tiles: bool
    """If it is set, a result's index is a tile's start plus a position in it, which no indexing map can divide."""
    widens: bool
    """If it is set, the algorithm decides whether an operand of 16-bit floats is widened ahead or as it is read."""
    when: Callable[[Any], object]


_ALGORITHMS: list[Algorithm] = []


def algorithm(
    family: type[nn.Operator],
    *,
    kind: str | None = None,
    flops: Callable[[nn.Apply], Dim] = lambda op: 0,
    stores_tiles: bool = False,
    widens: bool = False,
    when: Callable[[Any], object] = lambda operator: True,
) -> Callable[[Lower], Lower]:
    """Registers a function for the operators of a class, or for those of them of which `when` holds."""

    def register(lower: Lower) -> Lower:
        _ALGORITHMS.append(Algorithm(family, lower, kind, flops, stores_tiles, widens, when))
        return lower

    return register


def algorithm_for(operator: nn.Operator) -> Algorithm:
    for each in _ALGORITHMS:
        if isinstance(operator, each.family) and each.when(operator):
            return each
    raise Error(f"nn.{operator.name} has loops of its own, but no algorithm")
