"""The rule language."""

import pickle

import numpy as np
import pytest
from xdsl.pattern_rewriter import PatternRewriteWalker

from nnopt import Error, Optimizer, Settings
from nnopt.dialects import nn
from nnopt.rewrite import ASSUMES_FINITE, RuleSet, View, each, either, near, one_of, rule, scalar, variables
from nnopt.rewrite.proof.illustrations import illustration
from nnopt.transforms.declutter.movement import merge_transposes

x, y, c, r, axis, before, after = variables("x y c r axis before after")


def optimize(module, *rules, **settings):
    optimizer = Optimizer(settings=Settings(**settings))
    for one in rules:
        optimizer.add_pass(one)
    return optimizer.optimize(module)


def to_sine(pattern, **options):
    @rule(pattern, **options)
    def use_sine(x):
        return nn.sin(x)

    return use_sine


@pytest.mark.parametrize(
    ("pattern", "graph", "matches"),
    [
        (nn.exp(x) + 2, lambda a, b: 2 + nn.exp(a), True),
        (nn.exp(x) - 2, lambda a, b: 2 - nn.exp(a), False),
        (x * nn.exp(x), lambda a, b: nn.exp(a) * a, True),
        (x * nn.exp(x), lambda a, b: nn.exp(a) * b, False),
        (x + 2, lambda a, b: a + 2.000001, False),
        (x + near(2, 1e-5), lambda a, b: a + 2.000001, True),
        (x + near(2, 1e-5), lambda a, b: a + 2.001, False),
        (x + 2, lambda a, b: a + np.full(3, 2.0), True),
        (x + scalar(c), lambda a, b: a + np.array([2, 3, 2]), False),
        (x + scalar(c), lambda a, b: a + np.full((4, 2, 3), 2.0), False),
        (either(nn.exp(x), nn.log(x)), lambda a, b: nn.log(a), True),
        (nn.softmax(x, [1]), lambda a, b: nn.softmax(a, [0]), False),
        (nn.softmax(nn.softmax(x, axis), axis), lambda a, b: nn.softmax(nn.softmax(a, [0]), [0]), True),
        (nn.softmax(nn.softmax(x, axis), axis), lambda a, b: nn.softmax(nn.softmax(a, [0]), [1]), False),
        (one_of("f", nn.sub, nn.div)(nn.exp(x), y), lambda a, b: nn.exp(a) / b, True),
        (one_of("f", nn.Elementwise)(*before, nn.exp(x), *after), lambda a, b: nn.clamp(b, nn.exp(a), b), True),
        (nn.clamp(x, each(nn.exp(y))), lambda a, b: nn.clamp(a, nn.exp(a), nn.exp(b)), True),
        (nn.clamp(x, each(nn.exp(y))), lambda a, b: nn.clamp(a, nn.exp(a), b), False),
    ],
)
def test_what_matches(build, pattern, graph, matches):
    assert optimize(build(graph, (2, 3), (2, 3)), to_sine(pattern)) == matches


@pytest.mark.parametrize("shared", [False, True])
def test_an_inner_value_with_another_user_needs_opting_in(build, shared):
    module = build(lambda a: [nn.log(inner := nn.exp(a)), inner], (3,))
    assert optimize(module, to_sine(nn.log(nn.exp(x)), shared=shared)) == shared


def test_a_view_can_stand_inside_itself(build):
    shifted = View("shifted", x)
    shifted.case(x + scalar(c))(lambda c: float(c))
    shifted.case(x - scalar(c))(lambda c: -float(c))

    @rule(shifted(shifted(x, r), c))
    def shift_once(x, r, c):
        return x + (r + c)

    module = build(lambda a: 1 + (a - 5) + 2, (3,))
    optimize(module, shift_once)
    constant, _ = nn.ops_of(nn.entry_of(module).body.block)
    assert constant.operator.value.array == -2


def test_declining_leaves_nothing_behind(build):
    @rule(nn.exp(x))
    def build_then_decline(x):
        nn.tanh(x + 1)

    module = build(nn.exp, (3,))
    text = str(module)
    assert not optimize(module, build_then_decline)
    assert str(module) == text


def test_rules_that_assume_finite_values_need_fast_math(build):
    risky = to_sine(nn.exp(x), numerics=ASSUMES_FINITE)
    assert not optimize(build(nn.exp, (3,)), risky)
    assert optimize(build(nn.exp, (3,)), risky, fast_math=True)


def test_a_variable_that_the_pattern_lacks_is_reported():
    with pytest.raises(Error, match="use_sine takes 'x', which the pattern does not bind"):
        to_sine(nn.exp(y))


def test_equations():
    assert to_sine((x - (y - 1)) * scalar(c)).equation == "(x - (y - 1)) * scalar(c) -> sin(x)"
    assert merge_transposes.equation == "transpose(transpose(x, p), q) -> ..."
    assert illustration(merge_transposes) == "transpose(transpose(x, (1, 0)), (1, 0)) -> x; x: 2x2xf32"


def test_rules_pickle_by_name():
    assert pickle.loads(pickle.dumps(merge_transposes)) is merge_transposes


def test_a_rule_set_is_an_xdsl_pattern(build, op_names):
    module = build(lambda a: nn.transpose(nn.transpose(a, [1, 2, 0]), [1, 2, 0]), (2, 3, 4))
    PatternRewriteWalker(RuleSet([merge_transposes])).rewrite_module(module)
    assert nn.operator_of(nn.yielded(nn.entry_of(module).body.block)[0]) == nn.Transpose((2, 0, 1))
