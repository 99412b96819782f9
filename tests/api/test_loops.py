"""Loops and branches of a user's own, inline and inside an op, against loops in NumPy."""

import numpy as np
import pytest
from api.test_users_bodies import composite
from fuzz.exports import exported

import nnopt
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module, parse_module
from nnopt.pipeline.presets import Optimizer

pytestmark = pytest.mark.usefixtures("own_ops")

X = np.float32([[10, -20, 30], [1, 2, -3], [7, 0, 9], [-4, 5, 6]])
W = np.float32([[1, 0, 2], [0, -1, 1], [1, 1, 0]])
OPEN = "float32", ["n", 3]
ZEROS = np.zeros(3, np.float32)


def running_sums(x, reverse=False):
    def step(carried, rows):
        total = carried[0] + rows[0]
        return [total], [total, carried[0]]

    last, stacks = nn.loop_over(step, [ZEROS], [x], reverse=reverse)
    return [*last, *stacks]


def cell(x):
    scale = nn.reshape(nn.reduce_max(x, [0, 1]), [])  # it comes from outside the loop, as the weights do
    weights = nn.constant(W)
    (last,), _ = nn.loop_over(lambda carried, rows: ([carried[0] @ weights + rows[0] * scale], []), [ZEROS], [x])
    return [last]


def halved(x):
    def is_large(carried):
        return nn.reduce_max(abs(carried[0]), [0, 1]) > 4

    return nn.loop_while(is_large, lambda carried: [carried[0] * 0.5, carried[1] + 1], [x, 0])


def nested(x):
    def step(carried, rows):
        is_positive = nn.reduce_min(rows[0], [0]) >= 0
        return nn.branch(is_positive, lambda: [carried[0] + rows[0]], lambda: [carried[0] * 2]), []

    return nn.loop_over(step, [ZEROS + 1], [x])[0]


def counted(x):
    return nn.loop_over(lambda carried, rows: ([-carried[0]], carried), [x], length=2)[1]


SUMS, BACKWARDS = X.cumsum(0), X[::-1].cumsum(0)[::-1]
BODIES = {
    "sums": (running_sums, [SUMS[-1], SUMS, SUMS - X]),
    "reversed": (lambda x: running_sums(x, reverse=True), [BACKWARDS[0], BACKWARDS, BACKWARDS - X]),
    "cell": (cell, [30 * (((X[0] @ W + X[1]) @ W + X[2]) @ W + X[3])]),
    "while": (halved, [X / 8, np.array(3)]),
    "nested": (nested, [(4 + X[2]) * 2]),
    "length": (counted, [np.stack([X, -X])]),
    "no loop": (lambda x: [x + 1, x, nn.reduce_sum(x, [0])], [X + 1, X, X.sum(0, keepdims=True)]),
}


