"""Small graphs on which optimizers tend to go wrong, against their worked-out answers."""

import tomllib
from pathlib import Path

import numpy as np
import onnx.helper
import onnx.parser
import pytest

import nnopt

CASES = tomllib.loads(Path(__file__).with_name("hazards.toml").read_text())


def tensor(info, flat):
    kind = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
    return np.array(flat, dtype).reshape([dim.dim_value for dim in kind.shape.dim])


def compiled(model, feeds):
    return nnopt.compile(model, cache=False).run(feeds)


def checked(model, feeds):
    module = nnopt.load(model)
    nnopt.Optimizer.declutter(nnopt.Settings(force_bias_through_conv=True)).checking().optimize(module)
    return nnopt.evaluate(module, feeds)


@pytest.mark.parametrize("run", [compiled, checked])
@pytest.mark.parametrize("name", CASES)
def test_hazard(name, run):
    case = CASES[name]
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {case["graph"]}')
    feeds = {info.name: tensor(info, case["inputs"][info.name]) for info in model.graph.input}
    for info, got in zip(model.graph.output, run(model, feeds), strict=True):
        want = tensor(info, case["outputs"][info.name])
        assert not any(np.shares_memory(got, x) for x in feeds.values())
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
