"""StableHLO as text, with no JAX: what only the specification decides, and text that is wrong."""

import math
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import nnopt
from nnopt.frontends.stablehlo.model import OPS

V, F, I = "tensor<4xf32>", "tensor<f32>", "tensor<i32>"  # noqa: E741
X = np.float32([1, -2, 3, 4])

SAMPLE = f"""
#loc1 = loc("x")
module @sample attributes {{mhlo.num_replicas = 1 : i32}} {{
  func.func public @main(%x: {V} loc(#loc1), %i: {I}) -> ({V} {{jax.result_info = "y"}}) {{
    %zero = stablehlo.constant dense<0.0> : {F}
    %at = stablehlo.constant dense<[[3], [-1]]> : tensor<2x1xi32>
    %one = stablehlo.constant dense<1> : {I}
    %0 = "stablehlo.gather"(%x, %at) <{{dimension_numbers = #stablehlo.gather<offset_dims = [1], start_index_map = [0],
      index_vector_dim = 1>, slice_sizes = array<i64: 2>}}> : ({V}, tensor<2x1xi32>) -> tensor<2x2xf32> loc("take")
    %1 = "stablehlo.scatter"(%x, %at, %0) <{{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
      scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}> ({{
    ^bb0(%a: {F}, %b: {F}):
      %sum = stablehlo.add %a, %b : {F}
      stablehlo.return %sum : {F}
    }}) : ({V}, tensor<2x1xi32>, tensor<2x2xf32>) -> {V}
    %2 = "stablehlo.case"(%i) ({{ stablehlo.return %x : {V} }}, {{ stablehlo.return %1 : {V} }}) : ({I}) -> {V}
    %3:2 = stablehlo.while(%n = %i, %v = %2) : {I}, {V}
    cond {{
      %more = stablehlo.compare LT, %n, %one, SIGNED : ({I}, {I}) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    }} do {{
      %next = stablehlo.add %n, %one : {I}
      %w = func.call @shifted(%v, %zero) : ({V}, {F}) -> {V}
      stablehlo.return %next, %w : {I}, {V}
    }}
    return %3#1 : {V}
  }}
  func.func private @shifted(%x: {V}, %zero: {F}) -> {V} {{
    %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : ({V}, {F}) -> {F}
    %1 = stablehlo.slice %x [1:4] : ({V}) -> tensor<3xf32>
    %2 = stablehlo.pad %1, %0, low = [0], high = [1], interior = [0] : (tensor<3xf32>, {F}) -> {V}
    return %2 : {V}
  }}
}}
"""


def function(*lines, result=V):
    return f"func.func @main(%x: {V}) -> {result} {{\n{chr(10).join(lines)}\nreturn %y : {result}\n}}\n"


def evaluated(text, **feeds):
    return nnopt.evaluate(text.encode(), feeds or {"arg0": X})[0]


def test_indices_out_of_range_go_as_the_specification_says():
    """The gather reads x[2:4] and x[0:2]. The scatter drops the element of each that falls outside, and no other."""
    scattered = [1 - 2, -2, 3, 4 + 3]
    np.testing.assert_array_equal(evaluated(SAMPLE, x=X, arg1=np.int32(9)), scattered)
    np.testing.assert_array_equal(evaluated(SAMPLE, x=X, arg1=np.int32(0)), [-2, 3, 4, 6])
    np.testing.assert_array_equal(evaluated(SAMPLE, x=X, arg1=np.int32(-1)), [3, 7, 7, 15])


def test_the_command_needs_no_jax(tmp_path):
    (path := tmp_path / "sample.mlir").write_text(SAMPLE)
    script = "import sys; sys.modules['jax'] = sys.modules['jaxlib'] = None; from nnopt.tools.opt import main; main()"
    shown = subprocess.check_output([sys.executable, "-c", script, path, "--print-locations"], text=True)
    assert "nn.while" in shown and 'loc("take")' in shown


