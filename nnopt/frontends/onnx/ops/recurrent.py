"""RNN, GRU and LSTM: one large product for the inputs of all steps, then a loop over the recurrent part."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from nnopt.core import dtypes
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.computed import scalar_of
from nnopt.frontends.common.regions import scanned
from nnopt.frontends.onnx.ops import activation
from nnopt.frontends.onnx.ops.indexing import reversed_up_to
from nnopt.frontends.onnx.registry import Floats, Node, Texts, op

Activation = Callable[[Expr], Expr]
Multiply = Callable[[Expr, Expr, int], Expr]
"""Takes rows, the weights of one direction as `[outputs, inputs]`, and the number of that direction."""

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
"""For each direction that a node runs in, this says whether it is backwards."""
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "relu": (nn.relu, {}),
    "tanh": (nn.tanh, {}),
    "sigmoid": (nn.sigmoid, {}),
    "softsign": (activation.softsign, {}),
    "softplus": (nn.softplus, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda x, alpha, beta: nn.tanh(x * beta) * alpha, {"alpha": 1.0, "beta": 1.0}),
    "leakyrelu": (activation.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (activation.thresholded_relu, {"alpha": 1.0}),
    "hardsigmoid": (activation.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (activation.elu, {"alpha": 1.0}),
    "selu": (activation.selu, {"alpha": 1.6732632, "gamma": 1.050701}),
    "hardswish": (nn.hard_swish, {}),
}


def activation_named(name: str, supplies: dict[str, Iterator[float]]) -> Activation:
    """The activation of this name. It takes the next number from `supplies` for each parameter that it has."""
    function, defaults = forms.chosen("an activation", name.lower(), _ACTIVATIONS)
    parameters = {key: next(supplies[key], default) for key, default in defaults.items()}
    return lambda x: function(x, **parameters)


def _in_floats(x: Expr, weights: Expr, direction: int) -> Expr:
    return nn.einsum(x, weights, "tbk,nk->tbn" if x.rank == 3 else "bk,nk->bn")


@dataclass(frozen=True)
class _Cell:
    """One direction's recurrent weights and activations."""

    weights: Expr
    late_bias: Expr | None
    """The part of the recurrent bias that cannot join the inputs' product."""
    peepholes: Expr | None
    functions: Sequence[Activation]
    clip: float | None
    multiply: Multiply
    direction: int

    def gates(self, x: Expr, first: int, count: int = 1, axis: int = 1) -> Expr:
        hidden = self.weights.shape[1]
        return nn.sliced(x, axis, first * hidden, count * hidden)

    def product(self, h: Expr, first: int, count: int) -> Expr:
        return self.multiply(h, self.gates(self.weights, first, count, axis=0), self.direction)

    def activated(self, index: int, x: Expr) -> Expr:
        return self.functions[index](x if self.clip is None else nn.clamp(x, -self.clip, self.clip))


def _rnn_step(cell: _Cell, x: Expr, h: Expr) -> list[Expr]:
    return [cell.activated(0, cell.product(h, 0, 1) + x)]


def _gru_step(cell: _Cell, x: Expr, h: Expr, *, linear_before_reset: int) -> list[Expr]:
    recurrent = cell.product(h, 0, 3 if linear_before_reset else 2)
    update, reset = (cell.activated(0, cell.gates(recurrent, i) + cell.gates(x, i)) for i in range(2))
    if linear_before_reset:
        kept = cell.gates(recurrent, 2)
        kept = reset * (kept if cell.late_bias is None else kept + cell.late_bias)
    else:
        kept = cell.product(reset * h, 2, 1)
    return [(1 - update) * cell.activated(1, kept + cell.gates(x, 2)) + update * h]


def _lstm_step(cell: _Cell, x: Expr, h: Expr, c: Expr, *, input_forget: int) -> list[Expr]:
    total = cell.product(h, 0, 4) + x

    def gate(index: int, memory: Expr) -> Expr:
        own = cell.gates(total, index)
        if cell.peepholes is not None:
            own = own + cell.gates(cell.peepholes, index, axis=0) * memory
        return cell.activated(0, own)

    admit = gate(0, c)
    c = (1 - admit if input_forget else gate(2, c)) * c + admit * cell.activated(1, cell.gates(total, 3))
    return [gate(1, c) * cell.functions[2](c), c]


Recurrence = Callable[..., list[Expr]]


