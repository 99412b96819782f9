"""The ops on lanes and on register tiles compute what they say, and any misuse of them is refused with its line."""

import numpy as np
import pytest
from lowering.harness import assert_close
from lowering.texts import X, run

import nnopt

TYPES = {"MEMORY": "memref<4x40xf32>", "FLOATS": "vector<4xf32>", "WORDS": "vector<4xi32>", "TILE": "vector<2x4xf32>"}
START = """%zero = arith.constant 0 : index  %one = arith.constant 1 : index  %yes = arith.constant true
    %s = affine.load %x[3, 0] : MEMORY  %t = affine.load %x[3, 1] : MEMORY
    %u = affine.vector_load %x[0, 0] : MEMORY, FLOATS  %v = affine.vector_load %x[1, 0] : MEMORY, FLOATS
    %wide = affine.vector_load %x[2, 0] : MEMORY, vector<8xf32>
    %words = arith.constant dense<[7, 39, 0, 7]> : WORDS
    %lane = "nn.lanes.index"() : () -> index  %chosen = "nn.lanes.index"(%words) : (WORDS) -> index
    %tile = "nn.tile.join"(%u, %v) <{way = "fma"}> : (FLOATS, FLOATS) -> TILE"""


def result_of(body, shape=(4, 40)):
    """The body is that of a kernel, and is line 4 of the text."""
    result = f"memref<{'x'.join(map(str, shape))}xf32>"
    lines = [f"func.func private @kernel(%x: MEMORY, %y: {result}) {{", START, body, "func.return }"]
    kernel = "".join(" ".join(line.split()) + "\n" for line in lines)
    for name, type in TYPES.items():
        kernel = kernel.replace(name, type)
    call = f"func.call @kernel(%x, %y) : ({TYPES['MEMORY']}, {result}) -> ()\nfunc.return"
    return run("loops", call, result=shape, kernels=kernel)


def test_each_lane_loads_and_stores_at_its_own_index():
    body = """%a = "nn.lanes.load"(%x, %lane, %chosen) : (MEMORY, index, index) -> FLOATS
        %back = affine.apply affine_map<(i) -> (3 - i)>(%lane)
        "nn.lanes.store"(%a, %y, %back) : (FLOATS, memref<4xf32>, index) -> ()"""
    assert_close(result_of(body, [4]), X[range(4), [7, 39, 0, 7]][::-1])


def test_the_last_lane_wins_a_place_that_several_store_to():
    body = """%half = affine.apply affine_map<(i) -> (i floordiv 2)>(%lane)
        "nn.lanes.store"(%u, %y, %half) : (FLOATS, memref<2xf32>, index) -> ()"""
    assert_close(result_of(body, [2]), X[0, [1, 3]])


def test_an_index_gives_its_value_in_each_lane():
    body = """%i = affine.apply affine_map<(i, j) -> (i * 100 - j)>(%lane, %chosen)
        %n = "nn.lanes.integers"(%i) : (index) -> WORDS  %f = arith.sitofp %n : WORDS to FLOATS
        affine.vector_store %f, %y[0] : memref<4xf32>, FLOATS"""
    assert result_of(body, [4]).tolist() == [-7, 61, 200, 293]


@pytest.mark.parametrize("way", ["fma", "multiply_then_add"])
def test_a_step_adds_an_outer_product_to_a_tile(way):
    body = f"""%a = "nn.tile.join"(%u, %v) <{{way = "{way}"}}> : (FLOATS, FLOATS) -> TILE
        %b = "nn.tile.outer_product"(%a, %s, %t, %v) <{{way = "{way}"}}> : (TILE, f32, f32, FLOATS) -> TILE
        %p, %q = "nn.tile.split"(%b) <{{way = "{way}"}}> : (TILE) -> (FLOATS, FLOATS)
        affine.vector_store %p, %y[0, 0] : memref<2x4xf32>, FLOATS
        affine.vector_store %q, %y[1, 0] : memref<2x4xf32>, FLOATS"""
    assert_close(result_of(body, [2, 4]), X[:2, :4] + np.outer(X[3, :2], X[1, :4]))


def dot(way, largest=100, operands="%words, %words", types="WORDS, WORDS"):
    return f'%a = "nn.dot"({operands}) <{{way = "{way}", largest = {largest}}}> : ({types}) -> WORDS'


