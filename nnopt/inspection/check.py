"""`nnopt check`: compiled code against the reference, and the search for the cause of a difference.

The reference can run the graph after any patch, so bisecting the patches finds a wrong rule without compiling. If the
fully optimized graph is still right, the fault is in the code, and bisecting over its first n kernels finds that.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dice import loaded_dice
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.progress import report_progress
from nnopt.core.system.files import atomic_text
from nnopt.dialects import nn
from nnopt.dialects.text.modules import write_module
from nnopt.inspection.arrays import TOLERANCE, Difference, compare, write_arrays
from nnopt.inspection.excerpts import Case, ancestors, computing_ops, excerpt, outermost
from nnopt.inspection.flow import title_of
from nnopt.inspection.leeway import compare_outputs, reference_outputs
from nnopt.inspection.subject import Feeds, Subject
from nnopt.pipeline.compiler import optimizers_of
from nnopt.rewrite import Patch, Step
from nnopt.runtime.model import tensors_of

_DEPTHS = (1, 2, 3, 4, 8, 16, 32)
"""How far back from the fault a reproducer may reach, before the whole graph is taken."""


@dataclass(frozen=True)
class Cause:
    kind: Literal["rule", "kernel", "expected", "unknown"]
    description: str
    name: str = ""
    """Of the rule, or of the ops in the kernel."""
    sources: tuple[str, ...] = ()
    reproducer: Case | None = None
    """A wrong kernel's is to be compiled with `optimize=False`, which takes its kernels as they are."""


@dataclass(frozen=True)
class FirstNan:
    op: str
    """Or "input"."""
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Verdict:
    outputs: list[Difference]
    cause: Cause | None
    first_nan: FirstNan | None
    """In the reference's run, if it was asked for or if an output holds a NaN."""
    costs: Sequence[Difference] = ()
    """Of narrow weights that were asked for, and of activations in 8 bits. The `outputs` are then those without."""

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
    """`expected` may name only some of the outputs."""
    whole = Case(subject.module(feeds), feeds)
    if expected is None and (exact := _at_full_precision(subject, whole.module)):
        verdict = check(exact, feeds, tolerance=tolerance, find_nan=find_nan)
        report_progress("compiling with less precision")
        pairs = zip(tensors_of(subject.compile(), feeds), _reference(whole))
        return replace(verdict, costs=[compare(name, got, wanted, tolerance) for (name, got), wanted in pairs])
    report_progress("compiling")
    model = subject.compile()
    named = tensors_of(model, feeds)
    got, names, results = dict(named), [name for name, _ in named], [array for _, array in named]
    if nn.is_lowered(whole.module) and (expected is None or find_nan):
        raise Error("a lowered module has no reference; check it with --expect, or check the model that it came from")
    if expected is None:
        report_progress("running the reference")
        outputs = compare_outputs(whole.module, feeds, results, _reference(whole), tolerance)
    else:
        _check_expected(expected, names)
        outputs = [compare(name, got[name], array, tolerance) for name, array in expected.items()]
    verdict = Verdict(outputs, None, None)
    if nn.is_lowered(whole.module):
        return verdict
    if find_nan or any(map(_has_nan, results)):
        verdict = replace(verdict, first_nan=first_nan(whole))
    if verdict.agrees:
        return verdict
    widened = [each.tolerance for each in outputs if not each.agrees and each.tolerance > TOLERANCE]
    return replace(verdict, cause=_Search(subject, whole, min(widened, default=tolerance)).cause(results))


def _at_full_precision(subject: Subject, module: ModuleOp) -> Subject | None:
    """None if it has that already."""
    settings = subject.settings
    is_coarse = any(
        op.operator.coarse for op in module.walk() if isinstance(op, nn.Op) and isinstance(op.operator, nn.Einsum)
    )
    is_lossy = settings.optimize and (settings.weights or (is_coarse and not settings.exact_activations))
    return replace(subject, settings=replace(settings, weights=None, exact_activations=True)) if is_lossy else None


def _reference(case: Case) -> list[Array]:
    return reference_outputs(case.module, case.feeds)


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