def _run(
    node: Node, step: Recurrence, inputs: Expr, initial: list[Expr], lengths: Expr | None, backwards: bool
) -> list[Expr]:
    """The last states, then every step's output.

    Past its length, a sequence keeps its state and gives zeros. The last states of an empty one are zeros too.
    """
    time = inputs.shape[0]
    if lengths is not None:
        lengths = forms.cast(lengths, dtypes.I64)
        fit = nn.equal(nn.clamp(lengths, 0, scalar_of(time)), lengths)
        node.computed.require(fit, "sequence_lens must lie between 0 and the number of steps")

    def turned(x: Expr) -> Expr:
        if not backwards:
            return x
        return forms.flip(x, 0) if lengths is None else reversed_up_to(x, lengths)

    ordered = turned(inputs)

    def masked(number: Expr, *state: Expr) -> list[Expr]:
        following = step(nn.gather(ordered, number, 0), *state)
        if lengths is None:
            return [*following, following[0]]
        is_live = nn.less(number, forms.along(lengths, 0, 2))
        return [
            *(nn.select(is_live, new, old) for new, old in zip(following, state)),
            nn.select(is_live, following[0], 0),
        ]

    *states, outputs = scanned(node, time, initial, masked, outer=[ordered])
    if lengths is not None:  # as in ONNX Runtime, since the specification does not say
        states = [nn.select(nn.less(0, forms.along(lengths, 0, 2)), state, 0) for state in states]
    return [*states, turned(outputs)]


def _biases(both: Expr, direction: int, hidden: Dim, linear_before_reset: bool) -> tuple[Expr, Expr | None]:
    """The bias that one direction adds to the inputs' product, and the part that must wait for a GRU's reset gate.

    `both` holds the biases of the inputs and of the state, as `[directions, 2, gates * hidden]`.
    """
    of_input, of_state = (forms.item(forms.item(both, 1, i), 0, direction) for i in range(2))
    if not linear_before_reset:
        return of_input + of_state, None
    early, late = nn.sliced(of_state, 0, 0, 2 * hidden), nn.sliced(of_state, 0, 2 * hidden, hidden)
    return of_input + forms.pad_axis(early, 0, 0, hidden), late


def _declare(name: str, gates: int, usual: list[str], step: Recurrence) -> Callable[..., tuple[Expr, ...]]:
    @op(name, widens=True)
    def recurrent(
        node: Node,
        x: Expr,
        w: Expr,
        r: Expr,
        bias: Expr | None = None,
        lengths: Expr | None = None,
        initial_h: Expr | None = None,
        initial_c: Expr | None = None,
        peepholes: Expr | None = None,
        *,
        direction: str,
        hidden_size: int | None = None,
        layout: int = 0,
        clip: float | None = None,
        activations: Texts = (),
        activation_alpha: Floats = (),
        activation_beta: Floats = (),
        multiplies: tuple[Multiply, Multiply] = (_in_floats, _in_floats),
        **options: int,
    ) -> tuple[Expr, ...]:
        """`multiplies` is no attribute. A quantized op gives its own products there, for the input and the state."""
        senses = forms.chosen("direction", direction, _DIRECTIONS)
        x, hidden = forms.move_axis(x, layout, 0), r.shape[2]
        expected = (len(senses), len(senses), gates * hidden, gates * hidden, hidden)
        for size, needed in zip((w.shape[0], r.shape[0], w.shape[1], r.shape[1], hidden_size or hidden), expected):
            require_equal(size, needed, "the weights have a dimension of {0} where {1} is needed")
        supplies = {"alpha": iter(activation_alpha), "beta": iter(activation_beta), "gamma": iter(())}
        functions = [activation_named(name, supplies) for name in activations or usual * len(senses)]
        runs = []
        for d, backwards in enumerate(senses):
            inputs, late_bias = multiplies[0](x, forms.item(w, 0, d), d), None
            if bias is not None:
                both = nn.reshape(bias, (len(senses), 2, gates * hidden))
                early_bias, late_bias = _biases(both, d, hidden, bool(options.get("linear_before_reset")))
                inputs = inputs + early_bias
            own_functions = functions[d * len(usual) : (d + 1) * len(usual)]
            own_peepholes = forms.optional(forms.item, peepholes, 0, d)
            cell = _Cell(forms.item(r, 0, d), late_bias, own_peepholes, own_functions, clip, multiplies[1], d)
            zeros = forms.full((x.shape[1], hidden), 0, x.dtype)
            given = (initial_h, initial_c)[: 2 if name == "LSTM" else 1]
            initial = [zeros if h is None else nn.stretched(forms.item(h, layout, d), zeros.shape) for h in given]
            runs.append(_run(node, partial(step, cell, **options), inputs, initial, lengths, backwards))
        *states, outputs = zip(*runs)
        y = forms.move_axis(forms.stack(outputs, 1), 2, 0 if layout else 2)
        return y, *(forms.stack(state, layout) for state in states)

    return recurrent


_declare("RNN", 1, ["Tanh"], _rnn_step)
_declare("GRU", 3, ["Sigmoid", "Tanh"], _gru_step)
lstm = _declare("LSTM", 4, ["Sigmoid", "Tanh", "Tanh"], _lstm_step)
