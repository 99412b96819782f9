"""The conventions of register tiles, which are the only vectors of two dimensions."""

from xdsl.dialects import affine, scf
from xdsl.dialects.builtin import VectorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from nnopt.dialects.lowered import OuterProductOp, TileOp, UntileOp
from nnopt.dialects.nn import yielded
from nnopt.lowering.conventions import require
from nnopt.lowering.emit.attributes import PARALLEL
from nnopt.lowering.emit.builder import blocks_in, is_tile, shape_of, width_of
from nnopt.lowering.emit.indices import ForOp, initial_values

Form = tuple[str, list[int]]
"""A form says how a tile is held in registers: by its way to multiply, and the width of each part of a row."""

_HANDLE_TILES = (TileOp, UntileOp, OuterProductOp, affine.ForOp, scf.ForOp, scf.IfOp, affine.YieldOp, scf.YieldOp)


def tiles_keep_their_form(function: FuncOp) -> None:
    """A tile lives in registers in a form that its way chooses, from its `nn.tile.join` to its last use."""
    _check_block(function.body.block, {})


def _check_block(block: Block, forms: dict[SSAValue, Form]) -> None:
    for op in block.ops:
        tiles = [value for value in (*op.operands, *op.results) if is_tile(value)]
        require(not tiles or isinstance(op, _HANDLE_TILES), op, "it cannot take or give a vector of two dimensions")
        require(all(x in forms for x in op.operands if is_tile(x)), op, "a tile cannot enter a parallel loop")
        if isinstance(op, TileOp | UntileOp | OuterProductOp):
            require(len(tiles) == (2 if isinstance(op, OuterProductOp) else 1), op, "its parts cannot be tiles")
            form = op.way.data, _widths(op)
            require(forms.setdefault(op.tile, form) == form, op, "its tile has another way or other parts")
            forms[tiles[-1]] = form
        elif op.regions:
            _check_regions(op, {} if PARALLEL in op.attributes else forms)


def _widths(op: TileOp | UntileOp | OuterProductOp) -> list[int]:
    if isinstance(op, OuterProductOp):
        return list(map(width_of, op.columns))
    assert isinstance(op.tile.type, VectorType)
    return list(map(width_of, op.parts[: len(op.parts) // shape_of(op.tile)[0]]))


def _check_regions(op: Operation, forms: dict[SSAValue, Form]) -> None:
    """Every path to a result of a loop or a branch must give the same form."""
    paths = []
    if isinstance(op, ForOp):
        paths.append(initial_values(op))
        forms.update({argument: forms[x] for argument, x in zip(op.body.block.args[1:], paths[0]) if is_tile(x)})
    for block in blocks_in(op):
        _check_block(block, forms)
        paths.append(yielded(block))
    for result, *sources in zip(op.results, *paths):
        if is_tile(result):
            forms[result] = forms[sources[0]]
            require(all(forms[x] == forms[result] for x in sources), op, "it passes on tiles of different forms")
