"""The whole of `nnopt quantize`, step by step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

from nnopt import api
from nnopt.core.dice import loaded_dice
from nnopt.core.errors import Error
from nnopt.core.progress import report_progress
from nnopt.frontends.onnx import structure
from nnopt.frontends.onnx.inputs import declared_port
from nnopt.inspection.bench import converted, repeat_warm
from nnopt.inspection.export import simplify_for_export
from nnopt.inspection.subject import Feeds, Subject
from nnopt.onnx.export.graph import Inexpressible
from nnopt.onnx.export.reading import read_for_export
from nnopt.onnx.export.saving import Draft
from nnopt.onnx.export.writing import Export
from nnopt.onnx.format.bundle import Bundle
from nnopt.quantizing import graphs
from nnopt.quantizing.calibration import whole_ranges
from nnopt.quantizing.distances import Distances, measure, require_finite_outputs, worst
from nnopt.quantizing.layers import Layer, fastest_weight_bits, find_layers, require_unquantized
from nnopt.quantizing.samples import Samples, samples_in
from nnopt.quantizing.search import Search
from nnopt.runtime.model import Model, tensors_of
from nnopt.sources.kinds import ONNX, kind_of, opened

AIMED_SHARE, ACCEPTED_SHARE = 0.9, 0.95
"""The search aims at the first share of the tolerance, and a file is accepted within the second.

