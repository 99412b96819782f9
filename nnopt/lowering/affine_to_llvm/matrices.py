"""The ops of the matrix engine as instructions of Intel's AMX.

AMX has eight registers of 16 by 16 words. Four hold the totals, two the left matrix and two the right one. The
intrinsics name them by number, so LLVM allocates nothing. Loading the configuration also sets every register to 0,
which is how the totals start. The process must have been granted the engine, which `core/target.py` asks for.
"""

from itertools import product

from xdsl.ir import Operation

from nnopt.core.errors import Error
from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE
from nnopt.dialects.matrices import AcquireOp, DrainOp, OnTotals, ProductOp
from nnopt.lowering.affine_to_llvm.accesses import address_of
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.affine_to_llvm.frames import Frame

_FEATURES = {"tdpbusd": "amx-int8", "tdpbsud": "amx-int8", "tdpbf16ps": "amx-bf16"}
"""Each of these ways has the name of its instruction, which needs this feature."""
_REGISTERS, _FIRST_LEFT, _FIRST_RIGHT = 8, 4, 6
_WORD_BYTES = 4
_NARROW_ROW, _WIDE_ROW = ENGINE_SIDE * _WORD_BYTES, ENGINE_TILE * _WORD_BYTES

_CONFIGURATION = (
    bytes([1]).ljust(16, b"\0")
    + (_NARROW_ROW.to_bytes(2, "little") * _REGISTERS).ljust(32, b"\0")
    + (bytes([ENGINE_SIDE]) * _REGISTERS).ljust(16, b"\0")
)
"""It holds palette 1, the bytes in a row of each register, and the rows of each. Every other byte must be 0."""
_CONFIGURATION_NAME = "@tile_configuration"


def write_matrix_op(frame: Frame, op: Operation) -> None:
    code, target = frame.code, frame.translation.target
    feature = _FEATURES[op.way.data] if isinstance(op, OnTotals) else "amx-tile"
    if not target.has(feature):
        raise Error(f"{op.name} needs a target with {feature}")
    match op:
        case AcquireOp():
            text = "".join(f"\\{byte:02X}" for byte in _CONFIGURATION)
            code.declarations[f'{_CONFIGURATION_NAME} = private constant [64 x i8] c"{text}", align 64'] = None
            code.call("void", "llvm.x86.ldtilecfg", ("ptr", _CONFIGURATION_NAME))
        case ProductOp():
            _product(frame, op)
        case DrainOp():
            start = address_of(frame, op.memref, frame.indices.all(op.indices))
            for row, column, totals in _squares(op):
                offset = row * ENGINE_SIDE * _WIDE_ROW + column * _NARROW_ROW
                _move(code, "tilestored64", totals, code.address(start, offset), _WIDE_ROW)
                code.call("void", "llvm.x86.tilezero", _register(totals))
        case _:
            code.call("void", "llvm.x86.tilerelease")


def _product(frame: Frame, op: ProductOp) -> None:
    """Each load stands just before its first use, so that it overlaps the product before it."""
    code = frame.code
    left, right = (address_of(frame, buffer, frame.indices.all(indices)) for buffer, indices in op.places)
    for row, column, totals in _squares(op):
        if column == 0:
            upper = code.address(left, row * ENGINE_SIDE * _NARROW_ROW)
            _move(code, "tileloadd64", _FIRST_LEFT + row, upper, _NARROW_ROW)
        if row == 0:
            _move(code, "tileloadd64", _FIRST_RIGHT + column, code.address(right, column * _NARROW_ROW), _WIDE_ROW)
        registers = map(_register, (totals, _FIRST_LEFT + row, _FIRST_RIGHT + column))
        code.call("void", f"llvm.x86.{op.way.data}", *registers)


def _squares(op: OnTotals) -> list[tuple[int, int, int]]:
    """Gives the row, the column and the register of each square of totals that an op works on."""
    down, across = (range(size // ENGINE_SIDE) for size in op.shape)
    return [(row, column, row * (ENGINE_TILE // ENGINE_SIDE) + column) for row, column in product(down, across)]


def _register(number: int) -> tuple[str, str]:
    return "i8", str(number)


def _move(code: Code, instruction: str, register: int, address: str, stride: int) -> None:
    code.call("void", f"llvm.x86.{instruction}", _register(register), ("ptr", address), ("i64", str(stride)))