def test_a_window_is_padded_with_the_initial_value():
    text = function(
        f"%zero = stablehlo.constant dense<0.5> : {F}",
        '%y = "stablehlo.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 2>,',
        f"padding = dense<[[-1, 2]]> : tensor<1x2xi64>}}> ({{ ^bb0(%a: {F}, %b: {F}):",
        f"%0 = stablehlo.maximum %a, %b : {F} stablehlo.return %0 : {F} }}) : ({V}, {F}) -> {V}",
    )
    np.testing.assert_array_equal(evaluated(text), [3, 4, 4, 0.5])


def test_a_filter_may_be_reversed_and_a_broadcast_may_transpose():
    text = function(
        f"%0 = stablehlo.reshape %x : ({V}) -> tensor<2x2xf32>",
        "%1 = stablehlo.broadcast_in_dim %0, dims = [2, 0] : (tensor<2x2xf32>) -> tensor<2x1x2xf32>",
        "%w = stablehlo.constant dense<[[[1.0, 10.0]]]> : tensor<1x1x2xf32>",
        "%y = stablehlo.convolution(%1, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {reverse = [true]}",
        "{batch_group_count = 1 : i64, feature_group_count = 1 : i64}",
        ": (tensor<2x1x2xf32>, tensor<1x1x2xf32>) -> tensor<2x1x1xf32>",
        result="tensor<2x1x1xf32>",
    )
    np.testing.assert_array_equal(evaluated(text).ravel(), [10 + 3, -20 + 4])


