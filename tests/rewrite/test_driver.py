"""The driver: order, limits, checks and books."""

import logging

import numpy as np
import pytest

import nnopt
from nnopt import Error, Optimizer, Settings
from nnopt.core.shapes.dims import symbol
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.catalogue import catalogue
from nnopt.rewrite import ROUNDING, Checks, Pass, Patch, RewriteError, RulePass, rule, variables

(x,) = variables("x")


@rule(nn.sin(x))
def use_cosine(x):
    return nn.cos(x)


@rule(nn.cos(x))
def use_sine(x):
    return nn.sin(x)


def optimizer_of(*passes):
    optimizer = Optimizer()
    for one in passes:
        optimizer.add_pass(one)
    return optimizer


def network(image):
    random = np.random.default_rng(0)
    padded = nn.pad(image, 0, [0, 0, 1], [0, 0, 1])
    y = nn.conv(padded, random.normal(size=(5, 3, 3)), [1], [1], [0], [0]) + random.normal(size=(5, 1))
    y = nn.transpose(nn.batch_norm(y, *random.uniform(0.5, 2, (4, 5)), 1e-5), [0, 2, 1])
    y = nn.matmul(y * (nn.erf(y / 2**0.5) + 1) * 0.5, random.normal(size=(5, 4))) / 3
    centred = y - nn.reduce_mean(y, [2])
    y = centred / nn.sqrt(nn.reduce_mean(centred**2, [2]) + 1e-5)
    return nn.gather(y, nn.constant(0), 1)


def test_passes_are_ordered_by_priority_then_arrival():
    optimizer = optimizer_of(*(RulePass(name, [], priority=p) for name, p in zip("abcd", [100, 200, 100, 200])))
    optimizer.add_pass(RulePass("e", [], priority=0), 1)
    with pytest.warns(UserWarning, match="f goes last"):
        optimizer.add_pass(RulePass("f", [], priority=900), 17)
    assert "".join(one.name for one in optimizer.passes) == "bedacf"


def test_only_rules_and_passes_can_be_added():
    with pytest.raises(Error, match="expected a rule or a pass"):
        Optimizer().add_pass(print)


def test_a_pass_is_asked_and_reset(build):
    calls = []

    class Idle(Pass):
        def is_applicable(self, module):
            return any(op.name == "nn.cos" for op in module.walk())

        def reset(self):
            calls.append("reset")

        def patches(self, block, trace):
            calls.append(trace.round)
            yield from ()

    optimizer_of(Idle(), use_cosine).optimize(build(nn.sin, (3,)))
    assert calls == ["reset", 2]


def test_a_waiting_pass_lets_the_others_finish(build):
    @rule(nn.exp(x))
    def make_sine(x):
        return nn.sin(x)

    @rule(nn.sin(x))
    def too_early(x):
        return nn.tan(x)

    session = optimizer_of(use_cosine, make_sine, RulePass("last", [too_early], waits=True)).session()
    session.optimize(build(nn.exp, (3,)))
    assert [(step.round, step.rule) for step in session.steps] == [(1, "make_sine"), (2, "use_cosine")]


def test_stopping_after_any_step_is_valid_and_right(build):
    source = build(network, (symbol("batch"), 3, 7))
    feeds = {"x": np.random.default_rng(1).normal(size=(2, 3, 7)).astype(np.float32)}
    (expected,) = nnopt.evaluate(source, feeds)
    whole = Optimizer.declutter().session()
    whole.optimize(source.clone())
    assert len(whole.steps) > 15
    for count in range(len(whole.steps) + 2):
        module, session = source.clone(), Optimizer.declutter().stopping_at(count).session()
        assert session.optimize(module) == (count > 0)
        assert session.steps == whole.steps[:count]
        np.testing.assert_allclose(nnopt.evaluate(module, feeds)[0], expected, atol=1e-4)


def test_two_runs_give_identical_text(build):
    first, second = (nnopt.optimize(build(network, (2, 3, 7))) for _ in range(2))
    assert format_module(first, locations=True) == format_module(second, locations=True)


def test_optimize_leaves_the_source_and_its_signature(build):
    source = build(lambda a, unused: [b := a * 1, b, a + 0], (3,), (2,))
    text = format_module(source)
    better = nnopt.optimize(source)
    assert format_module(source) == text != format_module(better)
    before, after = (nn.signature_of(nn.entry_of(module)) for module in (source, better))
    assert (after.inputs, after.outputs) == (before.inputs, before.outputs)
    assert format_module(nnopt.optimize(source, Settings(optimize=False))) == text


def test_a_session_counts_across_optimizers(build, op_names):
    module = build(lambda a: nn.sin(nn.sin(a)), (3,))
    session = optimizer_of(use_cosine).session()
    session.optimize(module)
    optimizer_of(use_sine).stopping_at(3).optimize(module, session)
    assert [step.number for step in session.steps] == [1, 2, 3]
    assert op_names(module) == ["sin", "cos"]


def test_the_watchdog_skips_a_key_seen_before(build, op_names, caplog):
    class Wrap(Pass):
        def patches(self, block, trace):
            (result,) = nn.yielded(block)
            yield Patch({result: nn.absolute(nn.Value(result))}, key="once")

    module, session = build(nn.exp, (3,)), optimizer_of(Wrap()).session()
    with caplog.at_level(logging.DEBUG, "nnopt.rewrite"):
        session.optimize(module)
    assert op_names(module) == ["exp", "abs"] and len(session.steps) == 1
    assert "its key was seen before" in caplog.text


def test_a_cycle_names_its_rules(build):
    with pytest.raises(RewriteError, match=r"the cycle is: use_(co)?sine, use_(co)?sine$"):
        optimizer_of(use_cosine, use_sine).optimize(build(nn.sin, (3,)))


