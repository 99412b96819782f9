"""How far a model's outputs may move with no fault anywhere.

Every engine takes long sums in an order of its own, which changes their last bits. Most models pass that on as it is,
but some magnify it: one that computes in float16, one that quantizes as it goes, or a vocoder that sums phases. So the
reference runs a second time with those bits disturbed. Nothing else is disturbed, since nothing else may round
differently in front of a step.
"""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.progress import report_progress
from nnopt.dialects import nn
from nnopt.inspection.differences import Difference, compare
from nnopt.inspection.subject import Feeds
from nnopt.rewrite.sensitivity import END_THE_REACH

LONG_SUM_ERROR, MARGIN = 1e-6, 4
"""The error of a sum of a thousand float32 terms in another order, and how many times its effect is allowed."""


def reference_outputs(module: ModuleOp, feeds: Feeds, observe: reference.Observer | None = None) -> list[Array]:
    """The reference's outputs as plain arrays, with labels as text."""
    return nn.interface_of(nn.entry_of(module)).with_labels(reference.evaluate(module, feeds, observe))


def compare_outputs(
    module: ModuleOp, feeds: Feeds, got: Sequence[Array], expected: Sequence[Array], tolerance: float | None = None
) -> list[Difference]:
    """Compares `got` with the reference's outputs. Without a `tolerance`, the usual one grows to the leeway."""
    names = [port.name for port in nn.signature_of(nn.entry_of(module)).outputs]
    differences = [compare(*each, tolerance) for each in zip(names, got, expected)]
    if tolerance is not None or all(difference.agrees for difference in differences):
        return differences
    report_progress("measuring how much the model magnifies rounding")
    try:
        disturbed = _disturbed(module, feeds)
    except Error:  # as when a disturbed value becomes an index
        return differences
    moved = [compare("", a, b).error for a, b in zip(disturbed, expected)]
    allowed = [max(old.tolerance, MARGIN * error if error < np.inf else 0) for old, error in zip(differences, moved)]
    return list(map(compare, names, got, expected, allowed))


def _disturbed(module: ModuleOp, feeds: Feeds) -> list[Array]:
    random = np.random.default_rng(0)

    def disturb(op: nn.Op, results: list[Array]) -> None:
        if isinstance(op.operator, END_THE_REACH) and dtypes.is_float(results[0].dtype):
            sums = results[0]
            error = max(float(dtypes.float_info(sums.dtype).eps), LONG_SUM_ERROR)
            factors = 1 + error * random.integers(-1, 2, sums.shape, np.int8)
            with np.errstate(all="ignore"):
                results[0] = np.asarray(sums * factors).astype(sums.dtype)

    return reference_outputs(module, feeds, disturb)
