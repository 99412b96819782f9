"""Loops and branches from Python functions, which are called with expressions to build a region.

A function may use any expression from outside. A region sees only its arguments, so each one that it uses becomes an
operand of the op. Whatever the function builds itself is computed inside, and so only when that part runs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Region

from nnopt.core.dtypes import I64
from nnopt.core.errors import Error, ShapeError
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.core.shapes.guards import collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import check
from nnopt.dialects.nn.control import FLAG, If, Scan, While, build_region
from nnopt.dialects.nn.elementwise import Cast
from nnopt.dialects.nn.emission import post_order, rebuilt
from nnopt.dialects.nn.indexing import gather
from nnopt.dialects.nn.movement import reshape
from nnopt.dialects.nn.operator import Apply, Expr, Operand, Placeholder, Result, constant, lift, next_serial, plain
from nnopt.dialects.nn.views import VIEWS, sliced

_Step = Callable[[list[Expr], list[Expr]], tuple[Sequence[Operand], Sequence[Operand]]]


def loop_over(
    step: _Step,
    carried: Sequence[Operand],
    sequences: Sequence[Operand] = (),
    *,
    length: Dim | None = None,
    reverse: bool = False,
) -> tuple[list[Expr], list[Expr]]:
    """Takes a step for each position along the first axis of the sequences, or else `length` steps.

    `step(carried, rows)` gives the next carried values and the step's outputs. The results are the last carried values,
    and each output stacked along a new first axis. With `reverse` the steps go from the last row to the first, and each
    output still lies at the position of its row.
    """
    initial, whole = _listed(carried, "the carried values"), _listed(sequences, "the sequences")
    check(all(x.rank for x in whole), "a sequence needs a first axis to loop over")
    if length is None and not whole:
        raise Error("nn.loop_over needs a sequence or a length")
    steps: Dim = whole[0].shape[0] if length is None else plain(length)
    if not isinstance(steps, int | Symbolic):
        raise Error(f"the length of a loop must be an integer or an open dimension, not {type(steps).__name__}")
    whole = [_of_length(x, steps) for x in whole]

    start = next_serial()
    number, state = Placeholder(Type((), I64)), [Placeholder(x.type) for x in initial]
    position = steps - 1 - number if reverse else number
    given = step([*state], [gather(x, position, 0) for x in whole])
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise Error("a step must give two lists: the next carried values, and its outputs")
    following = _next_values(given[0], state)
    outputs = _listed(given[1], "a step's outputs")
    captured, regions = _enclosed([number, *state], [[*following, *outputs]], start)

    results = Apply(Scan(steps, len(initial)), [*initial, *captured], regions).results
    last, stacks = results[: len(initial)], results[len(initial) :]
    return last, [sliced(x, 0, steps - 1, steps, -1) for x in stacks] if reverse else stacks


def loop_while(
    condition: Callable[[list[Expr]], Operand],
    step: Callable[[list[Expr]], Sequence[Operand]],
    carried: Sequence[Operand],
) -> list[Expr]:
    """Replaces the carried values by `step(carried)` for as long as `condition(carried)` holds, and gives the last."""
    initial = _listed(carried, "the carried values")
    first = _flag(condition([*initial]))

    start = next_serial()
    state = [Placeholder(x.type) for x in initial]
    following = _next_values(step([*state]), state)
    goes_on = _flag(condition([*following]))
    captured, regions = _enclosed([Placeholder(FLAG), *state], [[goes_on, *following]], start)
    return Apply(While(1 + len(initial)), [first, *initial, *captured], regions).results[1:]


def branch(
    condition: Operand, if_true: Callable[[], Sequence[Operand]], if_false: Callable[[], Sequence[Operand]]
) -> list[Expr]:
    """Gives the values of one of the two functions, and computes nothing of the other."""
    flag, start = _flag(condition), next_serial()
    with collecting_guards():  # what a branch requires of open sizes is checked only when it is taken
        first, second = (_listed(function(), "a branch's results") for function in (if_true, if_false))
    if [x.type for x in first] != [x.type for x in second]:
        raise ShapeError(f"the branches must give the same types, not {_spelled(first)} and {_spelled(second)}")
    captured, regions = _enclosed([], [first, second], start)
    return Apply(If(), [flag, *captured], regions).results


def _listed(values: Any, what: str) -> list[Expr]:
    """Checks a list that the user gave, and makes constants of the arrays and numbers in it."""
    if not isinstance(values, list | tuple):
        raise Error(f"{what} must be a list, not {_kind_of(values)}")
    for value in values:
        if not isinstance(value, Expr | np.ndarray | np.generic | int | float | Symbolic):
            raise Error(f"{what} must be expressions or arrays, and one is {_kind_of(value)}")
    expressions = [lift(value)[0] for value in values]
    if any(x.types is None for x in expressions):
        raise Error("a loop or a branch cannot be part of a pattern")
    return expressions


def _kind_of(value: object) -> str:
    return "an expression" if isinstance(value, Expr) else type(value).__name__


def _spelled(values: Sequence[Expr]) -> str:
    return f"({', '.join(str(x.type) for x in values)})"


def _flag(condition: Operand) -> Expr:
    (flag,) = _listed([condition], "conditions")
    check(flag.dtype == FLAG.dtype and flag.type.size == 1, f"a condition must be a single bool, not {flag.type}")
    return reshape(flag, ()) if flag.rank else flag


def _of_length(sequence: Expr, steps: Dim) -> Expr:
    """Where the two lengths are spelled differently, the reshape makes each call check that they are equal."""
    own = sequence.shape[0]
    if isinstance(own - steps, int):
        check(own == steps, f"a loop of {steps} steps cannot take a sequence of {own} rows")
        return sequence
    return reshape(sequence, (steps, *sequence.shape[1:]))


def _next_values(given: Any, state: Sequence[Expr]) -> list[Expr]:
    """A number or an array takes the dtype of the value that it replaces, as it would beside that in an op."""
    following = _listed(given, "the next carried values")
    if len(following) == len(state):
        following = [lift(old, new)[1] for old, new in zip(state, given)]
    if [(x.rank, x.dtype) for x in following] != [(x.rank, x.dtype) for x in state]:
        raise ShapeError(f"the carried values are {_spelled(state)}, but a step gives {_spelled(following)}")
    return following


def _enclosed(
    arguments: Sequence[Expr], bodies: Sequence[Sequence[Expr]], start: int
) -> tuple[list[Expr], list[Region]]:
    """Gives what the bodies take from outside, and a region for each. Ops from serial number `start` on are inside."""

    def is_inside(x: Expr) -> bool:
        op = x.operands[0] if isinstance(x, Result) else x
        return (isinstance(op, Apply) and op.serial >= start) or _needs_no_input(x)

    outside: dict[Expr, None] = {}
    seen, pending = set(arguments), [x for body in bodies for x in body][::-1]
    while pending:
        if (x := pending.pop()) not in seen:
            seen.add(x)
            if is_inside(x):
                pending += reversed(x.operands)
            else:
                outside[x] = None
    inputs = [*arguments, *outside]
    return list(outside), [build_region(inputs, _with_own_constants(body, inputs)) for body in bodies]


def _needs_no_input(x: Expr) -> bool:
    """Whether it is a constant, a size or a view of one. A region builds these again, so that it can pack weights."""
    while isinstance(x.operator, (*VIEWS, Cast)):
        x = x.operands[0]
    return x.array is not None or (isinstance(x, Apply) and not x.operands and not x.regions)


def _with_own_constants(results: Sequence[Expr], inputs: Sequence[Expr]) -> list[Expr]:
    """Replaces each constant that is already in the IR, where a region could not see it, by a new one."""
    copies: dict[Expr, Expr] = {}
    for x in post_order(results, set(inputs)):
        operands = [copies.get(operand, operand) for operand in x.operands]
        if not isinstance(x, Apply) and x.array is not None:
            copies[x] = constant(x.array)
        elif operands != list(x.operands):
            copies[x] = rebuilt(x, operands)
    return [copies.get(x, x) for x in results]
