"""What the open axes of a stream's tensors stand for: the batch, time, or something that only the caller knows.

A signature tells two things. An axis is *tied* if its size is that of an axis of another input, and it *changes* if the
output that is carried to it has another size there. Where those do not settle a question, the caller is asked.
"""

from collections.abc import Collection, Mapping
from math import prod

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.machine import require_memory
from nnopt.runtime.carrying import Links, growing_axes


def _ties(signature: Signature, fed: Collection[str]) -> dict[str, Dim]:
    """The symbols that a guard equates with the first axis of an input that is fed, each with the size of that axis."""
    leading = [port.shape[0] for port in signature.inputs if port.name in fed and not dims.is_static(port.shape[:1])]
    ties = {}
    for guard in (*signature.guards, *signature.branch_guards):
        for size in leading if guard.relation == "==" else ():
            for other in size + guard.value, size - guard.value:
                if (name := dims.symbol_name(other)) is not None and other not in leading:
                    ties[name] = size
    return ties


def _slides(signature: Signature, carry: Mapping[str, str], name: str, axis: int) -> bool:
    """Whether a step works out a new size for this axis from the old one, as for a cache that is cut to a window.

    Such an axis is time, even if the file gives it the name of another input's axis.
    """
    old = next(port.shape[axis] for port in signature.inputs if port.name == name)
    new = [dim for port in signature.outputs if port.name == carry.get(name) for dim in port.shape[axis : axis + 1]]
    own = dims.symbols_of(old)
    if new and dims.is_static(new):
        # The new size of a full window is a number, and a guard then says that the old one is enough to fill it.
        return {guard.relation for guard in signature.guards if not own.isdisjoint(guard.symbols)} == {">="}
    return new != [old] and not own.isdisjoint(dims.symbols_of(*new))


def _zeros(port: Port, shape: list[int]) -> Array:
    require_memory(prod(shape) * port.dtype.itemsize, f"the first value of '{port.name}'")
    return np.zeros(shape, port.dtype)


def examples(declared: Signature, names: Collection[str], given: Mapping[str, Array]) -> dict[str, Array]:
    """Likely values for these inputs, for a model that tells nothing before it is compiled for a call.

    They are only compiled for, and never run.
    """
    sizes = _sizes_in(declared, given)
    leading = [port for port in declared.inputs if port.name in given and not dims.is_static(port.shape[:1])]
    batch = next((len(given[port.name]) for port in leading if given[port.name].ndim), 1)
    arrays = {}
    for port in (port for port in declared.inputs if port.name in names):
        if not port.ranked:
            raise Error(f"the file gives no shape for '{port.name}', so give its first value to reset")
        shape = []
        for axis, dim in enumerate(port.shape):
            if isinstance(size := dims.substitute(dim, sizes), int):
                shape.append(size)
            else:
                shape.append(batch if axis == port.open_axes[0][0] else 0)
        arrays[port.name] = _zeros(port, shape)
    return arrays


