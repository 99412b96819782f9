"""The layers of an ONNX graph, and the rounding of their weights."""

from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from nnopt.core.dtypes import F32, I8, U8, Array
from nnopt.core.errors import Error
from nnopt.core.machine import Machine
from nnopt.frontends.onnx import structure
from nnopt.onnx.export.saving import Draft
from nnopt.transforms.codegen.byte_products import cpu_multiplies_them_exactly
from nnopt.transforms.declutter.quantized import LONGEST_EXACT_SUM

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MARKS_OF_QUANTIZATION = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "Bnb4", "QGemm", "QAttention")
"""The name of each quantized op, in ONNX and in ONNX Runtime, holds one of these."""
SMALLEST_SCALE = 2.0**-60
"""The product of two such scales is still a normal float32, which summing in integers requires."""
_WIDEST_SPREAD = 2**10
"""The scales of a layer's channels differ by at most this factor, so that a dead channel's is not absurdly fine."""
_LARGEST_BIAS = 2**30
"""Other engines add a bias to the sums in int32, so it must be at most this many of their steps."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or a dense layer that can be quantized."""

    position: int
    """The place of its node in the graph."""
    data: str
    """The name of the value that it takes."""
    weights: Array
    axis: int
    """The axis of the weights that counts the output channels."""
    largest_bias: float


@dataclass(frozen=True)
class Codes:
    """Weights as integers, with a scale and a zero point for each output channel."""

    codes: Array
    scales: Array
    zeros: Array
    axis: int

    def decoded(self) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(self.codes.ndim)]
        return (self.codes.astype(F32) - self.zeros.reshape(shape)) * self.scales.reshape(shape)


def require_unquantized(model: ModelProto) -> None:
    outermost = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    functions = structure.functions_of(model)
    for node in structure.nodes_in(outermost):
        if structure.callee(node) not in functions and any(mark in node.op_type for mark in _MARKS_OF_QUANTIZATION):
            found = f"node {structure.name_of(node)!r} is a {node.op_type}"
            raise Error(f"the model is already quantized, since {found}; start from the model in float32")


def find_layers(draft: Draft) -> tuple[list[Layer], dict[int, str]]:
    """Gives the layers that can be quantized, and by position the reason why each other one cannot.

    A product of two values that both come from the inputs, as in attention, is no layer.
    """
    graph = draft.model.graph
    varying = {info.name for info in graph.input if info.name not in draft.weights}
    layers, reasons = [], {}
    for position, node in enumerate(graph.node):
        if varying.isdisjoint([*node.input, *structure.captured_names(node)]):
            continue
        varying.update(filter(None, node.output))
        if node.op_type in _PRODUCTS and not structure.domain_of(node) and not varying.issuperset(node.input[:2]):
            found = _layer_or_reason(draft, position, node, varying)
            if isinstance(found, Layer):
                layers.append(found)
            else:
                reasons[position] = found
    return layers, reasons


def _stored(draft: Draft, name: str) -> Array | None:
    weight = draft.weights.get(name)
    return draft.reader.read(weight) if isinstance(weight, TensorProto) else weight


def _layer_or_reason(draft: Draft, position: int, node: NodeProto, varying: set[str]) -> Layer | str:
    data, name, *rest = node.input
    if node.op_type == "ConvTranspose":
        return "it is a transposed convolution"
    if name in varying:
        return "its weights are the left operand"
    if any(info.name == name for info in draft.model.graph.input):
        return "its weights are an input with a default"
    if (weights := _stored(draft, name)) is None:
        return "its weights are computed, tied or sparse"
    if weights.dtype != F32:
        return f"its weights are {weights.dtype.name}"
    if node.op_type != "Conv" and weights.ndim != 2:
        return "its weights are no matrix"
    if not weights.size or not np.isfinite(weights).all():
        return "its weights are empty or not finite"
    is_transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    axis = 0 if node.op_type == "Conv" or is_transposed else 1
    if weights.size // weights.shape[axis] > LONGEST_EXACT_SUM:
        return "its sums are too long for int32"
    bias = _stored(draft, rest[0]) if rest else None
    largest_bias = 0.0 if bias is None else float(np.abs(bias[np.isfinite(bias)]).max(initial=0))
    return Layer(position, data, weights, axis, largest_bias)


def fastest_weight_bits(machine: Machine) -> int:
    """Gives 7 for a CPU that multiplies bytes only if the weights are that small, and otherwise 8."""
    takes_seven, takes_eight = (cpu_multiplies_them_exactly(np.array([most]), machine) for most in (63, 127))
    return 7 if takes_seven and not takes_eight else 8


def encode(layer: Layer, bits: int, data_scale: float) -> Codes:
    """Rounds the weights symmetrically.

    Those of 8 bits are stored as uint8 around 128. As int8 they would saturate ONNX Runtime's sums on an x86 without
    VNNI, whereas those of 7 bits cannot.
    """
    most = 2 ** (bits - 1) - 1
    others = tuple(axis for axis in range(layer.weights.ndim) if axis != layer.axis)
    scales = np.abs(layer.weights).max(others, keepdims=True) / most
    finest = max(float(scales.max()) / _WIDEST_SPREAD, layer.largest_bias / data_scale / _LARGEST_BIAS, SMALLEST_SCALE)
    scales = np.maximum(scales, finest).astype(F32)
    zero, dtype = (128, U8) if bits == 8 else (0, I8)
    codes = (np.rint(layer.weights / scales) + zero).astype(dtype)
    return Codes(codes, scales.ravel(), np.full(scales.size, zero, dtype), layer.axis)
