"""From an opened checkpoint to a module."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.errors import Error, suggestion
from nnopt.dialects import nn
from nnopt.frontends.checkpoints.config import design_in_config
from nnopt.frontends.checkpoints.decoder import decoder
from nnopt.frontends.checkpoints.families import Design
from nnopt.frontends.checkpoints.layout import arranged
from nnopt.frontends.checkpoints.metadata import design_in_gguf
from nnopt.frontends.checkpoints.opening import Checkpoint
from nnopt.frontends.checkpoints.step import Step
from nnopt.frontends.checkpoints.tensors import Tensor
from nnopt.frontends.checkpoints.weights import Weights

LOGITS, ALL_LOGITS = "logits", "all_logits"


def checked(checkpoint: Checkpoint) -> tuple[Design, dict[str, Tensor]]:
    """The design and the tensors that it needs, from the headers alone."""
    if checkpoint.is_gguf:
        tensors = checkpoint.tensors()
        design = design_in_gguf(checkpoint.metadata, tensors)
    else:
        design, tensors = design_in_config(checkpoint.metadata), checkpoint.tensors()
    return design, arranged(design, tensors, checkpoint.is_gguf)


def import_checkpoint(checkpoint: Checkpoint, outputs: Sequence[str] | None) -> ModuleOp:
    """The module gives the chosen outputs, and always the caches after them, since no stream could do without."""
    with checkpoint.naming_errors():
        design, tensors = checked(checkpoint)
        weights = Weights(design, tensors, checkpoint.is_gguf)
        wanted, step = list(outputs or [LOGITS]), Step(design)
        logits = decoder(design, weights, step, all_positions=ALL_LOGITS in wanted)
        cache, known = step.cache, {LOGITS: logits}
        if ALL_LOGITS in wanted:
            known = {LOGITS: cache.last(logits), ALL_LOGITS: cache.packing.unpack(logits)}
        known |= cache.outputs
        for name in wanted:
            if name not in known:
                choices = f"'{LOGITS}', '{ALL_LOGITS}' and the caches"
                raise Error(f"there is no output {name!r}, but only {choices}{suggestion(name, [*known, ALL_LOGITS])}")
        wanted += [name for name in cache.outputs if name not in wanted]
        results = [(name, known[name]) for name in wanted]
        return nn.build_module(list(step.inputs.items()), results, definitions=step.definitions)
