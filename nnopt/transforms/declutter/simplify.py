"""nn-simplify: the local identities, gathered from their subjects."""

from nnopt.rewrite import RulePass
from nnopt.transforms.declutter.arithmetic import ARITHMETIC_RULES
from nnopt.transforms.declutter.clamps import CLAMP_RULES
from nnopt.transforms.declutter.movement import MOVEMENT_RULES
from nnopt.transforms.declutter.products import PRODUCT_RULES
from nnopt.transforms.declutter.reductions import REDUCTION_RULES
from nnopt.transforms.declutter.scale_and_bias import precompute_batch_norm

SIMPLIFY = RulePass(
    "nn-simplify",
    [*ARITHMETIC_RULES, precompute_batch_norm, *CLAMP_RULES, *MOVEMENT_RULES, *REDUCTION_RULES, *PRODUCT_RULES],
)
