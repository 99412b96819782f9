"""Loop: as a scan if its steps can be counted, as a while loop if its shapes stay fixed, and otherwise written out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnopt.core import dtypes
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.computed import scalar_of
from nnopt.frontends.common.known import Known
from nnopt.frontends.common.regions import Body, check_carried, repeated, scan_of, step_number, tensors, traced
from nnopt.frontends.onnx.registry import Node, op
from nnopt.frontends.onnx.values import Value
from nnopt.frontends.onnx.walker import Subgraph
from nnopt.onnx import limits


def _step(body: Subgraph, number: Expr, state: Sequence[Value]) -> list[Value]:
    """Import the body once.

    Its counter and condition are scalars, unless it declares them as vectors of one element.
    """
    own = [nn.reshape(x, [1]) if body.declares_a_vector(i) else x for i, x in enumerate((number, nn.constant(True)))]
    return body(*own, *state)


def _bare(x: Expr) -> Expr:
    """A scalar without the reshapes, and the casts that keep a counter's value, that exporters put around it."""
    while isinstance(x.operator, nn.Reshape | nn.Cast) and dtypes.is_integer(inner := x.operands[0].dtype):
        if x.dtype not in (dtypes.F32, dtypes.F64) and not np.can_cast(inner, x.dtype):
            break
        x = x.operands[0]
    return x


def _incremented(known: Known, x: Expr) -> Expr | None:
    """The `i` of `i + 1`."""
    pairs = (x.operands, x.operands[::-1]) if x.operator is nn.add else ()
    return next((_bare(i) for i, one in pairs if known.is_all(one, 1)), None)


def _steps_until(known: Known, goes_on: Expr, counters: Mapping[Expr, Expr]) -> Dim | None:
    """How often a loop runs whose body ends with `i + 1 < n`. `counters` has the first value of each such i."""
    if goes_on.operator is nn.bit_and:
        a, b = (_steps_until(known, part, counters) for part in goes_on.operands)
        return None if a is None or b is None else sizes.at_most(a, b)
    if goes_on.operator is not nn.less:
        return None
    following, end = map(_bare, goes_on.operands)
    if (counter := _incremented(known, following)) is None or (start := counters.get(counter)) is None:
        return None
    if any(known.varies(x) or x.type.size != 1 or x.dtype.kind != "i" or x.dtype.itemsize < 4 for x in (start, end)):
        return None
    first, last = (known.decided(x) for x in (start, end))
    return None if first is None or last is None else dims.maximum(last.item() - first.item(), 1)


def _rolled(node: Node, trips: Expr | None, condition: Expr | None, initial: list[Expr], body: Subgraph) -> list[Expr]:
    """The loop as one op with a region.

    A value that the body only hands on, as TensorFlow does with weights, is not carried, so it can be constant.
    """
    number = step_number()
    state: list[Expr] = [nn.Placeholder(x.type) for x in initial]
    traced_body = traced(node, [number, *state], lambda: _step(body, number, state))
    results = traced_body.results[1:]
    check_carried(initial, results)
    changing = [i for i, x in enumerate(state) if results[i] is not x]
    if len(changing) < len(state) and (changing or results[len(state) :]):
        given = [state[i] if i in changing else x for i, x in enumerate(initial)]
        traced_body = traced(node, [number, *state], lambda: _step(body, number, given))
    else:
        changing = list(range(len(state)))
    goes_on, *results = traced_body.results
    first, arguments = [initial[i] for i in changing], [number, *(state[i] for i in changing)]
    loop = _Loop(node, trips, condition, first, arguments, goes_on)
    last = loop.build(traced_body.giving([*(results[i] for i in changing), *results[len(state) :]]), body)
    changed = dict(zip(changing, last))
    return [*(changed.get(i, x) for i, x in enumerate(initial)), *last[len(changing) :]]


