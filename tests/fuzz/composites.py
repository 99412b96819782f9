"""Wrapping random parts of a graph in ops of a user's own, which must change none of its results."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from random import Random

from fuzz.bounds import LIBRARY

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
        block, sizes = _parsed(self.text), dict(zip(self.names, self.sizes))
        exprs = dict(zip(block.args, operands))
        for op in nn.ops_of(block):
            exprs[op.results[0]] = nn.Apply(op.operator.bound(sizes), [exprs[operand] for operand in op.operands])
        return exprs[nn.yielded(block)[0]]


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
    return nn.entry_of(parse_module(text)).body.block


def _can_be_wrapped(x):
    return isinstance(x, nn.Apply) and x.operator.fits_in_a_body


def _part_behind(root, random):
    """Some of the ops that lead to `root`, constants among them."""
    reach, inside, pending = random.choice([0.3, 0.7, 0.9, 1]), {root}, [root]
    while pending:
        for x in pending.pop().operands:
            if x not in inside and _can_be_wrapped(x) and random.random() < reach:
                inside.add(x)
                pending.append(x)
    return inside


def _wrapped(root, inside):
    order = [x for x in nn.post_order([root]) if x in inside]
    operands = list(dict.fromkeys(x for part in order for x in part.operands if x not in inside))
    copies = {x: nn.Placeholder(x.type) for x in operands}
    for part in order:
        copies[part] = nn.Apply(part.operator, [copies[x] for x in part.operands])
    parameters = [value for part in order for value in part.operator.parameters.values()]
    names = sorted(dims.symbols_of(*dims.open_in([*parameters, *(x.shape for x in copies)])))
    # The inputs after the operands only give the symbols a size, as a valid module must.
    arguments = [*(copies[x] for x in operands), *(nn.Placeholder(Type((dims.symbol(n),), F32)) for n in names)]
    module = nn.build_module([(f"x{i}", x) for i, x in enumerate(arguments)], [("y", copies[root])])
    return nn.Apply(Wrapped(format_module(module), tuple(names), tuple(map(dims.symbol, names))), operands)


def with_composites(case, seed):
    """The same case with up to four parts of it wrapped. A later part may hold an earlier one."""
    random = Random(seed)
    for _ in range(random.randint(1, 4)):
        roots = [x for x in case.exprs if _can_be_wrapped(x) and x.operands]
        if case.is_exact:  # the comparison looks for a last op that may round
            roots = [x for x in roots if x.operator not in LIBRARY]
        if roots:
            root = random.choice(roots[len(roots) // 2 :] if random.random() < 0.7 else roots)
            case = case.substituted(root, _wrapped(root, _part_behind(root, random)))
    return case
