"""Random graphs, written as ONNX at several opsets and read back, keep their results."""

import onnx
import pytest
from fuzz.bounds import analyse
from fuzz.exports import export_of
from fuzz.graphs import generate
from fuzz.trial import compare
from lowering.harness import module_of, tensor

import nnopt
from nnopt.dialects import nn
from nnopt.onnx.export.graph import Inexpressible


def survives(seed, opset, path):
    """False if the opset cannot say this graph."""
    case = generate(seed)
    module = case.module()
    signature = nn.signature_of(nn.entry_of(module))
    try:
        export_of(module, opset).save(path)
    except Inexpressible:
        return False
    onnx.checker.check_model(path, full_check=True)
    for arrays in case.calls():
        expected, is_finite = analyse(module, arrays, winograd=False)
        if is_finite and signature.admits(arrays):
            results = nnopt.evaluate(path, {port.name: array for port, array in zip(signature.inputs, arrays)})
            compare(results, expected, f"seed {seed}")
    return True


@pytest.mark.parametrize("opset", [9, 11, 13, 18, 23])
def test_random_graphs_survive(opset, tmp_path):
    assert sum(survives(seed, opset, tmp_path / "m.onnx") for seed in range(40 * opset, 40 * opset + 40)) >= 10


def test_a_pool_along_an_empty_axis_is_not_written():
    module, _ = module_of(nn.max_pool(tensor(1, 2, 0), [1, 1, 1], [1, 1, 2], [1] * 3, [0] * 3, [0] * 3))
    with pytest.raises(Inexpressible, match="empty axis"):
        export_of(module, 18)
