"""Random graphs compute the same with random parts of them wrapped in ops of a user's own."""

import numpy as np
import pytest
from fuzz import edges, graphs
from fuzz.composites import Wrapped, with_composites, wrapping
from fuzz.test_random_graphs import first_fault
from fuzz.trial import STAGES

from nnopt import reference

BATCH = 25


@pytest.fixture(autouse=True)
def dialect():
    with wrapping():
        yield


def wrapped(generate):
    return lambda seed: with_composites(generate(seed), seed)


def results_of(case):
    feeds = {f"x{i}": array for i, array in enumerate(case.calls()[0])}
    return reference.evaluate(case.module(), feeds)


def test_wrapping_changes_no_value_of_the_reference():
    bodies = []
    for seed in range(150):
        inline = graphs.generate(seed)
        case = with_composites(inline, seed)
        bodies += [x.operator.text for x in case.exprs if isinstance(x.operator, Wrapped)]
        wanted = results_of(inline)
        for got, expected in zip(results_of(case)[: len(wanted)], wanted, strict=True):
            assert got.dtype == expected.dtype
            np.testing.assert_equal(got.tolist(), expected.tolist(), f"seed {seed}")
    ops = "nn.conv", "nn.concat", "nn.pad", "nn.gather", "nn.wrapped", "nn.scan"
    for part in *ops, "dense<[", "#nn.dims", "xf16", '"y1"':
        assert any(part in body for body in bodies), f"no body holds {part}"


@pytest.mark.parametrize("batch", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 8))])
def test_every_build_agrees_with_the_reference(batch):
    found = first_fault(range(batch * BATCH, (batch + 1) * BATCH), STAGES, wrapped(graphs.generate))
    assert found is None, found[1]


def test_steps_and_edges_see_the_values_that_the_graph_wrote():
    found = first_fault(range(BATCH), STAGES, wrapped(edges.generate))
    assert found is None, found[1]
