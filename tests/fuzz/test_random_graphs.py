"""A fixed sample of random graphs, and faults planted to show that such graphs find them."""

import numpy as np
import pytest
from fuzz import edges, lossy
from fuzz.graphs import Case, generate
from fuzz.shrinking import repro, shrink
from fuzz.trial import LOSSY_STAGES, STAGES, Court
from targets.stand_ins import stand_in

from nnopt.core.settings import Settings
from nnopt.core.shapes import dims
from nnopt.core.target import PRESETS
from nnopt.dialects import nn
from nnopt.dialects.text.modules import parse_module
from nnopt.lowering.linalg_to_affine import grid
from nnopt.rewrite.sensitivity import Sensitivity
from nnopt.transforms.declutter.scale_and_bias import Affine

BATCH = 30


def first_fault(seeds, stages, generate=generate):
    """The first fault among these seeds, shrunk, and the text that reproduces it; None if all is well."""
    with Court() as court:
        for seed in seeds:
            case = generate(seed)
            if fault := court.judge(case, stages).fault:
                case, fault = shrink(court, case, fault)
                return fault, repro(seed, case, fault)
    return None


def seeds_with(kind):
    """The seeds whose graphs hold such an op. Those with regions are left out, since a region cannot be shrunk."""
    for seed in range(500):
        operators = [x.operator for x in generate(seed).exprs]
        if any(isinstance(each, kind) for each in operators) and not any(
            isinstance(each, nn.Structured) for each in operators
        ):
            yield seed


def ops_in(text):
    return [op.name for op in parse_module(text).walk() if isinstance(op, nn.Op) and op.name != "nn.constant"]


@pytest.mark.parametrize("batch", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 20))])
def test_every_build_agrees_with_the_reference(batch):
    found = first_fault(range(batch * BATCH, (batch + 1) * BATCH), STAGES)
    assert found is None, found[1]


def test_the_rules_agree_with_the_reference_on_more_graphs():
    found = first_fault(range(1000, 1300), ["rewritten"])
    assert found is None, found[1]


@pytest.mark.parametrize("batch", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 15))])
def test_steps_and_edges_see_the_values_that_the_graph_wrote(batch):
    found = first_fault(range(batch * BATCH, (batch + 1) * BATCH), STAGES, edges.generate)
    assert found is None, found[1]


@pytest.mark.parametrize("batch", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 3))])
def test_a_lossy_setting_costs_no_more_than_it_may(batch):
    found = first_fault(range(batch * BATCH, (batch + 1) * BATCH), LOSSY_STAGES, lossy.generate)
    assert found is None, found[1]


def test_the_emulator_outlives_the_start_of_a_trial():
    weights = nn.constant(np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32) / 16)
    network = lossy.Network(0)
    outputs = (nn.matmul(network.data((70, 256)), weights),)
    settings, target = Settings(precision="bfloat16"), stand_in("amx", 1)
    with Court() as court:
        case = Case(outputs, network.g.feeds, tuple(network.g.bindings), settings, target)
        assert court.judge(case, LOSSY_STAGES).fault is None


def test_the_graphs_hold_every_op_and_dtype():
    ops = [op for seed in range(2000) for op in generate(seed).exprs if isinstance(op, nn.Apply)]
    inner = [op for x in ops for region in x.regions for op in region.walk() if isinstance(op, nn.Op)]
    assert {op.operator.name for op in (*ops, *inner)} == set(nn.OPERATORS) - {"kernel", "opaque"}
    assert len({op.dtype for op in ops}) == 13


@pytest.mark.parametrize("generate", [generate, edges.generate], ids=["graphs", "edges"])
def test_the_graphs_are_for_every_preset(generate):
    drawn = {(case.target.vector_bytes, case.target.ways) for case in map(generate, range(3 * BATCH))}
    assert drawn == {(preset.vector_bytes, preset.ways) for preset in (stand_in(name, 1) for name in PRESETS)}


def test_a_seed_decides_the_graph_and_its_inputs():
    for seed in range(20):
        assert repro(seed, generate(seed), "") == repro(seed, generate(seed), "")


def test_a_wrong_rule_is_found(monkeypatch):
    monkeypatch.setattr(Affine, "then", lambda f, g: Affine(f.scale * g.scale, f.bias + g.bias))
    fault, text = first_fault(range(500), ["rewritten"])
    assert (fault.stage, fault.kind) == ("rewritten", "wrong result")
    assert 2 <= len(ops_in(text)) <= 3


def test_a_rounding_before_a_step_is_found(monkeypatch):
    monkeypatch.setattr(Sensitivity, "forbids", lambda self, patch: False)
    fault, _ = first_fault(range(100), ["rewritten"], edges.generate)
    assert (fault.stage, fault.kind) == ("rewritten", "wrong result")


def test_a_wrong_kernel_is_found(monkeypatch):
    monkeypatch.setattr(nn, "neutral", lambda function, dtype: 0)  # a maximum that starts from 0
    fault, text = first_fault(seeds_with(nn.MaxPool), ["optimized"])
    assert (fault.stage, fault.kind) == ("optimized", "wrong result")
    assert len(ops_in(text)) == 1


def test_an_access_out_of_bounds_is_found(monkeypatch):
    stretches = grid.column_stretches
    monkeypatch.setattr(
        grid, "column_stretches", lambda n, lanes, vectors, masks: stretches(dims.round_up(n, lanes), lanes, vectors)
    )
    fault, text = first_fault(seeds_with(nn.Elementwise), STAGES)
    assert (fault.stage, fault.kind) == ("optimized", "SIGSEGV")
    assert len(ops_in(text)) <= 1  # even the copy of an input strays
