"""The conventions of the sizes that the entry function computes, and of the memory and the outputs that have them."""

from collections.abc import Set

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block

from nnopt.core.dtypes import I64
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.growth import ROWS_REPORT
from nnopt.dialects import nn
from nnopt.dialects.lowered import ReserveOp, ResultOp, SizeOp
from nnopt.lowering.conventions import require
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import blocks_in, element_of, shape_of
from nnopt.lowering.emit.indices import Indices
from nnopt.lowering.emit.layouts import storage
from nnopt.lowering.emit.memrefs import Memrefs


def sizes_are_defined_once(function: FuncOp) -> None:
    """A symbol stands for one value in all the rest of its block, and a late output says the type that it has."""

    def check(block: Block, outer: Set[str]) -> None:
        known = set(outer)
        for op in block.ops:
            if isinstance(op, SizeOp | ReserveOp | ResultOp):
                require(function.sym_name.data == attributes.ENTRY, op, "it can stand only in the entry function")
            if isinstance(op, SizeOp):
                could_be_local = op.symbol.data.startswith("%")  # `dims.local` makes such names
                require(op.symbol.data not in known and not could_be_local, op, "its symbol is taken")
                known.add(op.symbol.data)
            elif isinstance(op, ReserveOp):
                require(0 <= op.region.value.data < 1 << 20, op, "its region is out of range")
            elif isinstance(op, ResultOp):
                require(block is function.body.block, op, "it cannot stand inside a loop or a branch")
                require(_is_of_its_type(op, known), op, f"its operand must be of its {attributes.TYPE}")
            for inner in blocks_in(op):
                check(inner, known)

    check(function.body.block, set(attributes.symbols_of(function).values()))
    if function.sym_name.data == attributes.ENTRY:
        signature = attributes.signature_of(function)
        positions = tuple(op.position.value.data for op in _all_results(function))
        needed = (*signature.late, ROWS_REPORT) if signature.reports_rows else signature.late
        require(positions == needed, function, "just the outputs with computed sizes need an nn.result, in their order")


def _all_results(function: FuncOp) -> list[ResultOp]:
    return [op for op in function.body.block.ops if isinstance(op, ResultOp)]


def _is_of_its_type(op: ResultOp, known: Set[str]) -> bool:
    try:
        shape, dtype = nn.type_of(op.attributes[attributes.TYPE])
    except (KeyError, Error):
        return False
    if not hasattr(op.value.type, "get_shape"):
        return False
    if op.position.value.data == ROWS_REPORT and (len(shape), dtype) != (1, I64):
        return False
    spelled = list(shape_of(op.value)), element_of(op.value)
    return dims.symbols_of(*shape) <= known and spelled == (nn.question_marks(shape), nn.element_type(storage(dtype)))


def results_are_dense(function: FuncOp) -> None:
    memrefs = Memrefs(function, Indices(function))
    for op in _all_results(function):
        layout = memrefs[op.value].layout
        fits = layout.is_dense and layout.shape == nn.type_of(op.attributes[attributes.TYPE]).shape
        require(fits, op, f"its operand must be dense, with the sizes of its {attributes.TYPE}")
