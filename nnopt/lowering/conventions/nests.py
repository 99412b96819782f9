"""The conventions of linalg ops, their schedules, and parallel loops."""

from collections.abc import Iterator

from xdsl.dialects import affine, memref, vector
from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg.ops import FillOp, GenericOp, IndexOp
from xdsl.ir import Block, SSAValue, Use
from xdsl.ir.affine import AffineExpr

from nnopt.dialects.lowered import StoreLanesOp, ThreadOp
from nnopt.lowering.conventions import require
from nnopt.lowering.conventions.functions import calls_in
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.attributes import PARALLEL
from nnopt.lowering.emit.builder import blocks_in, element_of
from nnopt.lowering.emit.indices import INDEX_ARITHMETIC, ForOp
from nnopt.lowering.emit.memrefs import VIEW_OPS, root_of
from nnopt.lowering.emit.numbers import LANEWISE
from nnopt.lowering.emit.structured import reduction_loops

_IN_BODIES = LANEWISE | INDEX_ARITHMETIC | {"linalg.index", "linalg.yield", "arith.index_cast", "cf.assert"}
_IN_BODIES |= {"tensor.extract", "memref.load"}
_STORES = (affine.StoreOp, affine.VectorStoreOp, memref.StoreOp, vector.StoreOp, StoreLanesOp)


def generics_are_loop_nests(function: FuncOp) -> None:
    """Each loop takes its extent from an axis that it alone runs along, and the body is straight-line code."""
    for op in function.walk():
        if isinstance(op, FillOp):
            fits = len(op.operands) == 2 and op.inputs[0].type == element_of(op.outputs[0])
            require(fits, op, "it must fill one tensor with a scalar of its own type")
        elif isinstance(op, IndexOp):
            nest = op.parent_op()
            require(
                isinstance(nest, GenericOp) and op.dim.value.data < len(nest.iterator_types), op, "it names no loop"
            )
        elif isinstance(op, GenericOp):
            _check_generic(op)


def _check_generic(op: GenericOp) -> None:
    loops, maps, types = len(op.iterator_types), [each.data for each in op.indexing_maps], op.operand_types
    require(all(isinstance(type, TensorType | MemRefType) for type in types), op, "its operands cannot be scalars")
    ranks = [(loops, 0, len(type.get_shape())) for type in types]  # type: ignore[attr-defined]
    require(
        [(m.num_dims, m.num_symbols, len(m.results)) for m in maps] == ranks, op, "its maps do not fit its operands"
    )
    axes = {result for each in maps for result in each.results}
    require(
        all(AffineExpr.dimension(loop) in axes for loop in range(loops)), op, "no axis gives one of its loops a size"
    )
    elements, end = list(map(element_of, op.operands)), op.body.block.last_op
    yields_outputs = end is not None and list(end.operand_types) == elements[len(op.inputs) :]
    require(list(op.body.block.arg_types) == elements and yields_outputs, op, "its body does not fit its operands")
    for inner in op.body.ops:
        require(inner.name in _IN_BODIES, inner, "it cannot stand inside a linalg.generic")
    parallel = set(range(loops)) - set(reduction_loops(op))
    fault = attributes.schedule_of(op).fault_for(parallel, set(reduction_loops(op)))
    require(fault is None, op, f"its {attributes.SCHEDULE} does not fit it: {fault}")
    is_counted = attributes.SUM_BLOCK not in op.attributes or attributes.sum_block_of(op) > 0
    require(is_counted, op, f"its {attributes.SUM_BLOCK} must be a positive number")


def threads_keep_apart(function: FuncOp) -> None:
    """`nn.parallel` claims that a loop's steps are independent. This refuses the claim where it is plainly untrue."""
    threaded = {call for call, callee in calls_in(function) if _has_threads(callee)}
    for loop in function.walk():
        if PARALLEL not in loop.attributes:
            continue
        require(
            isinstance(loop, ForOp) and function.sym_name.data != attributes.ENTRY,
            loop,
            f"only a kernel's loops can be {PARALLEL}",
        )
        require(
            all(isinstance(result.type, TensorType) for result in loop.results),
            loop,
            "a parallel loop cannot carry totals",
        )
        for op in loop.walk():
            require(op not in threaded, op, "inside a parallel loop, it cannot call a function that has one")
        body = loop.regions[0].block
        _check_stores(body, {body.args[0]})
        for memory in {root_of(operand): None for op in loop.walk() for operand in op.operands}:
            made = memory.owner
            if isinstance(made, memref.AllocOp | memref.AllocaOp) and not loop.is_ancestor(made):
                uses = list(_uses(memory))
                is_shared = not all(loop.is_ancestor(use.operation) for use in uses)
                require(
                    is_shared or all(map(_is_input, uses)),
                    made,
                    "only a parallel loop uses it, so each step must allocate its own",
                )


def _uses(memory: SSAValue) -> Iterator[Use]:
    """Yields the uses of a memref and of all its views."""
    for use in memory.uses:
        yield from _uses(use.operation.results[0]) if isinstance(use.operation, VIEW_OPS) else [use]


def _is_input(use: Use) -> bool:
    """A tensor that only gives a nest its extents is never written, so threads can share it."""
    return isinstance(use.operation, GenericOp) and use.index < len(use.operation.inputs)


def _has_threads(function: FuncOp) -> bool:
    is_parallel = any(PARALLEL in op.attributes for op in function.walk())
    return is_parallel or any(_has_threads(callee) for _, callee in calls_in(function))


def _check_stores(block: Block, own: set[SSAValue]) -> None:
    """Refuses a store whose place is the same in every step of a parallel loop.

    `own` holds the values that differ between the steps. An inner loop whose bounds are among them is trusted.
    """
    for op in block.ops:
        # Neither a stored value nor a loop's initial values say where anything is stored.
        deciding = list(op.operands)
        if isinstance(op, _STORES):
            deciding = deciding[1:]
        elif isinstance(op, vector.MaskedStoreOp):
            deciding = deciding[:-1]
        elif isinstance(op, ForOp):
            deciding = deciding[: len(deciding) - len(op.results)]
        if isinstance(op, ThreadOp | memref.AllocOp | memref.AllocaOp) or not own.isdisjoint(deciding):
            own.update(op.results)
            continue
        require(
            not isinstance(op, (*_STORES, vector.MaskedStoreOp)),
            op,
            "every step of the parallel loop around it stores to the same place",
        )
        for inner in blocks_in(op):
            _check_stores(inner, own)
