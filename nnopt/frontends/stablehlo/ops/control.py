"""Branches and loops.

`lax.scan` and `fori_loop` arrive as a `while` with a counter, which reads and writes rows by `dynamic_slice` and
`dynamic_update_slice`. Such a loop is read as a scan, which knows its length and stacks its rows in place.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nnopt.core import dtypes
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.regions import check_carried, enclosed, repeated, scan_of, traced
from nnopt.frontends.stablehlo import broadcasting
from nnopt.frontends.stablehlo.registry import op
from nnopt.frontends.stablehlo.steps import Step, Stride, stride_of
from nnopt.frontends.stablehlo.text.syntax import Block, Op, Value
from nnopt.frontends.stablehlo.walker import Node

Branch = Callable[[], Sequence[Expr]]


def _either(node: Node, condition: Expr, first: Branch, second: Branch) -> list[Expr]:
    node.known.varies(condition)
    bodies = [traced(node, [], branch) for branch in (first, second)]
    if any(body.computes(*x.shape) for body in bodies for x in body.results):
        raise Unsupported("a branch computes the size of its result")
    nn.check(len(bodies[0].results) == len(bodies[1].results), "its branches differ in their results")
    if not bodies[0].results:
        return []
    captured, regions = enclosed(node, [], bodies)
    return nn.Apply(nn.If(), [condition, *captured], regions).results


@op("if", regions=2)
def if_(node: Node, condition: Expr) -> list[Expr]:
    return _either(node, condition, partial(node.run, 0), partial(node.run, 1))


@op("case", regions=None)
def case(node: Node, index: Expr) -> Sequence[Expr]:
    """An index that is out of range takes the last branch. The branches are halved until one is left."""
    count = len(node.op.regions)
    nn.check(count > 0 and index.type == Type((), dtypes.I32), "it takes an int32 scalar, and at least one region")
    chosen = nn.select(index < 0, count - 1, index)
    node.known.varies(chosen)

    def among(start: int, stop: int) -> Sequence[Expr]:
        if stop - start == 1:
            return node.run(start)
        middle = (start + stop) // 2
        return _either(node, chosen < middle, partial(among, start, middle), partial(among, middle, stop))

    return among(0, count)


class _Loop:
    """A `while`, whose values are sorted by what its body does to them."""

    def __init__(self, node: Node) -> None:
        self.node, self.starts = node, node.operands
        self.condition, self.body = node.op.regions
        counts = {len(self.starts), len(self.condition.arguments), len(self.body.arguments), len(self.body.results)}
        nn.check(len(counts) == 1 and len(self.condition.results) == 1, "its regions do not fit its operands")
        pairs = zip(self.body.arguments, self.body.results)
        self.changing = [i for i, (before, after) in enumerate(pairs) if before is not after]
        gains = {i: self._gain_of(i) for i in self.changing}
        self.counters = {i: gain for i, gain in gains.items() if gain is not None}
        """The integers to which each step adds a constant, with that constant."""

    def _gain_of(self, position: int) -> int | None:
        owner, argument = self.body.results[position].owner, self.body.arguments[position]
        if owner is None or not _is(owner, "add", 2) or argument not in owner.operands:
            return None
        first, second = owner.operands
        source = (second if first is argument else first).owner
        gain = source.attributes.get("value") if source is not None and _is(source, "constant", 0) else None
        if not isinstance(gain, np.ndarray) or gain.shape or gain.dtype not in (dtypes.I32, dtypes.I64):
            return None
        return int(gain) if self.starts[position].type == Type((), gain.dtype) else None

    def _changing_in_condition(self) -> set[Value]:
        found = {self.condition.arguments[position] for position in self.changing}
        for each in self.condition.ops:
            if each.regions or not found.isdisjoint(each.operands):
                found.update(each.results)
        return found

    def length(self) -> Dim | None:
        """The number of steps, if the condition is that a counter which gains 1 is below a known limit.

        The condition must have been imported, for the limit to have a value.
        """
        test = self.condition.results[0].owner
        if test is None or not _is(test, "compare", 2) or test.attributes.get("comparison_direction") != "LT":
            return None
        counter, limit = test.operands
        starts = {self.condition.arguments[i]: self.starts[i] for i, gain in self.counters.items() if gain == 1}
        bound = self.node.walker.values[limit]
        if counter not in starts or bound is None or limit in self._changing_in_condition():
            return None
        start, stop = map(self.node.known.certain, (starts[counter], bound))
        return None if start is None or stop is None else dims.maximum(stop.item() - start.item(), 0)

    def test(self, values: Sequence[Expr]) -> Expr:
        (flag,) = self.node.run(0, *values)
        nn.check(flag.type == nn.FLAG, "its condition must give one boolean")
        return flag

    def with_values(self, values: dict[int, Expr]) -> list[Expr]:
        """All the loop's values: these, and for the others those that it starts with."""
        return [values.get(position, start) for position, start in enumerate(self.starts)]

    def counted(self, steps: Expr) -> dict[int, Expr]:
        """The values of the counters after that number of `steps`."""
        values = {}
        for position, gain in self.counters.items():
            start, taken = self.starts[position], forms.cast(steps, self.starts[position].dtype)
            gained = taken if gain == 1 else taken * gain
            values[position] = gained if self.node.known.is_all(start, 0) else gained + start
        return values