@pytest.mark.parametrize(
    ("literal", "type", "expected"),
    [
        ('"0x0000803F00000040"', "2xf32", [1, 2]),
        ('"0x0700"', "3xi16", [7, 7, 7]),
        ("[0xFF800000, -1.5e+00]", "2xf32", [-np.inf, -1.5]),
        ("[[0x7F80], [2.0]]", "2x1xbf16", [[np.inf], [2]]),
        ('"0x0501"', "9xi1", [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        ('"0x010001"', "3xi1", [1, 0, 1]),
        ("18446744073709551615", "ui64", 2**64 - 1),
        ("", "0x3xf32", np.zeros((0, 3))),
    ],
)
def test_constants(literal, type, expected):
    found = evaluated(function(f"%y = stablehlo.constant dense<{literal}> : tensor<{type}>", result=f"tensor<{type}>"))
    np.testing.assert_array_equal(found, np.array(expected, found.dtype), strict=True)


NEGATION = f"%y = stablehlo.negate %x : {V}"


def calls(depth, fan_out):
    text = function(f"%0 = stablehlo.abs %x : {V}", f"%y = call @f0(%0) : ({V}) -> {V}")
    for level in range(depth):
        body = [f"%{name} = call @f{level + 1}(%x) : ({V}) -> {V}" for name in "yz"[:fan_out]]
        text += function(*body).replace("@main", f"private @f{level}")
    return text + function(NEGATION).replace("@main", f"private @f{depth}")


def conditions(depth):
    inner = conditions(depth - 1) if depth else ""
    loop = f"%w{depth} = stablehlo.while(%a{depth} = %x) : {V} cond {{ {inner} stablehlo.return %no : tensor<i1> }}"
    return f"{loop} do {{ %b = stablehlo.abs %a{depth} : {V} stablehlo.return %b : {V} }}"


WRONG = {
    "2:23: error: %z is not defined": function(f"%y = stablehlo.negate %z : {V}"),
    "%y is defined twice": function(NEGATION, NEGATION),
    "but the text ends": function(NEGATION)[:-3],
    r"line 2 \(stablehlo.negate\): a value is .* but is declared": function("%y = stablehlo.negate %x : tensor<4xi32>"),
    "the attribute result_accuracy is not supported": function(
        f"%y = stablehlo.exponential %x {{result_accuracy = #stablehlo.result_accuracy<ulps = 1>}} : {V}"
    ),
    "the attribute algorithm is not supported": function(
        "%y = stablehlo.dot_general %x, %x, batching_dims = [0] x [0], contracting_dims = [] x [],",
        f"algorithm = <lhs_precision_type = tf32> : ({V}, {V}) -> {V}",
    ),
    "permutation must be a list of integers": function(f'%y = stablehlo.transpose %x, dims = "0" : ({V}) -> {V}'),
    r"(?s)stablehlo.cholesky.*'line 4' \(stablehlo.sort\): its comparator must order": function(
        f"%0 = stablehlo.cholesky %x, lower = true : {V}",
        "",
        f'%y = "stablehlo.sort"(%x) ({{ ^bb0(%a: {F}, %b: {F}): %1 = stablehlo.negate %b : {F}',
        f"%2 = stablehlo.compare LT, %a, %1 : ({F}, {F}) -> tensor<i1> stablehlo.return %2 : tensor<i1>",
        f"}}) : ({V}) -> {V}",
    ),
    "do not have the shape": function("%y = stablehlo.constant dense<[[1, 2, 3], [4]]> : tensor<2x2xi8>"),
    "an element is no value of i8": function("%y = stablehlo.constant dense<300> : tensor<i8>"),
    "it has 3 bytes": function(f'%y = stablehlo.constant dense<"0x000000"> : {V}'),
    "nothing elided": function(f"%y = stablehlo.constant dense_resource<__elided__> : {V}"),
    "larger than the limit": function("%y = stablehlo.constant dense<0.0> : tensor<99999999x99999999xf32>"),
    "nested too deeply": function(f"%y = stablehlo.negate %x {{a = {'[' * 100_000}}} : {V}"),
    "is nested too deeply": function('"stablehlo.case"(%x) ({' * 100_000),
    "never closed": function(f"{NEGATION} loc({'(' * 100_000}").partition("\nreturn")[0],
    "calls itself": calls(1, 1).replace("call @f1", "call @f0"),
    "nest deeper than the limit": calls(2000, 1),
    "more than 1,000,000 ops": calls(60, 2),
    "in the conditions of other loops": function(
        "%no = stablehlo.constant dense<false> : tensor<i1>", conditions(25), NEGATION
    ),
    "there is no function @f1": calls(1, 1).replace("private @f1", "private @g"),
    "this is tosa from another compiler": function(f"%y = tosa.abs %x : ({V}) -> {V}"),
}


@pytest.mark.parametrize("message", WRONG)
def test_wrong_text_gets_a_clear_error(message):
    with pytest.raises(nnopt.Error, match=message):
        nnopt.load(WRONG[message].encode())


def test_damaged_text_is_read_or_refused():
    words = re.findall(r"[%@#]?[\w.]+|\s+|.", SAMPLE)
    refused = 0
    for seed in range(400):
        draws, damaged = random.Random(seed), list(words)
        position = draws.choice([i for i, word in enumerate(words) if not word.isspace()])
        alike = [word for word in words if word[0] == words[position][0]]
        damaged[position] = draws.choice(["", "-1", "7", draws.choice(words), *draws.choices(alike, k=4)])
        try:
            nnopt.load("".join(damaged).encode())
        except nnopt.Error:
            refused += 1
    assert 100 < refused < 400


def test_time_grows_with_the_text_and_no_faster():
    def seconds(count):
        chain = [f"%{i + 1} = stablehlo.negate %{i} : {V}" for i in range(count)]
        weights = f'%w = stablehlo.constant dense<"0x{"00" * 4000 * count}"> : tensor<{1000 * count}xf32>'
        text = function(weights, f"%0 = stablehlo.abs %x : {V}", *chain, f"%y = stablehlo.abs %{count} : {V}").encode()
        start = time.process_time()
        nnopt.load(text)
        return time.process_time() - start

    assert seconds(4000) < 3 * 8 * max(seconds(500), 0.02)


def test_the_manual_lists_the_ops():
    table = (Path(__file__).parents[2] / "docs" / "jax.md").read_text("utf-8").partition("## Ops")[2].split("\n\n")[1]
    imported = {re.split("[.@]", name)[-1] for name in OPS}
    assert set(re.findall(r"`(\w+)`", table)) == imported | {"call", "composite"}


def test_erfc_keeps_its_digits_in_the_tail():
    x = np.linspace(-6, 9, 4001, dtype=np.float32)
    text = function(f"%y = chlo.erfc %x : {V} -> {V}").replace(V, "tensor<4001xf32>")
    found = nnopt.compile(text.encode(), threads=1)(x)
    np.testing.assert_array_max_ulp(found, np.float32([math.erfc(each) for each in x.tolist()]), 1)
