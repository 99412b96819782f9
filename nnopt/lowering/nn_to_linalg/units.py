"""A kernel's function at the linalg stage, from its description alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from xdsl.dialects.builtin import StringAttr

from nnopt.dialects import nn
from nnopt.dialects.nn.channels import OfScan
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.callees import Callee
from nnopt.lowering.nn_to_linalg.borders import fill_border
from nnopt.lowering.nn_to_linalg.composition import lower_computation
from nnopt.lowering.nn_to_linalg.costs import flops_of, kind_of, traffic_of
from nnopt.lowering.nn_to_linalg.description import Description
from nnopt.lowering.nn_to_linalg.functions import Unit
from nnopt.lowering.nn_to_linalg.kernel import Input, KernelBuilder
from nnopt.lowering.nn_to_linalg.scans import lower_scan


@dataclass(frozen=True)
class Kernel:
    callee: Callee
    inputs: tuple[Input, ...]
    """Its caller must pass these after the symbols, and before the results."""


class KernelSource(Protocol):
    """An entry function orders each distinct kernel when it first calls it, and collects them all at its end."""

    def order(self, description: Description) -> None: ...

    def collect(self) -> Mapping[Description, Kernel]: ...


class KernelsInUnit:
    """This source builds each kernel at once, as a function beside the entry function."""

    def __init__(self, unit: Unit) -> None:
        self._unit, self._built = unit, dict[Description, Kernel]()

    def order(self, description: Description) -> None:
        self._built[description] = build_kernel(description, self._unit)

    def collect(self) -> Mapping[Description, Kernel]:
        return self._built


def build_kernel(description: Description, unit: Unit) -> Kernel:
    """Adds the function to the unit, after any routines that it needs. Only its name depends on what the unit holds."""
    kernel = KernelBuilder(description, unit)
    if isinstance(kernel.results[0].operator, OfScan):
        lower_scan(kernel)
        kind = "scan"
    elif description.border is None:
        lower_computation(kernel, kernel.results)
        kind = kind_of(kernel.results)
    else:
        fill_border(kernel, *description.border, *kernel.results)
        kind = "border"
    cost = nn.DimsAttr((flops_of(kernel.results), traffic_of(kernel.parameters, kernel.results)))
    labels = {attributes.KIND: StringAttr(kind), attributes.COST: cost}
    return Kernel(Callee.of(kernel.define(unit.name_for(kind), kernel.outputs, labels)), tuple(kernel.inputs))
