"""An op of a user's own computes what its body computes inline, whatever the body is."""

from dataclasses import dataclass

import numpy as np
import pytest

import nnopt
from nnopt.core.target import target_named
from nnopt.dialects import nn
from nnopt.lowering.nn_to_linalg.placement import to_linalg
from nnopt.rewrite import known, rule, variables

pytestmark = pytest.mark.usefixtures("own_ops")

X = np.float32([[10, -20, 30, 40], [1, 2, -3, 5], [7, 0, 9, -4]])
WEIGHTS = np.float32([1, 2, 3, 4])
OPEN = "float32", ["n", 4]


def composite(body, spelling="mine", count=1):
    @dataclass(frozen=True)
    class Mine(nn.Operator):
        name, arity = spelling, count

        def expand(self, *operands):
            return body(*operands)

    return Mine()


def assert_gives(module, expected, x=X, **options):
    np.testing.assert_array_equal(nnopt.evaluate(module, {"x": x})[0], expected, strict=True)
    for optimize in True, False:
        model = nnopt.compile(module, settings=nnopt.Settings(optimize=optimize), **options)
        np.testing.assert_array_equal(model(x), expected, strict=True)


def padded_sum(x):
    rows = nn.reshape(x + 1, [x.shape[0], 1, 4])
    return nn.reshape(nn.conv(rows, np.ones((1, 1, 3), np.float32), [1], [1], [1], [1]), x.shape)


