"""The conventions of scalars, vectors, indices and views."""

from xdsl.dialects import affine, arith, memref, scf, tensor, vector
from xdsl.dialects.builtin import (
    IndexType,
    MemRefType,
    ModuleOp,
    NoneAttr,
    TensorType,
    VectorType,
    f16,
    f32,
    f64,
    i1,
    i8,
    i16,
    i32,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.dialects.nn import yielded
from nnopt.dialects.xdsl_compat.upstream import IndexCastOp
from nnopt.lowering.arena.spaces import largest
from nnopt.lowering.conventions import require
from nnopt.lowering.emit.attributes import target_of
from nnopt.lowering.emit.builder import blocks_in, element_of, shape_of, width_of
from nnopt.lowering.emit.indices import ForOp, Indices, SlicingOp, is_index_arithmetic
from nnopt.lowering.emit.memrefs import VIEW_OPS
from nnopt.lowering.emit.numbers import LANEWISE

_STORED = (i8, i16, i32, i64, f32, f64)
_SCALARS = (i1, *_STORED)


def _values_of(op: Operation) -> list[SSAValue]:
    return [*op.results, *(argument for block in blocks_in(op) for argument in block.args)]


def _is_sizes(value: SSAValue) -> bool:
    """Says whether it serves only to list the sizes of reshapes."""
    is_list = isinstance(value.owner, tensor.FromElementsOp | arith.ConstantOp)
    return is_list and all(isinstance(use.operation, tensor.ReshapeOp) and use.index == 1 for use in value.uses)


def _is_on_its_way(half: SSAValue) -> bool:
    """Says whether a float16 only passes between its bits and float32, on a machine that has instructions for that."""
    assert isinstance(half.owner, Operation)
    op, module = half.owner, half.owner.get_toplevel_object()
    assert isinstance(module, ModuleOp)
    ends = [element_of(op.operands[0]), *(element_of(x) for use in half.uses for x in use.operation.results)]
    are_casts = all(use.operation.name in ("arith.bitcast", "arith.extf") for use in half.uses)
    return are_casts and set(ends) <= {i16, f32} and target_of(module).converts_halves


def types_are_plain(function: FuncOp) -> None:
    """Booleans and 16-bit floats are stored as integers. A vector has one axis of a fixed length, or a tile two."""

    def is_plain(type: Attribute) -> bool:
        if isinstance(type, VectorType):
            is_fixed = type.get_num_dims() in (1, 2) and not type.get_num_scalable_dims()
            return is_fixed and type.element_type in _SCALARS
        if isinstance(type, MemRefType):
            return type.element_type in _STORED and isinstance(type.memory_space, NoneAttr)
        return type.element_type in _STORED if isinstance(type, TensorType) else type in (*_SCALARS, IndexType())

    for op in function.walk():
        for value in _values_of(op):
            if isinstance(value.type, TensorType) and isinstance(op, tensor.FromElementsOp | arith.ConstantOp):
                require(_is_sizes(value), op, "a tensor of listed elements can only give the sizes of a reshape")
            elif element_of(value) == f16 and op.name in ("arith.bitcast", "arith.truncf"):
                require(_is_on_its_way(value), op, "a float16 can only pass between its bits and float32")
            else:
                require(is_plain(value.type), op, f"the type {value.type} has no place in lowered IR")


def arithmetic_is_on_numbers(function: FuncOp) -> None:
    """Indices are read as polynomials, with minima, maxima and divisions by sizes, so they allow nothing else."""
    indices = Indices(function)
    for op in function.walk():
        types = [value.type for value in (*op.operands, *op.results)]
        if is_index_arithmetic(op):
            if isinstance(op, arith.FloorDivSIOp):
                require(not dims.is_at_least(0, indices[op.rhs]), op, "an index can only be divided by a positive one")
        elif isinstance(op, IndexCastOp):
            require(IndexType() in types and any(type in _STORED for type in types), op, "it must convert one integer")
        elif op.name in LANEWISE or op.name == "arith.floordivsi":
            are_numbers = all(type in (*_SCALARS, f16) or isinstance(type, VectorType) for type in types)
            require(op.name in LANEWISE and are_numbers, op, f"it is not supported on {types[0]}")


def there_are_no_vectors(function: FuncOp) -> None:
    for op in function.walk():
        has_vector = any(isinstance(value.type, VectorType) for value in _values_of(op))
        require(not has_vector, op, "vectors come only with the loops")


def vectors_have_fixed_lanes(function: FuncOp) -> None:
    for op in function.walk():
        match op:
            case vector.ExtractOp() | vector.InsertOp():
                is_fixed = not op.dynamic_position and len(op.static_position) == 1
                require(is_fixed, op, "it must name one lane, by a constant")
            case vector.MaskedLoadOp() | vector.MaskedStoreOp():
                lanes = op.operands[-1]
                fits = width_of(op.mask) == width_of(lanes) and set(op.result_types) <= {lanes.type}
                require(fits, op, "its vectors must have one length")
            case vector.BroadcastOp():
                require(not isinstance(op.source.type, VectorType), op, "only a scalar can be broadcast")
            case vector.ReductionOp():
                is_plain = op.acc is None and op.kind.data.value not in ("minnumf", "maxnumf")
                require(is_plain, op, "it can have no accumulator, and must keep NaN")
            case affine.VectorLoadOp() | affine.VectorStoreOp() | vector.LoadOp() | vector.StoreOp():
                types = [value.type for value in (*op.operands, *op.results) if isinstance(value.type, VectorType)]
                require(len(types) == 1, op, "it must move one vector")


def views_keep_their_axes(function: FuncOp) -> None:
    """A `reinterpret_cast` counts its offset from the start of its operand, which therefore must not be a view."""
    for op in function.walk():
        if isinstance(op, memref.ReinterpretCastOp):
            is_whole = not isinstance(op.source.owner, VIEW_OPS) or isinstance(op.source.owner, memref.ViewOp)
            require(is_whole, op, "its operand must be an argument or a whole allocation")
        elif isinstance(op, SlicingOp):
            ranks = {len(shape_of(value)) for value in (op.source, op.result)}
            require(len(ranks) == 1, op, "a slice must keep all its axes, also those of size 1")
        elif isinstance(op, tensor.ReshapeOp):
            is_listed = isinstance(op.shape.owner, tensor.FromElementsOp)
            require(
                is_listed or op.result.type.has_static_shape(), op, "its sizes must be listed by tensor.from_elements"
            )
        elif isinstance(op, tensor.DimOp):
            require(isinstance(op.index.owner, arith.ConstantOp), op, "its axis must be a constant")


def _passed_on(op: Operation) -> list[SSAValue]:
    """Lists the values that a loop carries from step to step, or that a branch gives."""
    if isinstance(op, ForOp):
        require(isinstance(op.body.block.args[0].type, IndexType), op, "a loop must count with an index")
        return list(op.results)
    return _values_of(op) if isinstance(op, scf.IfOp | scf.WhileOp) else []


def only_tensors_are_carried(function: FuncOp) -> None:
    for op in function.walk():
        are_tensors = all(isinstance(value.type, TensorType) for value in _passed_on(op))
        require(are_tensors, op, "at this stage a loop or a branch can pass on only tensors")
        if isinstance(op, scf.WhileOp):
            before = op.before_region.block
            require(set(yielded(before)[1:]) <= set(before.args), op, "its test must pass on its arguments unchanged")


def nothing_is_carried(function: FuncOp) -> None:
    for op in function.walk():
        require(not _passed_on(op), op, "at this stage a loop or a branch can pass on nothing")


def only_totals_are_carried(function: FuncOp) -> None:
    for op in function.walk():
        are_numbers = [value.type in _SCALARS or isinstance(value.type, VectorType) for value in _passed_on(op)]
        is_plain = not are_numbers if isinstance(op, scf.WhileOp) else all(are_numbers)
        require(is_plain, op, "only a counted loop or a branch can pass on values, which must be scalars or vectors")


def allocations_are_bounded(function: FuncOp) -> None:
    """Each allocation gets its place before the call starts, so its size needs a bound that is known by then."""
    indices = Indices(function)
    for op in function.walk():
        if isinstance(op, memref.AllocOp | memref.AllocaOp):
            require(isinstance(op.memref.type.layout, NoneAttr), op, "an allocation must be dense")
            require(isinstance(op, memref.AllocOp) or not op.dynamic_sizes, op, "on the stack, it needs a fixed size")
            is_bounded = all(largest(size) is not None for size in indices.all(op.dynamic_sizes))
            require(is_bounded, op, "its size must be bounded by the model's open dimensions")
