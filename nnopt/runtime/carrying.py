"""Which outputs a stream carries to which inputs, and what those inputs hold before the first step."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes import dims
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.machine import require_memory

PAST, PRESENT = "past_key_values", "present"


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
    inputs, outputs = ({port.name: port for port in ports} for ports in (signature.inputs, signature.wrapped_outputs))
    for names in pairs.items():
        for kind, name, ports in zip(("input", "output"), names, (inputs, outputs)):
            if not isinstance(name, str) or name not in ports:
                raise Error(f"unknown {kind} {name!r}, expected {list(ports)}{suggestion(str(name), ports)}")
        old, new = inputs[names[0]], outputs[names[1]]
        is_alike = old.dtype == new.dtype and (len(old.shape) == len(new.shape) or not (old.ranked and new.ranked))
        if not is_alike or {old.kind, new.kind} != {"tensor"}:
            raise Error(f"the output {new} cannot be carried to the input {old}")
    return dict(pairs)


def growing_axes(signature: Signature, carry: Mapping[str, str]) -> dict[str, int]:
    """For each input that is carried from an output that continues it, the axis along which it grows."""
    ends = [
        (signature.inputs[each.input].name, signature.outputs[each.output].name, each) for each in signature.growths
    ]
    return {past: growth.axis for past, present, growth in ends if carry.get(past) == present}


def batch_axis(port: Port, growing: int | None) -> int | None:
    """The axis that is taken for the batch: the first open one that does not grow, or 0 if the rank is unknown."""
    return next((axis for axis, _ in port.open_axes if axis != growing), None if port.ranked else 0)


def first_values(signature: Signature, carry: Mapping[str, str], given: Mapping[str, Array]) -> dict[str, Array]:
    """Zeros for the carried inputs that are not given, of the sizes that the given ones and the outputs imply."""
    known = [(port, given[port.name].shape) for port in signature.inputs if port.name in given]
    open_sizes = [
        (axis, name, shape[axis]) for port, shape in known for axis, name in port.open_axes if axis < len(shape)
    ]
    sizes = {name: size for _, name, size in open_sizes[::-1] if name is not None}
    batch = next((size for axis, _, size in open_sizes if axis == 0), 1)
    axes, outputs = growing_axes(signature, carry), {port.name: port for port in signature.outputs}

    def shape_of(port: Port) -> Sequence[int]:
        if not port.ranked:
            raise Error(f"the file gives no shape for '{port.name}', so give its first value to reset")
        shape, growing = [], axes.get(port.name)
        for axis, dim in enumerate(port.shape):
            told = (dims.substitute(each, sizes) for each in (dim, *outputs[carry[port.name]].shape[axis : axis + 1]))
            otherwise = batch if axis == batch_axis(port, growing) else 0
            shape.append(0 if axis == growing else next((size for size in told if isinstance(size, int)), otherwise))
        require_memory(prod(shape) * port.dtype.itemsize, f"the first value of '{port.name}'")
        return shape

    missing = [port for port in signature.inputs if port.name in carry and port.name not in given]
    return {port.name: np.zeros(shape_of(port), port.dtype) for port in missing}
