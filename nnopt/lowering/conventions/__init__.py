"""What the passes assume of lowered IR beyond what MLIR itself requires. `stages.py` says where each must hold.

A convention is a function that takes one function of a module, and raises `InvalidOp` if that breaks it.
"""

from xdsl.ir import Operation

from nnopt.dialects.xdsl_compat.fixes import InvalidOp


def require(condition: object, op: Operation, reason: str) -> None:
    if not condition:
        raise InvalidOp(op, reason)
