"""Lowered text that nnopt would not write, but that is valid: it computes what it says, or is refused in words."""

import numpy as np
import pytest
from lowering.harness import assert_close
from lowering.texts import X, run

import nnopt

MAPS = "affine_map<(i, j) -> (i, j)>"
BOTH = '["parallel", "parallel"]'


def doubled(source, target, type):
    return f"""linalg.generic {{indexing_maps = [{MAPS}, {MAPS}], iterator_types = {BOTH}}}
        ins({source} : {type[0]}) outs({target} : {type[1]}) {{
        ^bb0(%a: f32, %b: f32):  %c = arith.addf %a, %a : f32  linalg.yield %c : f32 }}"""


def test_a_function_may_return_another_tensor():
    assert_close(run("linalg", "func.return %x : tensor<4x40xf32>"), X)


def test_a_fill_may_stand_alone():
    body = """%c = arith.constant 7.0 : f32
        %r = linalg.fill ins(%c : f32) outs(%y : tensor<4x40xf32>) -> tensor<4x40xf32>
        func.return %r : tensor<4x40xf32>"""
    assert (run("linalg", body) == 7).all()


def test_a_slice_of_another_tensor_is_inserted_and_the_input_is_left_alone():
    body = """%s = tensor.extract_slice %x[0, 0] [1, 40] [1, 1] : tensor<4x40xf32> to tensor<1x40xf32>
        %r = tensor.insert_slice %s into %x[2, 0] [1, 40] [1, 1] : tensor<1x40xf32> into tensor<4x40xf32>
        func.return %r : tensor<4x40xf32>"""
    before = X.copy()
    assert_close(run("linalg", body), X[[0, 1, 0, 3]])
    np.testing.assert_array_equal(X, before)


def test_a_tensor_keeps_its_value_after_an_op_has_written_into_it():
    type = "tensor<4x40xf32>"
    body = f"""%two = {doubled("%x", "%y", [type] * 2)} -> {type}
        %four = {doubled("%two", "%two", [type] * 2)} -> {type}
        %s = tensor.extract_slice %two[1, 0] [1, 40] [1, 1] : {type} to tensor<1x40xf32>
        %r = tensor.insert_slice %s into %four[1, 0] [1, 40] [1, 1] : tensor<1x40xf32> into {type}
        func.return %r : {type}"""
    assert_close(run("linalg", body), X * np.float32([[4], [2], [4], [4]]))


def test_a_subview_may_have_a_stride():
    type = "memref<4x20xf32, strided<[40, 2], offset: 1>>"
    body = f"""%s = memref.subview %x[0, 1] [4, 20] [1, 2] : memref<4x40xf32> to {type}
        {doubled("%s", "%y", [type, "memref<4x20xf32>"])}
        func.return"""
    assert_close(run("memref", body, result=(4, 20)), 2 * X[:, 1::2])


def summing(start, maps, iterators, size, schedule=""):
    return f"""%c = arith.constant {start} : f32
        linalg.fill ins(%c : f32) outs(%y : memref<{size}xf32>)
        linalg.generic {{indexing_maps = [{MAPS}, affine_map<(i, j) -> ({maps})>], iterator_types = {iterators}}}
        ins(%x : memref<4x40xf32>) outs(%y : memref<{size}xf32>) {schedule} {{
        ^bb0(%a: f32, %b: f32):  %d = arith.addf %a, %b : f32  linalg.yield %d : f32 }}
        func.return"""


ALONG = "attrs = {nn.schedule = #nn.schedule<{columns = [1], lanes = 8, vectors = 2}>}"


@pytest.mark.parametrize("start", [0.0, 1.0])
def test_a_sum_may_start_anywhere(start):
    body = summing(start, "i", '["parallel", "reduction"]', 4, ALONG)
    assert_close(run("memref", body, result=(4,)), X.sum(1) + np.float32(start))


def test_a_reduction_may_come_first():
    assert_close(run("memref", summing(0.0, "j", '["reduction", "parallel"]', 40), result=(40,)), X.sum(0))


def test_a_loop_may_have_any_start_and_step():
    body = """affine.for %i = 0 to 4 { affine.for %j = -39 to 1 step 3 {
          %a = affine.load %x[%i, 0 - %j] : memref<4x40xf32>
          affine.store %a, %y[%i, (%j + 39) floordiv 3] : memref<4x14xf32> } }
        func.return"""
    assert_close(run("loops", body, result=(4, 14)), X[:, ::-3])


