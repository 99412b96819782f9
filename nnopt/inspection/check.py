"""`nnopt check`: compiled code against the reference, or against arrays that the user expects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dice import loaded_dice
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.progress import report_progress
from nnopt.dialects import nn
from nnopt.inspection.causes import Cause, find_cause
from nnopt.inspection.differences import TOLERANCE, Difference, compare, without_padding
from nnopt.inspection.excerpts import Case
from nnopt.inspection.leeway import compare_outputs, reference_outputs
from nnopt.inspection.subject import Feeds, Subject
from nnopt.runtime.model import tensors_of


@dataclass(frozen=True)
class FirstNan:
    op: str
    """The name of the op, or "input" if an input already holds a NaN."""
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Verdict:
    outputs: list[Difference]
    cause: Cause | None
    first_nan: FirstNan | None
    """This is where the reference first meets a NaN. It is looked for on request, or if an output holds one."""
    costs: Sequence[Difference] = ()
    """What narrow weights or 8-bit activations do to each output. `outputs` is then judged at full precision."""

    @property
    def agrees(self) -> bool:
        return all(output.agrees for output in self.outputs)


@loaded_dice()
def check(
    subject: Subject,
    feeds: Feeds,
    *,
    expected: Feeds | None = None,
    tolerance: float | None = None,
    find_nan: bool = False,
) -> Verdict:
    """Compares the compiled model with the reference, or with `expected`, which may name only some outputs."""
    whole = Case(subject.module(feeds), feeds)
    if expected is None and (exact := _at_full_precision(subject, whole.module)):
        verdict = check(exact, feeds, tolerance=tolerance, find_nan=find_nan)
        report_progress("compiling with less precision")
        costs = []
        for (name, result), wanted in zip(tensors_of(subject.compile(), feeds), reference_outputs(whole.module, feeds)):
            wanted = without_padding(wanted, result) if subject.settings.skip_padding else wanted
            costs.append(compare(name, result, wanted, tolerance))
        return replace(verdict, costs=costs)
    report_progress("compiling")
    model = subject.compile()
    named = tensors_of(model, feeds)
    results = [array for _, array in named]
    if nn.is_lowered(whole.module) and (expected is None or find_nan):
        raise Error("a lowered module has no reference; check it with --expect, or check the model that it came from")
    if expected is None:
        report_progress("running the reference")
        outputs = compare_outputs(whole.module, feeds, results, reference_outputs(whole.module, feeds), tolerance)
    else:
        _check_expected(expected, [name for name, _ in named])
        got = dict(named)
        outputs = [compare(name, got[name], array, tolerance) for name, array in expected.items()]
    verdict = Verdict(outputs, None, None)
    if nn.is_lowered(whole.module):
        return verdict
    if find_nan or any(map(_has_nan, results)):
        verdict = replace(verdict, first_nan=first_nan(whole))
    if verdict.agrees:
        return verdict
    widened = [each.tolerance for each in outputs if not each.agrees and each.tolerance > TOLERANCE]
    return replace(verdict, cause=find_cause(subject, whole, results, min(widened, default=tolerance)))


def _at_full_precision(subject: Subject, module: ModuleOp) -> Subject | None:
    """The subject without narrowed weights, rounded activations and skipped padding, or None if it has none."""
    settings = subject.settings
    # Only a stored product has a kernel that rounds. The others get one from the optimizer.
    kinds = (nn.StoredProduct, nn.Einsum, nn.ExpertMatMul) if settings.optimize else (nn.StoredProduct,)
    operators = (op.operator for op in module.walk() if isinstance(op, nn.Op))
    may_round = any(operator.parameters["coarse"] for operator in operators if isinstance(operator, kinds))
    is_asked = settings.optimize and (settings.lossy or settings.skip_padding)
    is_lossy = is_asked or (may_round and not settings.exact_activations)
    exact = replace(settings, weights=None, precision=None, exact_activations=True, skip_padding=False)
    return replace(subject, settings=exact) if is_lossy else None


def _check_expected(expected: Feeds, names: list[str]) -> None:
    if not expected:
        raise Error(f"there are no expected arrays; the outputs are {names}")
    for name, array in expected.items():
        if name not in names:
            raise Error(f"an expected array is named '{name}', but the outputs are {names}{suggestion(name, names)}")
        if array.dtype.kind not in "biufU" and not dtypes.is_supported(array.dtype):
            raise Error(f"the expected array '{name}' holds {array.dtype}, not numbers")


def _has_nan(array: Array) -> bool:
    return array.dtype.kind != "U" and dtypes.is_float(array.dtype) and bool(np.isnan(array).any())


def first_nan(case: Case) -> FirstNan | None:
    report_progress("looking for NaN")
    signature = nn.signature_of(nn.entry_of(case.module))
    arrays = signature.accept(case.feeds)
    found = [FirstNan("input", (port.name,)) for port, array in zip(signature.inputs, arrays) if _has_nan(array)]

    def observe(op: nn.Op, results: list[Array]) -> None:
        if not found and any(map(_has_nan, results)):
            found.append(FirstNan(op.name, nn.source_nodes_of(op)))

    reference.evaluate(case.module, case.feeds, observe)
    return found[0] if found else None
