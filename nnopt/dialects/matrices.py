"""The ops of a matrix engine, which keeps a square of totals for each thread and reads its operands from memory.

The totals are no value of the IR, since the engine has only one set of them. They are 0 after `nn.matrix.acquire` and
after each `nn.matrix.drain`, and are lost at `nn.matrix.release`.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import IndexType, IntegerAttr, MemRefType, StringAttr, i32
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE, WAYS
from nnopt.dialects.nn.attributes import element_type


@irdl_op_definition
class AcquireOp(IRDLOperation):
    """It prepares the engine of this thread, which other code in the process may have left in any state."""

    name = "nn.matrix.acquire"


@irdl_op_definition
class ReleaseOp(IRDLOperation):
    """It frees the engine, so that the system need not save it whenever the thread is interrupted."""

    name = "nn.matrix.release"


class OnTotals(IRDLOperation):
    """Such an op works on the first `rows` and `columns` of the totals, which have the type that its way gives them."""

    way = prop_def(StringAttr)
    rows = prop_def(IntegerAttr)
    columns = prop_def(IntegerAttr)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.value.data, self.columns.value.data

    def check(self, buffers: Sequence[SSAValue], indices: Sequence[SSAValue], element: Attribute | None) -> None:
        """An `element` of None stands for the type of the totals."""
        way = WAYS.get(self.way.data)
        if way is None or way.types is None or not way.on_engine:
            raise VerifyException("its way must be one of a matrix engine")
        if not set(self.shape) <= {ENGINE_SIDE, ENGINE_TILE}:
            raise VerifyException(f"its rows and its columns must each be {ENGINE_SIDE} or {ENGINE_TILE}")
        types = [buffer.type for buffer in buffers if isinstance(buffer.type, MemRefType)]
        element = element or element_type(way.types[2])
        if any(type.element_type != element for type in types):
            raise VerifyException(f"its memory must hold {element}")
        if len(indices) != sum(type.get_num_dims() for type in types):
            raise VerifyException("it takes an index for each axis")


@irdl_op_definition
class ProductOp(OnTotals):
    """It adds the product of two matrices of words to the totals, as 16 steps of `nn.dot` for each would.

    Each matrix lies in one piece, from the element at its indices on. A row of the left one has 16 words. The right
    one has 16 rows of 32 words.
    """

    name = "nn.matrix.product"
    left = operand_def(MemRefType)
    right = operand_def(MemRefType)
    indices = var_operand_def(IndexType)

    @property
    def places(self) -> list[tuple[SSAValue, Sequence[SSAValue]]]:
        assert isinstance(self.left.type, MemRefType)
        rank = self.left.type.get_num_dims()
        return [(self.left, self.indices[:rank]), (self.right, self.indices[rank:])]

    def verify_(self) -> None:
        self.check([self.left, self.right], self.indices, i32)


@irdl_op_definition
class DrainOp(OnTotals):
    """It stores the totals in rows of 32, from the element at its indices on, and sets them to 0."""

    name = "nn.matrix.drain"
    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType)

    def verify_(self) -> None:
        self.check([self.memref], self.indices, None)


MATRIX_OPS: tuple[type[Operation], ...] = (AcquireOp, ReleaseOp, ProductOp, DrainOp)
