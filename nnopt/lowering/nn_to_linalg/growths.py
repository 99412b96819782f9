"""Finding the outputs that continue an input; see `nnopt.core.shapes.growth`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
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


class _Start(NamedTuple):
    """It says that a value begins with the first `kept` positions of an input, along an axis."""

    input: int
    axis: int
    kept: Dim


class _Origin(NamedTuple):
    """This is a value that can become an output, with the block that makes it: the function's own, or a branch."""

    value: SSAValue
    block: Block

    def start(self) -> _Start | None:
        """Gives the input with which it begins, if it is a concatenation that does."""
        concat = nn.operator_of(self.value)
        if not isinstance(concat, nn.Concat):
            return None
        first = _renamed(_operands(self.value)[0])
        kept, part = nn.type_of(first).shape[concat.axis], nn.operator_of(first)
        if isinstance(part, nn.Slice) and (part.axis, part.start, part.step) == (concat.axis, 0, 1):
            first = _renamed(_operands(first)[0])
        while isinstance(first, BlockArgument):
            branch = first.block.parent_op()
            if not isinstance(branch, nn.Op):
                return _Start(first.index, concat.axis, kept)
            first = _renamed(branch.operands[first.index + 1])
        return None


def _operands(value: SSAValue) -> tuple[SSAValue, ...]:
    assert isinstance(value.owner, nn.Op)
    return tuple(value.owner.operands)


def _renamed(value: SSAValue) -> SSAValue:
    """Looks through the reshapes before a value that only give one dimension another name."""
    while isinstance(nn.operator_of(value), nn.Reshape):
        old, new = nn.type_of(_operands(value)[0]).shape, nn.type_of(value).shape
        if len(old) != len(new) or sum(a != b for a, b in zip(old, new)) > 1:
            break
        value = _operands(value)[0]
    return value


def _origins(value: SSAValue, block: Block) -> Iterator[_Origin]:
    value = _renamed(value)
    op = value.owner
    if not isinstance(op, nn.Op) or not isinstance(op.operator, nn.If):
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
        op = value.owner
        if isinstance(op, nn.Op) and isinstance(op.operator, nn.AppendRows) and value.has_one_use():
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


def _by_concatenation(signature: Signature, position: int, origins: Sequence[_Origin]) -> Growth | None:
    start = next(filter(None, map(_Origin.start, origins)), None)
    if start is None or start.input >= len(signature.inputs):
        return None
    if dims.symbol_name(signature.inputs[start.input].shape[start.axis]) is None:
        return None
    bound = dims.maximum(*(nn.type_of(origin.value).shape[start.axis] for origin in origins))
    longest = nn.with_dim(signature.outputs[position].shape, start.axis, bound)
    is_early = dims.symbols_of(*longest).issubset(signature.symbols)
    return Growth(start.input, position, start.axis, bound if is_early else None)


def with_growths(function: FuncOp) -> tuple[Signature, dict[Block, list[Guard]]]:
    """Gives the signature with its growing outputs, and each block's guards that it keeps the positions in place."""
    plain, body = nn.signature_of(function), function.body.block
    origins = [list(_origins(value, body)) for value in nn.yielded(body)]
    candidates = [_by_concatenation(plain, position, each) for position, each in enumerate(origins)]
    candidates += [_by_rows(plain, position, op) for position, op in appends_in(function).items()]
    by_input: dict[int, Growth] = {}
    for growth in filter(None, candidates):
        by_input.setdefault(growth.input, growth)
    signature = replace(plain, growths=tuple(by_input.values()))

    # A room makes up symbols of its own, which must not be among the model's.
    taken = {*plain.symbols, *filter(None, map(nn.symbol_defined_by, function.walk()))}
    if any(not taken.isdisjoint(room.names) for room in signature.members):
        return plain, {}

    guards: dict[Block, list[Guard]] = defaultdict(list)
    for growth, room in signature.in_place.items():
        guards[body].append(Guard(room.capacity - room.grown, ">="))
        if room.added is not None:
            guards[body].append(Guard(room.capacity - room.needed * dims.minimum(room.resident, 1), ">="))
            continue
        for origin in origins[growth.output]:
            start = origin.start()
            kept = start.kept if start and (start.input, start.axis) == (growth.input, growth.axis) else 0
            message = "the step keeps {0} of the {1} positions that are in place"
            reason = Reason(kept, room.resident, message, DROPS_POSITIONS)
            guards[origin.block].append(Guard(kept - room.resident, ">=", reason))
    return signature, guards
