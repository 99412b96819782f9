"""For each workaround, first xDSL's own fault and then our remedy.

When the first half of a test fails after an upgrade, xDSL has mended the fault and the workaround can go.
"""

import inspect
import math
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from xdsl.builder import ImplicitBuilder
from xdsl.context import Context
from xdsl.dialects.affine import Affine
from xdsl.dialects.arith import AddfOp, Arith
from xdsl.dialects.builtin import Builtin, DenseIntOrFPElementsAttr, TensorType, f32
from xdsl.dialects.func import Func
from xdsl.dialects.linalg import Linalg
from xdsl.dialects.memref import MemRef
from xdsl.dialects.scf import Scf
from xdsl.dialects.tensor import Tensor
from xdsl.ir import Block, Operation, OpResult
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRLexer

from nnopt.dialects import nn
from nnopt.dialects.text.modules import context, format_module, parse_module
from nnopt.dialects.text.weights import ExactParser
from nnopt.dialects.xdsl_compat.creation import create_op
from nnopt.dialects.xdsl_compat.fixes import InvalidOp, verify


def stock(text):
    known = Context()
    for dialect in Builtin, Func, Arith, Linalg, MemRef, Affine, Scf, Tensor:
        known.load_dialect(dialect)
    return Parser(known, text)


def ours(text):
    return ExactParser(context(), text, "test.mlir")


def test_hexadecimal_floats_are_read_as_bits():
    text = "dense<0xFF800000> : tensor<f32>"
    assert stock(text).parse_attribute().get_values()[0] > 4e9
    assert ours(text).parse_attribute().array == -math.inf


def test_zeros_of_both_signs_are_no_splat():
    assert str(DenseIntOrFPElementsAttr.from_list(TensorType(f32, [2]), [0.0, -0.0])).startswith("dense<0.0")
    assert str(nn.WeightsAttr.of(np.array([0.0, -0.0], np.float32))).startswith("dense<[0.0, -0.0]>")


def test_resources_belong_to_their_file():
    key = f"blob{uuid.uuid4().hex}"
    text = f"""module attributes {{w = dense_resource<{key}> : tensor<1xi8>}} {{}}
{{-# dialect_resources: {{ builtin: {{ {key}: "0x4000000007" }} }} #-}}"""
    first, second = (stock(text).parse_module().attributes["w"] for _ in range(2))
    assert first.resource_handle != second.resource_handle
    assert [ours(text).parse_module().attributes["w"].array.tolist() for _ in range(2)] == [[7], [7]]


def test_escaped_strings_may_hold_any_character():
    text = '"gr\\C3\\B6\\C3\\9Fe"'
    assert stock(text).parse_optional_str_literal() is None
    parser = ours(f"({text})")
    parser.parse_punctuation("(")
    assert parser.parse_str_literal() == "größe"


def test_arguments_keep_their_whole_names():
    text = "func.func @main(%x_1: tensor<f32>) { return }"
    assert nn.entry_of(stock(text).parse_module()).args[0].name_hint == "x"
    assert nn.signature_of(nn.entry_of(parse_module(text))).inputs[0].name == "x_1"


def test_a_use_before_its_definition_is_refused():
    text = """func.func @main() {
      %0 = "arith.negf"(%1) : (f32) -> f32
      %1 = arith.constant 1.0 : f32
      return
    }"""
    module = stock(text).parse_module()
    module.verify()
    with pytest.raises(InvalidOp, match="not defined before this use"):
        verify(module)


def test_a_verifier_error_is_short_and_knows_its_op():
    module = stock("func.func @distinctive(%x: f32) -> i32 { return %x : f32 }").parse_module()
    with pytest.raises(VerifyException) as theirs:
        module.verify()
    assert "distinctive" in "".join([str(theirs.value), *getattr(theirs.value, "__notes__", [])])
    with pytest.raises(InvalidOp) as mine:
        verify(module)
    assert mine.value.op.name == "func.return" and "distinctive" not in str(mine.value)


def test_an_op_parser_that_raises_gets_a_position():
    text = "\nfunc.func @main() attributes {n = 300 : i8} { return }"
    with pytest.raises(VerifyException):
        stock(text).parse_module()
    with pytest.raises(ParseError) as caught:
        ours(text).parse_module()
    assert caught.value.span.start == 1


@pytest.mark.parametrize(
    ("location", "names"),
    [("#later", ("a",)), ('"f.py":1:2 to 3:4', ("f.py:1:2",)), ('fused<"why">["b", #later]', ("b", "a"))],
)
def test_upstreams_locations_are_read(location, names):
    text = f'builtin.module {{\n}} loc({location})\n#later = loc("a")\n'
    with pytest.raises(ParseError):
        stock(text).parse_module()
    assert nn.source_nodes_of(ours(text).parse_module()) == names


