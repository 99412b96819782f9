"""Which values are sensitive, and that the driver keeps any rule from rounding them differently."""

import numpy as np
import pytest
from lowering.harness import module_of, tensor
from xdsl.pattern_rewriter import PatternRewriteWalker

import nnopt
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.rewrite import ROUNDING, RuleSet, rule, scalar, variables
from nnopt.rewrite.sensitivity import REFUSAL, Sensitivity


def squares(x):
    return nn.reduce_sum(nn.square(x), [1])


def looped(x, step):
    """x starts the second of two carried values, which changes places with the first at each step."""
    number, a, b = nn.Placeholder(Type((), np.dtype(np.int64))), nn.Placeholder(x.type), nn.Placeholder(x.type)
    return nn.Apply(nn.Scan(3, 2), [tensor(*x.shape), x], [nn.build_region([number, a, b], [b, step(a)])])


def is_sensitive(use):
    module, _ = module_of(use(nn.sin(tensor(3, 3))))
    (sine,) = (op for op in module.walk() if op.name == "nn.sin")
    return sine.results[0] in Sensitivity()


SENSITIVE = {
    "a step": nn.floor,
    "a comparison": lambda x: nn.less(x, 1),
    "a cast to an integer": lambda x: nn.cast(x, np.dtype(np.int32)),
    "a ranking": lambda x: nn.arg_sort(x, 1, 2),
    "a root": nn.sqrt,
    "a divisor": lambda x: 1 / x,
    "a fractional power": lambda x: x**1.5,
    "an exponent": lambda x: tensor(3) ** x,
    "through movement and sums": lambda x: nn.log(nn.reduce_sum(nn.transpose(x, [1, 0]) * 2, [0])),
    "a difference of squares": lambda x: nn.sqrt(1 - squares(x)),
    "the root of a clipped value": lambda x: nn.sqrt(nn.relu(x)),
    "the logarithm of a length": lambda x: nn.log(squares(x) + 1e-9),
    "a divisor that is kept only just above 0": lambda x: 1 / (nn.absolute(x) + 1e-6),
    "the data of a difference": lambda x: nn.matmul(x * 3, np.float32([1, -2, 1])),
    "a step in a loop, one step later": lambda x: looped(x, nn.floor),
    "a step after a loop": lambda x: nn.floor(looped(x, nn.neg)),
}
INSENSITIVE = {
    "an output": nn.tanh,
    "a dividend": lambda x: x / tensor(3),
    "a whole power": lambda x: x**3,
    "behind a product": lambda x: nn.floor(nn.matmul(x, x)),
    "behind an exact sum": lambda x: nn.floor(nn.matmul(x, np.float32([1, 2, 1]))),
    "behind a norm": lambda x: nn.floor(nn.layer_norm(x, [1], 1e-5)),
    "a length": lambda x: nn.sqrt(x * x + x**2),
    "division by a length": lambda x: x / nn.maximum(nn.sqrt(squares(x)), 1e-12),
    "a leaky relu": lambda x: nn.leaky_relu(x, 0.1),
    "a loop without a step": lambda x: looped(x, nn.neg),
}


@pytest.mark.parametrize("name", [*SENSITIVE, *INSENSITIVE])
def test_what_makes_a_value_sensitive(name):
    assert is_sensitive({**SENSITIVE, **INSENSITIVE}[name]) == (name in SENSITIVE)


x, c = variables("x c")


@rule(x / scalar(c), numerics=ROUNDING)
def careless_reciprocal(x, c):
    return x * (1 / c)


@rule(nn.less(x / scalar(c), 1), numerics=ROUNDING)
def careless_comparison(x, c):
    return nn.less(x * (1 / c), 1)


def applied(one, y, **settings):
    optimizer = nnopt.Optimizer(settings=nnopt.Settings(**settings))
    optimizer.add_pass(one)
    session = optimizer.session()
    session.optimize(module_of(y)[0])
    return session.rules[one.name]


def test_a_rule_without_a_guard_is_held_back_only_where_it_would_show():
    tally = applied(careless_reciprocal, [nn.floor(nn.reshape(tensor(4) / 41, [2, 2])), tensor(4) / 41])
    assert tally.hits == 1 and set(tally.refusals) == {REFUSAL}


def test_a_rule_that_takes_in_the_step_is_held_back_too():
    assert applied(careless_comparison, nn.less(tensor(4) / 41, 1)).hits == 0


def test_a_scan_needs_no_operand():
    number = nn.Placeholder(Type((), np.dtype(np.int64)))
    body = nn.build_region([number], [nn.cast(number, np.dtype(np.float32)) / 41])
    assert applied(careless_reciprocal, nn.Apply(nn.Scan(3, 0), [], [body])).hits == 1
    assert applied(careless_reciprocal, nn.floor(nn.Apply(nn.Scan(3, 0), [], [body]))).hits == 0


def test_fast_math_lifts_it():
    assert applied(careless_reciprocal, nn.floor(tensor(4) / 41), fast_math=True).hits == 1


def test_it_holds_without_the_driver():
    module, _ = module_of([nn.floor(tensor(4) / 41), tensor(4) / 41])
    PatternRewriteWalker(RuleSet([careless_reciprocal])).rewrite_module(module)
    floored, plain = (result.owner for result in nn.yielded(nn.entry_of(module).body.block))
    assert (floored.operands[0].owner.name, plain.name) == ("nn.div", "nn.mul")
