"""nn-simplify: the local identities, gathered from their subjects."""

from nnopt.rewrite import RulePass
from nnopt.transforms.affine import precompute_batch_norm
from nnopt.transforms.arithmetic import ARITHMETIC_RULES
from nnopt.transforms.clamps import CLAMP_RULES
from nnopt.transforms.movement import MOVEMENT_RULES
from nnopt.transforms.products import PRODUCT_RULES
from nnopt.transforms.reductions import REDUCTION_RULES

SIMPLIFY = RulePass(
    "nn-simplify",
    [*ARITHMETIC_RULES, precompute_batch_norm, *CLAMP_RULES, *MOVEMENT_RULES, *REDUCTION_RULES, *PRODUCT_RULES],
)
