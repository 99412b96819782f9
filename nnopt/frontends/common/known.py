"""The values that are known at import time: constants, shapes, and what follows from them.

A format may pass shapes and axes as tensors. Their nodes are imported like any others, and the expression is evaluated
here when an op needs it for its type. What was needed only for that never reaches the module.
"""

from collections import ChainMap, Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import Error, Unsupported
from nnopt.core.limits import MAX_RANK
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import Guard, assume, collecting_guards
from nnopt.core.shapes.interface import Interface
from nnopt.core.shapes.ports import DRAWS, Port
from nnopt.core.shapes.signature import NeedsExample
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import limits, sizes
from nnopt.frontends.common.enclosures import Enclosure
from nnopt.frontends.common.shape_arithmetic import Ratio, evaluate_symbolic, open_dims

_SHAPE_ELEMENTS = 2 * MAX_RANK


def tensor_of(elements: Iterable[Dim], shape: tuple[int, ...], dtype: DType = dtypes.I64) -> Expr:
    """A small tensor of dimensions."""
    elements = list(elements)
    if dims.is_static(elements):
        return nn.constant(np.array(elements, dtype).reshape(shape))
    if not shape:
        return nn.dim_value(elements[0], dtype)
    parts = [nn.reshape(nn.dim_value(dim, dtype), [1]) for dim in elements]
    vector = nn.concat(parts, 0) if len(parts) > 1 else parts[0]
    return vector if len(shape) == 1 else nn.reshape(vector, shape)


class Matching:
    """The expressions that pass a test, for `post_order` to stop at."""

    def __init__(self, test: Callable[[Expr], bool]) -> None:
        self._test = test

    def __contains__(self, expr: Any) -> bool:
        return self._test(expr)


