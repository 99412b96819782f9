"""Random valid graphs, each with its inputs and the way to compile it, all decided by one seed."""

from dataclasses import dataclass, replace

import numpy as np
from fuzz import patterns  # noqa: F401 (registers its motifs)
from fuzz.draws import Draws, Misfit, need
from fuzz.motifs import MOTIFS, is_constant
from targets import stand_ins

from nnopt.core.errors import ShapeError
from nnopt.core.settings import Settings
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import collecting_guards
from nnopt.core.target import Target
from nnopt.dialects import nn

MOST_PRODUCTS = 200
"""How many multiplications one op may do, for each element that the largest value may have."""


@dataclass(frozen=True)
class Case:
    outputs: tuple
    feeds: dict
    """For each placeholder, its array in each call."""
    bindings: tuple
    settings: Settings
    target: Target
    is_exact: bool = False
    """Whether all its arithmetic reaches a step or an edge, and so must give the very bits of the reference."""

    @property
    def exprs(self):
        return nn.post_order(self.outputs)

    def inputs(self):
        """The placeholders that the graph uses, and those that give a size to one of its open dimensions."""
        exprs = set(self.exprs)
        used = [x for x in self.feeds if x in exprs]
        wanted = {name for x in exprs for name in symbols_in(x)}
        for x in [*used, *self.feeds]:
            if names := wanted & {dims.symbol_name(dim) for dim in x.shape}:
                used, wanted = used if x in used else [*used, x], wanted - names
        return used

    def module(self):
        inputs = [(f"x{i}", x) for i, x in enumerate(self.inputs())]
        outputs = [(f"y{i}", y) for i, y in enumerate(self.outputs)]
        return nn.build_module(inputs, outputs).clone()  # or compiling it would change the expressions' regions

    def substituted(self, old, new):
        """The case with another expression in the place of one of its own."""
        copies = {old: new}
        for x in self.exprs:
            if x is not old and any(operand in copies for operand in x.operands):
                copies[x] = nn.rebuilt(x, [copies.get(operand, operand) for operand in x.operands])
        return replace(self, outputs=tuple(copies.get(y, y) for y in self.outputs))

    def calls(self):
        inputs = self.inputs()
        count = len(self.bindings) if any(not x.type.is_static for x in inputs) else 1
        return [[self.feeds[x][call] for x in inputs] for call in range(count)]


def symbols_in(x):
    """The open dimensions that an expression needs, in its regions too, but for those that they compute."""
    parameters = x.operator.parameters.values() if isinstance(x, nn.Apply) else ()
    inner = [op for region in getattr(x, "regions", ()) for op in region.walk() if isinstance(op, nn.Op)]
    used = dims.symbols_of(*x.shape, *dims.open_in(parameters)).union(*map(nn.symbols_used_by, inner))
    return used - set(map(nn.symbol_defined_by, inner))


def _work(x):
    if isinstance(x, nn.Apply) and isinstance(x.operator, nn.Einsum):
        return dims.product(x.operator.sizes(*(operand.type for operand in x.operands)).values())
    if isinstance(x, nn.Apply) and isinstance(x.operator, nn.Conv):
        return x.type.size * dims.product(x.operands[1].shape[1:])
    if isinstance(x, nn.Apply) and isinstance(x.operator, nn.Attention | nn.RowAttention):
        return dims.product(x.shape[:-1]) * x.operands[1].shape[-2] * MOST_PRODUCTS // 2
    return 0


def _grow(g, last):
    """One more motif, mostly on the last value, or None if it does not fit."""
    (motif,) = g.choices(MOTIFS, [motif.weight for motif in MOTIFS])
    if last is None:
        x = g.input(g.shape(g.choice(motif.ranks)), g.dtype)
    else:
        x = last if g.chance(0.85) else g.choice(g.values)
    known = len(g.values)
    try:
        with collecting_guards() as guards, np.errstate(all="ignore"):
            y = motif.build(g, x)
        need(all(guard.holds(sizes) for guard in guards for sizes in g.bindings))
        new = nn.post_order([y], set(g.values[:known]))
        need(all(value.rank <= 6 and g.extent(value.type.size) <= 4 * g.most_elements for value in new))
        need(all(g.extent(_work(value)) <= MOST_PRODUCTS * g.most_elements for value in new))
    except (Misfit, ShapeError):
        del g.values[known:]
        return None
    g.values += [value for value in new if not is_constant(value)]
    return y


def generate(seed):
    g = Draws(seed)
    for symbol in g.symbols:
        g.input([symbol], g.dtype)
    results, count = [], g.choice([1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 5])
    while len(results) < count:
        if (y := _grow(g, results[-1] if results else None)) is not None:
            results.append(y)
    used = set(nn.post_order(results[-1:]))
    outputs = [results[-1], *(y for y in results if y not in used and g.chance(0.7))]
    while g.values and g.chance(0.2):
        outputs.append(g.choice(g.values))
    settings = Settings(
        force_bias_through_conv=g.chance(0.2),
        fuse_layernorm=g.chance(0.85),
        div_to_mul=g.chance(0.85),
        fast_math=not g.is_wild and g.chance(0.15),
        winograd=g.chance(0.9),
    )
    target = stand_ins.drawn(g, g.choice([1, 3, 3, 3]))
    if g.chance(0.3):
        target = replace(target, l2_bytes=16 * 1024)  # so that small products are cut into blocks too
    return Case(tuple(outputs), g.feeds, tuple(g.bindings), settings, target)