@dataclass(frozen=True)
class _Loop:
    node: Node
    trips: Expr | None
    condition: Expr | None
    initial: list[Expr]
    arguments: list[Expr]
    goes_on: Expr

    def build(self, body: Body, graph: Subgraph) -> list[Expr]:
        """The last state, and the stacked outputs. If only running can tell how many steps there are, it runs twice."""
        known, stacks = self.node.known, len(body.results) > len(self.initial)
        is_known = not any(x is not None and known.varies(x) for x in (self.trips, self.condition))
        is_counted = self.trips is not None and (self.condition is None or known.is_all(self.goes_on, True))
        if is_counted and (stacks or is_known):
            steps = self.trips
        elif not stacks:
            return self._while(body, nn.constant(True) if is_counted else self.goes_on)[1:]
        elif (counted := self._steps(body) if is_known else None) is not None:
            steps = scalar_of(counted) if self.trips is None else nn.minimum(scalar_of(counted), self.trips)
        else:
            graph.count_again()
            steps = self._while(body.giving(body.results[: len(self.initial)]), self.goes_on)[0]
        assert steps is not None
        steps = nn.relu(steps) if self.condition is None else nn.select(self.condition, nn.relu(steps), 0)
        return scan_of(self.node, self.node.computed.size(steps), self.initial, self.arguments, body)

    def _steps(self, body: Body) -> Dim | None:
        known, (number, *state) = self.node.known, self.arguments
        steps = zip(state, self.initial, body.results)
        counters = {x: start for x, start, y in steps if _incremented(known, _bare(y)) is x}
        count = _steps_until(known, self.goes_on, {number: nn.constant(0, dtypes.I64), **counters})
        return None if count is None or body.computes(count) else count

    def _while(self, body: Body, goes_on: Expr) -> list[Expr]:
        """The number of steps, and the last state."""

        def within(flag: Expr, count: Expr) -> Expr:
            flag = forms.scalar(flag)
            return flag if self.trips is None else nn.bit_and(flag, nn.less(count, self.trips))

        zero, following = nn.constant(0, dtypes.I64), self.arguments[0] + 1
        start = [within(forms.given_or(self.condition, nn.constant(True)), zero), zero, *self.initial]
        return repeated(
            self.node, start, self.arguments, body.giving([within(goes_on, following), following, *body.results])
        )


def _unrolled(
    node: Node, trips: Expr | None, condition: Expr | None, state: Sequence[Value], body: Subgraph
) -> list[Value]:
    count = None if trips is None else node.known.numbers(trips).item()
    steps: list[list[Expr]] = []
    while (count is None or len(steps) < count) and (condition is None or node.known.numbers(condition)):
        if len(steps) == limits.UNROLLED:
            raise Unsupported(f"its shapes change from step to step, for more than {limits.UNROLLED} steps")
        goes_on, *results = _step(body, nn.constant(len(steps), dtypes.I64), state)
        condition = None if condition is None and count is not None else tensors([goes_on])[0]
        state = results[: len(state)]
        steps.append(tensors(results[len(state) :]))
        if len(steps) == 1 and count is not None and (condition is None or node.known.is_all(condition, True)):
            body.expect_calls(min(count, limits.UNROLLED) - 1)
    if not steps and len(node.outputs) > len(state):  # only the body can tell the types of what it would have stacked
        rows = tensors(_step(body, nn.constant(0, dtypes.I64), state)[1 + len(state) :])
        return [*state, *(forms.full((0, *row.shape), 0, row.dtype) for row in rows)]
    return [*state, *(forms.stack(column, 0) for column in zip(*steps))]


@op("Loop", note="The shapes must stay fixed, unless the number of steps is known.")
def loop(
    node: Node, trips: Expr | None = None, condition: Expr | None = None, *initial: Value, body: Subgraph
) -> tuple[Value, ...]:
    """A loop that cannot keep its shapes is written out step by step."""
    trips, condition = (forms.optional(forms.scalar, x) for x in (trips, condition))
    for given in (x for x in (trips, condition) if x is not None):
        node.known.varies(given)  # so that the body takes it from outside
    try:
        return tuple(_rolled(node, trips, condition, tensors(initial), body))
    except Unsupported as error:
        try:
            return tuple(_unrolled(node, trips, condition, initial, body))
        except Unsupported:
            raise error from None