@pytest.mark.parametrize(
    ("stage", "body", "message"),
    [
        ("memref", "memref.dealloc %x : memref<4x40xf32>", ":3:1: error: memref.dealloc: the memref stage cannot hold"),
        ("loops", "affine.for %i = 0 to 4 { } {nn.paralel}", ":3:1: .* unknown attribute 'nn.paralel'.*nn.parallel"),
        ("loops", "%c = arith.constant 1.0 : f16", ":3:1: .* the type f16 has no place"),
        ("loops", "%c = arith.constant 1 : index\n%d = arith.remsi %c, %c : index", ":4:1: .* not supported on index"),
        (
            "memref",
            doubled("%x", "%y", ["memref<4x40xf32>", "memref<4x40xf32>) " + ALONG.replace("[1]", "[2]")]).replace(
                ">}) {", ">} {"
            ),
            ":3:1: .* nn.schedule does not fit it: its columns must be",
        ),
    ],
)
def test_a_refusal_gives_the_line_and_the_reason(stage, body, message):
    with pytest.raises(nnopt.Error, match=message):
        run(stage, f"{body}\nfunc.return")


WHOLE, HALF = "memref<4x40xf32>", "memref<2x40xf32, strided<[40, 1], offset: ?>>"
STRAYS = {
    "a vector in a shrunken buffer": """%t = memref.alloc() : memref<1x1xf32>
        %v = affine.vector_load %x[0, 0] : WHOLE, vector<20xf32>
        affine.vector_store %v, %t[0, 0] : memref<1x1xf32>, vector<20xf32>""",
    "the last vector of a loop": """affine.for %i = 0 to 4 { affine.for %j = 0 to 3 {
        %v = affine.vector_load %x[%i, %j * 16] : WHOLE, vector<16xf32> } }""",
    "a scalar": "affine.for %i = 0 to 4 { %v = affine.load %x[%i + 1, 0] : WHOLE }",
    "a loop that goes backwards": "affine.for %i = 0 to 4 { %v = affine.load %x[4 - %i, 0] : WHOLE }",
    "before the start": "affine.for %i = 0 to 4 { %v = affine.load %x[%i - 1, 39] : WHOLE }",
    "a view that leaves its source": """%c = arith.constant 3 : index
        %s = memref.subview %x[%c, 0] [2, 40] [1, 1] : WHOLE to HALF
        %v = affine.load %s[1, 0] : HALF""",
    "in a branch": """%yes = arith.constant true  %c = arith.constant 4 : index
        scf.if %yes { %v = memref.load %x[%c, %c] : WHOLE }""",
    "under a mask": """%c = arith.constant 3 : index  %d = arith.constant 38 : index
        %m = vector.create_mask %c : vector<8xi1>
        %v = affine.vector_load %x[0, 0] : WHOLE, vector<8xf32>
        vector.maskedstore %y[%c, %d], %m, %v : WHOLE, vector<8xi1>, vector<8xf32>""",
}


@pytest.mark.parametrize("name", STRAYS)
def test_an_access_that_plainly_leaves_its_buffer_is_refused(name):
    body = STRAYS[name].replace("WHOLE", WHOLE).replace("HALF", HALF)
    with pytest.raises(nnopt.Error, match=r":\d+:\d+: error: .* (past the end of|starts before) its buffer"):
        run("loops", f"{body}\nfunc.return")


def test_a_vector_may_run_on_into_the_next_row_and_a_loop_may_have_no_steps():
    body = f"""affine.for %i = 0 to 10 {{
          %v = affine.vector_load %x[0, %i * 16] : {WHOLE}, vector<16xf32>
          affine.vector_store %v, %y[0, %i * 16] : {WHOLE}, vector<16xf32> }}
        affine.for %i = 0 to 0 {{ %v = affine.load %x[9, %i] : {WHOLE} }}
        func.return"""
    assert_close(run("loops", body), X)


@pytest.mark.parametrize("size", ["4", "?"])
def test_linalg_from_another_compiler_is_named_as_such(size):
    type = f"tensor<{size}x40xf32>"
    body = f"%y = {doubled('%x', '%x', [type] * 2)} -> {type}"
    text = f"func.func @main(%x: {type}) -> {type} {{\n  {body}\n  return %y : {type}\n}}"
    with pytest.raises(nnopt.Error, match=":2:8: error: this is linalg from another compiler"):
        nnopt.compile(text.encode(), trusted=True)