def step(operands, types, way="fma"):
    return f'%a = "nn.tile.outer_product"(%tile, {operands}) <{{way = "{way}"}}> : (TILE, {types}) -> TILE'


def in_parallel(body):
    return f"affine.for %i = 0 to 4 {{ {body} }} {{nn.parallel}}"


LOAD_CHOSEN = '%a = "nn.lanes.load"(%x, %zero, %chosen) : (MEMORY, index, index) -> FLOATS'
MISUSES = [
    ("%a = memref.load %x[%zero, %lane] : MEMORY", "cannot take a lane's index"),
    ("%i = arith.addi %lane, %one : index  %a = memref.load %x[%zero, %i] : MEMORY", "cannot take a lane's index"),
    ("%a = arith.index_cast %lane : index to i64", "cannot take a lane's index"),
    ("scf.for %i = %zero to %chosen step %one { }", "cannot take a lane's index"),
    (LOAD_CHOSEN.replace("FLOATS", "vector<8xf32>"), "its vectors must have one length"),
    (in_parallel(LOAD_CHOSEN), "cannot take its vector into a parallel loop"),
    (LOAD_CHOSEN.replace("FLOATS", "WORDS"), "a vector of the memref's elements"),
    ('"nn.lanes.store"(%u, %y, %lane) : (FLOATS, MEMORY, index) -> ()', "an index for each axis"),
    ('%a = "nn.lanes.index"(%u) : (FLOATS) -> index', "two or more integers"),
    ('%a = "nn.lanes.integers"(%lane) : (index) -> vector<4xi1>', "two or more integers"),
    ('%a = "nn.tile.join"(%u) <{way = "fma"}> : (FLOATS) -> FLOATS', "two dimensions"),
    ('%a = "nn.tile.join"(%u) <{way = "fma"}> : (FLOATS) -> TILE', "must fill the tile"),
    ('%a = "nn.tile.join"(%u, %wide) <{way = "fma"}> : (FLOATS, vector<8xf32>) -> TILE', "must fill the tile"),
    ('%a = "nn.tile.join"(%u, %v) <{way = "abacus"}> : (FLOATS, FLOATS) -> TILE', "its way must be one of fma"),
    ('%a:2 = "nn.tile.split"(%tile) <{way = "abacus"}> : (TILE) -> (FLOATS, FLOATS)', "its way must be one of fma"),
    ('%a = "nn.tile.join"(%tile, %tile) <{way = "fma"}> : (TILE, TILE) -> TILE', "its parts cannot be tiles"),
    ('%a:4 = "nn.tile.split"(%tile) <{way = "fma"}> : (TILE) -> (' + "vector<2xf32>, " * 3 + "vector<2xf32>)", "parts"),
    ("%a = arith.addf %tile, %tile : TILE", "cannot take or give a vector of two dimensions"),
    (step("%s, %t, %u", "f32, f32, FLOATS", "multiply_then_add"), "another way or other parts"),
    (step("%s, %t, %u", "f32, f32, FLOATS", "sdot"), "this way multiplies i32"),
    (step("%s, %u", "f32, FLOATS"), "a scalar for each row"),
    (step("%s, %t, %wide", "f32, f32, vector<8xf32>"), "vectors that cover the columns"),
    (in_parallel(step("%s, %t, %u", "f32, f32, FLOATS")), "cannot enter a parallel loop"),
    (
        """%other = "nn.tile.join"(%u, %v) <{way = "multiply_then_add"}> : (FLOATS, FLOATS) -> TILE
        %a = scf.if %yes -> (TILE) { scf.yield %tile : TILE } else { scf.yield %other : TILE }""",
        "tiles of different forms",
    ),
    (dot("fma"), "by a way of several terms"),
    (dot("sdot", operands="%words", types="WORDS"), "pairs of words"),
    (dot("sdot", operands="%u, %v", types="FLOATS, FLOATS"), "this way multiplies i32"),
    (dot("pmaddubsw", largest=255 * 128), "not exact for products of that magnitude"),
]


@pytest.mark.parametrize(("body", "reason"), MISUSES, ids=[reason for _, reason in MISUSES])
def test_a_misuse_is_refused(body, reason):
    with pytest.raises(nnopt.Error, match=rf":4:\d+: error: .*{reason}"):
        result_of(body)
