"""Folding must not multiply the weights."""

import weakref

import numpy as np

from nnopt import Optimizer
from nnopt.core.system.collector import paused_gc
from nnopt.dialects import nn


def folded(*outputs):
    module = nn.build_module([], [(str(i), output) for i, output in enumerate(outputs)])
    Optimizer.prop_consts().optimize(module)
    return [nn.constant_of(value) for value in nn.yielded(nn.entry_of(module).body.block)]


def large():
    return np.random.default_rng(0).random((1100, 1000), np.float32)


def test_views_of_large_weights_stay_views():
    weights = nn.constant(array := large())
    views = folded(nn.transpose(weights, [1, 0]), nn.slice_axis(weights, 1, 1, 999), nn.reshape(weights, [1000, 1100]))
    assert all(np.shares_memory(view, array) for view in views)


def test_large_weights_are_folded_only_if_that_frees_them():
    weights = nn.constant(array := large())
    np.testing.assert_array_equal(folded(weights * 2)[0], array * 2)
    assert folded(weights * 2, weights * 3) == [None, None]
    assert folded(nn.cast(weights, np.dtype("float64"))) == [None]


def test_replaced_weights_are_freed_at_once():
    array = large()
    module = nn.build_module([], [("y", nn.constant(array) * 2)])
    reference = weakref.ref(array)
    del array
    with paused_gc():
        Optimizer.prop_consts().optimize(module)
        assert reference() is None
