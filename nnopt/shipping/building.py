"""From a model to the files that are shipped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import nnopt
from nnopt.core.errors import Error
from nnopt.core.program import Program
from nnopt.core.progress import report_progress
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.core.system.caller import apart_from_caller
from nnopt.core.system.files import atomic_output
from nnopt.core.target import Target, best_preset, target_named
from nnopt.dialects import nn
from nnopt.inspection.subject import Feeds, Subject
from nnopt.pipeline.compiler import compile_module
from nnopt.runtime.image import Image
from nnopt.runtime.stored.container import write_container
from nnopt.runtime.stored.versions import write_versions
from nnopt.runtime.weights import WeightStore
from nnopt.schedule.costs import SHIPPED_THREADS
from nnopt.shipping.library import LIBRARY_SUFFIXES, Library
from nnopt.sources.kinds import opened
from nnopt.sources.loading import read_defaults, read_module

BUILT_SUFFIX = ".nnopt"
_MOST_NAMED = 8


@dataclass(frozen=True)
class Shipment:
    files: list[Path]
    targets: list[str]
    inputs: list[str]
    outputs: list[str]
    assumptions: list[str]
    """What a call must meet, beyond what the model itself declares."""


def build(subject: Subject, output: Path, targets: Sequence[str] = (), example: Feeds | None = None) -> Shipment:
    """The suffix of `output` says what to make. The code will admit the `example`, if there is one."""
    names = dict.fromkeys(best_preset() if name == "host" else name for name in targets or ["host"])
    chosen = {name: target_named(name, subject.threads or SHIPPED_THREADS) for name in names}
    with apart_from_caller():
        if output.suffix.lower() == BUILT_SUFFIX:
            files, signatures = [output], _write_built_file(subject, output, chosen, example)
        elif output.suffix.lower() in LIBRARY_SUFFIXES:
            if len(chosen) > 1:
                raise Error(f"a library is built for one target; only a {BUILT_SUFFIX} file holds several")
            ((name, target),) = chosen.items()
            library = Library(output, name, target)
            program = _compile(subject, name, target, example)
            files, signatures = library.write(program), [program.signature]
        else:
            kinds = f"{BUILT_SUFFIX}, or for C in {', '.join(LIBRARY_SUFFIXES)}"
            raise Error(f"cannot tell what to build from the name {output.name}; it must end in {kinds}")
    declared = subject.signature()
    assumptions = [each for signature in signatures for each in assumptions_of(signature, declared)]
    fed = {port.name for port in signatures[0].inputs}
    if constants := sorted(read_defaults(opened(subject.source)) - fed):
        assumptions.append(_as_constants(constants))
    inputs, outputs = ([str(port) for port in ports] for ports in (signatures[0].inputs, signatures[0].outputs))
    return Shipment(files, list(chosen), inputs, outputs, list(dict.fromkeys(assumptions)))


def _write_built_file(
    subject: Subject, output: Path, targets: dict[str, Target], example: Feeds | None
) -> list[Signature]:
    store = WeightStore()
    images = [Image.build(_compile(subject, name, target, example), store) for name, target in targets.items()]
    versions, blobs = write_versions(images)
    with atomic_output(output) as stream:
        write_container(stream, {"nnopt": nnopt.__version__, "targets": list(targets), "versions": versions}, blobs)
    return [image.program.signature for image in images]


def _compile(subject: Subject, name: str, target: Target, example: Feeds | None) -> Program:
    report_progress(f"compiling for {name}")
    try:
        module = read_module(subject.source, subject.shapes) if example is None else subject.module(example)
    except NeedsExample as need:
        raise Error(f"{str(need).rpartition('; ')[0]}; give a call with --inputs, or sizes with --shape") from None
    nn.require_nn_stage(module, "built")
    program = compile_module(module, replace(subject.options, target=target))
    if example is not None:
        program.signature.check(program.signature.accept(example))
    return program


def assumptions_of(signature: Signature, declared: Signature) -> list[str]:
    """Says in words what compiled code requires of a call, beyond what the model declares."""
    given = {port.name: port for port in declared.inputs}
    pinned = []
    for port in signature.inputs:
        own = given.get(port.name)
        if own is not None and (not own.ranked or own.open_axes != port.open_axes):
            pinned.append(f"{port.name} has the shape {list(port.shape)}")
    guards = list(signature.guards)
    for guard in signature.guards:
        others = [other for other in guards if other is not guard]
        if guard.follows_from(others):
            guards = others
    return [
        *pinned,
        *(f"{name} is {value.tolist()}" for name, value in signature.fixed.items()),
        *map(_as_comparison, guards),
        *(f"{_as_comparison(guard)}, in a call that takes a certain branch" for guard in signature.branch_guards),
    ]


def _as_constants(names: list[str]) -> str:
    """Some exporters list every weight as an input with a default, so only the first few are named."""
    if len(names) == 1:
        return f"the input {names[0]} has its default, and cannot be fed; to keep it, give it with --inputs"
    named = ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")
    return f"the inputs {named} have their defaults, and cannot be fed; to keep one, give it with --inputs"


def _as_comparison(guard: Guard) -> str:
    """A guard with its negative terms moved to the right, as `n >= 3` for `n - 3 >= 0`."""
    terms = dims.terms_of(guard.value)
    subtracted = dims.from_terms({monomial: -factor for monomial, factor in terms.items() if factor < 0})
    return f"{guard.value + subtracted} {guard.relation} {subtracted}"
