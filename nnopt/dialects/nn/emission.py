"""Between expressions and the IR. Nothing reaches the IR until `emit`, so a dropped expression leaves no trace."""

from collections.abc import Callable, Container, Iterable, Sequence

from xdsl.ir import Block, Region, SSAValue

from nnopt.core.dtypes import Array
from nnopt.dialects.nn.attributes import type_of
from nnopt.dialects.nn.ir import Op, constant_of, source_nodes_of, yielded
from nnopt.dialects.nn.operator import Apply, Expr, Operator, Result


class Value(Expr):
    """A value that is already in the IR."""

    def __init__(self, value: SSAValue) -> None:
        self.value = value
        self.types = (type_of(value),)

    @property
    def array(self) -> Array | None:
        return constant_of(self.value)

    @property
    def is_shared(self) -> bool:
        """Whether several ops use it, so that it outlives any one of them."""
        first = self.value.first_use
        return first is not None and any(use.operation is not first.operation for use in self.value.uses)


def copy_of(op: Op, operands: Sequence[Expr]) -> Apply:
    """The same op, from the same source nodes, on other operands."""
    copy = Apply(op.operator, operands, op.regions)
    copy.source_nodes = source_nodes_of(op)
    return copy


def rebuilt(expr: Expr, operands: Sequence[Expr]) -> Expr:
    """Gives the same op, or the same result of an op, on other operands."""
    if isinstance(expr, Result):
        (owner,) = operands
        assert isinstance(owner, Apply)
        return Result(owner, expr.index)
    assert isinstance(expr, Apply)
    copy = Apply(expr.operator, operands, expr.regions)
    copy.source_nodes = expr.source_nodes
    return copy


def inlined(region: Region, arguments: Sequence[Expr]) -> list[Expr]:
    """Gives what a region yields as expressions of these arguments. It must define no size."""
    values: dict[SSAValue, Expr] = dict(zip(region.block.args, arguments))
    for op in ops_of(region.block):
        copy = copy_of(op, [values[operand] for operand in op.operands])
        values.update(zip(op.results, copy.results if len(op.results) > 1 else [copy]))
    return [values[result] for result in yielded(region.block)]


def ops_of(block: Block, kind: type[Operator] = Operator) -> list[Op]:
    """A block's ops of one kind, or all but its terminator."""
    found, op = [], block.first_op
    while op is not None:  # every pass starts here, and xDSL's iterator would take three times as long
        if isinstance(op, Op) and issubclass(op.kind, kind):
            found.append(op)
        op = op._next_op
    return found


def post_order(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Each expression once, after its operands, leaving out the `known` ones. Depth costs no stack."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, ready = stack.pop()
        if ready:
            order.append(expr)
        elif expr not in seen and expr not in known:
            seen.add(expr)
            if expr.operands:
                stack.append((expr, True))
                stack += [(operand, False) for operand in reversed(expr.operands)]
            else:
                order.append(expr)
    return order


def emit(
    roots: Sequence[Expr],
    insert: Callable[[Op], object],
    values: dict[Expr, SSAValue] | None = None,
    source_nodes: tuple[str, ...] = (),
) -> list[SSAValue]:
    """Turn expressions into ops, handing each to `insert` in order.

    `values` gives the placeholders' values and receives all the others; `source_nodes` is for ops without their own.
    """
    values = {} if values is None else values
    for expr in post_order(roots, values):
        if isinstance(expr, Value):
            values[expr] = expr.value
        elif isinstance(expr, Result):
            owner = values[expr.operands[0]].owner
            assert isinstance(owner, Op)
            values[expr] = owner.results[expr.index]
        else:
            assert isinstance(expr, Apply) and expr.types is not None, "only typed expressions can be emitted"
            regions = [region if region.parent is None else region.clone() for region in expr.regions]
            operands = [values[operand] for operand in expr.operands]
            op = Op.of(expr.operator, operands, expr.types, regions, expr.source_nodes or source_nodes)
            insert(op)
            values[expr] = op.results[0]
    return [values[root] for root in roots]
