"""Sizes that depend on the data, and sizes of 0: one compile serves them all, and no kernel leaves its buffers."""

import numpy as np
import pytest
from lowering.harness import module_of, tensor
from onnx import numpy_helper
from onnx_models import assert_close, floats, parse, peer

import nnopt
from nnopt.core.shapes.guards import collecting_guards
from nnopt.core.target import target_named
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.compiler import Options, compile_module, lower
from nnopt.runtime.executable import Executable

RNG = np.random.default_rng(5)
ROWS = [floats(RNG, *shape) for shape in [(7, 5), (1, 5), (0, 5), (33, 5)]] + [np.zeros((3, 5), np.float32)]
CONSTANTS = {
    "w": floats(RNG, 5, 19),
    "zero": np.float32(0),
    "i0": np.int64(0),
    "i1": np.int64(1),
    "v0": np.int64([0]),
    "v1": np.int64([1]),
    "v5": np.int64([5]),
    "rest": np.int64([-1]),
    "true": np.array(True),
}
COUNT = "p = Greater(x, zero)  c = Cast<to = 7>(p)  k = ReduceSum<keepdims = 0>(c)  n = Reshape(k, v1)"
"""How many elements are positive, as the scalar `k` and the vector `n`."""
GRAPHS = {
    "NonZero": "i = NonZero(x)  y = Cast<to = 1>(i)",
    "Compress": "s = Gather<axis = 1>(x, i0)  p = Greater(s, zero)  r = Compress<axis = 0>(x, p)  y = MatMul(r, w)",
    "Unique": "r = Round(x)  y = Unique(r)",
    "Range": f"{COUNT}  r = Range(i0, k, i1)  y = Cast<to = 1>(r)",
    "Expand": f"{COUNT}  s = Concat<axis = 0>(n, v1, v1)  e = Expand(x, s)  y = Softmax(e)",
    "Reshape": f"{COUNT}  s = Concat<axis = 0>(n, v5)  e = Expand(zero, s)  t = Concat<axis = 0>(v5, n)"
    "  y = Reshape<allowzero = 1>(e, t)",
    "Slice": f"{COUNT}  f = Reshape(x, rest)  y = Slice(f, v1, n)",
    "Slice by steps": f"{COUNT}  f = Reshape(x, rest)  s = Add(n, v1)  l = Add(n, v5)  y = Slice(f, v0, l, v0, s)",
    "Pad": f"{COUNT}  s = Concat<axis = 0>(n, v0, v1, n)  y = Pad(x, s)",
    "Tile": f"{COUNT}  s = Concat<axis = 0>(v1, n)  y = Tile(x, s)",
    "TopK": f"{COUNT}  f = Reshape(x, rest)  y, i = TopK(f, n)",
    "ConstantOfShape": f"{COUNT}  s = Concat<axis = 0>(n, v5)  e = ConstantOfShape(s)  r = Exp(e)  y = MatMul(r, w)",
    "If": """s = ReduceSum<keepdims = 0>(x)  p = Greater(s, zero)  r = If(p) <
        then_branch = a () => (float[?, ?] u) { u = Concat<axis = 0>(x, x) },
        else_branch = b () => (float[?, ?] v) { v = Neg(x) }>  y = MatMul(r, w)""",
    "Loop": """a = Abs(x)  s = ReduceSum<keepdims = 0>(a)  e, y = Loop("", true, s) <
        body = b (int64 i, bool c, float t) => (bool d, float u, float o) {
            half = Constant<value_float = 0.5>()  u = Mul(t, half)  d = Greater(u, half)  o = Sqrt(t) }>""",
}


def model_of(body, inputs="float[rows, 5] x"):
    model = parse(f"g ({inputs}) => (y) {{ {body} }}")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(CONSTANTS[name], name) for name in used & set(CONSTANTS))
    return model


@pytest.mark.parametrize("name", GRAPHS)
def test_one_version_serves_every_size(name):
    model = model_of(GRAPHS[name])
    compiled, module = nnopt.compile(model), nnopt.load(model)
    options = Options(target_named(threads=2), fenced=True)
    fenced = Executable.from_program(compile_module(module.clone(), options), fenced=True)
    for x in ROWS:
        expected = peer(model, {"x": x})
        for got in compiled.run({"x": x}), nnopt.evaluate(module, {"x": x}), fenced.run([x]):
            assert_close(got, expected, model)
    assert compiled.versions == 1


@pytest.mark.parametrize("stage", ["kernels", "linalg", "memref", "loops", "affine"])
@pytest.mark.parametrize("name", ["Compress", "If", "Loop"])
def test_each_stage_compiles_again_from_its_text(name, stage):
    module = nnopt.load(model := model_of(GRAPHS[name]))
    lower(module, stage, Options(target_named(threads=2)))
    compiled = nnopt.compile(format_module(module).encode(), trusted=True)
    for x in ROWS:
        assert_close(compiled.run({"x": x}), peer(model, {"x": x}), model)


@pytest.mark.parametrize(
    ("first", "message"),
    [(-3, "'e': a size of -3"), (2e11, "memory"), (4e18, "the limit is"), (4, "'y': 4 elements cannot take")],
)
def test_a_bad_size_is_an_error_and_the_model_stays_usable(first, message):
    body = "f = ReduceMax<keepdims = 0>(x)  k = Cast<to = 7>(f)  n = Reshape(k, v1)  e = Expand(f, n)  r = Exp(e)"
    model = nnopt.compile(model_of(f"{body}  y = Reshape(r, v5)" if first == 4 else f"{body}  y = Neg(r)"))
    with pytest.raises(nnopt.Error, match=message):
        model(np.full((2, 5), first, np.float32))
    np.testing.assert_allclose(np.abs(model(np.full((2, 5), 5, np.float32))), np.full(5, np.exp(5)), 1e-6)


def test_outputs_of_a_computed_size_are_fresh():
    model = nnopt.compile(model_of(GRAPHS["Compress"]))
    first = model(ROWS[3])
    kept = first.copy()
    model(-ROWS[3])
    np.testing.assert_array_equal(first, kept)


def test_two_ops_that_together_fit_no_sizes_fail_the_call_and_not_the_optimizer():
    x, y = tensor("n"), tensor("m")
    with collecting_guards():
        module, _ = module_of([nn.slice_axis(nn.slice_axis(x, 0, x.shape[0], y.shape[0]), 0, 1, 1), y])
    with pytest.raises(nnopt.Error, match="requires"):
        nnopt.compile(module)(np.ones(6), np.ones(2))


def test_a_computed_size_of_zero_beside_an_inferred_one():
    """It stands for the operand's own size, which changes nothing only if that is 0 too."""
    selected = "s = Gather<axis = 1>(x, i0)  p = Greater(s, zero)  r = Compress<axis = 0>(x, p)  n = Shape<end = 1>(r)"
    flat = model_of(f"{selected}  f = Reshape(r, rest)  t = Concat<axis = 0>(n, rest)  y = Reshape(f, t)")
    assert nnopt.compile(flat)(-np.ones((3, 5), np.float32)).shape == (0, 5)
    model = nnopt.compile(turned := model_of(f"{selected}  t = Concat<axis = 0>(rest, n)  y = Reshape(r, t)"))
    assert_close(model.run({"x": ROWS[3]}), peer(turned, {"x": ROWS[3]}), turned)
    with pytest.raises(nnopt.Error, match="is 0, so it does not decide the -1"):
        model(-np.ones((3, 5), np.float32))
