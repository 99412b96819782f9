"""The description of a kernel, which is all that its code depends on beside the target.

It holds no weights and no names. Constants are parameters of which it knows only what a plan may ask, and the open
dimensions are numbered in the order in which they first appear. So two layers, or two models, that compute alike have
equal descriptions, and one function serves them both.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nnopt.core.dtypes import I8, Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.types import Type
from nnopt.core.ways import SEVEN_BITS
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr, Placeholder
from nnopt.lowering.emit.layouts import Layout
from nnopt.lowering.nn_to_linalg.computations import Computation, Padding


class Parameter(NamedTuple):
    type: Type
    layout: Layout
    is_constant: bool = False
    """Its elements are known at compile time, so that the kernel may ask for them in a packed form."""
    largest: int | None = None
    """If it is a constant of bytes that all lie within SEVEN_BITS, this is that bound on their magnitude."""
    inside: tuple[Shape, Shape] | None = None
    """For an operand that comes with a border, this is where its data starts and what shape that has."""


class Node(NamedTuple):
    operator: nn.Operator
    operands: tuple[int, ...]
    """The parameters are numbered first, and the nodes after them."""
    type: Type
    source: int = 0
    """If it checks an index, this is the position of its source node among those of the call."""


@dataclass(frozen=True)
class Description:
    parameters: tuple[Parameter, ...]
    nodes: tuple[Node, ...]
    results: tuple[int, ...]
    layouts: tuple[Layout, ...]
    """These are the layouts of the results."""
    border: tuple[Shape, Shape] | None = None
    """If it is set, the kernel writes its one scalar result into a border of these widths, and not into the inside."""
    symbols: tuple[str, ...] = field(default=(), compare=False)

    def expressions(self) -> list[Expr]:
        """Gives an expression for each parameter and each node, by its number."""
        values: list[Expr] = [Placeholder(parameter.type) for parameter in self.parameters]
        for node in self.nodes:
            values.append(Apply.of_type(node.type, node.operator, [values[number] for number in node.operands]))
        return values

    def _open_dimensions(self) -> list[Dim]:
        listed: list[object] = [(*p.type.shape, *p.layout.shape, *p.layout.strides, p.inside) for p in self.parameters]
        listed += [(*node.operator.parameters.values(), *node.type.shape) for node in self.nodes]
        listed += [(*layout.shape, *layout.strides) for layout in self.layouts]
        return [*dims.open_in([*listed, self.border])]

    def _bound(self, sizes: Mapping[str, Dim]) -> Description:
        def pair(shapes: tuple[Shape, Shape] | None) -> tuple[Shape, Shape] | None:
            if shapes is None:
                return None
            return (dims.substitute_all(shapes[0], sizes), dims.substitute_all(shapes[1], sizes))

        parameters = (
            each._replace(type=each.type.bound(sizes), layout=each.layout.bound(sizes), inside=pair(each.inside))
            for each in self.parameters
        )
        nodes = (each._replace(operator=each.operator.bound(sizes), type=each.type.bound(sizes)) for each in self.nodes)
        layouts = (layout.bound(sizes) for layout in self.layouts)
        return Description(tuple(parameters), tuple(nodes), self.results, tuple(layouts), pair(self.border))


def describe(
    computation: Computation, layouts: Sequence[Layout], border: Padding | None = None
) -> tuple[Description, list[Dim]]:
    """Gives a computation's description, and what its caller must pass for each of the description's symbols.

    `layouts` are those of the computation's operands and then of its results.
    """
    layouts, constants = [layout.as_parameter() for layout in layouts], computation.constants
    parameters = tuple(
        Parameter(x.type, layout, x in constants, _largest(constants.get(x)), computation.insides.get(x))
        for x, layout in zip(computation.operands.values(), layouts)
    )
    numbers: dict[Expr, int] = {x: number for number, x in enumerate(computation.operands.values())}
    nodes = []
    for expr in nn.post_order(computation.results, numbers):
        assert expr.operator is not None
        nodes.append(
            Node(expr.operator, tuple(numbers[x] for x in expr.operands), expr.type, computation.nodes.get(expr, 0))
        )
        numbers[expr] = len(numbers)
    results = tuple(numbers[result] for result in computation.results)
    widths = None if border is None else (border.low, border.high)
    named = Description(parameters, tuple(nodes), results, tuple(layouts[len(parameters) :]), widths)
    names = _in_order_of_appearance(named._open_dimensions())
    if not names:
        return named, []
    symbols = tuple(f"s{number}" for number in range(len(names)))
    nameless = named._bound({name: dims.symbol(symbol) for name, symbol in zip(names, symbols)})
    return replace(nameless, symbols=symbols), [dims.symbol(name) for name in names]


def _largest(array: Array | None) -> int | None:
    if array is None or array.dtype != I8 or array.size <= 1:
        return None
    return SEVEN_BITS if array.min() >= -SEVEN_BITS and array.max() <= SEVEN_BITS else None


def _in_order_of_appearance(sizes: Iterable[Dim]) -> list[str]:
    """The symbols that stand alone come first, since the order of those inside one formula depends on their names."""
    sizes = list(sizes)
    alone = [name for name in map(dims.symbol_name, sizes) if name is not None]
    return list(dict.fromkeys([*alone, *(name for size in sizes for name in sorted(dims.symbols_of(size)))]))
