"""Three networks, each in plain JAX and as the ONNX that an exporter would write for it, with the same weights."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from onnx import ModelProto, TensorProto, helper, numpy_helper

EPSILON = 1e-5


class Network(NamedTuple):
    function: Callable[[Any, Any], Any]
    """It takes the weights and the input."""
    weights: Any
    x: np.ndarray
    onnx: ModelProto


class Graph:
    """Builds an ONNX graph of one input, `x`. An operand is the name of a value, or an array of weights."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[TensorProto] = []

    def __call__(self, op: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights.append(numpy_helper.from_array(np.asarray(operand), f"w{len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(op, names, [result := f"v{len(self.nodes)}"], **attributes))
        return result

    def model(self, x: np.ndarray, result: str) -> ModelProto:
        ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in (("x", x.shape), (result, None))]
        graph = helper.make_graph(self.nodes, "network", *ports, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


class Draws:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)

    def normal(self, *shape: int, scale: float = 1.0) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32) * np.float32(scale)

    def dense(self, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        """Weights whose last axis is that of the outputs, and a bias."""
        return self.normal(*shape, scale=np.prod(shape[:-1]) ** -0.5), self.normal(shape[-1], scale=0.1)

    def gains(self, size: int) -> np.ndarray:
        return 1 + self.normal(size, scale=0.1)


def residual(side: int = 224, width: int = 64) -> Network:
    """ResNet-18. JAX takes the channels last, and ONNX first."""
    draws, graph = Draws(), Graph()

    def layer(taps: int, inputs: int, outputs: int) -> tuple[np.ndarray, ...]:
        filters, bias = draws.dense(taps, taps, inputs, outputs)
        return filters, draws.gains(outputs), bias, draws.normal(outputs, scale=0.1), draws.gains(outputs)

    channels = [width, *(width << stage for stage in range(4) for _ in range(2))]
    blocks = [[layer(3, a, b), layer(3, b, b), *([layer(1, a, b)] if a != b else [])] for a, b in pairwise(channels)]
    weights = {"stem": layer(7, 3, width), "blocks": blocks, "head": draws.dense(channels[-1], 1000)}

    def in_jax(weights: Any, x: Any) -> Any:
        def convolve(layer: Any, x: Any, stride: int) -> Any:
            filters, gain, bias, mean, variance = layer
            padding = [(len(filters) // 2,) * 2] * 2
            x = lax.conv_general_dilated(x, filters, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))
            return (x - mean) * (lax.rsqrt(variance + EPSILON) * gain) + bias

        x = jax.nn.relu(convolve(weights["stem"], x, 2))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
        for first, second, *shortcut in weights["blocks"]:
            y = convolve(second, jax.nn.relu(convolve(first, x, 2 if shortcut else 1)), 1)
            x = jax.nn.relu(y + (convolve(shortcut[0], x, 2) if shortcut else x))
        return x.mean((1, 2)) @ weights["head"][0] + weights["head"][1]

    def convolve(layer: Any, x: str, stride: int) -> str:
        x = graph("Conv", x, layer[0].transpose(3, 2, 0, 1), strides=[stride] * 2, pads=[len(layer[0]) // 2] * 4)
        return graph("BatchNormalization", x, *layer[1:], epsilon=EPSILON)

    x = graph("Relu", convolve(weights["stem"], graph("Transpose", "x", perm=[0, 3, 1, 2]), 2))
    x = graph("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for first, second, *shortcut in blocks:
        y = convolve(second, graph("Relu", convolve(first, x, 2 if shortcut else 1)), 1)
        x = graph("Relu", graph("Add", y, convolve(shortcut[0], x, 2) if shortcut else x))
    x = graph("Gemm", graph("Flatten", graph("GlobalAveragePool", x)), *weights["head"])
    image = draws.normal(1, side, side, 3)
    return Network(in_jax, weights, image, graph.model(image, x))


def transformer(tokens: int = 128, width: int = 384, heads: int = 12, layers: int = 6) -> Network:
    """An encoder of MiniLM's sizes, with its norms first."""
    draws, graph, depth = Draws(), Graph(), width // heads
    weights = [
        {
            **{name: draws.dense(width, width) for name in ("query", "key", "value", "out")},
            **{name: (draws.gains(width), draws.normal(width, scale=0.1)) for name in ("first", "second")},
            "up": draws.dense(width, 4 * width),
            "down": draws.dense(4 * width, width),
        }
        for _ in range(layers)
    ]

    def in_jax(weights: Any, x: Any) -> Any:
        def dense(x: Any, matrix: Any, bias: Any) -> Any:
            return x @ matrix + bias

        def norm(x: Any, gain: Any, bias: Any) -> Any:
            return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + EPSILON) * gain + bias

        for layer in weights:
            y = norm(x, *layer["first"])
            q, k, v = (dense(y, *layer[name]).reshape(*x.shape[:2], heads, depth) for name in ("query", "key", "value"))
            shares = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) * depth**-0.5)
            x = x + dense(jnp.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape), *layer["out"])
            y = jax.nn.gelu(dense(norm(x, *layer["second"]), *layer["up"]), approximate=False)
            x = x + dense(y, *layer["down"])
        return x

    def dense(x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        return graph("Add", graph("MatMul", x, matrix), bias)

    x = "x"
    for layer in weights:
        y = graph("LayerNormalization", x, *layer["first"], epsilon=EPSILON)
        q, k, v = (
            graph("Transpose", graph("Reshape", dense(y, *layer[name]), np.int64([0, 0, heads, depth])), perm=order)
            for name, order in (("query", [0, 2, 1, 3]), ("key", [0, 2, 3, 1]), ("value", [0, 2, 1, 3]))
        )
        y = graph("MatMul", graph("Softmax", graph("Mul", graph("MatMul", q, k), np.float32(depth**-0.5))), v)
        y = graph("Reshape", graph("Transpose", y, perm=[0, 2, 1, 3]), np.int64([0, 0, width]))
        x = graph("Add", x, dense(y, *layer["out"]))
        y = graph("Gelu", dense(graph("LayerNormalization", x, *layer["second"], epsilon=EPSILON), *layer["up"]))
        x = graph("Add", x, dense(y, *layer["down"]))
    embedded = draws.normal(1, tokens, width)
    return Network(in_jax, weights, embedded, graph.model(embedded, x))


def recurrent(steps: int = 100, width: int = 256, layers: int = 2) -> Network:
    """A stack of LSTMs. As in Flax, the cell multiplies its own input, where ONNX has one op for all steps."""
    draws, graph = Draws(), Graph()
    weights = [(draws.dense(width, 4 * width)[0], *draws.dense(width, 4 * width)) for _ in range(layers)]

    def in_jax(weights: Any, x: Any) -> Any:
        for of_input, of_state, bias in weights:

            def cell(state: Any, row: Any, of_input: Any = of_input, of_state: Any = of_state, bias: Any = bias) -> Any:
                admit, show, keep, new = jnp.split(row @ of_input + state[0] @ of_state + bias, 4, axis=-1)
                memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(new)
                output = jax.nn.sigmoid(show) * jnp.tanh(memory)
                return (output, memory), output

            zeros = jnp.zeros(x.shape[1:], x.dtype)
            x = lax.scan(cell, (zeros, zeros), x)[1]
        return x

    x = "x"
    for of_input, of_state, bias in weights:
        biases = np.concatenate([bias, np.zeros_like(bias)])[None]
        x = graph("LSTM", x, of_input.T[None], of_state.T[None], biases, hidden_size=width)
        x = graph("Squeeze", x, np.int64([1]))
    sequence = draws.normal(steps, 1, width)
    return Network(in_jax, weights, sequence, graph.model(sequence, x))


NETWORKS = {"residual": residual, "transformer": transformer, "recurrent": recurrent}
