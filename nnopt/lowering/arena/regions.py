"""Planning the entry function's memory, in regions that are each reserved once their sizes are known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.lowered import ReserveOp, SizeOp
from nnopt.lowering.arena.editing import BYTES, Editor, move_before, pass_workspace, replace_by_view
from nnopt.lowering.arena.slots import lives_in, share_slots
from nnopt.lowering.arena.spaces import Space, Workspaces
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import Builder, blocks_in


@dataclass
class _Region:
    """It holds the bytes that each op needs in one region. Such an op allocates, or passes a workspace."""

    definitions: Sequence[SizeOp]
    """These are the computed sizes in scope. The region's size is known once the last of them is."""
    sizes: dict[Operation, Dim] = field(default_factory=dict)


def _regions_of(entry: FuncOp, sizes: Mapping[Operation, Dim], fenced: bool) -> list[_Region]:
    """Sorts the buffers into regions. When they are fenced, each one of a computed size has a region to itself."""
    regions: dict[Operation | None, _Region] = {None: _Region(())}

    def visit(block: Block, definitions: tuple[SizeOp, ...]) -> None:
        for op in block.ops:
            if isinstance(op, SizeOp):
                definitions += (op,)
            elif op in sizes:
                symbols = dims.symbols_of(sizes[op])
                count = max((i for i, each in enumerate(definitions, 1) if each.symbol.data in symbols), default=0)
                key: Operation | None
                if count == 0:
                    key = None
                elif fenced:
                    key = op
                else:
                    key = definitions[count - 1]
                regions.setdefault(key, _Region(definitions[:count])).sizes[op] = sizes[op]
            for inner in blocks_in(op):
                visit(inner, definitions)

    visit(entry.body.block, ())
    return list(regions.values())


def _shared_offsets(
    space: Space,
    sizes: Mapping[Operation, Dim],
    lives: Mapping[Operation, tuple[int, int]],
    callees: Mapping[Operation, Space],
) -> list[Dim]:
    """Gives the offset of each buffer in a region. No two calls run at once, so all workspaces share one place."""
    allocs = [op for op in sizes if not isinstance(op, CallOp)]
    slots, chosen = share_slots([sizes[op] for op in allocs], [lives.get(op, (0, 0)) for op in allocs])
    places = [space.take(dims.maximum(*slot.sizes)) for slot in slots]
    offsets = {op: places[slot] for op, slot in zip(allocs, chosen)}
    workspace = space.end_with([callees[op] for op in sizes if op in callees])
    return [offsets.get(op, workspace) for op in sizes]


def plan_entry(entry: FuncOp, needs: Workspaces, fenced: bool) -> None:
    editor, lives = Editor(entry), lives_in(entry.body.block)
    callees: dict[Operation, Space] = dict(editor.calls_into(needs).items())
    sizes: dict[Operation, Dim] = dict(zip(editor.allocs, editor.sizes))
    sizes.update({call: space.size for call, space in callees.items()})
    for number, region in enumerate(_regions_of(entry, sizes, fenced)):
        space = Space(fenced)
        if not fenced:
            offsets = _shared_offsets(space, region.sizes, lives, callees)
        elif region.definitions:  # It holds a single buffer of a computed size.
            offsets, space.size = [0], dims.maximum(0, *region.sizes.values())
        else:
            offsets = [space.include(callees[op]) if op in callees else space.take(sizes[op]) for op in region.sizes]
            entry.attributes[attributes.FENCES] = nn.DimsAttr(tuple(space.fences))
        if region.sizes:
            _reserve(entry, number, region, space, offsets)


def _reserve(entry: FuncOp, number: int, region: _Region, space: Space, offsets: Sequence[Dim]) -> None:
    """The first region is reserved at the start, and any other just before its first use, after the checks."""
    builder, top = Builder(), entry.body.block
    for argument, name in attributes.symbols_of(entry).items():
        builder.bind(name, argument)
    for each in region.definitions:
        builder.bind(each.symbol.data, each.result, is_nested=each.parent is not top)
    labels = {"region": IntegerAttr(number, i64)}
    sizes = [builder.index(space.size), builder.index(space.per_thread)]
    (memory,) = builder.add(ReserveOp.create(operands=sizes, result_types=[BYTES], attributes=labels)).results
    starts = [builder.index(offset) for offset in offsets]
    workspaces = {op: builder.index(size) for op, size in region.sizes.items() if isinstance(op, CallOp)}
    block = region.definitions[-1].parent if region.definitions else None
    position = block.find_ancestor_op_in_block(next(iter(region.sizes))) if block else top.first_op
    assert position is not None
    move_before(position, builder)
    for op, start in zip(region.sizes, starts):
        if isinstance(op, CallOp):
            pass_workspace(op, memory, start, workspaces[op])
        else:
            replace_by_view(op, memory, start)
