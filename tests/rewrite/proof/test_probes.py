"""Rules that are right on small graphs of ordinary numbers, and wrong somewhere else, get no good verdict."""

from dataclasses import dataclass

import numpy as np
import pytest

import nnopt
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.rewrite import ASSUMES_FINITE, EXACT, ROUNDING, Patch, analysis, near, rule, scalar, variables
from nnopt.rewrite.proof import probes, prover
from nnopt.rewrite.proof.conditioning import Evaluation, fault_beyond_noise
from nnopt.rewrite.proof.prover import prove

x, y, w, c, p, over, axis, start, size, step = variables("x y w c p over axis start size step")
COUNT = nn.reduce_sum(nn.cast(x <= y, np.dtype("int64")), over)
MANY = 1000


@pytest.fixture(autouse=True)
def few_small_graphs(monkeypatch):
    """The probes keep all their work, and must do without most of the small graphs."""
    monkeypatch.setattr(prover, "USUAL_WORK", 150)
    monkeypatch.setattr(prover, "MOST_WORK", 300)


def is_float(x):
    return x.dtype.kind == "f"


def is_open(dim):
    return not isinstance(dim, int)


def mean_of_one(x, over):
    if all(is_open(x.shape[a]) or x.shape[a] == 1 for a in over):
        return nn.reduce_sum(x, over)


def counted_in(dtype):
    return lambda x, y, over: nn.cast(nn.reduce_sum(nn.cast(x <= y, np.dtype(dtype)), over), np.dtype("int64"))


def swaps_back(x, p):
    """It forgets the axes past the fourth."""
    return x if p[:4] == tuple(range(x.rank))[:4] else None


def is_even(x, c):
    return x.dtype.kind == "u" and c > 0 and int(c) % 2 == 0


