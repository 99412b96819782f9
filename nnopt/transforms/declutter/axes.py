"""nn-change-axes: removes transposes, reshapes and unit axes. No rule here adds to the data that is moved."""

from nnopt.rewrite import RulePass
from nnopt.transforms.declutter.movement import (
    drop_idle_movement,
    merge_reshapes,
    merge_transposes,
    transpose_by_reshaping,
)
from nnopt.transforms.declutter.products import absorb_operand_transpose
from nnopt.transforms.declutter.reshapes import RESHAPE_RULES
from nnopt.transforms.declutter.transposes import TRANSPOSE_RULES

CHANGE_AXES = RulePass(
    "nn-change-axes",
    [
        drop_idle_movement,
        merge_reshapes,
        merge_transposes,
        transpose_by_reshaping,
        absorb_operand_transpose,
        *TRANSPOSE_RULES,
        *RESHAPE_RULES,
    ],
)
