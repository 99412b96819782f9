"""Sizes that a function computes, and what its ops require of all its sizes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation

from nnopt.core.dtypes import I64
from nnopt.core.limits import MAX_TENSOR_BYTES
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import Guard, collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import GuardsAttr, type_of
from nnopt.dialects.nn.axes import check
from nnopt.dialects.nn.emission import ops_of
from nnopt.dialects.nn.ir import Body, Op, Structured
from nnopt.dialects.nn.operator import Apply, Constant, Expr

GUARDS = "nn.guards"
LARGEST_SIZE = MAX_TENSOR_BYTES
NEGATIVE_SIZE, HUGE_SIZE = "a size of {0} was computed", "a size of {0} was computed, and the limit is {1}"


@dataclass(frozen=True)
class Define(Structured):
    """Gives a symbol the value of an int64 scalar, for the rest of the block, and gives that scalar.

    All that follows is ordinary code on an open dimension. A symbol in a type is no use of a value, so this op stays
    even where its result is not used. A negative value is an error.
    """

    name = "define"
    regions = 0
    fits_in_a_body = False
    symbol: str
    fault: str = ""
    """What a negative value means, if not a negative size."""

    def infer_all(self, operands: tuple[Type, ...], bodies: Sequence[Body]) -> tuple[Type, ...]:
        check(operands == (Type((), I64),), "it takes one int64 scalar")
        check(not self.symbol.startswith("%"), "a symbol cannot start with %")
        return operands


def define(count: Expr, symbol: str, fault: str = "") -> Expr:
    return Apply(Define(symbol, fault), [count])


def symbol_defined_by(op: Operation) -> str | None:
    return op.operator.symbol if isinstance(op, Op) and isinstance(op.operator, Define) else None


def symbols_used_by(op: Op) -> frozenset[str]:
    """The symbols in an op's parameters and in the types of its results."""
    shapes = [type_of(result).shape for result in op.results]
    return dims.symbols_of(*dims.open_in([*shapes, *op.operator.parameters.values()]))


def _holder(block: Block) -> Operation:
    """The op that records a block's guards: the function for its own body, and the terminator for any other."""
    holder = block.last_op if isinstance(owner := block.parent_op(), Op | None) else owner
    assert holder is not None
    return holder


def recorded_guards(block: Block) -> tuple[Guard, ...]:
    attribute = _holder(block).attributes.get(GUARDS)
    return attribute.data if isinstance(attribute, GuardsAttr) else ()


def record_guards(block: Block, guards: Iterable[Guard]) -> None:
    _holder(block).attributes.pop(GUARDS, None)
    if guards := tuple(guards):
        _holder(block).attributes[GUARDS] = GuardsAttr(guards)


def plain_ops(block: Block, *, in_kernel: bool = False) -> Iterator[Op]:
    """Yields the ops that are checked whenever the block runs: its own, and all those inside its kernels."""
    for op in ops_of(block):
        yield op
        for region in op.regions if in_kernel or op.name == "nn.kernel" else ():
            yield from plain_ops(region.block, in_kernel=True)


def guards_in(block: Block) -> dict[Guard, Op | None]:
    """What must hold whenever the block runs, each with the first op that needs it; None if it is only recorded."""
    found: dict[Guard, Op | None] = {}
    recorded = list(recorded_guards(block))
    with collecting_guards() as guards:
        for op in plain_ops(block):
            if not isinstance(op.operator, Constant):
                op.operator.result_types([type_of(operand) for operand in op.inputs], op.regions)
                for guard in guards:
                    found.setdefault(guard, op)
                guards.clear()
            if op.regions and op.parent is not block:  # it is the scan of a kernel
                recorded += recorded_guards(op.regions[0].block)
    for guard in recorded:
        found.setdefault(guard, None)
    return found
