"""nn-lower-precision: products round their operands, for a user who has asked for that.

Each lossy rule names the value of the setting `precision` that it serves. The pass waits until layouts are
chosen and products merged, and comes just before fusion.
"""

from nnopt.core.target import Target
from nnopt.rewrite import Pass, RulePass
from nnopt.transforms.codegen.bfloats import multiply_bfloat16, round_to_bfloat16
from nnopt.transforms.codegen.rounded_rows import round_blocks_to_bytes, round_rows_to_bytes


def precision_pass(target: Target) -> Pass:
    int8 = [round_rows_to_bytes.given(target=target), round_blocks_to_bytes]
    bfloat16 = [multiply_bfloat16.given(target=target), round_to_bfloat16.given(target=target)]
    return RulePass("nn-lower-precision", [*bfloat16, *int8], waits=True)
