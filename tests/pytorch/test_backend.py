"""What `torch.compile` and `nnopt.compile` promise of weights, sizes, memory and errors."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import nnopt
from nnopt.pytorch import graphs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(autouse=True)
def models(monkeypatch):
    """Those that the backend compiles."""
    made, compile = [], graphs.api.compile
    monkeypatch.setattr(
        graphs.api, "compile", lambda *args, **options: made.append(compile(*args, **options)) or made[-1]
    )
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


def network():
    return nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3)).eval()


def same(fast, net, x):
    torch.testing.assert_close(fast(x), net(x), rtol=1e-4, atol=1e-5)


def test_the_backend_is_found_without_an_import():
    script = "import torch; print(torch.compile(lambda x: x.sin() * 0 + 2, backend='nnopt')(torch.ones(1)).item())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "2.0\n"


def test_nnopt_itself_imports_no_torch():
    script = (
        "import sys, nnopt.ort, nnopt.tools.opt; nnopt.load('examples/stripes.mlir'); print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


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
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_noticed_by_every_graph(change, models):
    net, batches = network(), [torch.randn(4, 6), torch.randn(5, 6)]
    fast = torch.compile(net, backend="nnopt", dynamic=False)
    for _ in range(2):
        for x in batches * 2:
            same(fast, net, x)
        CHANGES[change](net)
    assert [len(model.inputs) for model in models] == [1] * 4


def test_weights_in_numpys_memory_and_in_inference_mode():
    net, x, array = network(), torch.randn(4, 6), np.ones((6, 6), np.float32)
    net[0].weight.data = torch.from_numpy(array)
    same(fast := torch.compile(net, backend="nnopt"), net, x)
    array[2, 3] = -7
    same(fast, net, x)
    with torch.inference_mode():
        same(fast := torch.compile(net := network(), backend="nnopt"), net, x)
        net[0].weight.neg_()
        same(fast, net, x)


def test_a_weight_that_keeps_changing_becomes_an_input(models):
    fast, x = torch.compile(net := network(), backend="nnopt"), torch.randn(4, 6)
    for _ in range(9):
        net[3].bias.add_(1)
        same(fast, net, x)
    assert [len(model.inputs) for model in models] == [1, 1, 1, 2]


def test_two_networks_that_share_a_graph_take_turns(models):
    nets, x = [network(), network()], torch.randn(4, 6)
    for net in nets * 3:
        same(torch.compile(net, backend="nnopt"), net, x)
    assert len(models) == 2


def test_open_sizes_need_one_compile(models):
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    fast = torch.compile(net, backend="nnopt", dynamic=True)
    for shape in (2, 3, 17, 12), (5, 3, 20, 31), (4, 3, 64, 9):
        same(fast, net, torch.randn(shape))
    assert [model.versions for model in models] == [1]


def test_numbers_go_in_and_out():
    def function(x, n, scale):
        return x[:n] * scale + n, x.shape[0] * 2 + n, torch.arange(n)

    fast = torch.compile(function, backend="nnopt", dynamic=True)
    for arguments in (torch.randn(7), 3, 0.5), (torch.randn(9), 4, 1.5):
        torch.testing.assert_close(fast(*arguments), function(*arguments))


def test_tensors_cross_without_a_copy_in_any_dense_layout(models, monkeypatch):
    x, seen, run = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), [], nnopt.Model.run
    monkeypatch.setattr(
        nnopt.Model, "run", lambda self, feeds: seen.extend([*feeds.values(), *run(self, feeds)]) or seen[1:]
    )
    y = torch.compile(lambda x: x.exp(), backend="nnopt")(x)
    assert [(a.ctypes.data, a.flags.c_contiguous) for a in seen] == [(x.data_ptr(), True), (y.data_ptr(), True)]
    assert y.stride() == x.exp().stride() and x.untyped_storage().resizable()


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
    fast, theirs = torch.compile(net, backend="nnopt"), torch.randn(4, 6)
    ours = theirs.clone()
    for _ in range(3):
        torch.testing.assert_close(outputs := fast(ours), eager(theirs))
    torch.testing.assert_close((ours, net.state_dict()), (theirs, eager.state_dict()))
    assert outputs[1].data_ptr() == ours.data_ptr()


def test_what_cannot_be_done_is_named():
    with torch.enable_grad(), pytest.raises(Exception, match="needs gradients"):
        torch.compile(network(), backend="nnopt")(torch.randn(4, 6))
    with pytest.raises(Exception, match="the device meta"):
        torch.compile(lambda x: x + 1, backend="nnopt")(torch.ones(2, device="meta"))
    with pytest.raises(Exception, match=r"aten\.linalg_qr.*nnopt lacks this op"):
        torch.compile(torch.linalg.qr, backend="nnopt")(torch.ones(2, 2))
    with pytest.raises(nnopt.Error, match="out of range"):
        torch.compile(nn.Embedding(4, 2), backend="nnopt")(torch.tensor([-1]))
    with pytest.raises(nnopt.Error, match=r"torch\.export\.export"):
        nnopt.compile(network())


def test_an_exported_program_owns_its_weights_and_keeps_its_ranges():
    net, batch = network(), torch.export.Dim("batch", max=50)
    model = nnopt.compile(torch.export.export(net, (torch.randn(4, 6),), dynamic_shapes=({0: batch},)))
    inputs = [torch.randn(size, 6) for size in (1, 7, 50)]
    expected = list(map(net, inputs))
    net[0].weight.zero_()
    for each in model, pickle.loads(pickle.dumps(model)):
        torch.testing.assert_close([torch.from_numpy(each(x)) for x in inputs], expected)
    assert model.versions == 1 and model.inputs[0].name == "input"
    with pytest.raises(nnopt.Error, match="50"):
        model(torch.randn(51, 6))


def test_an_exported_program_that_changes_a_buffer_is_refused():
    with pytest.raises(nnopt.Error, match="in place"):
        nnopt.compile(torch.export.export(nn.BatchNorm1d(6), (torch.randn(4, 6),)))


def test_an_onnx_program():
    net, x = network(), torch.randn(4, 6)
    model = nnopt.compile(torch.onnx.export(net, (x,), dynamo=True, verbose=False))
    torch.testing.assert_close(torch.from_numpy(model(x)), net(x))