NEAR_A_CONSTANT = {
    "a wide band": rule(x * near(1, 0.25))(lambda x: x),
    "a wide band, rounding": rule(x * near(1, 0.25), numerics=ROUNDING)(lambda x: x),
    "the usual band, exact": rule(x * near(1))(lambda x: x),
    "a hundredth": rule(nn.exp(x * near(2, 0.01)), numerics=ROUNDING)(lambda x: nn.square(nn.exp(x))),
    "an exponent": rule(x ** near(2), numerics=ROUNDING)(lambda x: x * x),
    "the other zero": rule(x - 0)(lambda x: x),
}
AT_AN_OPEN_SIZE = {
    "taken for 1": rule(nn.reduce_mean(x, over), numerics=ROUNDING)(mean_of_one),
    "taken for whole": rule(nn.slice_axis(x, axis, start, size, step))(
        lambda x, axis, size: x if is_open(size) and size == x.shape[axis] else None
    ),
    "taken for equal": rule(nn.transpose(x, p))(
        lambda x, result: nn.reshape(x, result.shape) if all(map(is_open, x.shape)) else None
    ),
    "never empty": rule(nn.reduce_max(nn.relu(x), over), numerics=ROUNDING)(
        lambda x, over: nn.relu(nn.reduce_max(x, over)) if x.type.size != 0 else None
    ),
    "elementwise": rule(abs(abs(x)))(lambda x: abs(x) if dims.is_static(x.shape) else x),
}
ON_A_LONG_AXIS = {
    "a count in 8 bits": rule(COUNT)(counted_in("int8")),
    "a count in 16 bits": rule(COUNT)(counted_in("int16")),
    "past a named size": rule(nn.reduce_sum(x, over))(
        lambda x, over: nn.reduce_max(x, over) if dims.is_at_least(x.type.size, MANY) else None
    ),
    "at one size": rule(nn.exp(x))(lambda x: nn.exp(-x if 768 in x.shape else x)),
    "a count in float16": rule(nn.reduce_mean(x, over), numerics=ROUNDING, when=is_float)(
        lambda x, over: nn.reduce_sum(x, over) / dims.product(x.shape[a] for a in over)
    ),
}
AT_A_HIGH_RANK = {
    "the fifth axis": rule(nn.transpose(x, p), when=lambda x, result: x.shape == result.shape)(swaps_back),
    "rank 7": rule(nn.neg(nn.neg(x)))(lambda x: -x if x.rank >= 7 else x),
    "of a computed value": rule(nn.neg(nn.neg(x)))(lambda x: -x if (x + 1).rank == 5 else x),
    "a reduction": rule(nn.reduce_sum(x, over))(
        lambda x, over: nn.reduce_sum(x, over) if max(over, default=0) < 4 else nn.reduce_max(x, over)
    ),
}
AT_AN_EXTREME_VALUE = {
    **{
        f"a far bound, {numerics.value}": rule(nn.minimum(x, 1e30), numerics=numerics)(lambda x: x)
        for numerics in (EXACT, ROUNDING, ASSUMES_FINITE)
    },
    "a far bound in float64": rule(nn.maximum(x, -1e300), numerics=ASSUMES_FINITE)(lambda x: x),
    "a far bound in a guard": rule(nn.minimum(x, scalar(c)), when=lambda c: c > 1e20, numerics=ASSUMES_FINITE)(
        lambda x: x
    ),
    "a bound beside a function": rule(nn.log(nn.minimum(x, 1e20)), numerics=ROUNDING)(lambda x: nn.log(x)),
    "a tiny bound": rule(nn.maximum(abs(x), 1e-30), numerics=ROUNDING)(lambda x: abs(x)),
    "a new overflow": rule(abs(x), numerics=ROUNDING, when=is_float)(lambda x: nn.sqrt(x * x)),
    "an unshifted softmax": rule(nn.softmax(x, over), numerics=ROUNDING)(
        lambda x, over: nn.exp(x) / nn.reduce_sum(nn.exp(x), over)
    ),
    "a plain softplus": rule(nn.softplus(x), numerics=ROUNDING)(lambda x: nn.log1p(nn.exp(x))),
    "infinity": rule(x + x - x, numerics=ROUNDING)(lambda x: x),
    "an infinite constant": rule(nn.relu(x) * scalar(c), when=[is_float, lambda c: c > 0], numerics=ROUNDING)(
        lambda x, c: nn.relu(x * c)
    ),
}
FOR_SOME_CONSTANT = {
    "six": rule(x / scalar(c), when=is_even)(lambda x, c: nn.shift_right(x, int(c).bit_length() - 1)),
    "a named one": rule(x * scalar(c))(lambda x, c: x if float(c) in (1, 12345) else None),
    "the edge of a guard": rule(x * scalar(c), when=lambda c: np.isclose(float(c), 1, rtol=1e-2), numerics=ROUNDING)(
        lambda x: x
    ),
    "a large one": rule(x / scalar(c), when=lambda x, c: is_float(x) and 100 < float(c) < 1e4)(
        lambda x, c: x * (1 / float(c))
    ),
    "a fraction": rule(x ** scalar(c), when=lambda x, c: is_float(x) and 2 <= float(c) < 3, numerics=ROUNDING)(
        lambda x: x * x
    ),
    "one of many weights": rule(x * nn.constant(w), when=lambda w: w.size and (w.flat[0] == 1))(
        lambda x, result: nn.stretched(x, result)
    ),
    "a wrapping item": rule(x + scalar(c), when=lambda x, c: x.dtype == np.int8 and c.item() + 1 > 127)(lambda x: x),
    "a constant operand": rule(x - y)(lambda x, y: x - y if y.array is None else x + y),
}
FALSE = NEAR_A_CONSTANT | AT_AN_OPEN_SIZE | ON_A_LONG_AXIS | AT_A_HIGH_RANK | AT_AN_EXTREME_VALUE | FOR_SOME_CONSTANT


@pytest.mark.parametrize("name", FALSE)
def test_a_false_rule_is_refuted(name):
    verdict = prove(FALSE[name])
    assert verdict.kind == "false", verdict
    assert "where the original gives" in verdict.detail
    nnopt.load(verdict.counterexample.encode())


