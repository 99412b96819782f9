"""Products, experts and lookups on stored matrices.

A task takes one group of rows and a few tiles of columns. A few rows wait on memory, so each decodes the weights in
registers as they stream past. More rows decode them once, and share that. The rows are either exact, or rounded to
bytes where the file allows it.
"""

from nnopt.core.dtypes import F32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import flatten
from nnopt.dialects import nn
from nnopt.lowering.emit.branches import branch
from nnopt.lowering.nn_to_linalg.algorithms.blocks import BlockDecoder
from nnopt.lowering.nn_to_linalg.algorithms.byte_rows import ByteRows
from nnopt.lowering.nn_to_linalg.algorithms.codes import NarrowDecoder
from nnopt.lowering.nn_to_linalg.algorithms.decoders import CodeDecoder, Decoder, FloatDecoder, Row
from nnopt.lowering.nn_to_linalg.algorithms.engine_rows import EngineRows
from nnopt.lowering.nn_to_linalg.algorithms.float_rows import FloatRows, StagedRows
from nnopt.lowering.nn_to_linalg.algorithms.groups import ExpertGroups, Groups
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import roots
from nnopt.schedule.narrow import engine_for_codes, plan_narrow


def _are_codes(operator: nn.Stored) -> bool:
    return not isinstance(operator, nn.Narrow) or operator.bits < 16


def matmul_flops(op: nn.Apply) -> Dim:
    return 2 * op.type.size * op.operands[0].shape[-1]


def _decoder(epilogue: Epilogue, operator: nn.Stored, experts: int = 1) -> CodeDecoder:
    stored = epilogue.anchor.operands[operator.first_stored :]
    if isinstance(operator, nn.Blocks):
        return BlockDecoder(epilogue.kernel, operator.block_form, stored[0], experts)
    assert isinstance(operator, nn.Narrow)
    return NarrowDecoder(epilogue.kernel, operator, stored, experts)


@algorithm(nn.StoredGather, kind="gather", stores_tiles=True, when=_are_codes)
def lower_stored_gather(epilogue: Epilogue, operator: nn.StoredGather) -> None:
    kernel, anchor, decoder = epilogue.kernel, epilogue.anchor, _decoder(epilogue, operator)
    indices = anchor.operands[0]
    with kernel.generic([*indices.shape, *decoder.loops, decoder.run]) as g:
        at, run, place = g.index[: indices.rank], flatten(g.index[indices.rank : -1], decoder.loops), g.index[-1]
        row = g.checked(kernel.element(g, indices, at), indices.dtype, decoder.rows, kernel.nodes[anchor])
        epilogue.store(g, [*at, run * decoder.run + place], decoder.weight(g, Row(0, row), run, place))


@algorithm(nn.StoredMatMul, kind="matmul", flops=matmul_flops, stores_tiles=True, when=_are_codes)
def lower_stored_matmul(epilogue: Epilogue, operator: nn.StoredMatMul) -> None:
    _multiply(epilogue, _decoder(epilogue, operator), coarse=operator.coarse)


@algorithm(nn.StoredExperts, kind="experts", flops=matmul_flops, stores_tiles=True)
def lower_stored_experts(epilogue: Epilogue, operator: nn.StoredExperts) -> None:
    _multiply(epilogue, _decoder(epilogue, operator, operator.experts), operator.experts, coarse=operator.coarse)


@algorithm(nn.ExpertMatMul, kind="experts", flops=matmul_flops, stores_tiles=True)
def lower_expert_matmul(epilogue: Epilogue, _: nn.ExpertMatMul) -> None:
    stack = epilogue.anchor.operands[2]
    _multiply(epilogue, FloatDecoder(epilogue.kernel, stack), dims.static(stack.shape)[0])


def _multiply(epilogue: Epilogue, decoder: Decoder, experts: int | None = None, *, coarse: bool = False) -> None:
    kernel, op, builder = epilogue.kernel, epilogue.anchor, epilogue.kernel.builder
    if op.type.size == 0:
        return
    in_bytes = coarse and isinstance(decoder, CodeDecoder) and decoder.multiplies_as_bytes
    sizes = dims.product(op.shape[:-1]), decoder.rows, decoder.columns, decoder.bits
    plan = plan_narrow(*sizes, kernel.target, in_bytes=in_bytes)
    groups = Groups(op, plan.group) if experts is None else ExpertGroups(kernel, op, plan.group, experts)
    rows: StagedRows
    if in_bytes and isinstance(decoder, CodeDecoder):
        kind = ByteRows if engine_for_codes(kernel.target, decoder.run) is None else EngineRows
        rows = kind(kernel, decoder, groups.slots, plan.tile)
    else:
        rows = FloatRows(kernel, decoder, groups.slots, plan.tile)

    for part in builder.loop(0, dims.ceil_div(groups.slots, plan.staged), rows.carried, parallel=plan.parallel):
        stop = dims.minimum((part + 1) * plan.staged, groups.slots)
        for slot in builder.loop(part * plan.staged, stop, rows.carried):
            rows.stage(slot, op.operands[0], groups.in_data(slot))

    tasks = dims.ceil_div(decoder.rows, plan.tile) // plan.tiles
    for task in builder.loop(0, groups.count * tasks, epilogue.carried, parallel=plan.parallel):
        group, totals = groups.group(task // tasks), kernel.empty([plan.group, plan.tile], F32)
        for tile in builder.loop(0, plan.tiles, [*epilogue.carried, *roots(totals)]):
            first = Row(group.expert, (task % tasks * plan.tiles + tile) * plan.tile)
            for are_few in branch(builder, plan.fewest - group.rows, roots(totals)):
                if are_few:
                    for row in builder.loop(0, group.rows, roots(totals)):
                        rows.multiply_one(group.start + row, first, totals.along(0, row, 1))
                else:
                    rows.multiply_many(group, first, totals)
            is_whole = decoder.rows % plan.tile == 0
            width = plan.tile if is_whole else dims.minimum(plan.tile, decoder.rows - first.number)
            for row in builder.loop(0, group.rows, epilogue.carried):
                at = groups.in_result(group.start + row)
                with kernel.generic([width]) as g:
                    epilogue.store(g, [*at, first.number + g.index[0]], g.load(totals[row, *g.index]))
