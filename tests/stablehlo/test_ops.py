"""Every op agrees with `jax.jit`, in each form in which JAX writes it."""

from functools import cache

import jax
import pytest
from stablehlo.cases import CASES, arguments_of
from stablehlo.comparing import assert_agrees, evaluated, generic_text, run

import nnopt

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


@cache
def lowered_and_expected(case):
    lowered = jax.jit(case).lower(*arguments_of(case))
    return lowered, lowered.compile()(*arguments_of(case))


@each_case
def test_both_forms_of_text_agree_with_jax(case):
    lowered, expected = lowered_and_expected(case)
    for text in lowered.as_text().encode(), generic_text(lowered):
        assert_agrees(evaluated(text, *arguments_of(case)), expected)


@pytest.mark.slow
@each_case
def test_a_compiled_export_agrees_with_jax(case):
    model = nnopt.compile(jax.export.export(jax.jit(case))(*arguments_of(case)), threads=1)
    assert_agrees(run(model, *arguments_of(case)), lowered_and_expected(case)[1])
