"""When the totals of a reduction may stay in registers, and when its terms may be taken in another order.

`nn-to-linalg` writes a reduction as three ops: a fill, a `linalg.generic` that adds to the filled buffer, and an
*epilogue* that reads the totals and writes the results. Other passes may break up that set, so nothing is assumed.
"""

import math

from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, IntegerType, f32
from xdsl.dialects.linalg.ops import FillOp, GenericOp
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineMap

from nnopt.dialects.nn import yielded
from nnopt.dialects.xdsl_compat.upstream import MemrefCastOp
from nnopt.lowering.emit.attributes import sum_block_of
from nnopt.lowering.emit.indices import is_index_arithmetic
from nnopt.lowering.emit.memrefs import root_of
from nnopt.lowering.emit.structured import reduction_loops
from nnopt.lowering.linalg_to_affine.nests import Nest, Reference
from nnopt.schedule.schedule import Schedule

ON_DEMAND = (memref.SubviewOp, MemrefCastOp, arith.ConstantOp)
"""Like index arithmetic, these do no work, and are converted where they are used."""
_ADDING_PRODUCTS = ("math.fma", "nn.dot")
"""These ops add the products of pairs of operands to a last one."""


def joining_op(combiner: Operation) -> str:
    """Gives the name of the op that joins two totals which this op has made."""
    if combiner.name not in _ADDING_PRODUCTS:
        return combiner.name
    return "arith.addi" if isinstance(combiner.results[0].type, IntegerType) else "arith.addf"


def _next_generic(op: Operation) -> GenericOp | None:
    """Gives the next op that does any work, if it is a `linalg.generic`."""
    following = op.next_op
    while following is not None and (is_index_arithmetic(following) or isinstance(following, ON_DEMAND)):
        following = following.next_op
    return following if isinstance(following, GenericOp) else None


def _keeps_first_loops(op: GenericOp, operand: int, count: int) -> bool:
    return op.indexing_maps.data[operand].data.results == AffineMap.identity(count).results


def _loaded_in(op: GenericOp) -> set[SSAValue]:
    """Gives the memory that a nest's body reads with loads of its own, outside its indexing maps."""
    return {root_of(inner.memref) for inner in op.body.ops if isinstance(inner, memref.LoadOp)}


def reduction_after(fill: FillOp) -> GenericOp | None:
    """Finds the reduction that keeps a total in each element of a fill, and has the loops over those first."""
    op, (totals,) = _next_generic(fill), fill.outputs
    if op is None or list(op.outputs) != [totals] or root_of(totals) in {*map(root_of, op.inputs), *_loaded_in(op)}:
        return None
    parallel = len(op.iterator_types) - len(reduction_loops(op))
    is_ordered = all(loop >= parallel for loop in reduction_loops(op))
    return op if is_ordered and _keeps_first_loops(op, len(op.inputs), parallel) else None


def epilogue_after(reduction: GenericOp) -> GenericOp | None:
    """Finds the op that takes a reduction's totals as its first input, if nothing else reads them."""
    op, (totals,) = _next_generic(reduction), reduction.outputs
    if op is None or list(op.inputs[:1]) != [totals] or reduction_loops(op):
        return None
    is_private = isinstance(totals.owner, memref.AllocOp) and totals.uses.get_length() == 3
    is_loaded = not (_loaded_in(op) | _loaded_in(reduction)).isdisjoint(map(root_of, op.outputs))
    return op if is_private and not is_loaded and _keeps_first_loops(op, 0, len(op.iterator_types)) else None


def may_fuse(reduction: Nest, epilogue: Nest, repeats_rows: bool) -> bool:
    """The epilogue of one tile runs before the reduction of the next, so it may overwrite only what it read itself."""

    def address(reference: Reference) -> object:
        return reference.box.memref, reference.box.layout.address(reference.position)

    read = [*reduction.inputs, *epilogue.inputs]
    read += [output for output, argument in zip(epilogue.outputs[::-1], epilogue.body.args[::-1]) if argument.uses]
    return all(
        address(written) == address(each) and not repeats_rows
        for written in epilogue.outputs
        for each in read
        if root_of(each.box.memref) is root_of(written.box.memref)
    )


def may_reorder(op: GenericOp, fill: FillOp, schedule: Schedule) -> bool:
    """Says whether each step joins one term to the total, by an op for which the order does not matter.

    Vectors that run along the reduction each start a total of their own, so the start must then change nothing.
    """
    total, combiner = op.body.block.args[-1], yielded(op.body.block)[0].owner
    if not isinstance(combiner, Operation) or total.uses.get_length() != 1:
        return False
    neutral = _neutral(combiner)
    joined = list(combiner.operands)
    if combiner.name in _ADDING_PRODUCTS:  # Its factors come in pairs, and only an operand after them is added.
        joined = joined[-1:] if len(joined) % 2 else []
    if neutral is None or total not in joined:
        return False
    return not set(schedule.columns) & set(reduction_loops(op)) or _number_in(fill.inputs[0]) == neutral


def is_zero(fill: FillOp) -> bool:
    return _number_in(fill.inputs[0]) == 0


def sum_block_for(op: GenericOp, fill: FillOp) -> int:
    """Gives the length of the blocks that a reduction asks for if it is a plain float32 sum, and otherwise 0."""
    total, combiner = op.body.block.args[-1], yielded(op.body.block)[0].owner
    is_sum = isinstance(combiner, Operation) and joining_op(combiner) == "arith.addf" and total.type == f32
    return sum_block_of(op) if is_sum and may_reorder(op, fill, Schedule()) else 0


def _neutral(combiner: Operation) -> float | None:
    """Gives the total that this op can join to any term without changing it, or None if its order matters."""
    most = 2 ** (getattr(combiner.results[0].type, "bitwidth", 1) - 1) - 1
    match joining_op(combiner):
        case "arith.addf" | "arith.addi" | "arith.maxui":
            return 0
        case "arith.mulf" | "arith.muli":
            return 1
        case "arith.maximumf":
            return -math.inf
        case "arith.minimumf":
            return math.inf
        case "arith.maxsi":
            return -most - 1
        case "arith.minsi":
            return most
        case "arith.minui":
            return -1  # All its bits are set.
    return None


def _number_in(value: SSAValue) -> float | None:
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr | FloatAttr):
        return op.value.value.data
    return None
