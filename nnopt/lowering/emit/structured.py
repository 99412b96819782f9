"""The linalg ops on buffers that passes write whole, and the loops of any `linalg.generic`."""

from functools import cache

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr
from xdsl.dialects.linalg.attrs import IteratorType, IteratorTypeAttr
from xdsl.dialects.linalg.ops import FillOp, GenericOp, YieldOp
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.ir.affine import AffineMap

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.lowering.emit.builder import Builder, element_of, segments, shape_of


@cache
def iterators(parallel: int, reductions: int) -> Attribute:
    return ArrayAttr([IteratorTypeAttr.parallel()] * parallel + [IteratorTypeAttr.reduction()] * reductions)


def loop_counters(op: GenericOp) -> list[Dim]:
    return [dims.local(f"loop{number}") for number in range(len(op.iterator_types))]


def loop_names(op: GenericOp) -> list[str]:
    return [name for counter in loop_counters(op) for name in dims.symbols_of(counter)]


def reduction_loops(op: GenericOp) -> list[int]:
    return [number for number, kind in enumerate(op.iterator_types) if kind.data != IteratorType.PARALLEL]


def copying_body(element: Attribute) -> Block:
    """Builds the body of a `linalg.generic` that copies its one input."""
    body = Block(arg_types=[element, element])
    body.add_op(YieldOp(body.args[0]))
    return body


def emit_copy(builder: Builder, source: SSAValue, target: SSAValue) -> None:
    rank = len(shape_of(source))
    properties = {
        "indexing_maps": ArrayAttr([AffineMapAttr(AffineMap.identity(rank))] * 2),
        "iterator_types": iterators(rank, 0),
        **segments([source], [target]),
    }
    builder.op("linalg.generic", [source, target], [], properties, [Region(copying_body(element_of(source)))])


def emit_fill(builder: Builder, value: SSAValue, target: SSAValue) -> None:
    builder.add(FillOp([value], [target], []))
