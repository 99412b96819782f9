"""What the operations in a loop's body cost, in multiply-adds."""

from collections.abc import Iterable

_COSTS = {
    "math.sin": 80,
    "math.cos": 80,
    "math.powf": 100,
    "math.expm1": 26,
    "math.log1p": 32,
    "math.exp": 18,
    "math.erf": 20,
    "math.tanh": 18,
    "math.log": 24,
    "math.atan": 20,
    "arith.divf": 4,
    "math.sqrt": 8,
}
"""A function costs what its polynomial takes, and a division or a root as long as it holds its unit."""
LOADS_PER_OPERATION = 2
"""This many loads count as one operation, since they run beside the arithmetic."""
WORTH_STORING = frozenset(
    {"exp", "raised_exp", "log", "erf", "tanh", "pow", "sin", "cos", "gelu", "gelu_tanh", "sigmoid", "silu"}
)
"""These `nn` functions cost more than a store and a load, so one that two nests of a kernel need is computed once."""


def body_cost(ops: Iterable[str], loads: int) -> int:
    return sum(_COSTS.get(name, 1) for name in ops) + loads // LOADS_PER_OPERATION


SHIPPED_THREADS = 8
"""A built model's machine is unknown, so its work is cut up for this many threads, which costs little on fewer."""
