"""nn-lower-precision: products round their operands, for a user who has asked for that.

Each rule is lossy, and names the value of the setting `precision` that it serves. The pass waits until layouts are
chosen and products merged, and comes just before fusion.
"""

from nnopt.core.target import Target
from nnopt.rewrite import Pass, RulePass
from nnopt.transforms.codegen.bfloats import multiply_bfloat16


def precision_pass(target: Target) -> Pass:
    return RulePass("nn-lower-precision", [multiply_bfloat16.given(target=target)], waits=True)
