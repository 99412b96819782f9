"""`nnopt optimize`: the declutter pipeline, from ONNX to ONNX."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from nnopt import api
from nnopt.core.dice import loaded_dice
from nnopt.core.errors import Error
from nnopt.core.progress import report_progress
from nnopt.inspection.differences import without_padding
from nnopt.inspection.excerpts import computing_ops
from nnopt.inspection.leeway import compare_outputs, reference_outputs
from nnopt.inspection.subject import Feeds, Subject
from nnopt.onnx.export.reading import Original, read_for_export
from nnopt.onnx.export.restraint import Restraint
from nnopt.onnx.export.writing import draft_of
from nnopt.pipeline.presets import declutter_with, optimize_and_report
from nnopt.sources.kinds import BUILT, ONNX, Source, kind_of, opened
from nnopt.sources.loading import read_for_call

_FOR_OUR_KERNELS = ("convolve_by_einsum", "sum_over_parts")
"""These rules add ops that cost nothing once fused, but that are nodes to another engine."""


@dataclass(frozen=True)
class Exported:
    before: Counter[str]
    """How many nodes of each op the main graph had."""
    after: Counter[str]
    files: list[Path]
    undecided: tuple[str, ...]
    """The nodes that were left as they are because what they do depends on open sizes."""
    error: float | None
    """The difference from the original's results, if there were inputs to try."""


def optimize_file(subject: Subject, output: Path, feeds: Feeds | None = None) -> Exported:
    """Writes ONNX, or nn-stage text to a .mlir file. With `feeds`, nothing is written unless the results agree."""
    if output.suffix.lower() == ".mlir":
        return _to_text(subject, output, feeds)
    source: Any = opened(subject.source)
    if kind_of(source) not in (ONNX, BUILT):  # a built file gets better advice when it is read
        raise Error("ONNX is written only for an ONNX model; name the output .mlir to get the optimized text")
    report_progress("reading the model")
    module, original = read_for_export(source, subject.shapes)
    simplify_for_export(subject, module, original)
    report_progress("writing")
    draft = draft_of(module, original)
    before = Counter(node.op_type for node in original.proto.graph.node)
    after = Counter(node.op_type for node in draft.model.graph.node)
    error = None
    if feeds is not None:
        with TemporaryDirectory(prefix="nnopt-") as folder:
            error = _agreement(subject, draft.save(Path(folder, "draft.onnx"))[0], feeds)
    return Exported(before, after, draft.save(output), original.undecided, error)


def simplify_for_export(subject: Subject, module: ModuleOp, original: Original) -> None:
    """Applies the rewrites that can be written back as ONNX, and that serve any engine."""
    if subject.settings.skip_padding:
        raise Error("ONNX cannot say that padding is skipped; give skip_padding where the model is compiled")
    report_progress("optimizing")
    settings = replace(subject.settings, disabled_rules=(*subject.settings.disabled_rules, *_FOR_OUR_KERNELS))
    optimizer = declutter_with(subject.passes, settings)
    optimizer.passes = list(map(Restraint(module, original).on, optimizer.passes))
    optimize_and_report(optimizer, module)


def _to_text(subject: Subject, output: Path, feeds: Feeds | None) -> Exported:
    def counts() -> Counter[str]:
        return Counter(op.name for op in computing_ops(module))

    report_progress("optimizing")
    module = api.load(subject.source, shapes=subject.shapes)
    before = counts()
    optimize_and_report(declutter_with(subject.passes, subject.settings), module)
    error = None if feeds is None else _agreement(subject, module, feeds)
    api.save(module, output)
    return Exported(before, counts(), [output], (), error)


@loaded_dice()
def _agreement(subject: Subject, optimized: Source, feeds: Feeds) -> float:
    """The largest error of the optimized model in the reference. It raises if that is more than rounding."""
    report_progress("running the reference")
    module = subject.module(feeds)
    after, before = (reference_outputs(read_for_call(source, feeds), feeds) for source in (optimized, module))
    if subject.settings.skip_padding:
        before = list(map(without_padding, before, after))
    differences = compare_outputs(module, feeds, after, before)
    wrong = [difference for difference in differences if not difference.agrees]
    if wrong and not subject.settings.weights:  # narrower weights were asked for
        problem = f"'{wrong[0].name}' would become {wrong[0].detail}"
        raise Error(f"nothing was written, since {problem}; nnopt check finds the cause")
    return max((difference.error for difference in differences), default=0.0)
