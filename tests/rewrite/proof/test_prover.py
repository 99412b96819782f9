"""A false rule of each family is caught, with a counterexample that stands alone."""

import re
from dataclasses import replace

import numpy as np
import pytest
import z3

import nnopt
from nnopt.dialects import nn
from nnopt.pipeline.catalogue import catalogue
from nnopt.rewrite import ASSUMES_FINITE, EXACT, LOSSY, ROUNDING, Patch, analysis, one_of, rule, scalar, variables
from nnopt.rewrite.proof.choices import Enumeration
from nnopt.rewrite.proof.prover import prove

x, y, w, c, a, b, p, q, over, axis, start, size, step, low, high, _ = variables(
    "x y w c a b p q over axis start size step low high _"
)
conv, einsum, pool = one_of("conv", nn.Conv), one_of("einsum", nn.Einsum), one_of("pool", nn.MaxPool)


def is_integer(x):
    return x.dtype.kind in "iu"


def is_positive(c):
    return c.dtype.kind == "f" and 0 < c < float("inf")


def padded(conv, x, w, low, high):
    return replace(
        conv, low=tuple(np.add(conv.low, low[2:]).tolist()), high=tuple(np.add(conv.high, high[2:]).tolist())
    )(x, w)


def pads_the_image(low, high):
    return low[:2] == high[:2] == (0, 0)


FALSE = {
    "the sign of a zero": rule(x + 0)(lambda x: x),
    "one rounding": rule(x + y + w)(lambda x, y, w: x + (y + w)),
    "NaN": rule(nn.bit_not(x < y))(lambda x, y: y <= x),
    "NaN in a rounding rule": rule(x * 0, numerics=ROUNDING)(lambda x: nn.stretched(nn.constant(0, x.dtype), x)),
    "overflow": rule(x * 2 / 2, when=is_integer)(lambda x: x),
    "rounding towards zero": rule(x / 4, when=is_integer)(lambda x: nn.shift_right(x, 2)),
    "far from every sample": rule(nn.minimum(x, 50000), numerics=ASSUMES_FINITE)(lambda x: x),
    "one value of a constant": rule(nn.maximum(x, scalar(c)), when=lambda c: c < -1e6)(lambda x: x),
    "a negative constant": rule(nn.relu(x) * scalar(c), numerics=ROUNDING)(lambda x, c: nn.relu(x * c)),
    "an exponential": rule(nn.exp(x) * nn.exp(y), numerics=ROUNDING)(lambda x, y: nn.exp(x * y)),
    "a domain": rule(nn.log(x * y), numerics=ASSUMES_FINITE)(lambda x, y: nn.log(x) + nn.log(y)),
    "broadcasting": rule(nn.select(c, x, x))(lambda x: x),
    "transposes": rule(nn.transpose(nn.transpose(x, p), q))(lambda x, p, q: nn.transpose(x, [q[i] for i in p])),
    "slices": rule(nn.slice_axis(nn.slice_axis(x, axis, a, _, b), axis, start, size, step))(
        lambda x, axis, a, b, start, size, step: nn.slice_axis(x, axis, a + start, size, b * step)
    ),
    "reductions": rule(nn.reduce_max(x * scalar(c), over), numerics=ROUNDING)(
        lambda x, c, over: nn.reduce_max(x, over) * c
    ),
    "products": rule(einsum(nn.relu(x), w), numerics=ROUNDING)(lambda einsum, x, w: nn.relu(einsum(x, w))),
    "padding": rule(conv(nn.pad(x, _, low, high), w), when=pads_the_image)(padded),
    "pools": rule(pool(x + y), numerics=ROUNDING)(
        lambda pool, x, y, result: pool(nn.stretched(x, x + y)) + pool(nn.stretched(y, x + y))
    ),
    "weights": rule(conv(x, nn.constant(w)) * scalar(c), numerics=ROUNDING)(
        lambda conv, x, w, c: conv(x, (w.astype(np.float64) * abs(float(c))).astype(w.dtype))
    ),
}


@pytest.mark.parametrize("name", FALSE)
def test_a_false_rule_is_refuted(name):
    verdict = prove(FALSE[name])
    assert verdict.kind == "false", verdict
    module = nnopt.load(verdict.counterexample.encode())
    lines = re.findall(r"^// (\w+) = (.*)$", verdict.counterexample, re.MULTILINE)
    if lines and "where the original gives" in verdict.detail:
        types = {port.name: port for port in nn.signature_of(nn.entry_of(module)).inputs}
        values = {k: eval(text, {"nan": np.nan, "inf": np.inf}) for k, text in lines}
        feeds = {k: np.array(value, types[k].dtype).reshape(types[k].shape) for k, value in values.items()}
        optimizer, before = (
            nnopt.Optimizer(settings=nnopt.Settings(fast_math=True, exact_activations=True)),
            nnopt.evaluate(module, feeds),
        )
        optimizer.add_pass(FALSE[name])
        assert optimizer.stopping_at(1).optimize(module)
        assert before[0].tobytes() != nnopt.evaluate(module, feeds)[0].tobytes()


