"""nn-simplify: the local identities, gathered from their subjects."""

from nnopt.rewrite import RulePass
from nnopt.transforms.declutter.arithmetic import ARITHMETIC_RULES
from nnopt.transforms.declutter.clamps import CLAMP_RULES
from nnopt.transforms.declutter.logic import LOGIC_RULES
from nnopt.transforms.declutter.movement import MOVEMENT_RULES
from nnopt.transforms.declutter.powers import POWER_RULES
from nnopt.transforms.declutter.products import PRODUCT_RULES
from nnopt.transforms.declutter.quantized import drop_requantization
from nnopt.transforms.declutter.reductions import REDUCTION_RULES
from nnopt.transforms.declutter.scale_and_bias import precompute_batch_norm
from nnopt.transforms.declutter.signs import SIGN_RULES

SIMPLIFY = RulePass(
    "nn-simplify",
    [
        *LOGIC_RULES,
        *ARITHMETIC_RULES,
        *POWER_RULES,
        *SIGN_RULES,
        precompute_batch_norm,
        drop_requantization,
        *CLAMP_RULES,
        *MOVEMENT_RULES,
        *REDUCTION_RULES,
        *PRODUCT_RULES,
    ],
)