@pytest.mark.parametrize(
    ("true", "kind"),
    [
        (rule(x * near(1), numerics=ROUNDING)(lambda x: x), "proved"),
        (rule(nn.minimum(nn.minimum(x, 1), near(4, 0.5)))(lambda x: nn.minimum(x, 1)), "proved"),
        (rule(x + y + w, numerics=ROUNDING)(lambda x, y, w: x + (y + w)), "proved"),
        (rule(nn.log(nn.exp(x) + 1), numerics=ROUNDING, when=is_float)(lambda x: nn.softplus(x)), "tested"),
        (rule(nn.neg(nn.neg(x)))(lambda x: -x if x.is_shared and x.dtype == np.complex64 else x), "bounded"),
        (rule(nn.neg(nn.neg(x)))(lambda x: -x if (x + 1).rank == 30 else x), "bounded"),
    ],
)
def test_what_is_right_within_a_rounding_is_not_refuted(true, kind):
    assert prove(true).kind == kind


def test_only_a_rule_that_assumes_finite_values_may_need_moderate_ones():
    def absorbed(numerics):
        return rule(x + scalar(c), when=lambda c: float(c) > 1e30, numerics=numerics)(
            lambda x, c: nn.stretched(nn.constant(float(c), x.dtype), x)
        )

    assert prove(absorbed(ASSUMES_FINITE)).kind == "tested"
    assert prove(absorbed(ROUNDING)).kind == "false"


def test_operands_that_may_differ_in_dtype_are_proved_apart():
    def chosen(x, y, w, c):
        return nn.select(x < y, c, w) if (x.dtype, w.dtype) == (np.uint16, np.int64) else nn.select(x < y, w, c)

    assert prove(rule(nn.select(x < y, w, c))(chosen)).kind == "false"


def test_an_analysis_is_tried_on_open_sizes():
    @analysis(numerics=EXACT)
    def drop_open_sums(block):
        for op in nn.ops_of(block, nn.ReduceSum):
            value = nn.Value(op.operands[0])
            yield from [Patch({op.results[0]: nn.reduce_max(value, [0])})] * is_open(value.shape[0])

    drop_open_sums.example(x=("float32", ["n"]))(lambda x: nn.reduce_sum(x, [0]))
    assert prove(drop_open_sums).kind == "false"


def test_a_product_of_constants_that_cancels_is_forgiven_its_roundings():
    left, right = nn.constant(np.array([[1, 1]], "float32")), np.array([[-10], [10.000001]], "float32")
    old = nn.matmul(left, nn.constant(right)) * 0.47
    folded, wrong = (nn.matmul(left, nn.constant(each * np.float32(0.47))) for each in (right, abs(right)))
    values = Evaluation({}, {})
    assert values.of(old) != values.of(folded)
    assert fault_beyond_noise(values, old, folded, ROUNDING) is None
    assert fault_beyond_noise(values, old, wrong, ROUNDING) is not None


def test_a_stray_index_into_an_empty_tensor_refutes_nothing():
    merged = rule(nn.gather(nn.gather(x, y, 1), w, 1), when=lambda y: y.rank == 1)(
        lambda x, y, w: nn.gather(x, nn.gather(y, w, 0), 1)
    )
    merged.example(x=("float32", [0, 2]))(
        lambda x: nn.gather(
            nn.gather(x, nn.constant([1], np.dtype("int64")), 1), nn.constant([0], np.dtype("int64")), 1
        )
    )
    assert prove(merged).kind == "bounded"


def test_a_rule_may_build_a_loop_or_an_op_with_several_results(own_ops, monkeypatch):
    @dataclass(frozen=True)
    class Signs(nn.Operator):
        name = "signs"

        def expand(self, x):
            return [x, -x]

    def negated(times):
        return lambda x: nn.loop_over(lambda carried, rows: ([-carried[0]], []), [x], length=times)[0][0]

    monkeypatch.setattr(probes, "RANDOM_WORK", 50)
    bodies = [negated(3), negated(2), lambda x: Signs()(x)[1], lambda x: Signs()(x)[0]]
    verdicts = [prove(rule(-nn.transpose(x, [0]))(body)).kind for body in bodies]
    assert verdicts == ["tested", "false", "tested", "false"]


def test_a_verdict_does_not_depend_on_what_was_proved_before():
    first = prove(FALSE["a wide band"])
    prove(FALSE["the other zero"])
    assert prove(FALSE["a wide band"]) == first