def assert_equal(got, expected):
    for a, b in zip([got] if isinstance(got, np.ndarray) else got, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("name", BODIES)
def test_a_body_computes_the_same_inline_and_in_an_op(name):
    body, expected = BODIES[name]
    mine = composite(body)
    inline, wrapped = nnopt.build(lambda x: body(x), x=OPEN), nnopt.build(lambda x: mine(x), x=OPEN)
    text = format_module(wrapped)
    assert "nn.mine" in text and format_module(parse_module(text)) == text
    for module in inline, wrapped:
        assert_equal(nnopt.evaluate(module, {"x": X}), expected)
    assert_equal(nnopt.compile(text.encode())(X), expected)
    assert_equal(nnopt.compile(wrapped, settings=nnopt.Settings(optimize=False))(X), expected)


def test_a_loop_over_no_rows_gives_its_initial_values():
    mine, nothing = composite(running_sums), np.zeros((0, 3), np.float32)
    module = nnopt.build(lambda x: mine(x), x=OPEN)
    assert_equal(nnopt.evaluate(module, {"x": nothing}), [ZEROS, nothing, nothing])
    assert_equal(nnopt.compile(module)(nothing), [ZEROS, nothing, nothing])


def test_an_op_on_constants_is_folded_only_as_its_body_would_be():
    endless = composite(lambda x: nn.loop_while(lambda carried: True, lambda carried: carried, [x]))
    pair = composite(lambda x: [x + 1, x * 2], spelling="pair")
    module = nnopt.build(lambda x: [endless(nn.constant(X)), x @ pair(nn.constant(W))[1]], x=OPEN)
    Optimizer.declutter().optimize(module)
    assert "nn.mine" in format_module(module)
    assert_equal(nnopt.compile(nnopt.build(lambda x: x @ pair(nn.constant(W))[1], x=OPEN))(X), [X @ W * 2])


def test_a_result_that_nothing_uses_is_not_computed():
    pair = composite(lambda x: [nn.exp(x), x * 2])
    module = nnopt.build(lambda x: pair(x)[1], x=OPEN)
    Optimizer.codegen(target="avx2").optimize(module)
    assert "nn.exp" not in format_module(module)


def test_a_known_branch_may_have_a_result_that_nothing_uses():
    module = nnopt.build(lambda x: nn.branch(True, lambda: [nn.exp(x), -x], lambda: [x, x])[1], x=OPEN)
    assert_equal(nnopt.compile(module)(X), [-X])


def test_the_sequences_must_be_equally_long():
    def products(x, y):
        return nn.loop_over(lambda carried, rows: ([], [rows[0] * rows[1]]), [], [x, y])[1]

    model = nnopt.compile(nnopt.build(products, x=OPEN, y=("float32", ["m", 3])))
    assert_equal(model(X, X), [X * X])
    with pytest.raises(nnopt.Error):
        model(X[:2], X)


def test_a_branch_that_is_not_taken_requires_nothing():
    def body(x, flag):
        return nn.branch(flag, lambda: [nn.slice_axis(x, 0, 5, 1)], lambda: [nn.reduce_sum(x, [0])])

    mine = composite(body, count=2)
    module = nnopt.build(lambda x, flag: mine(x, flag), x=OPEN, flag=("bool", []))
    model, total = nnopt.compile(module), [X.sum(0, keepdims=True)]
    assert_equal(nnopt.evaluate(module, {"x": X, "flag": False}), total)
    assert_equal(model(X, False), total)
    with pytest.raises(nnopt.Error, match="requires n - 6 >= 0"):
        model(X, True)


def test_weights_that_are_operands_of_an_op_move_into_its_loop():
    mine = composite(lambda x, w: nn.loop_over(lambda carried, rows: ([carried[0] @ w], []), [x], length=3)[0], count=2)
    module = nnopt.build(lambda x: mine(x, W), x=OPEN)
    Optimizer.codegen(target="avx2").optimize(module)
    (scan,) = nn.ops_of(nn.entry_of(module).body.block, nn.Scan)
    assert len(scan.operands) == 1 and nn.ops_of(scan.regions[0].block, nn.Constant)


def test_an_op_with_several_results_is_exported():
    pair = composite(lambda x: [nn.exp(x), x * 2], spelling="pair")
    mine = composite(lambda x: pair(x)[::-1])
    model = exported(nnopt.build(lambda x: mine(x), x=OPEN))
    assert sorted(node.op_type for node in model.graph.node) == ["Exp", "Mul"]
    np.testing.assert_array_equal(nnopt.evaluate(model, {"x": X})[0], X * 2)


MISTAKES = {
    "the carried values must be a list, not an expression": lambda x: nn.loop_over(None, x, [x]),
    "needs a sequence or a length": lambda x: nn.loop_over(None, [x]),
    "a sequence needs a first axis": lambda x: nn.loop_over(None, [], [nn.constant(1)]),
    "a loop of 4 steps cannot take a sequence of 3 rows": lambda x: nn.loop_over(None, [], [X, W]),
    "a step must give two lists": lambda x: nn.loop_over(lambda carried, rows: carried, [x], [x]),
    r"the carried values are \(.*\), but a step gives": lambda x: nn.loop_over(lambda c, rows: (rows, []), [x], [x]),
    "the carried values have a dimension of 2": lambda x: nn.loop_while(
        lambda c: True, lambda c: [nn.slice_axis(c[0], 1, 0, 2)], [x]
    ),
    "a condition must be a single bool": lambda x: nn.branch(x > 0, None, None),
    "the branches must give the same types": lambda x: nn.branch(True, lambda: [x], lambda: [x > 0]),
    "a branch's results must be a list": lambda x: nn.branch(True, lambda: x, lambda: x),
    "must be expressions or arrays, and one is NoneType": lambda x: nn.branch(True, lambda: [None], lambda: [x]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(nnopt.Error, match=message):
        nnopt.build(MISTAKES[message], x=OPEN)


def test_a_value_of_a_step_cannot_be_used_after_the_loop():
    def leaking(x):
        seen = []
        nn.loop_over(lambda carried, rows: (seen.extend(carried) or carried, []), [x], length=2)
        return seen

    with pytest.raises(nnopt.Error, match="an input of another function"):
        nnopt.build(leaking, x=OPEN)


def test_an_elementwise_op_has_one_result():
    both = nn.Function("both", 1, "f", expansion=lambda x: [x, -x])
    with pytest.raises(nnopt.Error, match="several results must be a plain"):
        nnopt.build(lambda x: both(x), x=OPEN)
