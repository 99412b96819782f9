"""Two ops, their ONNX importers and two rules, all from outside nnopt."""

from dataclasses import dataclass, replace

import nnopt
from nnopt.dialects import nn
from nnopt.rewrite import ROUNDING, RulePass, one_of, rule, scalar, variables


@dataclass(frozen=True)
class Swish(nn.Elementwise):
    """The expansion is all that the op needs: its type, its evaluation, its code and its export follow."""

    name = "swish"
    beta: float

    def expand(self, x):
        return x * nn.sigmoid(x * self.beta)


@nnopt.onnx.op("acme.Swish")
def swish(x: nn.Expr, *, beta: float = 1.0) -> nn.Expr:
    return Swish(beta)(x)


@dataclass(frozen=True)
class SelectiveScan(nn.Operator):
    """This is the recurrence of a Mamba layer. Its results are the outputs and the last state.

    `x` and `delta` are [steps, channels], `a` and `start` are [channels, states], and `b` and `c` are [steps, states].
    No channel reads another, so the loop compiles to one parallel kernel.
    """

    name = "selective_scan"
    arity = 6

    def expand(self, x, delta, a, b, c, start):
        def step(carried, rows):
            (state,), (x_t, delta_t, b_t, c_t) = carried, rows
            state = nn.exp(column(delta_t) * a) * state + column(delta_t * x_t) * b_t
            return [state], [state @ c_t]

        (last,), (y,) = nn.loop_over(step, [start], [x, delta, b, c])
        return [y, last]


def column(row):
    return nn.reshape(row, (*row.shape, 1))


@nnopt.onnx.op("acme.SelectiveScan")
def selective_scan(x, delta, a, b, c, start):
    return tuple(SelectiveScan()(x, delta, a, b, c, start))


x, beta = variables("x beta")
pool = one_of("pool", nn.Pool)


def is_moderate(beta):
    return abs(beta) < 100


@rule(x * nn.sigmoid(x * scalar(beta)), when=is_moderate, numerics=ROUNDING)
def recognize_swish(x, beta):
    return Swish(float(beta))(x)


def is_one_dimensional(x):
    return x.rank == 3


@rule(pool(x), when=is_one_dimensional, joins="nn-expand-dims")
def expand_pool(pool, x, result):
    """It runs in code generation only, where nothing takes the new axis away again."""
    ones = {name: (*getattr(pool, name), 1) for name in ("window", "strides", "dilations")}
    wider = replace(pool, low=(*pool.low, 0), high=(*pool.high, 0), **ones)
    return nn.reshape(wider(nn.reshape(x, (*x.shape, 1))), result.shape)


RECOGNIZE = RulePass("acme-recognize", [recognize_swish])
PASSES = [RECOGNIZE, expand_pool]
