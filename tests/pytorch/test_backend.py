"""What `torch.compile` promises of sizes, starts and errors. The quick tests touch each part of the backend."""

import os
import subprocess
import sys

import pytest
import torch
from pytorch.compiling import compiled, network, same
from torch import nn

import nnopt
from nnopt.pytorch import coverage, openmp

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("models")]


def output_of(script, **environment):
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env={**os.environ, **environment}
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_network_follows_its_weights_unless_it_is_frozen(models):
    net, x = network(), torch.randn(4, 6)
    same(compiled(net, freeze=True), net, x)
    for _ in range(2):
        assert same(compiled(net), net, x).calls == 1
        net[0].weight.data.mul_(-2)
    assert [len(model.inputs) for model in models] == [1, 9]


def test_a_program_with_a_cache_a_view_and_an_op_that_nnopt_lacks():
    def step(cache, at, x):
        cache.index_copy_(0, at, x.tanh())
        y = torch.linalg.qr(cache[:7, :5] + 1)[1].abs()
        return y, y[1:, ::2]

    arguments = torch.randn(90, 70), torch.tensor([3]), torch.randn(1, 70)
    fast = compiled(step)
    assert same(fast, step, *arguments).left == {"aten.linalg_qr": "nnopt lacks this op"}
    y, corner = fast(*arguments)
    assert corner.data_ptr() == y[1].data_ptr() and y.untyped_storage().resizable()


@pytest.mark.slow
def test_a_second_process_imports_no_compiler_and_only_frozen_weights_are_stored(tmp_path):
    script = """if True:
        import sys, torch
        torch.manual_seed(0)
        net, x = torch.nn.Linear(700, 600).requires_grad_(False), torch.randn(3, 700)
        function = lambda x: torch.linalg.qr(net(x).tanh())[1].abs()
        torch.testing.assert_close(torch.compile(function, backend="nnopt", dynamic=True)(x), function(x))
        from nnopt.runtime import cache
        stored = sum(entry.nbytes for entry in cache.entries())
        torch.testing.assert_close(torch.compile(net, backend="nnopt", options={"freeze": True})(x), net(x))
        print(stored > net.weight.nbytes, sorted({"xdsl", "onnx", "nnopt.lowering"} & set(sys.modules)))"""
    folder = dict.fromkeys(["XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"], str(tmp_path))
    assert output_of(script, **folder) == "False ['nnopt.lowering', 'xdsl']\n"
    assert output_of(script, **folder) == "True []\n"


@pytest.mark.slow
def test_the_cache_tells_graphs_apart():
    x = torch.randn(3, 4)
    functions = [
        *(lambda x, n=n: (x * 0).copysign(x * n) + x * n for n in (0.0, -0.0, 2)),
        *(lambda x, row=row: x + torch.tensor(row) for row in ([1.0, 2, 3, 4], [1.0, 2, 3, 5])),
        lambda x: x.exp() - x,
        lambda x: x - x.exp(),
    ]
    for function in functions:
        torch.compiler.reset()
        got, wanted = compiled(function)(x), function(x)
        torch.testing.assert_close((got, got.signbit()), (wanted, wanted.signbit()))


@pytest.mark.slow
def test_nnopt_itself_imports_no_torch():
    script = (
        "import sys, nnopt.ort, nnopt.tools.opt; nnopt.load('examples/stripes.mlir'); print('torch' in sys.modules)"
    )
    assert output_of(script) == "False\n"


@pytest.mark.slow
def test_open_sizes_need_one_compile(models):
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    fast = compiled(net, dynamic=True)
    for shape in (2, 3, 17, 12), (5, 3, 20, 31), (4, 3, 64, 9):
        same(fast, net, torch.randn(shape))
    assert [model.versions for model in models] == [1]


@pytest.mark.slow
def test_numbers_go_in_and_out():
    def function(x, n, scale):
        return x[:n] * scale + n, x.shape[0] * 2 + n, torch.arange(n)

    fast = compiled(function, dynamic=True)
    for arguments in (torch.randn(7), 3, 0.5), (torch.randn(9), 4, 1.5), (torch.randn(9), 5, -1.5):
        assert same(fast, function, *arguments).left == {}


@pytest.mark.slow
def test_tensors_cross_without_a_copy_in_any_dense_layout(addresses):
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    y = compiled(lambda x: x.exp())(x)
    assert addresses == [[x.data_ptr(), y.data_ptr()]]
    assert y.stride() == x.exp().stride() and x.untyped_storage().resizable()


@pytest.mark.slow
def test_other_layouts_are_copied():
    def function(*inputs):
        return [x * 2 for x in inputs]

    x, z = torch.randn(4, 6), torch.randn(3, 2, dtype=torch.cfloat)
    inputs = x[1:, ::2], x[0].expand(3, 6), x.unfold(1, 3, 1), z.conj(), z.conj().imag, z.t(), x[:0], x[1, 2]
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs))


@pytest.mark.slow
def test_what_cannot_be_done_is_named():
    with torch.enable_grad(), pytest.raises(Exception, match="needs gradients"):
        compiled(network())(torch.randn(4, 6))
    with pytest.raises(Exception, match="the device meta"):
        compiled(lambda x: x + 1)(torch.ones(2, device="meta"))
    with pytest.raises(Exception, match="there is no option 'frozen'"):
        compiled(lambda x: x + 2, frozen=True)(torch.ones(2))
    with pytest.raises(Exception, match="freeze must be True or False"):
        compiled(lambda x: x + 3, freeze="no")(torch.ones(2))
    with pytest.raises(nnopt.Error, match="out of range"):
        compiled(nn.Embedding(4, 2))(torch.tensor([-1]))


@pytest.mark.slow
def test_the_coverage_shows_that_dynamo_captured_nothing():
    net, x = network(), torch.randn(4, 6)
    hidden = torch.compiler.disable(net.forward)
    with coverage() as whole:
        nothing = same(compiled(lambda x: hidden(x)), net, x)
        some = same(compiled(net), net, x)
    assert (nothing.share, nothing.calls, some.calls, whole.calls) == (0, 0, 1, 1) and 0 < whole.share < some.share < 1
    assert str(nothing).startswith("nnopt ran 0% of ")


@pytest.mark.skipif(sys.platform != "linux", reason="it lists the threads in /proc")
def test_pytorchs_workers_rest_and_come_back():
    def threads():
        return set(os.listdir("/proc/self/task"))

    before, x = torch.get_num_threads(), torch.ones(1 << 20)
    try:
        torch.set_num_threads(3)
        openmp.rest()
        others = threads()
        assert x.sum() == len(x) and len(first := threads() - others) == 2
        openmp.rest()
        assert x.sum() == len(x) and len(threads() - others - first) == 2 and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
