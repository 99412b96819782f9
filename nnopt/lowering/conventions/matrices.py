"""The convention that a thread uses the matrix engine only while it holds it."""

from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block

from nnopt.dialects.matrices import AcquireOp, OnTotals, ReleaseOp
from nnopt.lowering.conventions import require
from nnopt.lowering.emit.attributes import PARALLEL
from nnopt.lowering.emit.builder import blocks_in


def engine_is_held(function: FuncOp) -> None:
    """One block acquires the engine and releases it. No call and no other thread comes in between."""
    _check_block(function.body.block, is_held_outside=False)


def _check_block(block: Block, *, is_held_outside: bool) -> None:
    is_held = is_held_outside
    for op in block.ops:
        if isinstance(op, AcquireOp | ReleaseOp):
            is_in_turn = is_held == isinstance(op, ReleaseOp) and not is_held_outside
            require(is_in_turn, op, "a block must acquire the matrix engine, and then release it")
            is_held = not is_held
        require(is_held or not isinstance(op, OnTotals), op, "the matrix engine has not been acquired")
        leaves = isinstance(op, CallOp) or PARALLEL in op.attributes or (op is block.last_op and not is_held_outside)
        require(not (is_held and leaves), op, "the matrix engine must be released before this")
        for inner in blocks_in(op):
            _check_block(inner, is_held_outside=is_held)