def test_what_an_op_lacks_is_blamed_on_its_own_line():
    text = "func.func @f(%x: f32) {\n  %y = arith.addf %x, %x\n  func.return\n}"
    for parser, line in (stock, 3), (ours, 2):
        with pytest.raises(ParseError) as caught:
            parser(text).parse_module()
        assert text.count("\n", 0, caught.value.span.start) + 1 == line


def test_a_stray_token_in_a_block_gets_a_whole_message():
    for parser, message in (stock, " in block definition"), (ours, "expected an op, or '}'"):
        with pytest.raises(ParseError) as caught:
            parser("func.func @f() {\n  func.return\n  ]\n}").parse_module()
        assert caught.value.msg == message


def test_an_unclosed_string_is_refused_at_once():
    assert r"\v\f]+|" in inspect.getsource(MLIRLexer), "the stock pattern no longer repeats a repetition"
    with pytest.raises(ParseError, match="closing string"):
        ours('"' + "x" * 100)


ARGUMENTS = "%f: vector<4xf32>, %i: vector<4xi32>, %mask: vector<4xi1>, %m: memref<4xf32>, %at: index"
TWO_RESULTS = """%0, %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
    outs(%t, %t : tensor<4xf32>, tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %b, %a : f32, f32
} -> (tensor<4xf32>, tensor<4xf32>)"""
UPSTREAM_OPS = {
    "arith.cmpf": "%0 = arith.cmpf olt, %f, %f : vector<4xf32>\n%1 = arith.andi %0, %mask : vector<4xi1>",
    "arith.cmpi": "%0 = arith.cmpi slt, %i, %i : vector<4xi32>\n%1 = arith.andi %0, %mask : vector<4xi1>",
    "arith.select": "%0 = arith.select %mask, %f, %f : vector<4xi1>, vector<4xf32>",
    "arith.sitofp": "%0 = arith.sitofp %i : vector<4xi32> to vector<4xf32>",
    "arith.remf": "%0 = arith.remf %f, %f : vector<4xf32>",
    "memref.prefetch": "memref.prefetch %m[%at], read, locality<2>, data : memref<4xf32>",
    "linalg.generic": TWO_RESULTS.replace("#map", "affine_map<(d0) -> (d0)>"),
}


@pytest.mark.parametrize("name", UPSTREAM_OPS)
def test_upstreams_own_spelling_is_read(name):
    function = f"func.func @main({ARGUMENTS}, %t: tensor<4xf32>) {{\n{UPSTREAM_OPS[name]}\nreturn\n}}"
    text = f'module attributes {{nn.stage = "linalg"}} {{ {function} }}'
    with pytest.raises((ParseError, VerifyException, ValueError)):
        stock(str(stock(text).parse_module())).parse_module().verify()
    printed = format_module(parse_module(text))
    assert name in printed and format_module(parse_module(printed)) == printed


@pytest.mark.parametrize(
    "op",
    [
        "%0 = affine.load %m[symbol(%i)] : memref<4xf32>",
        "%0 = memref.cast %m : memref<4xf32> to memref<?xf32>",
        "scf.while : () -> () { scf.condition(%go) } do { scf.yield }",
        "%0 = tensor.reshape %t(%sizes) : (tensor<?x?xf32>, tensor<1xindex>) -> tensor<?xf32>",
    ],
)
def test_what_upstream_prints_is_read(op):
    arguments = "%m: memref<4xf32>, %i: index, %go: i1, %t: tensor<?x?xf32>, %sizes: tensor<1xindex>"
    text = f"func.func @f({arguments}) {{\n{op}\nfunc.return }}"
    with pytest.raises((ParseError, VerifyException)):
        stock(text).parse_module().verify()
    verify(ours(text).parse_module())


def test_implicit_builders_of_two_threads_leave_no_hook_behind():
    assert "Operation.__post_init__ = old_post_init" in inspect.getsource(ImplicitBuilder)
    hook, first, second = Operation.__post_init__, ImplicitBuilder(Block()), ImplicitBuilder(Block())
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        other.submit(second.__exit__, None, None, None).result()
    assert Operation.__post_init__ is hook


def test_ops_and_values_are_hashed_without_a_call_into_python():
    assert "return id(self)" in inspect.getsource(inspect.getmodule(Operation))
    for kind in nn.Op, Block, OpResult:
        assert (kind.__hash__, kind.__eq__) == (object.__hash__, object.__eq__)


def test_an_op_that_is_made_directly_is_the_one_that_xdsl_would_make():
    a, b = Block(arg_types=[f32, f32]).args
    usual, direct = AddfOp.create(operands=[a, b], result_types=[f32]), create_op(AddfOp, [a, b], [f32], {})
    assert usual.properties and direct.is_structurally_equivalent(usual)
    assert [(use.operation, use.index) for use in b.uses] == [(direct, 1), (usual, 1)]
    left_out = vars(usual).keys() - vars(direct).keys()
    assert all(getattr(direct, name) == getattr(usual, name) for name in left_out)
