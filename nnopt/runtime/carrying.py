"""Which outputs a stream carries to which inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes import dims
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature

PAST, PRESENT = "past_key_values", "present"


@dataclass(frozen=True)
class Links:
    """How one stream joins the ports of its model."""

    pairs: Mapping[str, str]
    """For each carried input, the output that gives its next value."""
    receivers: Mapping[str, list[str]]
    """For each carried output, the inputs that get it."""
    untouched: frozenset[str]
    """The inputs that are held though no output continues them, such as an encoder's keys."""
    batched: frozenset[str]
    """The carried inputs whose first axis is open, and is also the first axis of an input that is not carried."""

    @staticmethod
    def of(signature: Signature, carry: Mapping[str, str] | None) -> Links:
        pairs = checked_pairs(signature, usual_pairs(signature) if carry is None else carry)
        receivers: dict[str, list[str]] = {}
        for name, output in pairs.items():
            receivers.setdefault(output, []).append(name)
        others = [port for port in signature.inputs if port.name not in pairs]
        untouched = [port.name for port in others if carry is None and port.name.startswith(PAST)]
        batches = {port.shape[:1] for port in others if not dims.is_static(port.shape[:1])}
        batched = [port.name for port in signature.inputs if port.name in pairs and port.shape[:1] in batches]
        return Links(pairs, receivers, frozenset(untouched), frozenset(batched))

    @property
    def held(self) -> list[str]:
        """The inputs whose values the stream holds."""
        return [*self.pairs, *self.untouched]


def usual_pairs(signature: Signature) -> dict[str, str]:
    """What a stream carries by default: to each input `past_key_values.X` or `past.X`, the output `present.X`."""
    inputs = {port.name for port in signature.inputs}
    ends = [port.name.removeprefix(PRESENT) for port in signature.outputs if port.name.startswith(PRESENT)]
    pairs = {start + end: PRESENT + end for end in ends for start in (PAST, "past") if start + end in inputs}
    if not pairs:
        advice = 'name them, as in stream({"state": "next_state"})'
        raise Error(f"no output {PRESENT}.X has an input {PAST}.X to be carried to; {advice}")
    return pairs


def checked_pairs(signature: Signature, pairs: object) -> dict[str, str]:
    if not isinstance(pairs, Mapping):
        raise Error(f"expected a mapping from input names to output names, got {type(pairs).__name__}")
    for input, output in pairs.items():
        old = _port_named(input, signature.inputs, "input")
        new = _port_named(output, signature.wrapped_outputs, "output")
        is_alike = old.dtype == new.dtype and (len(old.shape) == len(new.shape) or not (old.ranked and new.ranked))
        if not is_alike or {old.kind, new.kind} != {"tensor"}:
            raise Error(f"the output {new} cannot be carried to the input {old}")
    return dict(pairs)


def _port_named(name: object, ports: Sequence[Port], role: str) -> Port:
    by_name = {port.name: port for port in ports}
    if not isinstance(name, str) or name not in by_name:
        raise Error(f"unknown {role} {name!r}, expected {list(by_name)}{suggestion(str(name), by_name)}")
    return by_name[name]


def growing_axes(signature: Signature, carry: Mapping[str, str]) -> dict[str, int]:
    """For each input that is carried from an output that continues it, the axis along which it grows."""
    axes = {}
    for growth in signature.growths:
        past, present = signature.inputs[growth.input].name, signature.outputs[growth.output].name
        if carry.get(past) == present:
            axes[past] = growth.axis
    return axes
