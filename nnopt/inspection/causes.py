"""The search for the rule or kernel that makes compiled code differ from the reference.

The reference can run the graph after any patch, so bisecting the patches finds a wrong rule without compiling. If the
fully optimized graph is still right, the fault is in the code, and bisecting over its first n kernels finds that.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from xdsl.ir import SSAValue

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.progress import report_progress
from nnopt.core.system.files import atomic_text
from nnopt.dialects import nn
from nnopt.dialects.text.modules import write_module
from nnopt.inspection.arrays import write_arrays
from nnopt.inspection.differences import compare
from nnopt.inspection.excerpts import Case, ancestors, computing_ops, excerpt, outermost
from nnopt.inspection.flow import title_of
from nnopt.inspection.leeway import reference_outputs
from nnopt.inspection.subject import Subject
from nnopt.pipeline.compiler import optimizers_of
from nnopt.rewrite import Patch, Step
from nnopt.runtime.model import tensors_of

_DEPTHS = (1, 2, 3, 4, 8, 16, 32)
"""How many ops back from the fault a reproducer reaches, in the order tried. If none will do, it gets them all."""


@dataclass(frozen=True)
class Cause:
    kind: Literal["rule", "kernel", "expected", "unknown"]
    description: str
    name: str = ""
    """The name of the rule, or the names of the ops in the kernel."""
    sources: tuple[str, ...] = ()
    reproducer: Case | None = None
    """A small model that shows the fault. That of a kernel must be compiled as it stands, with `optimize=False`."""


def find_cause(subject: Subject, whole: Case, compiled: list[Array], tolerance: float | None) -> Cause:
    """Finds out why a check failed, given the outputs that the compiled code gave for the whole model."""
    return _Search(subject, whole, tolerance).cause(compiled)


def _reference(case: Case) -> list[Array]:
    return reference_outputs(case.module, case.feeds)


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
        """Gives the graph after the first `count` patches, or after all of them if that is None."""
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
        """The smallest excerpt that ends in these values and still shows a difference, or None if none does."""
        report_progress("making a reproducer")
        tried: set[nn.Op] = set()
        for depth in _DEPTHS:
            if (ops := ancestors(roots, depth)) != tried and self.miscompiles(part := excerpt(case, ops), subject):
                return part
            tried = ops
        return None


def write_reproducer(case: Case, path: Path) -> Path:
    """Writes the module to `path` and its inputs to a file beside it, and gives the path of that file."""
    with atomic_text(path) as stream:
        write_module(case.module, stream, locations=True)
        write_arrays(inputs := path.with_name(f"{path.name}.npz"), {k: np.asarray(v) for k, v in case.feeds.items()})
    return inputs
