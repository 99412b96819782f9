"""Building the dialect's ops with regions, which see nothing but their arguments."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Region

from nnopt.core import dtypes
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import sizes
from nnopt.frontends.common.enclosures import Enclosure
from nnopt.frontends.common.site import Site


class Body(NamedTuple):
    """What is to become a region."""

    enclosure: Enclosure
    results: list[Expr]

    def giving(self, results: Iterable[Expr]) -> "Body":
        return Body(self.enclosure, list(results))

    def computes(self, *sizes: Dim) -> bool:
        """Whether any of the sizes is known only inside it."""
        return not self.enclosure.symbols.isdisjoint(dims.symbols_of(*sizes))


def step_number() -> Expr:
    return nn.Placeholder(Type((), dtypes.I64))


def tensors(values: Sequence[object]) -> list[Expr]:
    if not all(isinstance(value, Expr) for value in values):
        raise Unsupported("only tensors can pass through a branch or a loop that the data controls")
    return [value for value in values if isinstance(value, Expr)]


def traced(
    site: Site, arguments: Sequence[Expr], build: Callable[[], Sequence[object]], outer: Iterable[Expr] = ()
) -> Body:
    """Run `build` inside a new region. A loop's arguments start with the number of the step, and a branch has none.

    The body takes from outside the site's operands, and `outer`.
    """
    with site.known.inside(arguments, [*site.operands, *outer]) as enclosure:
        results = tensors(build())
        for result in results:
            site.known.varies(result)
    return Body(enclosure, results)


def enclosed(site: Site, arguments: Sequence[Expr], bodies: Sequence[Body]) -> tuple[list[Expr], list[Region]]:
    """What the bodies take from outside, and a region for each.

    Constants are built again inside, for kernels to pack.
    """
    roots = [x for body in bodies for x in (*body.enclosure.definitions, *body.results)]
    outside = site.known.outside()
    made = nn.post_order(roots, outside)
    for expr in made:
        if isinstance(expr, nn.Apply) and not expr.source_nodes:
            expr.source_nodes = (site.name,)
    captured = list(dict.fromkeys(x for x in (*(y for expr in made for y in expr.operands), *roots) if x in outside))
    return captured, [
        nn.build_region([*arguments, *captured], results, enclosure.definitions, enclosure.guards)
        for enclosure, results in bodies
    ]


def check_carried(before: Sequence[Expr], after: Sequence[Expr]) -> None:
    def stays(old: Dim, new: Dim) -> bool:
        return old == new if sizes.is_computed(old - new) else sizes.same(old, new)

    nn.check(len(after) >= len(before), "its body has too few outputs")
    for old, new in zip(before, after):
        if (old.rank, old.dtype) != (new.rank, new.dtype) or not all(map(stays, old.shape, new.shape)):
            raise Unsupported(f"a value changes from {old.type} to {new.type} between steps")


def scanned(
    site: Site, length: Dim, initial: Sequence[Expr], step: Callable[..., Sequence[Expr]], outer: Iterable[Expr] = ()
) -> list[Expr]:
    """A loop of `length` steps. `step(number, *state)` gives the next state, and then the values to stack.

    The results are the last state, and then the stacks.
    """
    arguments = [step_number(), *(nn.Placeholder(x.type) for x in initial)]
    return scan_of(site, length, initial, arguments, traced(site, arguments, lambda: step(*arguments), outer))


def scan_of(site: Site, length: Dim, initial: Sequence[Expr], arguments: Sequence[Expr], body: Body) -> list[Expr]:
    check_carried(initial, body.results)
    rows = body.results[len(initial) :]
    if body.computes(*(dim for row in rows for dim in row.shape)):
        raise Unsupported("the size of what it stacks may differ between steps")
    if length == 0:
        return [*initial, *(nn.stretched(nn.constant(0, x.dtype), (0, *x.shape)) for x in rows)]
    captured, regions = enclosed(site, arguments, [body])
    return nn.Apply(nn.Scan(length, len(initial)), [*initial, *captured], regions).results


def repeated(site: Site, start: Sequence[Expr], arguments: Sequence[Expr], body: Body) -> list[Expr]:
    """A while loop. The first of `start` and of the body's results is the condition, which `arguments` lack."""
    captured, regions = enclosed(site, [nn.Placeholder(nn.FLAG), *arguments], [body])
    return nn.Apply(nn.While(len(start)), [*start, *captured], regions).results[1:]
