"""Random graphs as ONNX, for a second opinion on what their ops mean."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_reduce_mean import ReduceMean_18
from onnx.reference.ops.op_reduce_sum import ReduceSum_13

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.onnx.export.graph import Inexpressible
from nnopt.onnx.export.reading import Original
from nnopt.onnx.export.writing import Export
from nnopt.pipeline.presets import Optimizer
from nnopt.transforms.codegen.write_out import WRITE_OUT

OPSET = 22
MOST_ELEMENTS = 3000
"""ONNX's reference slides its windows in Python."""


def _ops_in(module):
    """Its ops, with the body of each user's op in the place of that op."""
    Optimizer([WRITE_OUT]).optimize(module := module.clone())
    return [op for op in module.walk() if isinstance(op, nn.Op)]


def _is_written_faithfully(op):
    """Regions are not written at all, and a composite that is spelled out rounds to 16 bits at each step."""
    may_be_spelled = isinstance(op.operator, nn.Normalize | nn.Attention)
    return not op.regions and not (may_be_spelled and dtypes.is_half(nn.type_of(op.results[0]).dtype))


def export_of(module, opset):
    """Exports a module into an ONNX model that has nothing but the module's inputs and outputs."""
    signature = nn.signature_of(nn.entry_of(module))

    def info(port):
        shape = [dim if isinstance(dim, int) else dims.symbol_name(dim) for dim in port.shape]
        return helper.make_tensor_value_info(port.name, helper.np_dtype_to_tensor_dtype(port.dtype), shape)

    graph = helper.make_graph([], "random", list(map(info, signature.inputs)), list(map(info, signature.outputs)))
    frame = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return Export(module, Original(frame, None, opset, (), frame, 0)).draft


def exported(module):
    """The module as a checked ONNX model, or None if ONNX cannot express it."""
    if not all(map(_is_written_faithfully, _ops_in(module))):
        return None
    try:
        export = export_of(module, OPSET)
    except Inexpressible:
        return None
    with tempfile.TemporaryDirectory() as folder:
        model = onnx.load(export.save(Path(folder, "model.onnx"))[0])
    onnx.checker.check_model(model, full_check=True)
    return model


def _is_specified(op):
    """ONNX leaves integer division by zero and overflowing casts open, and its reference sums 16-bit floats as such."""
    operands, result = [nn.type_of(x).dtype for x in op.operands], nn.type_of(op.results[0]).dtype
    if op.operator is nn.gelu_tanh or op.operator == nn.Pad((), ()):
        return False  # its formula for the first cancels, and NumPy refuses the second
    if op.operator in (nn.erf, nn.gelu) and result == dtypes.F64:
        return False  # it computes them in float32
    if op.operator is nn.gelu and dtypes.is_half(result):
        return False  # it rounds 1 + erf(x) to 16 bits, which cancels
    if isinstance(op.operator, nn.MaxPool):
        if len(op.operator.window) > 5:
            return False  # it has no pools of more than three axes
        if set(op.operator.strides) == {1} and (op.operator.is_padded or dtypes.is_integer(result)):
            return False  # it misplaces the padding, and pads even integers with NaN
    if isinstance(op.operator, nn.ReduceMean) and dtypes.is_integer(result):
        return False  # its sum overflows
    if isinstance(op.operator, nn.Elementwise):
        is_partial = op.operator in (nn.div, nn.rem, nn.power) or dtypes.is_float(operands[-1])
        return not (is_partial and dtypes.is_integer(result))
    return not (dtypes.is_half(result) and isinstance(op.operator, nn.AlongAxes | nn.Cumulative | nn.Windowed))


def suits_onnx_reference(module, calls):
    is_small = all(0 < array.size <= MOST_ELEMENTS for arrays in calls for array in arrays)
    return is_small and all(map(_is_specified, _ops_in(module)))


def _in_float64(kind):
    """NumPy adds along an outer axis term by term in float32, which is less accurate than what is being checked."""

    def run(self, data, *rest, **attributes):
        wide = data.astype(dtypes.F64) if data.dtype == dtypes.F32 else data
        return (np.asarray(kind._run(self, wide, *rest, **attributes)[0], data.dtype),)

    return type(kind.__name__.partition("_")[0], (kind,), {"op_domain": "", "_run": run})


def run_onnx_reference(model, feeds):
    sums = [_in_float64(ReduceSum_13), _in_float64(ReduceMean_18)]
    with np.errstate(all="ignore"):
        return list(map(np.asarray, ReferenceEvaluator(model, new_ops=sums).run(None, feeds)))
