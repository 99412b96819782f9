"""Seeded random inputs that a model accepts: sizes that meet its guards, and indices that are in range."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.signature import NeedsExample, Port, Signature
from nnopt.core.system.machine import require_memory
from nnopt.dialects import nn
from nnopt.inspection.subject import Subject, progress
from nnopt.lowering.nn_to_linalg.growths import with_growths
from nnopt.sources.loading import read_module

BATCH, LENGTH, SIDE = 1, 128, 224
"""The usual size of an open first axis, of an open axis of an image, and of any other."""

_ATTEMPTS = 20_000
_KEEPING_VALUES = (*nn.VIEWS, nn.Concat, nn.Cast)


def random_inputs(subject: Subject, seed: int = 0) -> dict[str, Array]:
    progress.info("reading the model")
    module = _module_of(subject, seed)
    if nn.is_lowered(module):
        from nnopt.lowering.emit.attributes import signature_of

        signature = signature_of(nn.entry_of(module))
        signature.check_names(subject.shapes)
        sizes = _sizes(signature, signature.sizes_in(subject.shapes))
        return _draw(signature, sizes, dict.fromkeys((port.name for port in signature.inputs), 1), seed)
    function = nn.entry_of(module)
    signature = nn.signature_of(function)
    sizes = _sizes(signature, {})
    found = {port.name: _index_limit(argument, sizes) for port, argument in zip(signature.inputs, function.args)}
    limits = {name: limit for name, (limit, _) in found.items() if limit is not None}
    if all(is_exact for _, is_exact in found.values()):
        return _draw(signature, sizes, limits, seed)
    for most in (2**62, 2, 1):  # only a run can tell whether computed indices and sizes are valid
        feeds = _draw(signature, sizes, {name: min(limit, most) for name, limit in limits.items()}, seed)
        try:
            reference.evaluate(module, feeds)
        except Error as error:
            problem = error
        else:
            return feeds
    raise Error(f"no random inputs are valid for this model, so give some with --inputs; {problem}")


def step_inputs(subject: Subject, past: int, seed: int = 0) -> dict[str, Array]:
    """Those of a decoder that takes one token after so many."""
    progress.info("reading the model")
    nn.require_nn_stage(module := _module_of(subject, seed), "measured by steps")
    signature, _ = with_growths(function := nn.entry_of(module))
    if not signature.growths:
        raise Error("no output of this model continues an input, so it has no past")
    lengths: list[tuple[Dim, int]] = [
        (signature.inputs[each.input].shape[each.axis], past) for each in signature.growths
    ]
    for port in signature.inputs:
        if dtypes.is_integer(port.dtype) and port.shape and "encoder" not in port.name:
            lengths.append((port.shape[-1], past + 1 if "mask" in port.name else 1))
    given = {name: size for dim, size in lengths[::-1] if (name := dims.symbol_name(dim))}
    sizes = _sizes(signature, given)
    limits = {port.name: _index_limit(argument, sizes)[0] for port, argument in zip(signature.inputs, function.args)}
    feeds = _draw(signature, sizes, {name: limit for name, limit in limits.items() if limit}, seed)
    return {name: np.ones_like(array) if array.dtype == dtypes.BOOL else array for name, array in feeds.items()}


def _module_of(subject: Subject, seed: int) -> ModuleOp:
    try:
        return read_module(subject.source, subject.shapes)
    except NeedsExample as need:
        declared = need.declared
        advice = Error(f"{str(need).rpartition('; ')[0]}; random inputs will not do, so give some with --inputs")
    if declared.interface.inputs:
        raise advice
    if not all(port.ranked for port in declared.inputs):
        raise Error(f"{advice}, or give every input's --shape")
    try:
        module = read_module(subject.source, subject.shapes, _draw(declared, _sizes(declared, {}), {}, seed))
    except Error:
        raise advice from None
    if nn.signature_of(nn.entry_of(module)).fixed:
        raise advice
    return module


def _sizes(signature: Signature, given: Mapping[str, int]) -> dict[str, int]:
    usual: dict[str, int] = {}
    for port in signature.inputs:
        for axis, dim in enumerate(port.shape):
            if (name := dims.symbol_name(dim)) is not None and name not in given:
                is_image = len(port.shape) == 4 and any(port.shape[a] in (1, 3) for a in (1, 3))
                usual.setdefault(name, BATCH if axis == 0 and len(port.shape) > 1 else SIDE if is_image else LENGTH)
    for sizes in itertools.islice(_candidates(usual), _ATTEMPTS):
        if all(guard.holds({**sizes, **given}) for guard in (*signature.guards, *signature.branch_guards)):
            return {**sizes, **given}
    guards = " and ".join(map(str, signature.guards))
    raise Error(f"found no sizes for which {guards}; give some with --shape or --inputs")


def _candidates(usual: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """The usual sizes, then others for one or two symbols, or for all that are not a batch's."""
    yield dict(usual)
    groups: list[Sequence[str]] = [[name for name in usual if usual[name] != BATCH], *([name] for name in usual)]
    groups += itertools.combinations(usual, 2)
    for size in itertools.chain(range(LENGTH, 0, -1), range(LENGTH + 1, 1025), (2**power for power in range(11, 21))):
        for group in groups:
            yield {**usual, **dict.fromkeys(group, size)}


def _index_limit(argument: SSAValue, sizes: Mapping[str, int]) -> tuple[int | None, bool]:
    """The shortest axis that an input indexes, if any, and whether its values get there unchanged."""
    limits, is_exact = [], True
    pending = [(argument, True)] if dtypes.is_integer(nn.type_of(argument).dtype) else []
    seen = set(pending)
    while pending:
        value, is_same = pending.pop()
        for use in value.uses:
            if not isinstance(op := use.operation, nn.Op):
                continue
            if isinstance(op.operator, nn.Gather | nn.Scatter) and use.index == 1:
                size = dims.substitute(nn.type_of(op.operands[0]).shape[op.operator.axis], sizes)
                limits += [size] if isinstance(size, int) else []
                is_exact = is_exact and is_same and isinstance(size, int)
                continue
            is_exact = is_exact and not isinstance(op.operator, nn.Define)
            stays = is_same and isinstance(op.operator, _KEEPING_VALUES)
            # A region's last arguments are the op's last operands.
            inner = [region.block.args[::-1][len(op.operands) - 1 - use.index :][:1] for region in op.regions]
            for result in itertools.chain(op.results, *inner):
                if dtypes.is_integer(nn.type_of(result).dtype) and (result, stays) not in seen:
                    seen.add((result, stays))
                    pending.append((result, stays))
    return min(limits, default=None), is_exact


def _draw(signature: Signature, sizes: Mapping[str, int], limits: Mapping[str, int], seed: int) -> dict[str, Array]:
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

    return {port.name: np.asarray(one(port)).astype(port.dtype) for port in signature.inputs}
