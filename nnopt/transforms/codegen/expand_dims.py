"""nn-expand-dims: gives ops of low rank unit axes, so that the kernels for images serve them too.

To cover another op, let a rule for it join the pass.
"""

from dataclasses import replace

from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, reshaped
from nnopt.rewrite import RulePass, one_of, rule, variables
from nnopt.transforms.declutter.movement import merge_reshapes
from nnopt.transforms.declutter.products import is_portable
from nnopt.transforms.declutter.reshapes import SINKING_RULES

IMAGE_RANK = 4

x, w, statistics = variables("x w statistics")
conv, batch_norm = one_of("conv", nn.Conv), one_of("batch_norm", nn.BatchNorm)


def as_image(x: Expr) -> Expr:
    return reshaped(x, x.shape + (1,) * (IMAGE_RANK - x.rank))


def is_below_image_rank(x: Expr) -> bool:
    return x.rank < IMAGE_RANK


@rule(conv(x, w), when=[is_below_image_rank, is_portable])
def expand_conv(conv: nn.Conv, x: Expr, w: Expr, result: Expr) -> Expr:
    steps = replace(conv, strides=(*conv.strides, 1), dilations=(*conv.dilations, 1))
    return reshaped(replace(steps, low=(*conv.low, 0), high=(*conv.high, 0))(as_image(x), as_image(w)), result.shape)


@rule(batch_norm(x, *statistics), when=is_below_image_rank)
def expand_batch_norm(batch_norm: nn.BatchNorm, x: Expr, statistics: list[Expr]) -> Expr:
    return reshaped(batch_norm(as_image(x), *statistics), x.shape)


def undoes_no_expansion(x: Expr | list[Expr | None], result: Expr) -> bool:
    """The op would lose axes by going before the reshape, and some rule of this pass may just have given it those."""
    return all(part is None or part.rank >= result.rank for part in (x if isinstance(x, list) else [x]))


_SINKING = [sinking.also_when(undoes_no_expansion) for sinking in SINKING_RULES]
EXPAND_DIMS = RulePass("nn-expand-dims", [expand_conv, expand_batch_norm, merge_reshapes, *_SINKING])
