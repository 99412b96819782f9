"""Tensors share memory as they do in eager mode, and a write changes only what it would there."""

import pytest
import torch
import torch.nn.functional as F
from pytorch.compiling import compiled, same
from torch import nn

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("models")]


def layouts(tensors):
    """For each tensor: the first one that has its memory, and where it lies in that."""
    memories = [x.untyped_storage().data_ptr() for x in tensors]
    return [(memories.index(at), x.shape, x.stride(), x.storage_offset()) for at, x in zip(memories, tensors)]


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "open"])
def test_results_share_memory_as_in_eager_mode(dynamic):
    def function(x):
        y, z, w = x * 2, x.exp(), x.sin()
        row = z[1]
        row.add_(1)
        pairs = torch.complex(x, y)
        views = y, y, y[1:, ::2], y.t(), y.view(-1), y[0].expand(3, -1), y.diagonal(), y.view(torch.int16), row, z
        return *views, *w.split(2, 1), (x + 1)[2:], x * 2, x[1:], x.clone(), pairs.imag, pairs.conj(), y.detach()

    x = torch.randn(4, 6)
    ours, theirs = compiled(function, dynamic)(x), function(x)
    torch.testing.assert_close(ours, theirs)
    assert layouts([x, *ours]) == layouts([x, *theirs])


def test_an_op_that_does_nothing_gives_its_operand():
    def function(x):
        y = x * 2
        return y, F.dropout(y, training=False), F.dropout(y, 0.0), F.dropout(x, training=False), y.contiguous().float()

    x = torch.randn(4, 6)
    assert layouts([x, *compiled(function)(x)]) == layouts([x, *function(x)])


def test_a_write_through_a_view_after_a_graph_break():
    def function(x):
        boxes = x * 2
        corner = boxes[:, :2]
        if boxes.max() > 1:
            corner.clamp_(max=1)
        return boxes

    same(compiled(function), function, torch.arange(12.0).view(3, 4))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_results_can_grow():
    functions = lambda x: (x + 1, x.sum(), x[:0] * 2), lambda x: (x.nonzero(), x.bfloat16()[x > 0], x.sum())
    for function in functions:
        assert same(fast := compiled(function), function, x := torch.randn(5, 3)).calls == 1
        assert all(result.resize_(99).fill_(1).sum() == 99 for result in fast(x))


STRIDED = {
    "an offset": lambda x: x.as_strided((2, 3), (5, 1), 1) + 1,
    "its own offset": lambda x: x[1:].as_strided((2, 2), (1, 3)) * 2,
    "a result": lambda x: (x * 2)[1:].as_strided((3,), (2,), 0) + 1,
    "a result with gaps": lambda x: torch.empty_strided((3, 2), (4, 1)).copy_(x[:3, :2]).as_strided((3,), (4,), 1) + 1,
    "a scatter": lambda x: x.as_strided_scatter(torch.zeros(2), (2,), (2,), 9) + 1,
    "a write": lambda x: x.as_strided((2,), (1,), 8).add_(100) * 2,
    "after a write": lambda x: x.mul_(2).as_strided((4,), (1,), 3) + 1,
}


@pytest.mark.parametrize("name", STRIDED)
def test_as_strided_sees_the_real_memory(name):
    fast = compiled(function := STRIDED[name])
    for view in (
        lambda data: data[2:14].view(4, 3),
        lambda data: data[5:17].view(4, 3),
        lambda data: data.view(4, 6)[:, ::2],
    ):
        ours, theirs = torch.arange(24.0), torch.arange(24.0)
        torch.testing.assert_close((fast(view(ours)), ours), (function(view(theirs)), theirs))


def test_mutations_and_views_are_as_in_eager_mode():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(6)
            self.register_buffer("total", torch.zeros(6))

        def forward(self, x):
            x[1:].mul_(2)
            self.total += x.sum(0)
            return self.norm(x) + self.total, x[0]

    eager, net = Counting(), Counting()
    fast, theirs = compiled(net), torch.randn(4, 6)
    ours = theirs.clone()
    for _ in range(3):
        torch.testing.assert_close(outputs := fast(ours), eager(theirs))
    torch.testing.assert_close((ours, net.state_dict()), (theirs, eager.state_dict()))
    assert outputs[1].data_ptr() == ours.data_ptr()


@pytest.mark.parametrize("starts", [(0, 6, 2, 1), (2, 1, 6)], ids=["apart at first", "overlapping at first"])
def test_inputs_that_overlap(starts):
    def function(a, b):
        a.add_(10)
        return a * b

    fast = compiled(function)
    for start in starts:
        ours, theirs = torch.arange(12.0), torch.arange(12.0)
        other = ours[start : start + 4] if start else ours[:4].clone()
        wanted = function(theirs[:4], theirs[start : start + 4] if start else theirs[:4].clone())
        torch.testing.assert_close((fast(ours[:4], other), ours), (wanted, theirs))


def _assign(cache, index, value):
    cache[index] = value


UPDATES = {
    "index_copy": lambda cache, at, x: cache.index_copy_(1, at, x.expand(3, 2, 40)),
    "indices": lambda cache, at, x: _assign(cache, (slice(None), at), x),
    "a slice": lambda cache, at, x: _assign(cache, (slice(None), slice(4, 6)), x),
    "one layer": lambda cache, at, x: _assign(cache[1], at, x),
    "a slice of a slice": lambda cache, at, x: cache[1:][:, 7:9].add_(x),
    "pages": lambda cache, at, x: _assign(cache.view(-1, 40), at, x),
    "twice": lambda cache, at, x: (_assign(cache[0], at, x), _assign(cache[2], at, cache[0, :2] + x)),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize("name", UPDATES)
def test_a_cache_is_updated_where_it_lies(name, dynamic, addresses):
    def step(cache, at, x):
        before = cache.sum(1)
        UPDATES[name](cache, at, x.tanh())
        return cache.amax(1) + before

    fast, arguments = compiled(step, dynamic), (torch.randn(3, 50, 40), torch.tensor([7, 1]), torch.randn(2, 40))
    same(fast, step, *arguments)
    with torch.profiler.profile(profile_memory=True) as profile:
        fast(*arguments)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < arguments[0].nbytes / 10
    assert arguments[0].data_ptr() in addresses[-1]


def test_an_update_spares_what_is_still_to_be_read():
    def shifted(cache, at, x):
        cache[1:] = cache[:-1].clone()
        return cache[2] + 1

    def copied_back(cache, at, x):
        changed = cache.index_put((at,), x)
        difference = (changed - cache).sum(1)
        cache.copy_(changed)
        return difference, changed.add_(1)

    def swapped(cache, at, x):
        old = cache[7].clone()
        cache[7] = cache[1]
        cache[1] = old
        return old

    for function in shifted, copied_back, swapped:
        same(compiled(function), function, torch.randn(90, 60), torch.tensor([7, 1]), torch.randn(2, 60))


def test_the_layers_between_updates_are_compiled_once(models):
    def decode(x, at, weights, caches):
        for weight, cache in zip(weights, caches):
            cache.index_copy_(0, at, x @ weight)
            x = (x @ cache.t()).softmax(1) @ cache
        return x

    weights, caches = [torch.randn(40, 40) / 6 for _ in range(5)], [torch.randn(110, 40) for _ in range(5)]
    assert same(compiled(decode), decode, torch.randn(1, 40), torch.tensor([3]), weights, caches).calls == 6
    assert len(models) == 3
