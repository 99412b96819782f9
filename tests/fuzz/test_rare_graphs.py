"""Graphs that the generator once drew, and that showed a fault. They are kept as text, since a seed does not last."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from fuzz.graphs import Case
from fuzz.trial import Court
from lowering.harness import random
from targets.stand_ins import stand_in

from nnopt.core.settings import Settings
from nnopt.dialects import nn
from nnopt.dialects.text.modules import parse_module


def assert_passes(name, calls, target, **settings):
    """Holds the trial of a graph in `rare/`. Each of the `calls` is a list of its inputs."""
    function = nn.entry_of(parse_module((Path(__file__).parent / "rare" / f"{name}.mlir").read_text()))
    block = function.body.block
    exprs = {argument: nn.Placeholder(nn.type_of(argument)) for argument in block.args}
    feeds = dict(zip(exprs.values(), zip(*calls), strict=True))
    for op in nn.ops_of(block):
        exprs[op.results[0]] = nn.copy_of(op, [exprs[operand] for operand in op.operands])
    outputs = tuple(exprs[value] for value in nn.yielded(block))
    bindings = tuple(nn.signature_of(function).bind(arrays) for arrays in calls)
    with Court() as court:
        fault = court.judge(Case(outputs, feeds, bindings, Settings(**settings), target)).fault
    assert fault is None, str(fault)


def with_small_cache(target):
    return replace(target, l2_bytes=16 * 1024)


def test_a_mean_of_equal_terms():
    calls = [
        [random(6, 2, 2, 2) / 10, np.array(-0.37921757, np.float32), random(6)],
        [random(6, 2, 2, 2) * 4, np.array(0.13209575, np.float32), random(12)],
    ]
    assert_passes("norm_of_padding", calls, with_small_cache(stand_in("avx512", 3)))


def test_a_sum_of_equal_terms():
    assert_passes("sum_of_biases", [[random(100, 1, 3, 96, 2)]], stand_in("neon", 3), div_to_mul=False)


def test_an_empty_convolution():
    calls = [[random(4, 3, 2, 0), random(n)] for n in (8, 1, 0)]
    assert_passes("empty_convolution", calls, with_small_cache(stand_in("avx2", 3)))


def test_infinite_weights():
    calls = [[random(n, n, 2), random(n, n), random(n, n, 2, seed=1)] for n in (96, 6)]
    for _, weights, _ in calls:
        weights[4, 2] = -np.inf
    assert_passes("infinite_weights", calls, with_small_cache(stand_in("avx2", 1)), force_bias_through_conv=True)
