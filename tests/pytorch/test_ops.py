"""Both ways in agree with eager PyTorch."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import torch
import torchgen
import yaml
from pytorch.cases import CASES, INPUTS, ONLY_EXPORTED
from pytorch.compiling import Calls

import nnopt
from nnopt.frontends.aten.decompositions import decompositions
from nnopt.frontends.aten.registry import CONVERTERS, name_of
from nnopt.frontends.aten.tensors import array_of, tensor_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def arguments_of(function):
    return tuple(INPUTS[name] for name in inspect.signature(function).parameters)


def agree(outputs, expected):
    for number, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
        tolerance = {"rtol": 2e-2, "atol": 2e-2} if wanted.itemsize == 2 else {"rtol": 2e-5, "atol": 2e-5}
        exact = {} if wanted.is_floating_point() or wanted.is_complex() else {"rtol": 0, "atol": 0}
        torch.testing.assert_close(
            got, wanted, equal_nan=True, msg=lambda text, n=number: f"output {n}: {text}", **tolerance | exact
        )


@pytest.mark.parametrize("name", [*CASES, *ONLY_EXPORTED])
def test_an_exported_program(name):
    function = (CASES | ONLY_EXPORTED)[name]
    expected = function(*(inputs := arguments_of(function)))
    outputs = nnopt.compile(torch.export.export(Calls(function), inputs))(*map(array_of, inputs))
    agree([tensor_of(got, wanted.dtype) for got, wanted in zip(outputs, expected)], expected)


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize("name", CASES)
def test_torch_compile(name, dynamic):
    torch.compiler.reset()
    inputs = arguments_of(function := CASES[name])
    agree(torch.compile(function, backend="nnopt", dynamic=dynamic, fullgraph=True)(*inputs), function(*inputs))


def test_an_open_size_that_a_scale_keeps():
    function = lambda im: [torch.nn.functional.interpolate(im, scale_factor=1.05, mode="bilinear")]  # noqa: E731
    shapes = ((dict.fromkeys([2, 3], torch.export.Dim.DYNAMIC),),)
    model = nnopt.compile(torch.export.export(Calls(function), (torch.randn(2, 3, 50, 60),), dynamic_shapes=shapes))
    for size in (9, 30), (41, 7), (60, 20):
        image = torch.randn(2, 3, *size)
        agree([torch.from_numpy(model(image.numpy()))], function(image))


def test_a_complex_factor_of_a_sum_is_refused():
    inputs = arguments_of(function := lambda x, u: torch.add(torch.complex(x, u), x, alpha=2 + 1j))
    with pytest.raises(nnopt.Error, match="a complex number is not supported as the argument alpha"):
        nnopt.compile(torch.export.export(Calls(function), inputs))


def test_noise_has_its_distribution_and_follows_the_seed():
    @torch.compile(backend="nnopt", fullgraph=True)
    def draw(x):
        kept = torch.nn.functional.dropout(x, 0.25)
        return torch.rand(x.shape), torch.randn_like(x), kept, torch.randperm(len(x)), torch.randint(2, 5, x.shape)

    torch.manual_seed(1)
    first, second = draw(x := torch.ones(20000)), draw(x)
    torch.manual_seed(1)
    assert all(map(torch.equal, draw(x), first)) and not any(map(torch.equal, first, second))
    moments = [(each.float().mean().item(), each.float().std().item()) for each in first[:3]]
    np.testing.assert_allclose(moments, [(0.5, 12**-0.5), (0, 1), (1, 3**-0.5)], atol=0.03)
    assert torch.equal(first[3].sort()[0], torch.arange(20000)) and first[4].unique().tolist() == [2, 3, 4]


def test_all_of_core_aten_is_covered():
    """But for gradients, and what tracing does away with: questions about sizes, and ops that write in place."""
    text = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text()
    core = [each["func"] for each in yaml.load(text, yaml.CSafeLoader) if "core" in each.get("tags", "")]
    names = [each.partition("(")[0] for each in core if "backward" not in each and "!" not in each]
    decomposed = set(map(name_of, decompositions().keys()))
    assert len(names) > 170
    assert [name for name in names if name not in {*CONVERTERS, *decomposed} and not name.startswith("sym_")] == []
