"""Ops and importers that users define, and modules that they build."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import nnopt
from nnopt.dialects import nn
from nnopt.frontends.onnx.registry import CONVERTERS

DATA = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


pytestmark = pytest.mark.usefixtures("own_ops")


def agree(module, expected):
    np.testing.assert_allclose(nnopt.evaluate(module, {"x": DATA})[0], expected, atol=1e-5)
    for source in module, str(module).encode():
        np.testing.assert_allclose(nnopt.compile(source)(DATA), expected, atol=1e-5)


def test_build_makes_a_module_of_a_function():
    module = nnopt.build(lambda x: {"y": nn.relu(x * 2 + 1)}, x=("float32", ["batch", 4]))
    agree(module, np.maximum(DATA * 2 + 1, 0))
    model = nnopt.compile(module)
    assert [(port.name, str(port.shape[0])) for port in (*model.inputs, *model.outputs)] == [
        ("x", "batch"),
        ("y", "batch"),
    ]


@pytest.mark.parametrize(
    ("function", "given", "message"),
    [
        (lambda x: x if x > 0 else -x, ("float32", [2]), "neither true nor false"),
        (lambda x: x == 1, ("float32", [2]), "use nn.equal"),
        (lambda x: 3, ("float32", [2]), "must return an expression"),
        (lambda x: x, "float32", "a dtype and a shape"),
        (lambda x: x, ("complex64", [2]), "a dtype and a shape"),
        (lambda x: x, ("float32", [-1]), "a dtype and a shape"),
    ],
)
def test_build_names_what_is_wrong(function, given, message):
    with pytest.raises(nnopt.Error, match=message):
        nnopt.build(function, x=given)


def test_a_function_defined_after_a_compile():
    agree(nnopt.build(lambda x: -x, x=("float32", [5, 4])), -DATA)
    mish = nn.Function("mish", 1, "f", expansion=lambda x: x * nn.tanh(nn.softplus(x)))
    agree(nnopt.build(lambda x: mish(x) + 1, x=("float32", ["n", 4])), DATA * np.tanh(np.logaddexp(DATA, 0)) + 1)


def test_a_composite_with_a_product_and_a_reduction():
    @dataclass(frozen=True)
    class Gram(nn.Operator):
        name = "gram"
        scale: float

        def expand(self, x):
            centred = x - nn.reduce_mean(x, [0])
            return nn.relu(nn.einsum(centred, centred, "ki,kj->ij") * self.scale) @ nn.transpose(x, [1, 0])

    centred = DATA - DATA.mean(0)
    module = nnopt.build(lambda x: nn.tanh(Gram(0.5)(x * 1.0)), x=("float32", ["n", 4]))
    agree(module, np.tanh(np.maximum(centred.T @ centred * 0.5, 0) @ DATA.T))


def test_a_name_that_is_taken_is_an_error():
    with pytest.raises(nnopt.Error, match=r"nn\.gelu is taken"):
        nn.Function("gelu", 1, "f", expansion=lambda x: x)
    for name in "Relu", "ai.onnx.Mish", "com.microsoft.Gelu":
        with pytest.raises(nnopt.Error, match="is taken"):
            nnopt.onnx.op(name)(lambda x: x)


def test_an_importer_is_used_at_once_and_never_cached(tmp_path):
    head = '<ir_version: 8, opset_import: ["": 17, "acme": 1]>'
    model = onnx.parser.parse_model(head + "g (float[n,4] x) => (float[n,4] y) {y = acme.Swish<beta=2.0>(x)}")
    onnx.save(model, file := tmp_path / "m.onnx")
    with pytest.raises(nnopt.Error, match="Swish"):
        nnopt.compile(file)

    @nnopt.onnx.op("acme.Swish")
    def swish(x: nn.Expr, *, beta: float = 1.0) -> nn.Expr:
        return x * nn.sigmoid(x * beta)

    expected = DATA / (1 + np.exp(-2 * DATA))
    np.testing.assert_allclose(nnopt.compile(file)(DATA), expected, atol=1e-6)
    with pytest.raises(nnopt.Error, match="is taken"):
        nnopt.onnx.op("acme.Swish")(swish)
    del CONVERTERS["acme.Swish"]
    nnopt.onnx.op("acme.Swish")(lambda x, *, beta: x * beta)
    np.testing.assert_allclose(nnopt.compile(file)(DATA), DATA * 2)  # nothing was cached