def test_log_and_statistics(build, caplog):
    session = Optimizer.declutter().session()
    with caplog.at_level(logging.DEBUG, "nnopt.rewrite"):
        session.optimize(build(lambda a: nn.sigmoid(a) * a, (3,)))
    assert caplog.messages == ["patch 1: round 1, pass nn-recognize, rule recognize_silu, at sigmoid1, mul2"]
    assert session.rules["recognize_silu"].hits == session.passes["nn-recognize"].hits == 1
    assert session.passes["nn-recognize"].seconds > 0 and session.passes["nn-simplify"].hits == 0


def test_sources_are_carried_over(build):
    module = nnopt.optimize(build(lambda a: nn.exp(nn.tanh(nn.transpose(a, [1, 0]))) ** 2, (2, 3)))
    sources = [nn.source_nodes_of(op) for op in nn.ops_of(nn.entry_of(module).body.block)]
    assert sources == [("tanh2",), ("exp3",), ("pow5",), ("pow5",)]  # the transpose is named for where it ends up


def test_rules_are_switched_off_by_name(build, op_names):
    module = build(lambda a: a * a, (3,))
    assert op_names(nnopt.optimize(module, Settings(disabled_rules=["use_square"]))) == ["mul"]
    with pytest.raises(Error, match="no rule named 'use_sqare'; did you mean 'use_square'"):
        nnopt.optimize(module, Settings(disabled_rules=["use_sqare"]))


@pytest.mark.parametrize("off", [slice(None), slice(0, None, 2), slice(1, None, 2)])
def test_no_rule_is_needed_for_a_right_result(build, off):
    module = build(network, (2, 3, 7))
    settings = Settings(disabled_rules=[entry.name for entry in catalogue()][off])
    data = np.random.default_rng(1).normal(size=(2, 3, 7)).astype(np.float32)
    (expected,) = nnopt.evaluate(module, {"x": data})
    np.testing.assert_allclose(nnopt.compile(module, settings=settings, cache=False)(data), expected, atol=1e-4)


def test_outputs_that_merge_are_still_separate_arrays(build):
    first, second = nnopt.compile(build(lambda a: [a * 2, a * 2], (3,)), cache=False)(np.float32([1, -2, 3]))
    first += 1
    assert (first.tolist(), second.tolist()) == ([3, -3, 7], [2, -4, 6])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: nn.reshape(x, [1, 9]), r"float32\[9\] cannot be replaced by float32\[1, 9\]"),
        (lambda x: nn.reshape(x, [4]), "9 elements cannot take a shape of 4"),
        (lambda x: 1 // 0, "ZeroDivisionError"),
        (lambda x: nn.cos(x), "the replacement gives"),
        (lambda x: nn.sin(x * 1) * 1.0001, "the replacement gives"),
    ],
)
def test_faults_name_round_pass_rule_and_source(build, body, message):
    planted = rule(nn.sin(x))(body)
    with pytest.raises(RewriteError, match=f"round 1, pass trap, rule <lambda>, at sin1: .*{message}"):
        optimizer_of(RulePass("trap", [planted])).checking().optimize(build(nn.sin, (9,)))


def test_the_checking_mode_finds_a_wrong_label(build):
    @rule(x - x, numerics=ROUNDING)
    def forget_nan(x):
        return np.zeros(x.shape)

    with pytest.raises(RewriteError, match="where the original gives nan"):
        optimizer_of(forget_nan).checking().optimize(build(lambda a: a - a, (9,)))


@pytest.mark.parametrize("checks", [Checks.PASSES, Checks.PARANOID])
def test_a_misplaced_patch_is_caught(build, checks):
    class Misplace(Pass):
        name = "misplace"

        def patches(self, block, trace):
            first, second = nn.ops_of(block)
            yield Patch({second.results[0]: nn.cos(nn.Value(first.results[0]))}, before=first, key=0)

    with pytest.raises(RewriteError, match=r"pass misplace.*not defined before this use"):
        optimizer_of(Misplace()).checking(checks).stopping_at(1).optimize(build(lambda a: nn.cos(nn.exp(a)), (3,)))


def test_an_invalid_graph_is_refused_before_the_first_pass(build):
    module = build(lambda a: nn.cos(nn.exp(a)), (3,))
    block = nn.entry_of(module).body.block
    first, second = nn.ops_of(block)
    block.insert_op_after(block.detach_op(first), second)
    with pytest.raises(Error, match="not defined before this use"):
        Optimizer.declutter().optimize(module)


def test_a_patch_that_needs_a_new_guard_is_skipped(build):
    @rule(nn.reduce_max(x, [0]))
    def assume_three(x):
        return nn.slice_axis(x, 0, 2, 1)

    assert not optimizer_of(assume_three).optimize(build(lambda a: nn.reduce_max(a, [0]), (symbol("n"),)))


def test_a_guard_outlives_the_op_that_needed_it(build):
    module = nnopt.optimize(build(lambda a: nn.slice_axis(nn.slice_axis(a, 0, 0, 5), 0, 0, 1), (symbol("n"),)))
    assert "n - 5 >= 0" in map(str, nn.guards_of(nn.entry_of(module)))


def test_depth_costs_no_stack_and_a_few_patches_per_op(build, op_names):
    def chain(a):
        for step in range(120):
            a = nn.slice_axis(nn.tanh(a * 1), step % 2, 1, a.shape[step % 2] - 1)
        for _ in range(1100):
            a = nn.exp(a)
        return a

    module, session = build(chain, (200, 170)), Optimizer.declutter().session()
    session.optimize(module)
    assert op_names(module)[:3] == ["slice", "slice", "tanh"]
    assert len(session.steps) < 15 * 120
