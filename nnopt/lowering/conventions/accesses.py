"""The convention that loads and stores stay inside their buffers.

An address may depend on data, and on checks of sizes that only the entry function makes, so not every access can be
shown to be safe. One is refused if it can be shown to stray: in the first or the last steps of its loops, at every
open size.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import affine, memref, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE
from nnopt.dialects.matrices import DrainOp, ProductOp
from nnopt.lowering.conventions import require
from nnopt.lowering.emit.builder import blocks_in, itemsize_of, width_of
from nnopt.lowering.emit.indices import ForOp, Indices, apply_map, counter
from nnopt.lowering.emit.layouts import Layout
from nnopt.lowering.emit.memrefs import Memrefs

_SAMPLE_SIZES = (1, 7, 64, 1001)
"""Loops with open bounds count as having steps if they have some when all open sizes take one of these values."""


class _Loop(NamedTuple):
    counter: str
    start: Dim
    stop: Dim


class _Access(NamedTuple):
    buffer: SSAValue
    position: Sequence[Dim]
    lanes: Dim


def accesses_stay_in_their_buffers(function: FuncOp) -> None:
    """A vector may run on into the next row, but not past the end of its memref, or of what that is a view of."""
    indices = Indices(function)
    memrefs = Memrefs(function, indices)
    for op, loops in _ops_with_loops(function.body.block, (), indices):
        for access in _accesses_of(op, indices):
            root, offset, layout = memrefs[access.buffer]
            itemsize = itemsize_of(access.buffer)
            start, length = layout.address(access.position) * itemsize, access.lanes * itemsize
            places = [(start, _span(layout) * itemsize)]
            if root is not access.buffer:
                places.append((offset + start, _span(memrefs[root].layout) * itemsize_of(root)))
            for first, size in places:
                require(not _is_ever_positive(-first, length, loops), op, "it starts before its buffer")
                is_past = dims.bounds(size)[1] >= 0 and _is_ever_positive(first + length - size, length, loops)
                require(not is_past, op, "it runs past the end of its buffer")


def _span(layout: Layout) -> Dim:
    """Counts the elements from a layout's first to its last. It is negative if an argument's size is not stated."""
    if any(isinstance(dim, int) and dim < 0 for dim in layout.shape):
        return -1
    return layout.address([dim - 1 for dim in layout.shape]) + 1


def _ops_with_loops(
    block: Block, loops: tuple[_Loop, ...], indices: Indices
) -> Iterator[tuple[Operation, tuple[_Loop, ...]]]:
    """Yields each op with the loops that run it in every step, which are those inside the nearest branch."""
    for op in block.ops:
        yield op, loops
        if isinstance(op, ForOp):
            steps = indices.range(op)
            step = counter(f"step{len(indices)}", steps.start, steps.stop)
            indices[op.body.block.args[0]], (name,) = steps.value_at(step), step.symbols
            yield from _ops_with_loops(op.body.block, (*loops, _Loop(name, steps.start, steps.stop)), indices)
        else:
            for inner in blocks_in(op):
                yield from _ops_with_loops(inner, (), indices)


def _accesses_of(op: Operation, indices: Indices) -> Iterator[_Access]:
    match op:
        case affine.LoadOp() | affine.VectorLoadOp():
            yield _Access(op.memref, apply_map(op.map, indices.all(op.indices)), width_of(op.result))
        case affine.StoreOp() | affine.VectorStoreOp():
            yield _Access(op.memref, apply_map(op.map, indices.all(op.indices)), width_of(op.value))
        case memref.LoadOp() | memref.StoreOp():
            yield _Access(op.memref, indices.all(op.indices), 1)
        case vector.LoadOp():
            yield _Access(op.base, indices.all(op.indices), width_of(op.result))
        case vector.StoreOp():
            yield _Access(op.base, indices.all(op.indices), width_of(op.vector))
        case vector.MaskedLoadOp() | vector.MaskedStoreOp() if isinstance(op.mask.owner, vector.CreateMaskOp):
            lanes = dims.minimum(indices[op.mask.owner.operands[0]], width_of(op.mask))
            yield _Access(op.base, indices.all(op.indices), lanes)
        case ProductOp():
            lengths = op.shape[0] * ENGINE_SIDE, (ENGINE_SIDE - 1) * ENGINE_TILE + op.shape[1]
            for (buffer, position), length in zip(op.places, lengths):
                yield _Access(buffer, indices.all(position), length)
        case DrainOp():
            yield _Access(op.memref, indices.all(op.indices), (op.shape[0] - 1) * ENGINE_TILE + op.shape[1])


def _is_ever_positive(excess: Dim, length: Dim, loops: Sequence[_Loop]) -> bool:
    """Says whether some step of the loops is sure to have both `excess` and the `length` that it moves above 0."""
    if dims.bounds(excess)[1] <= 0:
        return False
    step: dict[str, Dim] = {}
    counts = []
    for loop in loops:
        start, stop = dims.substitute(loop.start, step), dims.substitute(loop.stop, step)
        step[loop.counter] = start if _falls_with(excess, loop.counter) else stop - 1
        counts.append(stop - start)
    if not dims.is_at_least(dims.substitute(excess, step), 1):
        return False
    counts.append(dims.substitute(length, step))
    samples = (dict.fromkeys(dims.symbols_of(*counts), size) for size in _SAMPLE_SIZES)
    return any(all(dims.evaluate(count, sizes) > 0 for count in counts) for sizes in samples)


def _falls_with(value: Dim, name: str) -> bool:
    """Says whether every term that holds this symbol is subtracted."""
    terms = dims.terms_of(value).items()
    return all(factor < 0 for atoms, factor in terms if any(name in atom.symbols for atom in atoms))
