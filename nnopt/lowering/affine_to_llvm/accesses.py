"""Loads, stores and prefetches as LLVM instructions."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import affine, memref, vector
from xdsl.ir import Operation, SSAValue

from nnopt.core.shapes.dims import Dim
from nnopt.dialects.lowered import LoadLanesOp, StoreLanesOp
from nnopt.dialects.xdsl_compat.upstream import PrefetchOp
from nnopt.lowering.affine_to_llvm.frames import Frame
from nnopt.lowering.affine_to_llvm.instructions import suffix_of, type_text
from nnopt.lowering.affine_to_llvm.lanes import assembled, extracted
from nnopt.lowering.affine_to_llvm.vectors import Typed, element_in
from nnopt.lowering.emit.builder import itemsize_of, width_of
from nnopt.lowering.emit.indices import apply_map

ACCESSES = (
    *(affine.LoadOp, affine.StoreOp, affine.VectorLoadOp, affine.VectorStoreOp, memref.LoadOp, memref.StoreOp),
    *(vector.LoadOp, vector.StoreOp, vector.MaskedLoadOp, vector.MaskedStoreOp, LoadLanesOp, StoreLanesOp, PrefetchOp),
)
"""These are the ops that `write_access` takes."""


def write_access(frame: Frame, op: Operation) -> None:
    code, indices = frame.code, frame.indices
    match op:
        case affine.VectorLoadOp() | affine.LoadOp():
            _load(frame, op.result, op.memref, apply_map(op.map, indices.all(op.indices)))
        case affine.VectorStoreOp() | affine.StoreOp():
            _store(frame, op.value, op.memref, apply_map(op.map, indices.all(op.indices)))
        case vector.LoadOp():
            _load(frame, op.result, op.base, indices.all(op.indices))
        case vector.StoreOp():
            _store(frame, op.vector, op.base, indices.all(op.indices))
        case vector.MaskedLoadOp() | vector.MaskedStoreOp():
            _masked(frame, op)
        case memref.LoadOp():
            _load(frame, op.res, op.memref, indices.all(op.indices))
        case memref.StoreOp():
            _store(frame, op.value, op.memref, indices.all(op.indices))
        case LoadLanesOp() | StoreLanesOp():
            _by_lanes(frame, op)
        case PrefetchOp():
            address = address_of(frame, op.operands[0], indices.all(op.operands[1:]))
            code.call(
                "void", "llvm.prefetch.p0", ("ptr", address), ("i32", "0"), ("i32", str(op.locality)), ("i32", "1")
            )


def address_of(frame: Frame, source: SSAValue, index: Sequence[Dim]) -> str:
    """Gives the address of one element."""
    root, offset, layout = frame.memrefs[source]
    return frame.code.address(frame.values[root], offset + layout.address(index) * itemsize_of(source))


def _load(frame: Frame, result: SSAValue, source: SSAValue, index: Sequence[Dim]) -> None:
    address = address_of(frame, source, index)
    frame.values[result] = frame.code.let(f"load {type_text(result.type)}, ptr {address}, align {itemsize_of(source)}")


def _store(frame: Frame, value: SSAValue, target: SSAValue, index: Sequence[Dim]) -> None:
    typed = f"{type_text(value.type)} {frame.value(value)}"
    frame.code.do(f"store {typed}, ptr {address_of(frame, target, index)}, align {itemsize_of(target)}")


def _masked(frame: Frame, op: vector.MaskedLoadOp | vector.MaskedStoreOp) -> None:
    place = ("ptr", address_of(frame, op.base, frame.indices.all(op.indices))), ("i32", str(itemsize_of(op.base)))
    mask, lanes = ((type_text(x.type), frame.value(x)) for x in op.operands[-2:])
    overload = f"{suffix_of(op.operands[-1].type)}.p0"
    if isinstance(op, vector.MaskedLoadOp):
        frame.values[op.result] = frame.code.call(lanes[0], f"llvm.masked.load.{overload}", *place, mask, lanes)
    else:
        frame.code.call("void", f"llvm.masked.store.{overload}", lanes, *place, mask)


def _by_lanes(frame: Frame, op: LoadLanesOp | StoreLanesOp) -> None:
    code, (root, offset, layout), size = frame.code, frame.memrefs[op.memref], itemsize_of(op.memref)
    type, position = type_text(op.vector.type), offset + layout.address(frame.indices.all(op.indices)) * size
    offsets = frame.lanes.in_each(code, position, width_of(op.vector), frame.symbol)
    places = {at: f"ptr {code.address(frame.values[root], at)}, align {size}" for at in dict.fromkeys(offsets)}
    if isinstance(op, LoadLanesOp):
        loaded = {at: code.let(f"load {element_in(type)}, {place}") for at, place in places.items()}
        frame.values[op.vector] = assembled(code, type, [loaded[at] for at in offsets])
        return
    for lane, at in enumerate(offsets):
        code.do(f"store {extracted(code, Typed(type, frame.values[op.vector]), lane).spelled}, {places[at]}")