def _is(op: Op, name: str, operands: int) -> bool:
    return op.name == f"stablehlo.{name}" and len(op.operands) == operands


def _uses_in(block: Block) -> Counter[Value]:
    uses = Counter(block.results)
    for inner in (each for outer in block.ops for each in outer.walk()):
        uses.update(inner.operands)
        uses.update(result for region in inner.regions for result in region.results)
    return uses


def _stacked_row(loop: _Loop, position: int, uses: Counter[Value], step: Step) -> tuple[Expr, bool] | None:
    """The row that each step writes into a value, if the steps write all its rows and nothing reads it meanwhile.

    It also tells whether they are written from the last to the first.
    """
    argument, result, start = loop.body.arguments[position], loop.body.results[position], loop.starts[position]
    write = result.owner
    if write is None or not start.rank or not _is(write, "dynamic_update_slice", 2 + start.rank):
        return None
    if write.operands[0] is not argument or uses[argument] != 1 or uses[result] != 1:
        return None
    row, index = (loop.node.walker.values[value] for value in write.operands[1:3])
    if row is None or index is None or start.shape[0] != step.length or row.shape != (1, *start.shape[1:]):
        return None
    forwards, backwards = Stride(0, 1, step), Stride(step.length - 1, -1, step)
    stride = stride_of(loop.node.known, index)
    if stride not in (forwards, backwards):
        return None
    return broadcasting.reshaped(row, row.shape[1:]), stride == backwards


def _as_scan(loop: _Loop, length: Dim) -> list[Expr]:
    node, step = loop.node, Step(length)
    state: dict[int, Expr] = {i: nn.Placeholder(loop.starts[i].type) for i in loop.changing if i not in loop.counters}
    body = traced(node, [step, *state.values()], lambda: node.run(1, *loop.with_values(state | loop.counted(step))))
    check_carried(loop.starts, body.results)
    uses = _uses_in(loop.body)
    rows = {i: _stacked_row(loop, i, uses, step) for i in state}
    stacks = {i: row for i, row in rows.items() if row is not None}
    carried = [i for i in state if i not in stacks]
    body = body.giving([*(body.results[i] for i in carried), *(row for row, _ in stacks.values())])
    final = loop.counted(nn.dim_value(length, dtypes.I64))
    if state:
        results = scan_of(node, length, [loop.starts[i] for i in carried], [step, *(state[i] for i in carried)], body)
        final.update(zip([*carried, *stacks], results))
    final.update({i: forms.flip(final[i], 0) for i, (_, is_backwards) in stacks.items() if is_backwards})
    return loop.with_values(final)


@op("while", regions=2)
def while_(node: Node, *starts: Expr) -> list[Expr]:
    loop = _Loop(node)
    enters = loop.test(starts)
    if (length := loop.length()) is not None:
        return _as_scan(loop, length)
    state: dict[int, Expr] = {i: nn.Placeholder(starts[i].type) for i in loop.changing}

    def step() -> list[Expr]:
        following = node.run(1, *loop.with_values(state))
        check_carried(starts, following)
        return [loop.test(following), *(following[i] for i in state)]

    if not state:
        return list(starts)
    arguments = list(state.values())
    results = repeated(node, [enters, *(starts[i] for i in state)], arguments, traced(node, arguments, step))
    return loop.with_values(dict(zip(state, results)))
