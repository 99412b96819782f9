"""Symbolic dimensions against plain integers."""

import json
import operator
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xdsl.context import Context
from xdsl.parser import Parser

from nnopt.core.errors import ShapeError
from nnopt.core.shapes import dims
from nnopt.dialects.literals import parse_dim

NAMES = ("a", "b", "c")
ON_INTEGERS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
ON_DIMS = {**ON_INTEGERS, "min": dims.minimum, "max": dims.maximum, "ceil": dims.ceil_div}
ON_INTEGERS |= {"min": min, "max": max, "ceil": lambda a, b: -(-a // b)}
SYMBOLS = {name: dims.symbol(name) for name in NAMES}


def branches(children):
    positive = st.integers(1, 12) | st.sampled_from([("+", "a", 1), ("+", ("*", "a", 2), 2), ("+", ("+", "b", "c"), 1)])
    return (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), children, children)
        | st.tuples(st.sampled_from(["//", "%", "ceil"]), children, positive)
        | st.tuples(st.sampled_from(["//", "%"]), children, st.integers(-6, -1) | st.just(("-", -1, "a")))
    )


trees = st.recursive(st.sampled_from(NAMES) | st.integers(-9, 20), branches, max_leaves=7)
samples = st.lists(st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(0, 4) | st.integers(1, 999))), min_size=4)


def compute(tree, values, functions=ON_INTEGERS):
    if isinstance(tree, tuple):
        return functions[tree[0]](*(compute(child, values, functions) for child in tree[1:]))
    return values.get(tree, tree)


def as_dim(tree):
    return compute(tree, SYMBOLS, ON_DIMS)


@given(trees, samples)
def test_arithmetic_and_bounds_agree_with_integers(tree, samples):
    dim = as_dim(tree)
    low, high = dims.bounds(dim)
    for sizes in samples:
        assert low <= dims.evaluate(dim, sizes) == compute(tree, sizes) <= high


@given(trees, trees, samples)
def test_what_is_proved_is_true(left, right, samples):
    a, b = as_dim(left), as_dim(right)
    is_proved, quotient = dims.is_at_least(a, b), dims.exact_quotient(a, b)
    for sizes in samples:
        x, y = compute(left, sizes), compute(right, sizes)
        assert x >= y or not is_proved
        assert quotient is None or dims.evaluate(quotient, sizes) * y == x


@given(trees, samples)
def test_substituting_in_steps_changes_nothing(tree, samples):
    partly = dims.substitute(as_dim(tree), {"a": 2 * SYMBOLS["b"] + 1, "c": 3})
    for sizes in samples:
        assert dims.evaluate(partly, sizes) == compute(tree, {"a": 2 * sizes["b"] + 1, "b": sizes["b"], "c": 3})


@given(trees, trees, trees)
def test_equal_spellings_are_equal(first, second, third):
    a, b, c = map(as_dim, (first, second, third))
    assert len({a * (b + c), c * a + a * b}) == 1
    assert a - b + b == a
    assert dims.minimum(a, b) == dims.minimum(b, a)
    assert a // 4 * 4 + a % 4 == a


@given(trees)
def test_a_dimension_survives_text_json_and_pickle(tree):
    dim = as_dim(tree)
    assert parse_dim(Parser(Context(), str(dim))) == dim
    assert dims.from_data(json.loads(json.dumps(dims.to_data(dim)))) == dim
    assert pickle.loads(pickle.dumps(dim)) == dim


def test_a_constant_result_is_an_int():
    a = SYMBOLS["a"]
    results = [a - a, (2 * a + 1) % 2, 6 * a // a, dims.minimum(a + 1, 1)]
    assert results == [0, 1, 6, 1]
    assert all(type(result) is int for result in results)


def test_an_unbound_symbol_is_named():
    with pytest.raises(ShapeError, match="no input gives the size of b"):
        dims.evaluate(SYMBOLS["a"] + SYMBOLS["b"], {"a": 1})
