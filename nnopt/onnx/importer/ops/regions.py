"""Building the dialect's ops with regions, which see nothing but their arguments."""

from collections.abc import Callable, Iterable, Sequence

from xdsl.ir import Region

from nnopt.core import dtypes
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.errors import Unsupported
from nnopt.onnx.importer import sizes
from nnopt.onnx.importer.ops import forms
from nnopt.onnx.importer.registry import Node, Value


def step_number() -> Expr:
    return nn.Placeholder(Type((), dtypes.I64))


def tensors(values: Sequence[Value]) -> list[Expr]:
    if not all(isinstance(value, Expr) for value in values):
        raise Unsupported("only tensors can pass through a branch or a loop that the data controls")
    return [value for value in values if isinstance(value, Expr)]


def enclosed(
    node: Node, arguments: Sequence[Expr], bodies: Sequence[Sequence[Expr]], outer: Iterable[Expr] = ()
) -> tuple[list[Expr], list[Region]]:
    """A region for each list of results, and what they take from outside: the node's operands, and `outer`.

    Constants are built again inside, where kernels can pack them.
    """
    available = dict.fromkeys(x for x in (*node.operands, *outer) if node.known.varies(x))
    results = [result for body in bodies for result in body]
    used = set(results)
    for expr in nn.post_order(results, available):
        used.update(expr.operands)
        if isinstance(expr, nn.Apply) and not expr.source_nodes:
            expr.source_nodes = (node.name,)
    captured = [x for x in available if x in used]
    return captured, [nn.build_region([*arguments, *captured], body) for body in bodies]


def check_carried(before: Sequence[Expr], after: Sequence[Expr]) -> None:
    nn.check(len(after) >= len(before), "its body has too few outputs")
    for old, new in zip(before, after):
        if (old.rank, old.dtype) != (new.rank, new.dtype) or not all(map(sizes.same, old.shape, new.shape)):
            raise Unsupported(f"a value changes from {old.type} to {new.type} between steps")


def scanned(
    node: Node, length: Dim, initial: Sequence[Expr], step: Callable[..., Sequence[Expr]], outer: Iterable[Expr] = ()
) -> list[Expr]:
    """`step(number, *state)` gives the next state, then values to stack. So does the result, for the last step."""
    number, state = step_number(), [nn.Placeholder(x.type) for x in initial]
    return scan_of(node, length, initial, [number, *state], step(number, *state), outer)


def scan_of(
    node: Node,
    length: Dim,
    initial: Sequence[Expr],
    arguments: Sequence[Expr],
    results: Sequence[Expr],
    outer: Iterable[Expr] = (),
) -> list[Expr]:
    check_carried(initial, results)
    if not sizes.at_least(length, 1):
        return [*initial, *(forms.full((0, *x.shape), 0, x.dtype) for x in results[len(initial) :])]
    captured, regions = enclosed(node, arguments, [results], outer)
    return nn.Apply(nn.Scan(length, len(initial)), [*initial, *captured], regions).results