The probe, nnopt's integer kernels and other engines all round some values to different codes, and need that room.
"""


@dataclass(frozen=True)
class Outcome:
    """What became of one layer."""

    name: str
    op: str
    is_quantized: bool
    cost: float | None
    """The distance when this layer alone is quantized, if it can be."""
    reason: str | None
    """Why it stays in float."""


@dataclass(frozen=True)
class Quantized:
    layers: list[Outcome]
    weight_bits: int
    sample_shapes: dict[str, tuple[int, ...]]
    samples: int
    """How many samples it calibrated on."""
    distances: Distances
    held_back_samples: int
    held_back_distances: Distances
    has_used_held_back: bool
    """Whether the first choice of layers failed on the samples that were held back, so that they guided another."""
    seconds_before: float
    """The median time of a call of the source, on the first sample."""
    seconds_after: float
    bytes_before: int
    bytes_after: int
    files: list[Path]


@loaded_dice()
def quantize_file(
    subject: Subject, arrays: Feeds, tolerance: float, output: Path, *, bits: int | None = None, seconds: float = 1.0
) -> Quantized:
    """Writes the model with as many layers in 8 bits as the tolerance allows, or raises and writes nothing."""
    if output.suffix.lower() in (".mlir", ".nnopt"):
        raise Error(f"quantize writes ONNX, which the name {output.name} would hide")
    if subject.settings.weights or subject.settings.precision:
        raise Error("quantize chooses the precision itself, so it cannot go with --weights or --precision")
    bits = bits or fastest_weight_bits(subject.target)
    draft, bytes_before = _float_draft(subject)
    layers, reasons = find_layers(draft)
    _require_layers(draft, layers, reasons)

    report_progress("compiling the original")
    original = subject.compile()
    samples = samples_in(arrays, [declared_port(info, "strings") for info in draft.model.graph.input], original)
    require_finite_outputs(original, samples)
    fitted, held = samples.split()

    with TemporaryDirectory(prefix="nnopt-", ignore_cleanup_errors=True) as folder:
        compile = partial(_compile, subject, folder)
        observer = compile(draft, "for calibration", list(dict.fromkeys(layer.data for layer in layers)))
        finite = whole_ranges(observer, samples)
        reasons |= {layer.position: "its data is not always finite" for layer in layers if layer.data not in finite}
        layers = [layer for layer in layers if layer.data in finite]
        _require_layers(draft, layers, reasons)

        probe, controls = graphs.probe(draft, layers)
        search = Search(original, observer, compile(probe, "for the search"), controls, bits)

        def trial_of(chosen: Sequence[Layer]) -> _Trial:
            candidate = graphs.quantized(draft, chosen, search.ranges, bits)
            model = compile(candidate, f"with {len(chosen)} of {len(layers)} layers quantized")
            run = partial(tensors_of, model)
            on_fitted, on_held = (measure(original, [run], group, "checking")[0] for group in (fitted, held))
            return _Trial(chosen, candidate, model, on_fitted, on_held)

        best, costs, has_used_held = _settle(search, trial_of, tolerance, samples)
        first = next(iter(samples))
        seconds_before, seconds_after = (_time(model, first, seconds) for model in (original, best.model))

    report_progress("writing")
    files = best.draft.save(output)
    return Quantized(
        layers=_outcomes(draft, costs, best.layers, reasons),
        weight_bits=bits,
        sample_shapes={name: array.shape for name, array in first.items()},
        samples=len(fitted),
        distances=best.distances,
        held_back_samples=len(held),
        held_back_distances=best.held_back_distances,
        has_used_held_back=has_used_held,
        seconds_before=seconds_before,
        seconds_after=seconds_after,
        bytes_before=bytes_before,
        bytes_after=sum(file.stat().st_size for file in files),
        files=files,
    )


def _float_draft(subject: Subject) -> tuple[Draft, int]:
    """Gives the optimized model, whose norms are folded into its weights, and the size of the source."""
    source = opened(subject.source)
    if not isinstance(source, Bundle) or kind_of(source) is not ONNX:
        raise Error("only an ONNX file can be quantized")
    report_progress("reading the model")
    module, original = read_for_export(source, subject.shapes)
    require_unquantized(original.source)
    simplify_for_export(subject, module, original)
    try:
        export = Export(module, original, keeps_dense_layers=True)
    except Inexpressible:  # the rewrites were checked only against the usual way to write a product
        export = Export(module, original)
    return graphs.with_channel_scales(export.draft), original.nbytes


def _require_layers(draft: Draft, layers: Sequence[Layer], reasons: Mapping[int, str]) -> None:
    if layers:
        return
    if not reasons:
        raise Error("there is nothing to quantize, since the main graph has no convolution and no dense layer")
    position, reason = min(reasons.items())
    name = structure.name_of(draft.model.graph.node[position])
    raise Error(f"there is nothing to quantize, since every layer must stay as it is; for {name!r}, {reason}")


def _compile(subject: Subject, folder: str, draft: Draft, purpose: str, outputs: Sequence[str] | None = None) -> Model:
    """Compiles through a file, since a message in memory cannot hold more than 2 GB."""
    report_progress(f"compiling {purpose}")
    path = draft.save(Path(mkdtemp(dir=folder), "draft.onnx"))[0]
    return api.compile(
        path, outputs=outputs, threads=subject.threads, settings=subject.settings, passes=subject.passes, cache=False
    )


@dataclass(frozen=True)
class _Trial:
    """A quantized model as it would be written, compiled and measured."""

    layers: Sequence[Layer]
    draft: Draft
    model: Model
    distances: Distances
    held_back_distances: Distances


def _settle(
    search: Search, trial_of: Callable[[Sequence[Layer]], _Trial], tolerance: float, samples: Samples
) -> tuple[_Trial, dict[Layer, float], bool]:
    """Gives the first trial that is within the tolerance, the layers' costs, and whether all samples had a say.

    As a rule the search's first answer stands. If it fails on the samples held back, it starts again with them.
    Each further failure takes twice as many layers away as the last, so that there are few compiles.
    """
    fitted, held = samples.split()
    search.calibrate(fitted)
    groups, costs = [fitted], search.costs(fitted)
    most, step = len(costs), 1
    while True:
        layers = sorted(costs, key=costs.__getitem__)
        count = max(search.most_within(AIMED_SHARE * tolerance, layers[:most], groups), 1)
        trial = trial_of(layers[:count])
        allowed = ACCEPTED_SHARE * tolerance if count > 1 else tolerance  # the only other choice is to give up
        distance = max(worst(trial.distances), worst(trial.held_back_distances))
        if distance <= allowed:
            return trial, costs, len(groups) > 1
        if len(groups) == 1 and worst(trial.distances) <= allowed:
            search.calibrate(samples)
            groups, costs = [fitted, held], search.costs(fitted)
            costs = {layer: max(cost, costs[layer]) for layer, cost in search.costs(held).items()}
        elif count > 1:
            most, step = max(count - step, 1), step * 2
        else:
            raise Error(
                f"nothing was written, since no layer can be quantized within {tolerance:g}; "
                f"the one that costs least gives a distance of {distance:.2g} by itself"
            )


def _time(model: Model, feeds: Feeds, seconds: float) -> float:
    report_progress("timing")
    return median(repeat_warm(partial(model.run, converted(feeds, model)), seconds))


def _outcomes(
    draft: Draft, costs: Mapping[Layer, float], chosen: Sequence[Layer], reasons: Mapping[int, str]
) -> list[Outcome]:
    reasons = {**reasons, **{layer.position: "it costs too much accuracy" for layer in costs if layer not in chosen}}
    cost_at = {layer.position: cost for layer, cost in costs.items()}
    return [
        Outcome(structure.name_of(node), node.op_type, i not in reasons, cost_at.get(i), reasons.get(i))
        for i, node in enumerate(draft.model.graph.node)
        if i in cost_at or i in reasons
    ]
