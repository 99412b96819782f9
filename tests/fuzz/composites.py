"""Wrapping random parts of a graph in ops of a user's own, which must change none of its results."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random

from fuzz.bounds import LIBRARY
from fuzz.graphs import symbols_in

from nnopt.core.dtypes import F32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module, parse_module


@dataclass(frozen=True)
class Wrapped(nn.Operator, in_dialect=False):
    """Its body is in its parameters, so that the text of a graph says all, in any process."""

    name = "wrapped"
    arity = None
    text: str
    """The body, as a module of one function."""
    names: tuple[str, ...]
    sizes: tuple[Dim, ...]
    """What the symbols of those names stand for. Evaluation puts numbers here."""

    def expand(self, *operands):
        function = nn.entry_of(_parsed(self.text))
        if sizes := {name: size for name, size in zip(self.names, self.sizes) if size != dims.symbol(name)}:
            nn.bind_symbols(function := function.clone(), sizes)
        return nn.inlined(function.body, operands)


@contextmanager
def wrapping():
    """Meanwhile the dialect has the op. Other tests must find only nnopt's own ops there."""
    nn.register(Wrapped.name, Wrapped)
    try:
        yield
    finally:
        del nn.OPERATORS[Wrapped.name]


@lru_cache(maxsize=64)
def _parsed(text):
    return parse_module(text)


def _can_be_wrapped(x):
    op = x.operands[0] if isinstance(x, nn.Result) else x
    return isinstance(op, nn.Apply) and op.fits_in_a_body


def _part_behind(root, random):
    """Some of the ops that lead to `root`, constants among them."""
    reach, inside, pending = random.choice([0.3, 0.7, 0.9, 1]), {root}, [root]
    while pending:
        for x in (part := pending.pop()).operands:
            is_needed = isinstance(part, nn.Result)
            if x not in inside and _can_be_wrapped(x) and (is_needed or random.random() < reach):
                inside.add(x)
                pending.append(x)
    return inside


def _wrapped(roots, inside):
    """The op that gives the roots, which are all inside, as its results."""
    order = [x for x in nn.post_order(roots) if x in inside]
    operands = list(dict.fromkeys(x for part in order for x in part.operands if x not in inside))
    copies = {x: nn.Placeholder(x.type) for x in operands}
    for part in order:
        copies[part] = nn.rebuilt(part, [copies[x] for x in part.operands])
    names = sorted({name for x in copies for name in symbols_in(x)})
    # The inputs after the operands only give the symbols a size, as a valid module must.
    arguments = [*(copies[x] for x in operands), *(nn.Placeholder(Type((dims.symbol(n),), F32)) for n in names)]
    outputs = [(f"y{i}", copies[root]) for i, root in enumerate(roots)]
    module = nn.build_module([(f"x{i}", x) for i, x in enumerate(arguments)], outputs)
    return nn.Apply(Wrapped(format_module(module), tuple(names), tuple(map(dims.symbol, names))), operands)


def with_composites(case, seed):
    """The same case with up to four parts of it wrapped. A later part may hold an earlier one.

    Some parts also give a value from their inside, before their own result, which becomes an output of the case.
    """
    random = Random(seed)
    for _ in range(random.randint(1, 4)):
        roots = [x for x in case.exprs if _can_be_wrapped(x) and x.operands and len(x.types) == 1]
        roots = [x for x in roots if not getattr(x, "regions", ())]
        if case.is_exact:  # the comparison looks for a last op that may round
            roots = [x for x in roots if x.operator not in LIBRARY and not isinstance(x, nn.Result)]
        if not roots:
            continue
        root = random.choice(roots[len(roots) // 2 :] if random.random() < 0.7 else roots)
        inside = _part_behind(root, random)
        others = [x for x in case.exprs if x in inside and x is not root and len(x.types) == 1]
        if case.is_exact or not others or random.random() < 0.6:
            case = case.substituted(root, _wrapped([root], inside))
        else:
            extra, result = _wrapped([random.choice(others), root], inside).results
            case = case.substituted(root, result)
            case = replace(case, outputs=(*case.outputs, extra))
    return case
