"""Seeded random inputs that a model accepts. Its graph is read to find which indices are in range."""

import itertools
from collections.abc import Mapping

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.progress import report_progress
from nnopt.core.shapes import dims
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.dialects import nn
from nnopt.inspection.drawing import draw, inputs_for, sizes_for, step_sizes, with_past_in_use
from nnopt.inspection.subject import Subject
from nnopt.lowering.nn_to_linalg.growths import with_growths
from nnopt.sources.loading import read_module

_KEEPING_VALUES = (*nn.VIEWS, nn.Concat, nn.Cast)


def random_inputs(subject: Subject, seed: int = 0) -> dict[str, Array]:
    report_progress("reading the model")
    module = _module_of(subject, seed)
    if nn.is_lowered(module):
        from nnopt.lowering.emit.attributes import signature_of

        signature = signature_of(nn.entry_of(module))
        return _with_strings(inputs_for(signature, subject.shapes, None, seed), signature)
    function = nn.entry_of(module)
    signature = nn.signature_of(function)
    sizes = sizes_for(signature, {})
    found = {port.name: _index_limit(argument, sizes) for port, argument in zip(signature.inputs, function.args)}
    limits = {name: limit for name, (limit, _) in found.items() if limit is not None}
    vocabulary = signature.interface.vocabulary
    limits |= {port.name: len(vocabulary) for port in signature.inputs if port.kind == "strings"}
    # The mask and the pages of a checkpoint are drawn to fit, and its run in NumPy would take minutes.
    if signature.has_pages or (not vocabulary and all(is_exact for _, is_exact in found.values())):
        return draw(signature, sizes, limits, seed)
    for most in (2**62, 2, 1):  # only a run can tell whether computed indices and sizes are valid
        feeds = draw(signature, sizes, {name: min(limit, most) for name, limit in limits.items()}, seed)
        feeds = _with_strings(feeds, signature)
        try:
            reference.evaluate(module, feeds)
        except Error as error:
            problem = error
        else:
            return feeds
    raise Error(f"no random inputs are valid for this model, so give some with --inputs; {problem}")


def _with_strings(feeds: Mapping[str, Array], signature: Signature) -> dict[str, Array]:
    """The drawn inputs, with one of the model's own strings for each integer of an input of strings."""
    texts = np.array(signature.interface.vocabulary, object)
    strings = [port.name for port in signature.inputs if port.kind == "strings"]
    return {**feeds, **{name: texts[feeds[name] % len(texts), ...] for name in strings}}


def step_inputs(subject: Subject, past: int, seed: int = 0) -> dict[str, Array]:
    """Random inputs for a decoder's step, which takes one new token after `past` earlier ones."""
    report_progress("reading the model")
    nn.require_nn_stage(module := _module_of(subject, seed), "measured by steps")
    signature, _ = with_growths(function := nn.entry_of(module))
    sizes = sizes_for(signature, step_sizes(signature, past))
    limits = {port.name: _index_limit(argument, sizes)[0] for port, argument in zip(signature.inputs, function.args)}
    return with_past_in_use(draw(signature, sizes, {name: limit for name, limit in limits.items() if limit}, seed))


def _module_of(subject: Subject, seed: int) -> ModuleOp:
    """Reads the model, with a random call as its example if it needs one. That call must not fix an input's values."""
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
        module = read_module(subject.source, subject.shapes, draw(declared, sizes_for(declared, {}), {}, seed))
    except Error:
        raise advice from None
    if nn.signature_of(nn.entry_of(module)).fixed:
        raise advice
    return module


def _indexed_by(op: nn.Op, operand: int) -> dims.Dim | None:
    """The size of the axis that this operand has indices into, if it has any."""
    if isinstance(op.operator, nn.Gather | nn.Scatter) and operand == 1:
        return nn.type_of(op.operands[0]).shape[op.operator.axis]
    if isinstance(op.operator, nn.StoredGather) and operand == 0:
        return op.operator.matrix_shape(*map(nn.type_of, op.operands[1:]))[0]
    return None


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
            if (axis := _indexed_by(op, use.index)) is not None:
                size = dims.substitute(axis, sizes)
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
