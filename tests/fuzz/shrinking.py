"""From a failing graph to a small one that fails in the same way."""

from dataclasses import replace

import numpy as np
from fuzz.motifs import is_constant

from nnopt import reference
from nnopt.core.settings import Settings
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module


def _as_input(case, x):
    """The graph with x fed the values that it had."""
    part = replace(case, outputs=(x,))
    module, inputs = part.module(), part.inputs()
    calls = [{f"x{i}": case.feeds[own][call] for i, own in enumerate(inputs)} for call in range(len(case.bindings))]
    new = nn.Placeholder(x.type)
    feeds = {**case.feeds, new: [reference.evaluate(module, call)[0] for call in calls]}
    return replace(case.substituted(x, new), feeds=feeds)


def _simpler(case):
    """Simpler cases to try, the boldest first. An exact case keeps its last op, which makes the others exact."""
    ops = [x for x in case.exprs if x.operands and not getattr(x, "regions", ()) and len(x.types) == 1]
    for x in ops:
        if case.outputs != (x,) and not case.is_exact:
            yield replace(case, outputs=(x,))
    if len(case.outputs) > 1:
        for index in range(len(case.outputs) - 1 if case.is_exact else len(case.outputs)):
            yield replace(case, outputs=case.outputs[:index] + case.outputs[index + 1 :])
    for x in reversed(ops):
        if x not in case.outputs and not (case.is_exact and len(case.outputs) > 1):
            yield _as_input(case, x)
    for x in ops:
        part = replace(case, outputs=(x,))
        if x not in case.outputs and not case.is_exact and not part.inputs() and x.type.is_static:
            yield case.substituted(x, nn.constant(reference.evaluate(part.module(), {})[0]))
    for x in ops:
        same = [y for y in x.operands if y.type == x.type and not is_constant(y)]
        if same and not (case.is_exact and x is case.outputs[-1]):
            yield case.substituted(x, same[0])
    for x in ops:
        if isinstance(x, nn.Apply) and x.operator.is_users and len(x.types) == 1:
            yield case.substituted(x, nn.expand(x.operator, x.operands))
    if len(case.calls()) > 1:
        for call in range(len(case.bindings)):
            feeds = {x: arrays[call : call + 1] for x, arrays in case.feeds.items()}
            yield replace(case, feeds=feeds, bindings=case.bindings[call : call + 1])
    if case.settings != Settings():
        yield replace(case, settings=Settings())


def shrink(court, case, fault):
    while fault.kind != "hang":
        for candidate in _simpler(case):
            found = court.judge(candidate, [fault.stage]).fault
            if found is not None and (found.stage, found.kind) == (fault.stage, fault.kind):
                case, fault = candidate, found
                break
        else:
            break
    return case, fault


def repro(seed, case, fault, *, elide=False):
    """The graph as a .mlir file, with what went wrong and how it was compiled in comments."""
    target, default = case.target, Settings()
    changed = {name: value for name, value in vars(case.settings).items() if value != getattr(default, name)}
    notes = [
        f"seed {seed}, {fault}",
        f"{target.cpu} with {target.registers} registers of {target.vector_bytes} bytes, L2 of {target.l2_bytes} bytes,"
        f" {target.threads} threads, sizes {list(case.bindings)}, settings {changed}",
    ]
    for index, array in enumerate(case.calls()[0]):
        values = np.array2string(array.ravel(), threshold=12, max_line_width=10**6)
        notes.append(f"x{index} = {values}")
    return "".join(f"// {note}\n" for note in notes) + format_module(case.module(), elide=elide)
