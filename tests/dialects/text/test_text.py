"""Printing a module and parsing it again gives the same bits and the same names; past a limit, text is refused."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nnopt.core import dtypes, limits
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.text.modules import decode, format_module, parse_module
from nnopt.dialects.text.places import TextError
from nnopt.reference import evaluate

DTYPES = [dtypes.dtype_spelled(spelling) for spelling in dtypes.NUMPY_NAMES]
FLOATS = [dtype for dtype in DTYPES if dtypes.is_float(dtype)]


def again(module, generic=False):
    text = format_module(module, generic=generic, locations=True)
    parsed = parse_module(decode(text.encode(), "again.mlir"))
    assert format_module(parsed, generic=generic, locations=True) == text
    return parsed


def assert_round_trips(*arrays):
    outputs = [(f"y{i}", nn.constant(array)) for i, array in enumerate(arrays)]
    for _, expr in outputs:
        expr.source_nodes = ("weights",)
    for array, got in zip(arrays, evaluate(again(nn.build_module([], outputs)), {}), strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())


@st.composite
def any_bits(draw, dtype):
    shape = draw(st.lists(st.integers(0, 5), max_size=3))
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8)
    return (data % 2 if dtype == dtypes.BOOL else data).view(dtype).reshape(shape)


@given(st.sampled_from(DTYPES).flatmap(any_bits))
@example(np.array([0x15AE43FD, 0], np.uint32).view(np.float32))  # its shortest decimal misreads by way of float64
def test_any_bits_round_trip(array):
    assert_round_trips(array)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_special_floats_round_trip(dtype):
    values = np.array([np.inf, -np.inf, np.nan, -np.nan, 0.0, -0.0, 65000.0, 1e-7], dtype)
    assert_round_trips(values, values[4:6], *(np.full((2, 3), value) for value in values), *map(np.array, values))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_large_and_strided_weights_round_trip(dtype):
    data = np.random.default_rng(0).integers(0, 2 if dtype == dtypes.BOOL else 256, 301 * 200 * dtype.itemsize)
    array = data.astype(np.uint8).view(dtype).reshape(301, 200)
    assert_round_trips(array, array.T, array[::-3, 5], array[:3, :7].T, np.broadcast_to(array[0], (2, 200)))


def test_a_splat_takes_no_room_in_memory_or_in_text():
    text = "func.func @main() {\n  %0 = nn.constant dense<-0.0> : tensor<100000x1000000xf32>\n  return\n}"
    assert "dense<-0.0> : tensor<100000x1000000xf32>" in format_module(parse_module(text))


@given(st.text(), st.text(), st.text(), st.text(), st.booleans())
@example("input:0", 'a"b\\c\n', "größe 長さ", "\n{-# #-}", False)
@example("x_1", "", "min", "// -----", False)
@example("x", "y", "%n", "\r\u2028", True)
def test_odd_names_round_trip(input, output, symbol, source, generic):
    size = dims.symbol(symbol)
    x = nn.Placeholder(Type((size, 3), dtypes.F32))
    y = nn.reshape(x, [3 * size])
    y.source_nodes = (source,)
    module = nn.build_module([(input, x)], [(output, y)], [Guard(9 - size, ">=")])
    function = nn.entry_of(again(module, generic))
    assert nn.signature_of(function) == nn.signature_of(nn.entry_of(module))
    assert nn.source_nodes_of(*function.body.ops) == (source,)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_float_parameter_round_trips(epsilon):
    x = nn.Placeholder(Type((3,), dtypes.F32))
    y = nn.layer_norm(x, [0], epsilon)
    y.source_nodes = ("norm",)
    op = nn.entry_of(again(nn.build_module([("x", x)], [("y", y)]))).body.block.first_op
    assert op.operator.epsilon.hex() == epsilon.hex()


@pytest.mark.parametrize("generic", [False, True])
def test_a_parameter_that_is_not_finite_round_trips(own_ops, generic):
    @dataclass(frozen=True)
    class Capped(nn.Operator):
        name = f"capped_{generic}"
        caps: tuple[float, ...]

        def expand(self, x):
            return nn.minimum(x, np.array(self.caps))

    x = nn.Placeholder(Type((3,), dtypes.F32))
    y = Capped((np.inf, -np.inf, np.nan))(x)
    y.source_nodes = ("cap",)
    op = nn.entry_of(again(nn.build_module([("x", x)], [("y", y)]), generic)).body.block.first_op
    np.testing.assert_array_equal(op.operator.caps, [np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["plain", "bom"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=["lf", "crlf", "cr"])
def test_files_from_other_systems_open(start, newline):
    weights = np.arange(100, dtype=np.float32)
    text = "// größe\n" + format_module(nn.build_module([], [("größe", nn.constant(weights))]))
    module = parse_module(decode(start + text.replace("\n", newline).encode(), "other.mlir"))
    np.testing.assert_array_equal(evaluate(module, {})[0], weights)


def test_the_comments_of_a_lit_test_change_nothing():
    weights = np.arange(100, dtype=np.float32)
    text = format_module(nn.build_module([], [('nn.stage = "nn.format = 2', nn.constant(weights))]))
    checks = '// CHECK: module attributes {nn.stage = "linalg", nn.format = 2}\n// CHECK: weights0: "0x40000000"\n'
    module = parse_module(checks + text.replace("nn.constant", "arith.constant") + checks)
    np.testing.assert_array_equal(evaluate(module, {})[0], weights)


@pytest.mark.parametrize(
    "text", ["!t = i8\nmodule attributes {nn.format = 2} {}", '"builtin.module"() ({}) {"nn.format" = 2} : () -> ()']
)
def test_a_later_format_is_refused_in_any_spelling(text):
    with pytest.raises(TextError, match="format 2, which needs a newer nnopt"):
        parse_module(text)


def test_an_error_has_its_place_and_survives_pickling():
    with pytest.raises(TextError) as caught:
        decode("// fine\n// größe".encode("latin-1"), "old.mlir")
    assert str(pickle.loads(pickle.dumps(caught.value))) == "old.mlir:2:6: error: this is not UTF-8 text"


def function(body, arguments="%x: tensor<?xf32, #nn.dims<n>>"):
    return f"func.func @main({arguments}) {{\n{body}\nreturn\n}}"


def nested_kernels(depth):
    opening = "".join(f"%r{i} = nn.kernel %a{i} ({{\n^bb0(%a{i + 1}: tensor<f32>):\n" for i in range(depth))
    closing = "".join(f"}}) : tensor<f32>\nnn.yield %r{i}\n" for i in reversed(range(1, depth)))
    return function(f"{opening}nn.yield %a{depth}\n{closing}}}) : tensor<f32>", "%a0: tensor<f32>")


def dim(expression):
    return function(f"%0 = nn.dim {{value = {expression}}} : tensor<i64>")


REFUSED = {
    "the file is empty": "  // nothing\n",
    "33 axes; the limit is 32": function("", f"%x: tensor<{'1x' * 33}f32>"),
    "larger than the limit": function("%0 = nn.constant dense<1.0> : tensor<1000000x1000000xf32>"),
    r"float32\[0, .* larger than the limit": function("", f"%x: tensor<0x{10**30}xf32>"),
    "regions are nested more than 32 deep": nested_kernels(limits.MAX_NESTING + 1),
    "the text is nested too deeply": function(f"%0 = nn.constant dense<{'[' * 100_000}"),
    "out of range for type i8": "#alias = 300 : i8",
    "a dimension is nested more than 32 deep": dim("(" * 40 + "n" + ")" * 40),
    "multiplies out to more than": dim(" * ".join(f"(a{i} + b{i})" for i in range(60))),
    "does not fit 64 bits": dim(" * ".join(["4294967296"] * 3)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_past_a_limit_text_is_refused(message):
    with pytest.raises(TextError, match=message):
        parse_module(REFUSED[message])


def test_at_a_limit_text_is_read():
    assert format_module(parse_module(nested_kernels(limits.MAX_NESTING))).count("nn.kernel") == limits.MAX_NESTING
    (port,) = nn.signature_of(nn.entry_of(parse_module(function("", f"%x: tensor<{'1x' * 32}f32>")))).inputs
    assert len(port.shape) == limits.MAX_RANK


def test_too_many_ops_are_refused_before_parsing():
    with pytest.raises(TextError, match="more than 1,000,000 ops"):
        parse_module(function("%0 = this would not parse\n" * (limits.MAX_OPS + 1)))


def test_a_pointer_in_place_of_the_text_is_named():
    with pytest.raises(TextError, match=r"big.mlir:1:1: .* Git LFS pointer"):
        decode(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "big.mlir")
