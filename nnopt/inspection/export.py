"""`nnopt optimize`: the declutter pipeline, from ONNX to ONNX."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx import ModelProto
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from nnopt import api
from nnopt.core.errors import Error
from nnopt.dialects import nn
from nnopt.inspection.arrays import compare
from nnopt.inspection.excerpts import computing_ops
from nnopt.inspection.subject import Feeds, Subject, progress
from nnopt.onnx.export.reading import Original, read_for_export
from nnopt.onnx.export.writing import Export, is_expressible
from nnopt.pipeline.presets import declutter_with
from nnopt.rewrite import Pass, Patch
from nnopt.rewrite.trace import Trace
from nnopt.sources.formats import Source

_FOR_OUR_KERNELS = ("convolve_by_einsum", "sum_over_parts")
"""These rules add ops that cost nothing once fused, but that are nodes to another engine."""


@dataclass(frozen=True)
class Exported:
    before: Counter[str]
    """The nodes of the main graph, by op."""
    after: Counter[str]
    files: list[Path]
    undecided: tuple[str, ...]
    """The nodes that were left as they are because what they do depends on open sizes."""
    error: float | None
    """The difference from the original's results, if there were inputs to try."""


class _Expressible(Pass):
    """Another pass, less the patches that the model's opset could not say."""

    def __init__(self, inner: Pass, module: ModuleOp, original: Original) -> None:
        self.inner, self.module, self.original = inner, module, original
        self.name, self.waits = inner.name, inner.waits

    def is_applicable(self, module: ModuleOp) -> bool:
        return self.inner.is_applicable(module)

    def reset(self) -> None:
        self.inner.reset()

    def patches(self, block: Block, trace: Trace) -> Iterator[Patch]:
        for patch in self.inner.patches(block, trace):
            if is_expressible(patch.replacements.values(), self.module, self.original):
                yield patch


def optimize_file(subject: Subject, output: Path, feeds: Feeds | None = None) -> Exported:
    """Writes ONNX, or nn-stage text to a .mlir file. With `feeds`, nothing is written unless the results agree."""
    if output.suffix.lower() == ".mlir":
        return _to_text(subject, output, feeds)
    source = Path(subject.source) if isinstance(subject.source, str | os.PathLike) else subject.source
    if not isinstance(source, Path | bytes | ModelProto) or (
        isinstance(source, Path) and source.suffix.lower() == ".mlir"
    ):
        raise Error("ONNX is written only for an ONNX model; name the output .mlir to get the optimized text")
    progress.info("reading the model")
    module, original = read_for_export(source, subject.shapes)
    progress.info("optimizing")
    settings = replace(subject.settings, disabled_rules=(*subject.settings.disabled_rules, *_FOR_OUR_KERNELS))
    optimizer = declutter_with(subject.passes, settings)
    optimizer.passes = [_Expressible(one, module, original) for one in optimizer.passes]
    optimizer.optimize(module)
    progress.info("writing")
    export = Export(module, original)
    before, after = (Counter(node.op_type for node in nodes) for nodes in (original.proto.graph.node, export.nodes))
    error = None
    if feeds is not None:
        with TemporaryDirectory(prefix="nnopt-") as folder:
            error = _agreement(subject, Export(module, original).save(Path(folder, "draft.onnx"))[0], feeds)
    return Exported(before, after, export.save(output), original.undecided, error)


def _to_text(subject: Subject, output: Path, feeds: Feeds | None) -> Exported:
    def counts() -> Counter[str]:
        return Counter(op.name for op in computing_ops(module))

    progress.info("optimizing")
    module = api.load(subject.source, shapes=subject.shapes)
    before = counts()
    declutter_with(subject.passes, subject.settings).optimize(module)
    error = None if feeds is None else _agreement(subject, module, feeds)
    api.save(module, output)
    return Exported(before, counts(), [output], (), error)


def _agreement(subject: Subject, optimized: Source, feeds: Feeds) -> float:
    progress.info("running the reference")
    module = subject.module(feeds)
    names = [port.name for port in nn.signature_of(nn.entry_of(module)).outputs]
    differences = list(map(compare, names, api.evaluate(optimized, feeds), api.evaluate(module, feeds)))
    for difference in differences:
        if not difference.agrees:
            problem = f"'{difference.name}' would become {difference.detail}"
            raise Error(f"nothing was written, since {problem}; nnopt check finds the cause")
    return max((difference.error for difference in differences), default=0.0)
