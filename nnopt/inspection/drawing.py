"""Seeded random inputs for a signature, at sizes that meet its guards."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims, paging
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.machine import require_memory

BATCH, LENGTH, SIDE = 1, 128, 224
"""The usual sizes of an open first axis, of an open axis in general, and of an open axis of an image."""

_ATTEMPTS = 20_000
"""At most this many sets of sizes are tried against the guards, which bounds the search."""


def inputs_for(
    signature: Signature, shapes: Mapping[str, Sequence[int]], past: int | None, seed: int
) -> dict[str, Array]:
    """Draws inputs for code that has no graph to say what its integers index. So they are 0, and masks are 1."""
    signature.check_names(shapes)
    given = signature.sizes_in(shapes) | ({} if past is None else step_sizes(signature, past))
    limits = {port.name: 1 for port in signature.inputs if "mask" not in port.name.lower()}
    feeds = draw(signature, sizes_for(signature, given), limits, seed)
    return feeds if past is None else with_past_in_use(feeds)


def step_sizes(signature: Signature, past: int) -> dict[str, int]:
    """The open sizes of a decoder's step, which takes one new token after `past` earlier ones."""
    if not (signature.growths or signature.has_pages):
        raise Error("no output of this model continues an input, so it has no past")
    lengths: list[tuple[Dim, int]] = [
        (signature.inputs[each.input].shape[each.axis], past) for each in signature.growths
    ]
    for port in signature.inputs:
        if dtypes.is_integer(port.dtype) and port.shape and "encoder" not in port.name and port.name not in paging.HELD:
            lengths.append((port.shape[-1], past + 1 if "mask" in port.name else 1))
    return {name: size for dim, size in lengths[::-1] if (name := dims.symbol_name(dim))}


def with_past_in_use(feeds: Mapping[str, Array]) -> dict[str, Array]:
    """Sets every boolean input, since a merged decoder has such a flag to say that it should use its past."""
    return {name: np.ones_like(array) if array.dtype == dtypes.BOOL else array for name, array in feeds.items()}


def sizes_for(signature: Signature, given: Mapping[str, int]) -> dict[str, int]:
    """Chooses a size for each symbol that is not `given`, such that all the guards hold."""
    usual: dict[str, int] = {}
    for port in signature.inputs:
        for axis, dim in enumerate(port.shape):
            if (name := dims.symbol_name(dim)) is not None and name not in given:
                usual.setdefault(name, _usual_size(port, axis))
    if signature.has_pages:
        usual |= _sizes_of_cache(signature, usual, given)
    for sizes in itertools.islice(_candidates(usual), _ATTEMPTS):
        if all(guard.holds({**sizes, **given}) for guard in (*signature.guards, *signature.branch_guards)):
            return {**sizes, **given}
    guards = " and ".join(map(str, signature.guards))
    raise Error(f"found no sizes for which {guards}; give some with --shape or --inputs")


def _usual_size(port: Port, axis: int) -> int:
    if axis == 0 and len(port.shape) > 1:
        return BATCH
    is_image = len(port.shape) == 4 and (port.shape[1] in (1, 3) or port.shape[3] in (1, 3))
    return SIDE if is_image else LENGTH


def _sizes_of_cache(signature: Signature, usual: Mapping[str, int], given: Mapping[str, int]) -> dict[str, int]:
    """The sizes that are not given of a cache in pages, which holds just the past that the mask speaks of."""
    shapes, sizes = {port.name: port.shape for port in signature.inputs}, {**usual, **given}
    mask, columns = _mask_and_columns(signature)
    chosen = {str(mask): dims.evaluate(columns, sizes)} if str(mask) in usual else {}
    past = max(dims.evaluate(mask - columns, sizes | chosen), 0)
    (rows, in_row), (pages, *_, page, _) = shapes[paging.TABLE], shapes[paging.POOL]
    count = dims.evaluate(dims.ceil_div(past, page), {})
    chosen |= {str(in_row): count, str(pages): count * dims.evaluate(rows, sizes)}
    return {name: size for name, size in chosen.items() if name in usual}


def _mask_and_columns(signature: Signature) -> tuple[Dim, Dim]:
    """For a model with a cache in pages: the width of its mask, and that of a step's new tokens."""
    columns = next(port.shape[1] for port in signature.outputs if port.name == paging.REAL)
    return next((port.shape[-1] for port in signature.inputs if "mask" in port.name and port.shape), columns), columns


def _candidates(usual: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """The sizes to try: the usual ones, then each other size for one symbol, two, or all but the batch's."""
    yield dict(usual)
    groups: list[Sequence[str]] = [[name for name in usual if usual[name] != BATCH], *([name] for name in usual)]
    groups += itertools.combinations(usual, 2)
    for size in itertools.chain(range(LENGTH, 0, -1), range(LENGTH + 1, 1025), (2**power for power in range(11, 21))):
        for group in groups:
            yield {**usual, **dict.fromkeys(group, size)}


def draw(signature: Signature, sizes: Mapping[str, int], limits: Mapping[str, int], seed: int) -> dict[str, Array]:
    """Draws each input at these sizes. An integer input that `limits` names stays below its limit."""
    random = np.random.default_rng(seed)

    def one(port: Port) -> Array:
        shape = dims.static(port.type.bound(sizes).shape)
        require_memory(8 * dims.evaluate(dims.product(shape), {}), f"drawing input '{port.name}'")
        if port.name in signature.fixed:
            return signature.fixed[port.name]
        if dtypes.is_float(port.dtype) or dtypes.is_narrow(port.dtype):
            return random.standard_normal(shape)
        if "mask" in port.name.lower() and limits.get(port.name, 2) > 1:
            return np.ones(shape)  # a random mask would leave out half of the input
        low, high = map(int, dtypes.limits(port.dtype))
        if port.name in limits:
            return random.integers(0, min(max(limits[port.name], 1), high + 1), shape)
        return random.integers(low, high + 1, shape) if port.dtype.itemsize == 1 else random.integers(1, 5, shape)

    feeds = {port.name: np.asarray(one(port)).astype(port.dtype) for port in signature.inputs}
    if signature.has_pages:
        (mask, columns), table = _mask_and_columns(signature), feeds[paging.TABLE]
        table[...] = np.arange(table.size).reshape(table.shape) % max(len(feeds[paging.POOL]), 1)
        feeds[paging.LENGTHS][...] = dims.evaluate(mask - columns, sizes)
    return feeds