class _Search:
    def __init__(self, subject: Subject, whole: Case, tolerance: float | None) -> None:
        self.subject, self.whole, self.tolerance = replace(subject, shapes={}), whole, tolerance
        self.right = _reference(whole)

    def differ(self, got: Sequence[Array], expected: Sequence[Array]) -> bool:
        return not all(compare("", a, b, self.tolerance).agrees for a, b in zip(got, expected, strict=True))

    def cause(self, compiled: list[Array]) -> Cause:
        if not self.differ(compiled, self.right):
            return Cause(
                "expected",
                "the compiled code agrees with the reference, so no rule or kernel is at fault: either the expected "
                "values come from another model or other inputs, or nnopt reads an op of this model differently",
            )
        optimized, steps = self.after(None)
        return self.wrong_rule(steps) if self.is_wrong(optimized) else self.wrong_kernel(optimized)

    def after(self, count: int | None, observe: Callable[[Step, Patch], None] | None = None) -> tuple[Case, list[Step]]:
        """The graph after so many patches, or after all of them."""
        module, optimizers = self.whole.module.clone(), optimizers_of(self.subject.options)
        session = optimizers["nn"].session()
        session.observers += [observe] if observe else []
        for optimizer in optimizers.values():
            optimizer.stopping_at(count).optimize(module, session)
        return Case(module, self.whole.feeds), session.steps

    def is_wrong(self, case: Case) -> bool:
        try:
            return self.differ(_reference(case), self.right)
        except Error:  # as when a wrong rule puts an index out of range
            return True

    def wrong_rule(self, steps: list[Step]) -> Cause:
        def is_wrong_after(step: Step) -> bool:
            report_progress(f"bisecting the patches: {step.number} of {len(steps)}")
            return self.is_wrong(self.after(step.number)[0])

        culprit = steps[bisect_left(steps, True, hi=len(steps) - 1, key=is_wrong_after)]
        before: list[tuple[Case, list[SSAValue]]] = []

        def copy_the_graph(step: Step, patch: Patch) -> None:
            if step.number == culprit.number:
                copies: dict[SSAValue, SSAValue] = {}
                module = patch.position.get_toplevel_object().clone(copies)  # type: ignore[call-arg, union-attr]
                roots = [copies[root] for value in patch.replacements for root in outermost(value)]
                before.append((Case(module, self.whole.feeds), roots))  # type: ignore[arg-type]

        self.after(culprit.number, copy_the_graph)
        description = (
            f"patch {culprit.number} of {len(steps)}, in {culprit.pass_name}, is the first to change the result"
        )
        reproducer = self.smallest(*before[0], self.subject)
        return Cause("rule", description, culprit.rule, culprit.sources, reproducer or self.whole)

    def wrong_kernel(self, optimized: Case) -> Cause:
        as_it_is = replace(self.subject, settings=replace(self.subject.settings, optimize=False), passes=())
        ops = computing_ops(optimized.module)

        def is_wrong_up_to(index: int) -> bool:
            report_progress(f"bisecting the kernels: {index + 1} of {len(ops)}")
            return self.miscompiles(excerpt(optimized, ops[: index + 1]), as_it_is)

        if (index := bisect_left(range(len(ops)), True, key=is_wrong_up_to)) == len(ops):
            return Cause("unknown", "the difference did not come back when the kernels were compiled again")
        culprit = ops[index]
        description = f"no rule changes the result, and kernel {index + 1} of {len(ops)} is the first to differ"
        reproducer = self.smallest(optimized, culprit.results, as_it_is) or excerpt(optimized, ops[: index + 1])
        return Cause("kernel", description, title_of(culprit), nn.source_nodes_of(culprit), reproducer)

    def miscompiles(self, case: Case, subject: Subject) -> bool:
        expected = _reference(case)
        try:
            got = tensors_of(replace(subject, source=case.module).compile(), case.feeds)
            return self.differ([array for _, array in got], expected)
        except Error:
            return True

    def smallest(self, case: Case, roots: Iterable[SSAValue], subject: Subject) -> Case | None:
        """The least of the graph before these values that still shows a difference."""
        report_progress("making a reproducer")
        tried: set[nn.Op] = set()
        for depth in _DEPTHS:
            if (ops := ancestors(roots, depth)) != tried and self.miscompiles(part := excerpt(case, ops), subject):
                return part
            tried = ops
        return None


def write_reproducer(case: Case, path: Path) -> Path:
    """The module goes to `path`, and its inputs beside it, to the path that is returned."""
    with atomic_text(path) as stream:
        write_module(case.module, stream, locations=True)
        write_arrays(inputs := path.with_name(f"{path.name}.npz"), {k: np.asarray(v) for k, v in case.feeds.items()})
    return inputs
