"""The optimizer does not repeat its work, and misses nothing by that. The work is counted, not timed."""

import sys

import numpy as np
import pytest

import nnopt
from nnopt import Optimizer
from nnopt.core.dtypes import F32, I64
from nnopt.core.shapes.dims import symbol
from nnopt.core.shapes.guards import collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.core.target import target_named
from nnopt.dialects import nn
from nnopt.pipeline import compiler
from nnopt.rewrite import RulePass, agenda, driver, rule, variables
from nnopt.rewrite.patch import Patch
from nnopt.rewrite.sensitivity import Sensitivity

(x,) = variables("x")


@rule(nn.sin(x))
def use_cosine(x):
    return nn.cos(x)


def repeated(function, count, x):
    for _ in range(count):
        x = function(x)
    return x


def hits_of(first, module, then=use_cosine):
    """How often a rule fires, if a later pass changes the graph after its first sweep."""
    session = Optimizer([RulePass("first", [first]), RulePass("second", [then])]).session()
    session.optimize(module)
    return session.rules[first.name].hits


def test_a_rule_is_tried_again_only_near_a_change(build):
    asked = []

    def is_wanted(x: nn.Expr):
        asked.append(x)
        return False

    @rule(nn.exp(x), when=is_wanted)
    def unwanted(x):
        return x

    hits_of(unwanted, build(lambda x: repeated(nn.exp, 20, nn.sin(x)), [3]))
    assert len(asked) == 20 + agenda.DEEPEST_PATTERN


@pytest.mark.parametrize("distance", range(1, agenda.DEEPEST_PATTERN + 3))
def test_a_pattern_of_any_depth_sees_a_change_at_its_far_end(build, distance):
    @rule(nn.tanh(repeated(nn.exp, distance - 1, nn.cos(nn.neg(x)))))
    def long_chain(x):
        return x

    @rule(nn.absolute(x))
    def use_negation(x):
        return -x

    module = build(lambda x: nn.tanh(repeated(nn.exp, distance - 1, nn.cos(abs(x)))), [3])
    assert hits_of(long_chain, module, use_negation) == 1


@pytest.mark.parametrize("annotations", [{}, {"x": nn.Value}, {"x": "list[nn.Value]"}])
def test_a_guard_that_may_read_the_graph_is_asked_again(build, annotations):
    def follows_a_cosine(x):
        return any(op.name == "nn.cos" for op in x.value.owner.parent.ops)

    follows_a_cosine.__annotations__ = annotations

    @rule(nn.tanh(x), when=follows_a_cosine)
    def far_sighted(x):
        return x

    assert hits_of(far_sighted, build(lambda x: nn.tanh(repeated(nn.exp, 9, nn.sin(x))), [3])) == 1


def test_a_rule_fires_once_the_other_user_of_its_inner_value_is_gone(build):
    @rule(nn.tanh(nn.exp(x)))
    def alone(x):
        return x

    @rule(nn.sin(nn.exp(x)), shared=True)
    def leave(x):
        return x

    assert hits_of(alone, build(lambda x: [nn.tanh(y := nn.exp(x)), nn.sin(y)], [3]), leave) == 1


def test_a_change_reaches_any_number_of_users(build):
    @rule(nn.tanh(nn.exp(nn.cos(x))), shared=True)
    def after_cosine(x):
        return x

    def fan(x):
        shared = nn.exp(nn.sin(x))
        return [nn.tanh(shared) for _ in range(agenda.MOST_NEIGHBOURS + 2)]

    assert hits_of(after_cosine, build(fan, [3])) == agenda.MOST_NEIGHBOURS + 2


def test_a_value_becomes_sensitive_when_a_patch_leads_it_to_a_step(build):
    module = build(lambda x: [nn.exp(nn.sin(x)), nn.floor(nn.cos(x))], [3])
    sine, power, cosine, _ = (op.results[0] for op in nn.ops_of(nn.entry_of(module).body.block))
    sensitive = Sensitivity()
    assert sine not in sensitive
    patch = Patch({cosine: -nn.Value(power)})
    sensitive.follow(patch, patch.apply()[0])
    assert sine in sensitive


def layers(count):
    """Each has kernels on a computed size, a loop, and divisions of which one is sensitive."""
    data, size = nn.Placeholder(Type((4,), F32)), nn.Placeholder(Type((), I64))
    definition, y = nn.define(size, "n"), nn.broadcast(data, [symbol("n"), 4])
    for layer in range(count):
        number, state = nn.Placeholder(Type((), I64)), nn.Placeholder(y.type)
        y = nn.Apply(nn.Scan(2, 1), [y], [nn.build_region([number, state], [nn.floor(state / 3)])])
        y = nn.tanh(nn.matmul(y, np.random.default_rng(layer).normal(size=(4, 4))) / 7)
        y = repeated(lambda y: nn.matmul(y, nn.broadcast(data, [4, 4])), 8, y)
    return nn.build_module([("data", data), ("size", size)], [("y", y)], definitions=[definition])


def calls_to_optimize(module):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"

    optimizers = Optimizer.declutter(), Optimizer.codegen(target="avx2")
    sys.setprofile(count)
    try:
        for optimizer in optimizers:
            optimizer.optimize(module)
    finally:
        sys.setprofile(None)
    return calls


def test_the_work_grows_no_faster_than_the_model():
    _, few, many = (calls_to_optimize(layers(count)) for count in (1, 4, 24))  # the first fills the caches
    assert many < 6.1 * few


def test_equal_ops_infer_their_type_once_and_each_states_its_guards(monkeypatch):
    inferred, infer = [], nn.Reshape.infer
    monkeypatch.setattr(nn.Reshape, "infer", lambda *arguments: inferred.append(arguments) or infer(*arguments))
    for _ in range(3):
        with collecting_guards() as guards:
            nn.reshape(nn.Placeholder(Type((symbol("met_only_here"),), F32)), [2, 3])
        assert list(map(str, guards)) == ["met_only_here - 6 == 0"]
    assert len(inferred) == 1


@pytest.mark.parametrize(
    ("options", "times"),
    [({}, 1), ({"settings": nnopt.Settings(optimize=False)}, 1), ({"passes": (use_cosine,)}, 2)],
)
def test_a_compile_verifies_again_only_after_a_users_passes(build, monkeypatch, options, times):
    verified = []
    monkeypatch.setattr(driver, "verify_module", verified.append)
    compiler.lower(build(nn.sin, [3]), "kernels", compiler.Options(target_named("avx2"), **options))
    assert len(verified) == times
