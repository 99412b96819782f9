"""The convention of indices that differ from lane to lane."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from nnopt.dialects.lowered import LaneIndexOp, LaneIntegersOp, LoadLanesOp, StoreLanesOp
from nnopt.lowering.conventions import require
from nnopt.lowering.emit.attributes import PARALLEL
from nnopt.lowering.emit.builder import width_of
from nnopt.lowering.emit.indices import is_index_arithmetic


def lane_indices_stay_in_vectors(function: FuncOp) -> None:
    """An index that differs between lanes has no one value, so only arithmetic and the ops on lanes can take it."""
    sources: dict[SSAValue, set[SSAValue]] = {}
    """This maps each such index to the vectors that it is computed from."""
    for op in function.walk():
        taken = [sources[operand] for operand in op.operands if operand in sources]
        if isinstance(op, LaneIndexOp):
            sources[op.result] = set(op.operands)
        elif taken:
            vectors = set[SSAValue]().union(*taken)
            if is_index_arithmetic(op):
                sources[op.results[0]] = vectors
                continue
            require(isinstance(op, LoadLanesOp | StoreLanesOp | LaneIntegersOp), op, "it cannot take a lane's index")
            assert isinstance(op, LoadLanesOp | StoreLanesOp | LaneIntegersOp)
            require(all(width_of(x) == width_of(op.vector) for x in vectors), op, "its vectors must have one length")
            loop = op.parent_op()
            while loop is not None and PARALLEL not in loop.attributes:
                loop = loop.parent_op()
            is_inside = loop is None or all(loop.is_ancestor(vector.owner) for vector in vectors)
            require(is_inside, op, "a lane's index cannot take its vector into a parallel loop")