class Known:
    """Tells which expressions can be evaluated at import time, and evaluates them."""

    def __init__(
        self, inputs: Mapping[Expr, str], example: Mapping[str, Array] | None, fixing: Iterable[str] = ()
    ) -> None:
        """`fixing` names inputs whose values are to be used even where a size could be computed from them."""
        self._inputs, self._example, self._fixing = inputs, example, set(fixing)
        self._varying: dict[Expr, bool] = {}
        self._measured: set[Expr] = set()
        """The expressions that depend on an open dimension but on no data."""
        self._origins: dict[Expr, frozenset[str] | None] = {}
        self._allowance = nn.Allowance()
        self.fixed: dict[str, Array] = {}
        """The inputs whose values were used."""
        self.symbols = dims.symbols_of(*(dim for expr in inputs for dim in expr.shape))
        """The symbols in the shapes of the inputs."""
        self.enclosure = Enclosure()
        self._homes: dict[Expr, Enclosure] = {}
        """The block in which each varying expression was first seen."""
        self.draws = nn.Placeholder(DRAWS.type)
        self.draws_made = Counter[str]()
        for expr in (*inputs, self.draws):
            self.varies(expr)

    @property
    def _values(self) -> MutableMapping[Any, Array]:
        return self.enclosure.memo

    def module_giving(
        self, outputs: Sequence[tuple[str, Expr]], guards: Iterable[Guard], interface: Interface | None = None
    ) -> ModuleOp:
        """The finished module. It takes the model's inputs, and after them the words for noise if any was drawn."""
        inputs = [(name, expr) for expr, name in self._inputs.items()]
        if self.draws_made:
            inputs.append((DRAWS.name, self.draws))
        return nn.build_module(inputs, outputs, guards, self.fixed, self.enclosure.definitions, interface)

    @contextmanager
    def inside(self, arguments: Sequence[Expr], outer: Iterable[Expr]) -> Iterator[Enclosure]:
        """Import into a new region: the body of a loop, whose first argument is the step, or a branch, which has none.

        A loop's guards on the inputs' sizes go to the block around it. All others are the region's own.
        """
        for expr in outer:
            self.varies(expr)
        around, guards = self.enclosure, dict[Guard, None]()
        self.enclosure = enclosure = around.child(arguments[0] if arguments else None)
        self._varying.update(dict.fromkeys(arguments, True))
        self._homes.update(dict.fromkeys(arguments, enclosure))
        try:
            with collecting_guards() as guards:
                yield enclosure
        finally:
            self.enclosure = around
            for guard in guards:
                if arguments and not sizes.is_computed(guard.value):
                    assume(guard)
                else:
                    enclosure.guards.append(guard)

    def outside(self) -> Container[Expr]:
        """The varying expressions that a region which starts here must be given."""
        around = set(self.enclosure.outwards())
        return Matching(lambda expr: self._homes.get(expr) in around)

    def varies(self, root: Expr) -> bool:
        """Whether it depends on the values of inputs, or on the step of a loop.

        Asking also makes the current block the home of each varying part that is new. A region takes as arguments the
        values whose home is outside it, so a front end asks about those before it enters the region.
        """
        for expr in nn.post_order([root], self._varying):
            self._varying[expr] = _is_leaf(expr) or any(self._varying[operand] for operand in expr.operands)
            is_dim = isinstance(expr.operator, nn.DimValue)
            if self._varying[expr]:
                self._homes[expr] = self.enclosure
            elif is_dim or not self._measured.isdisjoint(expr.operands):
                self._measured.add(expr)
        return self._varying[root]

    def origins(self, root: Expr) -> frozenset[str] | None:
        """The inputs whose values decide it, if they are short enough to be fixed and nothing else has a say."""
        for expr in nn.post_order([root], self._origins):
            if isinstance(expr, nn.Apply) and not _is_leaf(expr):
                symbols = dims.symbols_of(*dims.open_in(expr.operator.parameters.values()))
                parts = [sizes.inputs_behind(symbols), *(self._origins[operand] for operand in expr.operands)]
                self._origins[expr] = None if None in parts else frozenset().union(*filter(None, parts))
            else:
                is_short = expr in self._inputs and expr.rank <= 1 and expr.type.is_static and _is_short(expr)
                self._origins[expr] = frozenset([self._inputs[expr]]) if is_short else None
        return self._origins[root]

    def value(self, expr: Expr) -> Array:
        """Evaluate it, to an array of objects if it holds open dimensions.

        The inputs that it depends on become fixed.
        """
        if expr not in self._values:
            order = nn.post_order([expr], self._values)
            if self.varies(expr):
                self._fix(order)
            with sizes.without_assuming():
                self._evaluate(order, self._values)
        return self._values[expr]

    def decided(self, expr: Expr) -> Array | None:
        """The value, unless it is to be left to the compiled code."""
        if self.varies(expr):
            fixed = {*self._fixing, *self.fixed}
            origins = self.origins(expr) if fixed else None
            if origins is None or not origins <= fixed:
                return None
        try:
            return self.value(expr)
        except sizes.Undecidable:
            return None

    def numbers(self, expr: Expr) -> Array:
        """Like `value`, but the open sizes in it must become numbers, which may take another attempt at importing."""
        try:
            symbolic = open_dims(value := self.value(expr))
        except sizes.Undecidable as question:
            raise sizes.need_numbers(*map(dims.symbol, question.symbols)) from None
        if symbolic:
            raise sizes.need_numbers(*symbolic)
        return value

    def certain(self, expr: Expr) -> Array | None:
        """The value, or None if finding it would take the values of an input or an assumption."""
        if self.varies(expr):
            return None
        found: dict[Expr, Array] = {}
        with collecting_guards() as guards, sizes.on_trial():
            try:
                self._evaluate(nn.post_order([expr], self._values), ChainMap(found, self._values))
            except Error:
                return None
        if guards:
            return None
        self._values.update(found)
        return self._values[expr]

    def is_all(self, expr: Expr, number: float) -> bool:
        value = self.certain(expr)
        return value is not None and bool(np.all(value == number))

    def simplified(self, expr: Expr) -> Expr:
        """Shape arithmetic as its outcome, so that a size taken from an open shape is a constant to the optimizer."""
        if self.varies(expr) or expr not in self._measured or not expr.type.is_static:
            return expr
        if dims.evaluate(expr.type.size, {}) > _SHAPE_ELEMENTS or (value := self.certain(expr)) is None:
            return expr
        if value.dtype != object:
            return nn.constant(value)
        if any(isinstance(x, Ratio) for x in value.flat):
            return expr
        simple = tensor_of(value.flat, value.shape, expr.dtype)
        self._values[simple] = value
        return simple

    def _fix(self, order: list[Expr]) -> None:
        leaves = list(filter(_is_leaf, order))
        if not all(leaf in self._inputs and _is_short(leaf) for leaf in leaves):
            raise Unsupported("a number that the code depends on, such as an axis, comes from the data")
        for leaf in leaves:
            name = self._inputs[leaf]
            if self._example is None:
                raise NeedsExample(f"it needs the values of input {name!r}")
            sizes.numbers(leaf.shape)
            self.fixed[name] = Port(name, leaf.dtype, leaf.shape).accept(self._example[name]).copy()

    def _evaluate(self, order: list[Expr], values: MutableMapping[Expr, Array]) -> None:
        for expr in order:
            if not isinstance(expr, nn.Apply):
                values[expr] = self.fixed[self._inputs[expr]]
            elif isinstance(expr.operator, nn.Constant):
                values[expr] = expr.operator.value.array
            elif isinstance(expr.operator, nn.DimValue):
                dim = expr.operator.value
                values[expr] = np.array(Ratio(dim) if dtypes.is_float(expr.dtype) else dim, object)
            else:
                values[expr] = _apply(expr, [values[operand] for operand in expr.operands], self._allowance)


def _is_leaf(expr: Expr) -> bool:
    """Whether evaluation stops at it, as it does at an argument and at an op with regions."""
    return not isinstance(expr, nn.Apply) or isinstance(expr.operator, nn.Structured)


def _is_short(leaf: Expr) -> bool:
    return leaf.rank <= 1 and sizes.at_least(limits.FIXED_ELEMENTS, leaf.type.size)


def _apply(expr: nn.Apply, operands: list[Array], allowance: nn.Allowance) -> Array:
    sizes.numbers([*expr.shape, *dims.open_in(expr.operator.parameters.values())])
    if dims.evaluate(expr.type.size, {}) > limits.KNOWN_ELEMENTS:
        raise Unsupported(f"a size or an axis comes from a tensor of more than {limits.KNOWN_ELEMENTS} elements")
    types = [Type(value.shape, operand.dtype) for value, operand in zip(operands, expr.operands)]
    if not allowance.spend(nn.work_to_evaluate(expr.operator, types)):
        raise Unsupported("a size or an axis takes too long to compute")
    if any(operand.dtype == object for operand in operands):
        return evaluate_symbolic(expr, operands)
    return nn.evaluate_operator(expr.operator, operands)
