"""The two ends of a mixture of experts: the router's choice for each token, and the sum of what its experts give."""

from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.indexing import take_along


def routed(logits: Expr, count: int, *, normalize: bool) -> tuple[Expr, Expr]:
    """Gives the `count` likeliest experts along the last axis, and the share of each.

    The shares are the softmax of all the logits, or with `normalize` that of the chosen ones, which add up to 1.
    """
    last = logits.rank - 1
    chosen = nn.arg_sort(logits, last, count, descending=True)
    if normalize:
        return chosen, nn.softmax(take_along(logits, chosen, last), [last])
    return chosen, take_along(nn.softmax(logits, [last]), chosen, last)


def mixed(results: Expr, shares: Expr) -> Expr:
    """Adds up results of the shape `[..., choices, outputs]`, each times its share."""
    axis = shares.rank - 1
    return forms.squeeze(nn.reduce_sum(results * forms.unsqueeze(shares, shares.rank), [axis]), [axis])
