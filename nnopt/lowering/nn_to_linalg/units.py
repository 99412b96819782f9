"""A kernel's function at the linalg stage, from its description alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp

from nnopt.dialects import nn
from nnopt.lowering.emit import attributes
from nnopt.lowering.nn_to_linalg.borders import fill_border
from nnopt.lowering.nn_to_linalg.composition import lower_group
from nnopt.lowering.nn_to_linalg.costs import flops_of, kind_of, traffic_of
from nnopt.lowering.nn_to_linalg.description import Description
from nnopt.lowering.nn_to_linalg.functions import Unit
from nnopt.lowering.nn_to_linalg.kernel import Input, KernelBuilder


@dataclass(frozen=True)
class BuiltKernel:
    function: FuncOp
    inputs: Sequence[Input]
    """What its caller must pass after the symbols, and before the results."""


def build_kernel(description: Description, unit: Unit) -> BuiltKernel:
    """Adds the function to the unit, after any routines that it needs. Only its name depends on what the unit holds."""
    kernel = KernelBuilder(description, unit)
    if description.border is None:
        lower_group(kernel, kernel.results)
        kind = kind_of(kernel.results)
    else:
        fill_border(kernel, *description.border, *kernel.results)
        kind = "border"
    cost = nn.DimsAttr((flops_of(kernel.results), traffic_of(kernel.parameters, kernel.results)))
    labels = {attributes.KIND: StringAttr(kind), attributes.COST: cost}
    return BuiltKernel(kernel.define(f"{kind}_{len(unit.functions)}", kernel.outputs, labels), kernel.inputs)
