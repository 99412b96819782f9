"""What `nnopt.compile` promises of a program that PyTorch has exported."""

import logging
import pickle

import pytest
import torch
from pytorch.compiling import network
from torch import nn

import nnopt

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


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


def test_only_nnopts_own_code_runs():
    class Solving(nn.Module):
        def forward(self, x):
            return torch.linalg.qr(x.exp())[0]

    with pytest.raises(nnopt.Error, match=r"aten\.linalg_qr.*nnopt lacks this op"):
        nnopt.compile(torch.export.export(Solving(), (torch.ones(2, 2),)))
    with pytest.raises(nnopt.Error, match=r"torch\.export\.export"):
        nnopt.compile(network())


def test_the_cache_tells_programs_apart_by_their_weights(caplog):
    caplog.set_level(logging.INFO, "nnopt")
    first, second, x = network(), network(), torch.randn(4, 6)
    for net in first, second, first:
        model = nnopt.compile(torch.export.export(net, (x,)), cache=True)
        torch.testing.assert_close(torch.from_numpy(model(x)), net(x))
    assert caplog.text.count("compiled (PyTorch)") == 2
