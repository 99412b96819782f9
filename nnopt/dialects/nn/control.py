"""Ops with regions: branches, loops and fused kernels. A region sees only its arguments, so captures are operands."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Block, Region, SSAValue

from nnopt.core.dtypes import BOOL, I64, Array
from nnopt.core.errors import Error, ShapeError
from nnopt.core.shapes.dims import Dim, evaluate
from nnopt.core.shapes.guards import Guard, require_at_least, require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import tensor_type
from nnopt.dialects.nn.axes import check
from nnopt.dialects.nn.emission import emit, post_order
from nnopt.dialects.nn.ir import Body, Structured, Yield
from nnopt.dialects.nn.operator import Expr
from nnopt.dialects.nn.sizes import Define, record_guards

RunRegion = Callable[[list[Array]], list[Array]]
FLAG = Type((), BOOL)


def _check_types(got: Sequence[Type], expected: Sequence[Type], what: str) -> None:
    if tuple(got) == tuple(expected):
        return
    if [(t.rank, t.dtype) for t in got] != [(t.rank, t.dtype) for t in expected]:
        raise ShapeError(f"{what} should be ({', '.join(map(str, expected))}), not ({', '.join(map(str, got))})")
    for a, b in zip(got, expected):
        for dim, needed in zip(a.shape, b.shape):
            require_equal(dim, needed, what + " have a dimension of {0} where {1} is needed")


@dataclass(frozen=True)
class If(Structured):
    """Operands: a boolean scalar, then the arguments of both regions."""

    name = "if"
    regions = 2

    def infer_all(self, operands: tuple[Type, ...], bodies: Sequence[Body]) -> tuple[Type, ...]:
        _check_types(operands[:1], [FLAG], "the condition")
        for body in bodies:
            _check_types(body.arguments, operands[1:], "a branch's arguments")
        _check_types(bodies[1].results, bodies[0].results, "the second branch's results")
        return bodies[0].results

    def run(self, operands: list[Array], bodies: Sequence[RunRegion]) -> list[Array]:
        return bodies[0 if operands[0] else 1](operands[1:])


@dataclass(frozen=True)
class Scan(Structured):
    """Runs `length` steps. The first `carried` operands change from step to step; the others do not.

    The region takes the step's number and all the operands, and yields the next carried values, then any others.
    The results are the last carried values, then the others stacked along a new first axis.
    """

    name = "scan"
    length: Dim
    carried: int

    def infer_all(self, operands: tuple[Type, ...], bodies: Sequence[Body]) -> tuple[Type, ...]:
        (body,) = bodies
        check(0 <= self.carried <= len(operands), "more values are carried than given")
        require_at_least(self.length, 0, "a scan cannot have {0} steps")
        _check_types(body.arguments, [Type((), I64), *operands], "the region's arguments")
        _check_types(body.results[: self.carried], operands[: self.carried], "the carried values")
        stacked = (Type((self.length, *type.shape), type.dtype) for type in body.results[self.carried :])
        return (*operands[: self.carried], *stacked)

    def run(self, operands: list[Array], bodies: Sequence[RunRegion]) -> list[Array]:
        state, steps = operands[: self.carried], []
        for step in range(evaluate(self.length, {})):
            results = bodies[0]([np.array(step, I64), *state, *operands[self.carried :]])
            state = results[: self.carried]
            steps.append(results[self.carried :])
        return [*state, *map(np.stack, zip(*steps))]


@dataclass(frozen=True)
class While(Structured):
    """Repeats while the first carried value, a boolean scalar, is true.

    The region takes all the operands and yields the next values of the first `carried`, which are also the results.
    """

    name = "while"
    carried: int

    def infer_all(self, operands: tuple[Type, ...], bodies: Sequence[Body]) -> tuple[Type, ...]:
        (body,) = bodies
        check(1 <= self.carried <= len(operands), "the condition must be carried, and no more than is given")
        _check_types(operands[:1], [FLAG], "the condition")
        _check_types(body.arguments, operands, "the region's arguments")
        _check_types(body.results, operands[: self.carried], "the carried values")
        return operands[: self.carried]

    def run(self, operands: list[Array], bodies: Sequence[RunRegion]) -> list[Array]:
        state = operands[: self.carried]
        while state[0]:
            state = bodies[0]([*state, *operands[self.carried :]])
        return state


@dataclass(frozen=True)
class Kernel(Structured):
    """Made by code generation: ops that become one function, whose inner values never reach memory in full.

    Its region holds at most one op that has loops of its own or is a norm, with the views and the elementwise work
    before it and the *epilogue* after it. The rules leave the inside alone. Kernels that compute the same from operands
    of the same layouts share one function. The region may instead hold a whole scan, and nothing else.
    """

    name = "kernel"
    fits_in_a_body = False

    def infer_all(self, operands: tuple[Type, ...], bodies: Sequence[Body]) -> tuple[Type, ...]:
        _check_types(bodies[0].arguments, operands, "the region's arguments")
        return bodies[0].results

    def run(self, operands: list[Array], bodies: Sequence[RunRegion]) -> list[Array]:
        return bodies[0](operands)


@dataclass(frozen=True)
class Opaque(Structured):
    """A node of another format that the optimizer carries along for export. It cannot be run."""

    name = "opaque"
    regions = 0
    fits_in_a_body = False
    kind: str
    payload: str
    """The node, in an encoding that its importer and exporter agree on."""
    types: tuple[Type, ...]
    is_smooth: bool = False
    """Whether it is known to be neither a step nor the edge of a domain for any float operand."""

    def infer_all(self, operands: tuple[Type, ...], bodies: Sequence[Body]) -> tuple[Type, ...]:
        return self.types

    def run(self, operands: list[Array], bodies: Sequence[RunRegion]) -> list[Array]:
        raise Error(f"the op {self.kind} is not supported: it can be exported, but not run")


def build_block(
    arguments: Sequence[Expr], results: Sequence[Expr], definitions: Sequence[Expr] = ()
) -> tuple[Block, list[SSAValue]]:
    """A block, without its terminator, that computes `results` from placeholders.

    `definitions` are those of its symbols, each after any whose symbol it needs.
    """
    block = Block(arg_types=[tensor_type(argument.type) for argument in arguments])
    values: dict[Expr, SSAValue] = dict(zip(arguments, block.args))
    emit([*definitions, *_shallowest_first(results)], block.add_op, values)
    return block, [values[result] for result in results]


def _shallowest_first(results: Sequence[Expr]) -> Sequence[Expr]:
    """In this order each layer of a decoder finishes its own outputs, and need not keep their parts until the end.

    The ops that can define a size come before them all, since one result may use a size that another defines.
    """
    if len(results) < 2:
        return results
    depths: dict[Expr, int] = {}
    for expr in post_order(results):
        depths[expr] = 1 + max((depths[operand] for operand in expr.operands), default=0)
    definitions = [expr for expr in depths if isinstance(expr.operator, Define | Opaque)]
    return [*definitions, *sorted(results, key=depths.__getitem__)]


def build_region(
    arguments: Sequence[Expr], results: Sequence[Expr], definitions: Sequence[Expr] = (), guards: Iterable[Guard] = ()
) -> Region:
    """A region for `Apply(operator, operands, regions)`."""
    block, values = build_block(arguments, results, definitions)
    block.add_op(Yield.create(operands=values))
    record_guards(block, guards)
    return Region(block)