@pytest.mark.parametrize(
    ("true", "kind"),
    [
        (rule(x + 0, numerics=ROUNDING)(lambda x: x), "proved"),
        (rule(x + y + w, when=is_integer)(lambda x, y, w: x + (y + w)), "proved"),
        (
            rule(nn.relu(x) * scalar(c), when=is_positive, numerics=ROUNDING)(lambda x, c: nn.relu(x * c)),
            "proved",
        ),
        (rule(nn.exp(x) * nn.exp(y), numerics=ROUNDING)(lambda x, y: nn.exp(x + y)), "proved"),
        (rule(-nn.transpose(x, p))(lambda x, p: nn.transpose(-x, p)), "bounded"),
        (rule(nn.sin(x) * nn.cos(x), numerics=ROUNDING)(lambda x: nn.sin(x * 2) * 0.5), "tested"),
        (rule(-x, when=lambda x: False)(lambda x: -x), "unchecked"),
        (rule(nn.exp(x))(lambda x: None), "unchecked"),
    ],
)
def test_the_verdict(true, kind):
    assert prove(true).kind == kind


def test_a_rule_that_looks_at_shapes_is_not_proved_on_scalars():
    only_wrong_on_matrices = rule(nn.neg(nn.neg(x)))(lambda x: -x if x.rank == 2 else x)
    assert prove(only_wrong_on_matrices).kind == "false"
    assert prove(rule(nn.neg(nn.neg(x)))(lambda x: nn.reshaped(x, x.shape))).kind == "bounded"


def test_an_example_reaches_what_small_graphs_do_not():
    wide = rule(nn.exp(x), when=lambda x: x.shape == (11, 13, 19))(lambda x: nn.exp(-x))
    assert prove(wide).kind == "unchecked"
    wide.example(x=("float32", [11, 13, 19]))(lambda x: nn.exp(x))
    assert prove(wide).kind == "false"


def test_an_analysis_is_tried_on_its_examples():
    @analysis(numerics=EXACT)
    def drop_every_abs(block):
        return (
            Patch({op.results[0]: nn.Value(op.operands[0])}) for op in nn.ops_of(block) if op.operator is nn.absolute
        )

    assert prove(drop_every_abs).kind == "unchecked"
    drop_every_abs.example(x=("float32", ["n"]))(lambda x: abs(nn.exp(x)))
    assert prove(drop_every_abs).kind == "tested"
    drop_every_abs.example(x=("float32", ["n", 4]))(lambda x: abs(x))
    assert prove(drop_every_abs).kind == "false"


def test_a_lossy_analysis_that_never_fires_is_unchecked():
    assert prove(analysis(numerics=LOSSY)(lambda block: iter(()))).kind == "unchecked"


@pytest.mark.parametrize(
    ("name", "guard"),
    [
        ("merge_casts", "is_lossless"),
        ("cancel_signs", "is_float"),
        ("drop_idle_bounds", "stays_within"),
        ("drop_slice", "takes_everything"),
        ("join_slices", "follow_each_other"),
        ("transpose_by_reshaping", "moves_only_unit_axes"),
        ("merge_reductions", "are_of_one_kind"),
        ("convolve_by_einsum", "sees_one_position"),
        ("fold_affine_before_conv", "bias_meets_no_padding"),
        ("cancel_transposes_around", "cancel"),
    ],
)
def test_our_own_rules_are_false_without_their_guards(name, guard):
    own = next(entry.rule for entry in catalogue() if entry.name == name)
    assert prove(own.changed(guards=[each for each in own.guards if each.name != guard])).kind == "false"


def test_the_identities_that_the_normal_form_of_floats_takes_for_granted():
    u, v = z3.FPs("u v", z3.FPSort(4, 5))
    wide = z3.fpFPToFP(z3.RNE(), u, z3.Float32())
    claims = [u + v == v + u, u * v == v * u, u - v == u + -v, u * -1 == -u, -u * v == -(u * v), -u / v == -(u / v)]
    claims += [u / -v == -(u / v), z3.fpFPToFP(z3.RNE(), -wide, u.sort()) == -u]
    assert z3.Solver().check(z3.Not(z3.And(claims))) == z3.unsat


def test_a_whole_number_stays_whole_through_casts_as_the_normal_form_takes_for_granted():
    u, modes = z3.FP("u", z3.FPSort(3, 4)), (z3.RTN(), z3.RTP(), z3.RNE())
    integer = z3.fpSignedToFP(z3.RNE(), z3.BitVec("n", 6), u.sort())
    wholes = [integer, *(z3.fpRoundToIntegral(mode, u) for mode in modes)]
    wholes += [z3.fpFPToFP(z3.RNE(), whole, sort) for whole in wholes for sort in (z3.FPSort(3, 3), z3.FPSort(4, 5))]
    claims = z3.And([z3.fpRoundToIntegral(mode, whole) == whole for whole in wholes for mode in modes])
    for bits in range(128):  # there are so few values that trying each is quicker than the solver
        number = z3.fpBVToFP(z3.BitVecVal(bits, 7), u.sort())
        assert z3.is_true(z3.simplify(z3.substitute(claims, (u, number), (z3.BitVec("n", 6), z3.BitVecVal(bits, 6)))))


def test_an_enumeration_gives_each_script_once_and_the_cheapest_first():
    enumeration, levels = Enumeration(), []
    while not enumeration.is_exhausted:
        levels.append(sorted(pick("ab") + pick("0", "1", "2", "3") for pick in enumeration.level()))
    assert levels == [["a0", "b0"], ["a1", "b1"], ["a2", "b2"]]
