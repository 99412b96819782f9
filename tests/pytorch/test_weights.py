"""By default a graph reads its weights where they lie, and `freeze` compiles them in."""

import gc
import io
import weakref

import numpy as np
import pytest
import torch
from pytorch.compiling import compiled, network, same
from torch import nn

import nnopt

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("models")]

FROZEN = {"freeze": True}
CHANGES = {
    "in place": lambda net: net[0].weight.mul_(2),
    "through data": lambda net: net[0].weight.data.add_(1),
    "one element": lambda net: net[3].weight.data[1, 2].fill_(9),
    "new data": lambda net: setattr(net[0].weight, "data", torch.randn(6, 6)),
    "new parameter": lambda net: setattr(net[0], "bias", nn.Parameter(torch.randn(6))),
    "swapped": lambda net: setattr(net[0].bias, "data", net[1].weight.data),
    "through NumPy": lambda net: net[0].weight.detach().numpy().__imul__(3),
    "a buffer": lambda net: net[1].running_mean.add_(1),
    "a state": lambda net: net.load_state_dict(network().state_dict()),
    "an assigned state": lambda net: net.load_state_dict(network().state_dict(), assign=True),
    "through DLPack": lambda net: np.from_dlpack(net[3].weight.detach()).__imul__(2),
}


def test_a_changed_weight_needs_no_compile(models):
    fast, x = compiled(net := network()), torch.randn(4, 6)
    for change in CHANGES.values():
        same(fast, net, x)
        change(net)
    same(fast, net, x)
    assert len(models) == 1


def test_a_weight_may_change_its_layout_and_its_shape():
    fast, x = compiled(net := nn.Linear(6, 3, bias=False)), torch.randn(4, 6)
    for data in torch.randn(3, 6), torch.randn(6, 3).t(), torch.randn(3, 12)[:, ::2], torch.randn(5, 6):
        net.weight.data = data
        same(fast, net, x)


def test_weights_are_read_where_they_lie_and_left_as_they_were(addresses):
    net = nn.Sequential(nn.Conv2d(3, 5, 3), nn.Flatten(), nn.Linear(30, 7)).to(memory_format=torch.channels_last)
    net[2].weight.data = net[2].weight.t().contiguous().t()
    same(compiled(net.requires_grad_(False)), net, torch.randn(2, 3, 4, 5))
    assert {weight.data_ptr() for weight in net.parameters()} < set(addresses[0])
    net[0].bias.resize_(64).fill_(1)
    torch.save(net.state_dict(), io.BytesIO())


@pytest.mark.parametrize("options", [{}, FROZEN], ids=["inputs", "frozen"])
def test_networks_that_share_a_graph_take_turns_and_are_not_kept_alive(options, models):
    nets, x = [network(), network()], torch.randn(4, 6)
    for net in nets * 3:
        same(compiled(net, **options), net, x)
    assert [len(model.inputs) for model in models] == ([1, 1] if options else [9])
    memory, last = weakref.ref(net[0].weight.untyped_storage()), weakref.ref(models.pop())
    del net, nets[1]
    gc.collect()
    assert memory() is None and (last() is None) == bool(options)


def test_freezing_leaves_out_what_is_no_weight(models):
    class Remembering(nn.Linear):
        def __init__(self):
            super().__init__(6, 6)
            self.register_buffer("total", torch.zeros(6))

        def forward(self, x, cache):
            self.total += x.sum(0)
            return super().forward(x) + self.total + cache

    eager, net, x, cache = Remembering(), Remembering(), torch.randn(4, 6), torch.randn(6)
    net.load_state_dict(eager.state_dict())
    torch._dynamo.mark_static_address(cache)
    for _ in range(2):
        torch.testing.assert_close(compiled(net, **FROZEN)(x, cache.add_(1)), eager(x, cache))
    assert [len(model.inputs) for model in models] == [3]


def test_narrow_weights_need_freezing():
    net, x, settings = nn.Linear(256, 256), torch.randn(3, 256), nnopt.Settings(weights="int8")
    with pytest.raises(Exception, match=r'the setting weights .* "freeze": True'):
        compiled(net, settings=settings)(x)
    assert 1e-4 < (compiled(net, settings=settings, **FROZEN)(x) - net(x)).abs().max() < 0.05


def test_int8_needs_freezing_and_bfloat16_does_not():
    net, x = nn.Linear(8, 8), torch.randn(3, 8)
    with pytest.raises(Exception, match=r'the setting precision=int8 .* "freeze": True'):
        compiled(net, settings=nnopt.Settings(precision="int8"))(x)
    with pytest.warns(UserWarning, match='precision="bfloat16" changes nothing'):
        torch.testing.assert_close(compiled(torch.tanh, settings=nnopt.Settings(precision="bfloat16"))(x), x.tanh())


def test_a_setting_is_judged_over_all_the_pieces_of_a_graph(recwarn, caplog):
    class Cut(nn.Linear):
        def forward(self, x):
            return torch.special.bessel_j0(super().forward(x)).tanh()

    compiled(Cut(256, 256), settings=nnopt.Settings(weights="int8"), **FROZEN)(torch.randn(3, 256))
    assert "bessel_j0" in caplog.text, "the graph is cut, and its second piece has no weights"
    assert not [each for each in recwarn if "changes nothing" in str(each.message)]
