"""nn-stage text is a lasting format: a stored file keeps opening, and keeps its meaning."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.text.modules import parse_module
from nnopt.reference import evaluate

TESTS = Path(__file__).parents[2]
STORED = TESTS / "fixtures/format1.mlir"


def results_of(function):
    """On inputs that come from a formula, since NumPy does not promise that its random streams will last."""
    signature = nn.signature_of(function)
    feeds = {}
    for i, port in enumerate(signature.inputs):
        shape = [dims.evaluate(dim, dict.fromkeys(signature.symbols, 2)) for dim in port.shape]
        steps = (np.arange(np.prod(shape, dtype=int)) * 7 + 3 * i + 2).reshape(shape)
        feeds[port.name] = (steps % 11 / 4 - 0.6 if dtypes.is_float(port.dtype) else steps % 3).astype(port.dtype)
    return evaluate(ModuleOp([function.clone()]), {**feeds, **signature.fixed})


def stored_functions():
    return {function.sym_name.data: function for function in parse_module(STORED.read_text()).ops}


@pytest.mark.parametrize("path", [STORED, TESTS / "filecheck/dialect/syntax.mlir"], ids=lambda path: path.name)
def test_every_op_is_in(path):
    used = {op.operator.name for op in parse_module(path.read_text()).walk() if isinstance(op, nn.Op)}
    assert used == set(nn.OPERATORS)


def test_the_stored_file_keeps_its_values():
    functions = stored_functions()
    expected = json.loads(STORED.with_suffix(".json").read_text())
    assert set(expected) == set(functions) - {"opaque"}
    for name, arrays in expected.items():
        for i, (got, wanted) in enumerate(zip(results_of(functions[name]), arrays, strict=True)):
            np.testing.assert_allclose(got.astype(float).ravel(), wanted, 1e-5, 1e-6, err_msg=f"%{i} of @{name}")


def test_the_stored_file_keeps_its_names_guards_and_sources():
    function = stored_functions()["signature"]
    signature = nn.signature_of(function)
    assert [str(port) for port in signature.inputs] == ['input:0: float32["batch size", length]', "axis: int64[]"]
    assert [port.name for port in signature.outputs] == ["weights", "special", "output2"]
    assert [str(guard) for guard in signature.guards] == ["512 - length >= 0", 'length - "batch size" == 0']
    assert signature.fixed == {"axis": 1}
    assert nn.source_nodes_of(*function.body.ops) == ("/layer/Constant", "a", "b", "%3")


def test_the_manual_has_every_op():
    manual = (TESTS.parent / "docs/dialect.md").read_text("utf-8")
    assert set(nn.OPERATORS) <= set(re.findall(r"`(\w+)", manual))