BORDERED = np.pad(X + 1, [(0, 0), (1, 1)])
BODIES = {
    "array": (lambda x: x * WEIGHTS, X * WEIGHTS),
    "product": (lambda x: x @ X.T @ X, X @ X.T @ X),
    "padded convolution": (padded_sum, BORDERED[:, :-2] + BORDERED[:, 1:-1] + BORDERED[:, 2:]),
    "padded pool": (
        lambda x: nn.max_pool(-x, [1, 2], [1, 1], [1, 1], [0, 1], [0, 0]),
        np.maximum(-X, -X[:, [0, 0, 1, 2]]),
    ),
    "concat": (lambda x: nn.concat([x, -x], 0), np.concatenate([X, -X])),
    "pad": (lambda x: nn.pad(x, 7, [1, 0], [0, 2]), np.pad(X, [(1, 0), (0, 2)], constant_values=7)),
    "gather": (lambda x: nn.gather(x, nn.constant([3, -4, 1]), 1), X[:, [3, 0, 1]]),
    "open size": (lambda x: x * x.shape[0], X * 3),
    "operand": (lambda x: x, X),
    "constant": (lambda x: nn.constant(WEIGHTS), WEIGHTS),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body_may_hold_any_op(name):
    body, expected = BODIES[name]
    assert_gives(nnopt.build(lambda x: composite(body)(x), x=OPEN), expected)


def test_bodies_may_nest_and_stand_in_a_branch():
    inner = composite(lambda x: x * WEIGHTS, "inner")
    outer = composite(lambda x: inner(inner(x) + 1))

    def branching(x):
        argument = nn.Placeholder(x.type)
        regions = [nn.build_region([argument], [each]) for each in (outer(argument), argument)]
        return nn.Apply(nn.If(), [nn.reshape(nn.reduce_max(x, [0, 1]) > 0, []), x], regions)

    assert_gives(nnopt.build(branching, x=OPEN), (X * WEIGHTS + 1) * WEIGHTS)


def test_a_body_rounds_16_bit_floats_as_it_would_inline():
    x, offset = np.float16([0.3, 1.7, -5.2, 0.01]), np.float16(1024)
    rounded = nn.Function("rounded", 1, "f", expansion=lambda x: nn.floor(x + nn.constant(offset)) - 1024)
    bits = composite(lambda x: nn.bitcast(rounded(x), np.dtype(np.int16)))
    module = nnopt.build(lambda x: bits(x), x=("float16", [4]))
    assert_gives(module, (np.floor(x + offset) - offset).view(np.int16), x)


def test_a_body_checks_its_indices():
    lookup = composite(lambda x: nn.gather(nn.constant(WEIGHTS), x, 0))
    model = nnopt.compile(nnopt.build(lambda x: lookup(x), x=("int64", ["n"])))
    np.testing.assert_array_equal(model([3, 0]), [4, 1])
    with pytest.raises(nnopt.Error, match="out of range"):
        model([1, 4])


def test_a_body_checks_its_sizes():
    add = composite(lambda x, y: x + y, count=2)
    model = nnopt.compile(nnopt.build(lambda x, y: add(x, y), x=OPEN, y=("float32", ["m", 4])))
    np.testing.assert_array_equal(model(X, X), 2 * X)
    with pytest.raises(nnopt.Error):
        model(X, X[:2])


def test_a_long_body_is_not_taken_for_a_cycle_of_rules():
    def body(x):
        for _ in range(600):
            x = nn.transpose(x, [1, 0])
        return x

    assert_gives(nnopt.build(lambda x: composite(body)(x), x=OPEN), X)


def test_a_rule_that_recognises_the_op_does_not_bring_it_back():
    mine, (x, c) = composite(lambda x: x * WEIGHTS), variables("x c")

    @rule(x * known(c), joins="nn-simplify")
    def recognise_mine(x, c):
        return mine(x) if np.array_equal(c, WEIGHTS) else None

    assert_gives(nnopt.build(lambda x: x * WEIGHTS, x=OPEN), X * WEIGHTS, passes=[recognise_mine])


def test_ops_that_differ_in_any_way_are_not_merged():
    @dataclass(frozen=True)
    class Scaled(nn.Operator):
        name = "scaled"
        by: float

        def expand(self, x):
            return x * self.by

    class Shifted(nn.Operator):
        name = "shifted"

        def __init__(self, by):
            self.by = by

        def expand(self, x):
            return x + self.by

    def both(x):
        parts = [Scaled(0.0), Scaled(-0.0), Scaled(WEIGHTS), Scaled(-WEIGHTS), Shifted(1), Shifted(2)]
        return nn.bitcast(nn.concat([part(x) for part in parts], 0), np.dtype(np.int32))

    expected = np.concatenate([X * 0.0, X * -0.0, X * WEIGHTS, X * -WEIGHTS, X + 1, X + 2]).view(np.int32)
    assert_gives(nnopt.build(both, x=OPEN), expected)
    assert Scaled(2.0) == Scaled(2.0) and hash(Scaled(2.0)) == hash(Scaled(2.0))


def test_what_a_body_cannot_hold_is_named():
    def sized(x):
        return nn.branch(True, lambda: [nn.define(nn.constant(2), "size")], lambda: [3])

    with pytest.raises(nnopt.Error, match=r"nn\.mine cannot hold a computed size"):
        nnopt.build(lambda x: composite(sized)(x), x=OPEN)
    with pytest.raises(nnopt.Error, match=r"nn\.closure uses a value from outside"):
        nnopt.build(lambda x: composite(lambda y: x + y, "closure")(-x), x=OPEN)


def test_the_lowering_refuses_a_body_that_was_not_written_out():
    module = nnopt.build(lambda x: composite(lambda x: x * WEIGHTS)(x), x=OPEN)
    with pytest.raises(nnopt.Error, match="run nn-write-out"):
        to_linalg(nn.functions_of(module), target_named("avx2"))


def test_a_kernel_in_text_may_hold_an_array():
    text = b"""func.func @main(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
      %y = nn.kernel %x ({
      ^bb0(%a: tensor<3x4xf32>):
        %w = nn.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
        %b = nn.mul %a, %w : tensor<3x4xf32>
        nn.yield %b
      }) : tensor<3x4xf32>
      return %y : tensor<3x4xf32>
    }"""
    np.testing.assert_array_equal(nnopt.compile(text)(X), X * WEIGHTS)