def _sizes_in(signature: Signature, given: Mapping[str, Array]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for port in (port for port in signature.inputs if port.name in given):
        for axis, name in port.open_axes:
            if name is not None and axis < given[port.name].ndim:
                sizes.setdefault(name, given[port.name].shape[axis])
    return sizes


def _required_sizes(signature: Signature) -> dict[str, int]:
    """The symbols that a guard equates with a number, such as a depth that the file leaves open."""
    sizes = {}
    for guard in signature.guards:
        if guard.relation == "==" and len(guard.symbols) == 1:
            (name,) = guard.symbols
            for size in dims.symbol(name) - guard.value, dims.symbol(name) + guard.value:
                if isinstance(size, int) and size >= 0:
                    sizes[name] = size
    return sizes


def first_values(
    declared: Signature, compiled: Signature, carry: Mapping[str, str], given: Mapping[str, Array]
) -> dict[str, Array]:
    """Values for the carried inputs that are not given: empty along an axis that changes, and otherwise zeros."""
    sizes = _required_sizes(compiled) | _sizes_in(compiled, given)
    for name, size in _ties(compiled, given).items():
        if dims.symbols_of(size) <= sizes.keys():
            sizes.setdefault(name, dims.evaluate(size, sizes))
    missing = [port for port in declared.inputs if port.name in carry and port.name not in given]
    return {port.name: _zeros(port, _first_shape(port, compiled, carry, sizes)) for port in missing}


def _first_shape(declared: Port, compiled: Signature, carry: Mapping[str, str], sizes: Mapping[str, int]) -> list[int]:
    """The shape that a carried input starts with, given the `sizes` of the symbols that the other inputs settle."""
    name = declared.name
    old = next(port.shape for port in compiled.inputs if port.name == name)
    new = next(port.shape for port in compiled.outputs if port.name == carry[name])
    growing_axis = growing_axes(compiled, carry).get(name)
    computed = [axis for axis, dim in enumerate(new) if not dims.symbols_of(dim) <= set(compiled.symbols)]
    shape, empty_axes = list[int](), 0
    for axis, dim in enumerate(old):
        size = dims.substitute(dim, sizes)
        changes = new[axis : axis + 1] != (dim,)
        # A number where the file has an open size is only that of the example which the version was compiled for.
        is_from_example = isinstance(dim, int) and not isinstance(declared.shape[axis], int)
        is_time = axis == growing_axis or _slides(compiled, carry, name, axis)
        starts_empty = is_time or (changes and (is_from_example or not isinstance(size, int)))
        if starts_empty:
            size, empty_axes = 0, empty_axes + 1
        # If the data decides the length of a window, a name that it shares with another input's settles nothing.
        # Several such axes are no window, but a branch that gives an empty stand-in, as merged decoders have.
        is_guess = computed == [axis] and not starts_empty and not isinstance(dim, int)
        if not isinstance(size, int) or empty_axes > 1 or is_guess:
            unknown = f"the model does not tell the first size of '{name}' along axis {axis}"
            raise Error(f"{unknown}, so give its first value to reset")
        shape.append(size)
    return shape


def batch_axes(signature: Signature, links: Links, held: Collection[str]) -> dict[str, int] | None:
    """The axis of the batch in each of the `held` inputs that has one, or None if the signature does not tell."""
    fed = {port.name for port in signature.inputs}.difference(links.held)
    ties, growing = _ties(signature, fed), growing_axes(signature, links.pairs)
    shapes = {port.name: [dims.substitute(dim, ties) for dim in port.shape] for port in signature.inputs}
    bounds = [growth.bound for growth in signature.growths if signature.inputs[growth.input].name in growing]
    times = dims.symbols_of(*(bound for bound in bounds if bound is not None))
    open_axes: dict[str, dict[int, Dim]] = {}
    for port in (port for port in signature.inputs if port.name in held):
        if not port.ranked:
            return None
        if axes := [axis for axis, _ in port.open_axes if axis != growing.get(port.name)]:
            open_axes[port.name] = {axis: shapes[port.name][axis] for axis in axes}
    if not open_axes:
        return {}
    # The batch is in every tensor that has an open size left, and is not what makes any of them grow or slide.
    everywhere = set.intersection(*(set(axes.values()) for axes in open_axes.values()))
    for name, sizes in open_axes.items():
        everywhere -= {size for axis, size in sizes.items() if _slides(signature, links.pairs, name, axis)}
    candidates = {size for size in everywhere if times.isdisjoint(dims.symbols_of(size))}
    if named := {size for size in candidates if "batch" in str(size).lower()}:
        candidates = named
    else:  # it comes first in an input that is fed, or follows time there
        fed_shapes = [shapes[name] for name in fed if not dims.is_static(shapes[name][:1])]
        candidates &= {size for shape in fed_shapes for size in shape[:2]}
    if len(candidates) != 1:
        return None
    found = {name: [axis for axis, size in axes.items() if size in candidates] for name, axes in open_axes.items()}
    return {name: axes[0] for name, axes in found.items()} if all(len(axes) == 1 for axes in found.values()) else None
