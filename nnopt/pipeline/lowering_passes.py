"""The pipeline's conversions as xDSL passes, by name."""

from dataclasses import asdict, field, make_dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from nnopt.core.target import target_named
from nnopt.dialects.text.modules import adopt
from nnopt.lowering.stages import stage_of
from nnopt.pipeline.compiler import PIPELINE, Conversion, Options, blaming_input

_SPELLED: dict[str, dict[str, Any]] = {"target": {"target": "host", "threads": 1}}
"""A target is two options in a pipeline's text, but a lowered module has its own.

Any other field of `Options` is a flag of its own name.
"""


def _as_pass(conversion: Conversion) -> type[ModulePass]:
    """xDSL tells passes apart by class, and reads their options off its fields."""

    def apply(self: Any, ctx: Context, op: ModuleOp) -> None:
        given = {**_SPELLED["target"], **asdict(self)}
        target = target_named(given.pop("target"), given.pop("threads"))
        adopt(op)
        with blaming_input(stage_of(op)):
            conversion.run(op, Options(target, **given))

    asked = [name for name in conversion.reads if name != "target" or not conversion.takes.is_lowered]
    defaults = [pair for name in asked for pair in _SPELLED.get(name, {name: False}).items()]
    fields = [(name, type(default), field(default=default)) for name, default in defaults]
    members = {"name": conversion.name, "apply": apply}
    return make_dataclass("ConversionPass", fields, bases=(ModulePass,), namespace=members, frozen=True)


PASSES = {phase.name: _as_pass(phase) for phase in PIPELINE if isinstance(phase, Conversion)}
