"""How a file of arrays holds several samples. A sample is the inputs of one call, and a view of those arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes.ports import Port
from nnopt.inspection.subject import Feeds
from nnopt.runtime.model import Model, tensors_of

HELD_BACK_EVERY = 4
"""This is the distance between two samples that are held back. They are spread, since a file may be sorted by class."""
FEWEST_TO_HOLD_BACK = 8
"""With fewer samples than this, calibration needs them all."""
_ROUNDING = 1e-3
"""A row may change by this share of an output's largest magnitude when it joins a batch, as other kernels run."""


@dataclass(frozen=True)
class Samples:
    stacks: Mapping[str, Array]
    """Each input has an array whose first axis counts the samples. A stack of one serves every sample."""
    numbers: Sequence[int]
    """Which of the file's samples these are."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Feeds]:
        for number in self.numbers:
            yield {name: stack[number if len(stack) > 1 else 0, ...] for name, stack in self.stacks.items()}

    def at_most(self, count: int) -> "Samples":
        """Gives up to `count` samples, evenly spread."""
        count = min(count, len(self))
        return replace(self, numbers=[self.numbers[i * len(self) // count] for i in range(count)])

    def split(self) -> tuple["Samples", "Samples"]:
        """Gives the samples to calibrate on, and those that are held back, which may be none."""
        held = self.numbers[HELD_BACK_EVERY - 1 :: HELD_BACK_EVERY] if len(self) >= FEWEST_TO_HOLD_BACK else range(0)
        return replace(self, numbers=[n for n in self.numbers if n not in held]), replace(self, numbers=held)


def samples_in(arrays: Feeds, ports: Sequence[Port], model: Model) -> Samples:
    """Cuts the arrays into samples. The ports are all that the file declares, so those with defaults too."""
    by_name = {port.name: port for port in ports}
    for name in arrays:
        if name not in by_name:
            raise Error(f"the samples name an unknown input {name!r}, expected {[*by_name]}{suggestion(name, by_name)}")
    for port in model.inputs:
        if port.is_container:
            raise Error(f"input {port.name!r} is a {port.kind}, which a file of samples cannot hold")
        if port.name not in arrays:
            raise Error(f"the samples lack input {port}; they hold {list(arrays)}")
    for name, array in arrays.items():
        if array.dtype.kind == "f" and array.size and np.isnan(array.min()):
            where = [int(i) for i in np.unravel_index(array.argmin(), array.shape)]
            raise Error(f"the samples of {name!r} hold a NaN, at {where}")

    stacks = {name: _stacked(array, by_name[name]) for name, array in arrays.items()}
    batched = [name for name, array in arrays.items() if _has_open_rows(array, by_name[name])]
    if batched and _rows_are_independent(model, stacks, {name: arrays[name] for name in batched}):
        stacks |= {name: arrays[name][:, np.newaxis] for name in batched}
    for name, array in arrays.items():
        if not len(stacks[name]) or (name in batched and not len(array)):
            raise Error(f"there are no samples of {name!r}, whose array has shape {list(array.shape)}")
    counts = {name: len(stack) for name, stack in stacks.items()}
    if len(set(counts.values()) - {1}) > 1:
        raise Error(f"the inputs have different numbers of samples: {counts}")
    return Samples(stacks, range(max(counts.values(), default=1)))


def _has_open_rows(array: Array, port: Port) -> bool:
    """Whether the array has the input's own rank, and the input's first size is open."""
    if not port.ranked:
        return array.ndim > 0
    return array.ndim == len(port.shape) > 0 and not isinstance(port.shape[0], int)


def _stacked(array: Array, port: Port) -> Array:
    """Gives the array with a first axis that counts its samples. Open rows count as one sample here."""
    first = port.shape[0] if port.shape else None
    if port.ranked and array.ndim == len(port.shape) + 1:
        stack = array
    elif array.ndim == len(port.shape) and isinstance(first, int) and first and len(array) % first == 0:
        stack = array.reshape(len(array) // first, first, *array.shape[1:])
    else:
        stack = array[np.newaxis]
    try:
        port.check_shape(stack.shape[1:])
    except Error:
        raise Error(
            f"the samples of {port.name!r} have shape {list(array.shape)}, but the input has {list(port.shape)}; "
            "join samples along its first axis, or stack them along a new one"
        ) from None
    return stack


def _rows_are_independent(model: Model, stacks: Mapping[str, Array], batches: Mapping[str, Array]) -> bool:
    """Whether two rows give together what they give apart. An open first axis may also be time, or a graph's nodes."""
    if max(map(len, batches.values())) < 2 or not all(map(len, (*stacks.values(), *batches.values()))):
        return False
    others = {name: stack[0, ...] for name, stack in stacks.items()}

    def outputs_of(rows: slice) -> list[Array]:
        feeds = others | {name: batch[rows] if len(batch) > 1 else batch for name, batch in batches.items()}
        return [array for _, array in tensors_of(model, feeds)]

    try:
        firsts, seconds, both = outputs_of(slice(0, 1)), outputs_of(slice(1, 2)), outputs_of(slice(0, 2))
    except Error:
        return False
    return all(map(_are_joined_in, firsts, seconds, both))


def _are_joined_in(first: Array, second: Array, both: Array) -> bool:
    if first.shape == second.shape == both.shape:
        return _are_close(first, both) and _are_close(second, both)
    for axis in range(both.ndim):
        try:
            if _are_close(np.concatenate([first, second], axis), both):
                return True
        except ValueError:
            continue
    return False


def _are_close(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype.kind in "OU":
        return bool(np.array_equal(a, b))
    a, b = a.astype(np.float64), b.astype(np.float64)
    largest = np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=_ROUNDING * largest, equal_nan=True))
