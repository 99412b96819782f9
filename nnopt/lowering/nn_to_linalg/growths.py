"""Finding the outputs that continue an input; see `nnopt.core.shapes.growth`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, SSAValue

from nnopt.core.program import DROPS_POSITIONS
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.growth import Growth
from nnopt.core.shapes.guards import Guard, Reason
from nnopt.core.shapes.signature import Signature
from nnopt.dialects import nn


class _Origin(NamedTuple):
    """This is a value that can become an output, with the block that makes it: the function's own, or a branch."""

    value: SSAValue
    block: Block

    def start(self) -> tuple[int, int, Dim] | None:
        """If it is a concatenation that begins with an input, gives the input's number, the axis and the part kept."""
        if not isinstance(concat := nn.operator_of(self.value), nn.Concat):
            return None
        first = _renamed(_operands(self.value)[0])
        kept, part = nn.type_of(first).shape[concat.axis], nn.operator_of(first)
        if isinstance(part, nn.Slice) and (part.axis, part.start, part.step) == (concat.axis, 0, 1):
            first = _renamed(_operands(first)[0])
        while isinstance(first, BlockArgument) and isinstance(branch := first.block.parent_op(), nn.Op):
            first = _renamed(branch.operands[first.index + 1])
        return (first.index, concat.axis, kept) if isinstance(first, BlockArgument) else None


def _operands(value: SSAValue) -> tuple[SSAValue, ...]:
    assert isinstance(value.owner, nn.Op)
    return tuple(value.owner.operands)


def _renamed(value: SSAValue) -> SSAValue:
    """Looks through the reshapes before a value that only give one dimension another name."""
    while isinstance(reshape := nn.operator_of(value), nn.Reshape):
        old = nn.type_of(_operands(value)[0]).shape
        if len(old) != len(reshape.shape) or sum(a != b for a, b in zip(old, reshape.shape)) > 1:
            break
        value = _operands(value)[0]
    return value


def _origins(value: SSAValue, block: Block) -> Iterator[_Origin]:
    value = _renamed(value)
    if not isinstance(op := value.owner, nn.Op) or not isinstance(op.operator, nn.If):
        yield _Origin(value, block)
        return
    for region in op.regions:
        yield from _origins(nn.yielded(region.block)[op.results.index(value)], region.block)


def appends_in(function: FuncOp) -> dict[int, nn.Op]:
    """Gives the `append_rows` that lead from an input straight to an output, by the output's position.

    Nothing else may read such a result, since in a stream it is finished only after the call. The code reports one list
    of the rows' lengths, so all that are given keep the same.
    """
    found: dict[int, nn.Op] = {}
    for position, value in enumerate(nn.yielded(function.body.block)):
        if isinstance(op := value.owner, nn.Op) and isinstance(op.operator, nn.AppendRows) and value.has_one_use():
            past, kept = _renamed(op.operands[0]), op.operands[2]
            is_alike = all(other.operands[2] is kept for other in found.values())
            if isinstance(past, BlockArgument) and is_alike:
                found[position] = op
    return found


def _by_rows(signature: Signature, position: int, op: nn.Op) -> Growth | None:
    past, (*leading, added, _) = _renamed(op.operands[0]), nn.type_of(op.operands[1]).shape
    assert isinstance(past, BlockArgument)
    axis, shape = len(leading), signature.outputs[position].shape
    if past.index >= len(signature.inputs) or dims.symbol_name(signature.inputs[past.index].shape[axis]) is None:
        return None
    if not dims.symbols_of(*shape, added).issubset(signature.symbols):
        return Growth(past.index, position, axis, None)
    return Growth(past.index, position, axis, shape[axis], added)


def with_growths(function: FuncOp) -> tuple[Signature, dict[Block, list[Guard]]]:
    """Gives the signature with its growing outputs, and each block's guards that it keeps the positions in place."""
    signature, body = nn.signature_of(function), function.body.block
    names = [*signature.symbols, *filter(None, map(nn.symbol_defined_by, function.walk()))]
    if any(name.startswith("(") for name in names):  # it could clash with one of the names that a `Room` makes up
        return signature, {}
    found: dict[int, tuple[Growth, list[_Origin]]] = {}
    for position, (port, value) in enumerate(zip(signature.outputs, nn.yielded(body))):
        origins = list(_origins(value, body))
        if (start := next(filter(None, map(_Origin.start, origins)), None)) is None or start[0] >= len(
            signature.inputs
        ):
            continue
        input, axis, _ = start
        if dims.symbol_name(signature.inputs[input].shape[axis]) is not None:
            bound = dims.maximum(*(nn.type_of(origin.value).shape[axis] for origin in origins))
            is_early = dims.symbols_of(*nn.with_dim(port.shape, axis, bound)).issubset(signature.symbols)
            found.setdefault(input, (Growth(input, position, axis, bound if is_early else None), origins))
    for position, op in appends_in(function).items():
        if (growth := _by_rows(signature, position, op)) is not None:
            found.setdefault(growth.input, (growth, []))
    signature = replace(signature, growths=tuple(growth for growth, _ in found.values()))
    guards: dict[Block, list[Guard]] = defaultdict(list)
    for growth, room in signature.in_place.items():
        guards[body].append(Guard(room.capacity - room.grown, ">="))
        if room.added is not None:
            guards[body].append(Guard(room.capacity - room.needed * dims.minimum(room.resident, 1), ">="))
        for origin in found[growth.input][1]:
            start = origin.start()
            kept = start[2] if start is not None and start[:2] == (growth.input, growth.axis) else 0
            message = "the step keeps {0} of the {1} positions that are in place"
            reason = Reason(kept, room.resident, message, DROPS_POSITIONS)
            guards[origin.block].append(Guard(kept - room.resident, ">=", reason))
    return signature, guards
