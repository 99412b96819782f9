"""The graphs that are made of the float one: the quantized model, and a probe whose layers can be switched."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto, TensorProto, checker, helper, numpy_helper, shape_inference, version_converter

from nnopt.core.dtypes import BOOL, F32, U8, Array, DType
from nnopt.core.errors import Error
from nnopt.frontends.onnx import structure
from nnopt.onnx.export.saving import Draft
from nnopt.onnx.limits import SMALL_CONSTANT
from nnopt.quantizing.calibration import Ranges
from nnopt.quantizing.layers import Layer, encode

LEAST_OPSET, _ITS_IR_VERSION = 13, 7
"""This is the first opset in which weights can have a scale for each channel."""


def with_channel_scales(draft: Draft) -> Draft:
    """Gives the model at LEAST_OPSET, if its own is older. ONNX's converter sees only the types of large weights."""
    if (opset := structure.opsets_of(draft.model).get("", LEAST_OPSET)) >= LEAST_OPSET:
        return draft
    bare = deepcopy(draft.model)
    inputs = {info.name for info in bare.graph.input}
    for name, weight in draft.weights.items():
        if name in inputs:
            continue
        if isinstance(weight, TensorProto):
            bare.graph.input.append(helper.make_tensor_value_info(name, weight.data_type, weight.dims))
        elif weight.nbytes <= SMALL_CONSTANT:
            bare.graph.initializer.append(numpy_helper.from_array(weight, name))
        else:
            code = helper.np_dtype_to_tensor_dtype(weight.dtype)
            bare.graph.input.append(helper.make_tensor_value_info(name, code, weight.shape))
    try:
        converted = version_converter.convert_version(bare, LEAST_OPSET).graph
    except (
        RuntimeError,
        version_converter.ConvertError,
        shape_inference.InferenceError,
        checker.ValidationError,
    ) as error:
        problem = f"quantizing needs opset {LEAST_OPSET}, and ONNX cannot convert this model from opset {opset}"
        raise Error(f"{problem}; export it at a later one ({str(error).strip()})") from None
    model = deepcopy(draft.model)
    model.ir_version = max(model.ir_version, _ITS_IR_VERSION)
    model.graph.ClearField("node")
    model.graph.node.extend(converted.node)
    for entry in model.opset_import:
        if not structure.domain_of(entry):
            entry.version = LEAST_OPSET
    added = {tensor.name: tensor for tensor in converted.initializer if tensor.name not in draft.weights}
    return replace(draft, model=model, weights={**draft.weights, **added})


class _Editor:
    """It copies a draft, and gives layers other operands. New nodes stand before the first layer that uses them."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._model, self._weights = draft, deepcopy(draft.model), dict(draft.weights)
        graph = self._model.graph
        self._taken = {*self._weights, *(node.name for node in structure.nodes_in(graph.node))}
        for each in graph, *structure.graphs_in(graph.node):
            self._taken |= structure.defined_in(each)
        self._pending: list[NodeProto] = []
        self._before: dict[int, list[NodeProto]] = {}

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def constant(self, stem: str, array: Array) -> str:
        self._weights[name := self._fresh(stem)] = array
        return name

    def input(self, stem: str, dtype: DType, shape: Sequence[int] = ()) -> str:
        name = self._fresh(stem)
        self._model.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
        )
        return name

    def node(self, kind: str, stem: str, *operands: str, axis: int | None = None) -> str:
        name = self._fresh(stem)
        self._pending.append(helper.make_node(kind, operands, [name], name, axis=axis))
        return name

    def rounded(self, value: str, scale: str, zero: str) -> str:
        codes = self.node("QuantizeLinear", f"{value}_quantized", value, scale, zero)
        return self.node("DequantizeLinear", f"{value}_dequantized", codes, scale, zero)

    def give(self, layer: Layer, data: str, weights: str) -> None:
        self._model.graph.node[layer.position].input[:2] = [data, weights]
        self._before[layer.position], self._pending = self._pending, []

    def finished(self) -> Draft:
        """Gives the new draft, without the weights that nothing uses any more."""
        graph = self._model.graph
        nodes = [deepcopy(each) for i, node in enumerate(graph.node) for each in (*self._before.get(i, ()), node)]
        graph.ClearField("node")
        graph.node.extend(nodes)
        used = {name for node in nodes for name in (*node.input, *structure.captured_names(node))}
        used.update(info.name for info in (*graph.input, *graph.output))
        weights = {name: weight for name, weight in self._weights.items() if name in used}
        return replace(self._draft, model=self._model, weights=weights)


def quantized(draft: Draft, layers: Sequence[Layer], ranges: Ranges, bits: int) -> Draft:
    """Gives the model in which both operands of these layers are dequantized bytes.

    Nothing else reads a rounded value. So residual sums stay exact, and no engine takes a layer that was left in float
    for a quantized one.
    """
    editor = _Editor(draft)
    data: dict[str, str] = {}
    weights: dict[tuple[str, int, bytes], str] = {}
    for layer in sorted(layers, key=lambda layer: layer.position):
        span = ranges[layer.data]
        if layer.data not in data:
            scale = editor.constant(f"{layer.data}_scale", np.array(span.scale, F32))
            zero = editor.constant(f"{layer.data}_zero_point", np.array(span.zero, U8))
            data[layer.data] = editor.rounded(layer.data, scale, zero)
        name, codes = draft.model.graph.node[layer.position].input[1], encode(layer, bits, span.scale)
        if (key := (name, codes.axis, codes.scales.tobytes())) not in weights:
            parts = {"quantized": codes.codes, "scale": codes.scales, "zero_point": codes.zeros}
            operands = [editor.constant(f"{name}_{part}", array) for part, array in parts.items()]
            weights[key] = editor.node("DequantizeLinear", f"{name}_dequantized", *operands, axis=codes.axis)
        editor.give(layer, data[layer.data], weights[key])
    return editor.finished()


@dataclass(frozen=True)
class Controls:
    """The names of the probe's inputs that decide what one layer computes."""

    is_rounded: str
    scale: str
    zero: str
    weights: str


def probe(draft: Draft, layers: Sequence[Layer]) -> tuple[Draft, Mapping[Layer, Controls]]:
    """Gives a model in which each layer's weights, and whether and how its data is rounded, are inputs.

    So one compile serves for every choice of layers and of ranges.
    """
    editor, controls = _Editor(draft), {}
    for layer in layers:
        stem = f"layer_{layer.position}"
        own = controls[layer] = Controls(
            is_rounded=editor.input(f"{stem}_is_rounded", BOOL),
            scale=editor.input(f"{stem}_scale", F32),
            zero=editor.input(f"{stem}_zero_point", U8),
            weights=editor.input(f"{stem}_weights", F32, layer.weights.shape),
        )
        rounded = editor.rounded(layer.data, own.scale, own.zero)
        editor.give(layer, editor.node("Where", f"{stem}_data", own.is_rounded, rounded, layer.data), own.weights)
    return editor.finished(), controls
