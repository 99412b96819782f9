"""Small graphs that a pattern may match, built from the pattern itself.

A pattern is read from its root down, which passes on what each operand should look like, and the graph is then built
from the leaves up. Nothing is promised: a draft that is ill-typed is dropped, and the matcher judges the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, I64, DType
from nnopt.core.errors import ShapeError
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.rewrite import patterns
from nnopt.rewrite.patterns import WILDCARD, Each
from nnopt.rewrite.proof import parameters
from nnopt.rewrite.proof.choices import Picker
from nnopt.rewrite.proof.parameters import Parameters, every_dtype
from nnopt.rewrite.proof.samples import draw

SCALARS = (2, 0.5, 0, -3, 1)
"""What a scalar constant may be, where a rule cannot be run on an open one."""
MOST_ELEMENTS, MOST_TWISTED_ELEMENTS = 1 << 14, 1 << 20

Kind = nn.Function | type[nn.Operator]


class Twist(NamedTuple):
    """How a graph departs from the small one that its script makes. A *place* counts the choices of one kind."""

    sizes: Mapping[int, Dim] = {}
    """The long or open sizes to take, by place."""
    dtypes: Mapping[int, DType] = {}
    rank: int = 0
    """The rank to reach at least, by putting some of `new_sizes` in front."""
    new_sizes: Sequence[int] = ()
    constant_operands: Collection[int] = ()
    """The places of the variables that are constants."""
    repeats_operands: bool = False
    """Whether variables of one type are one value."""


class Style(NamedTuple):
    """A style says which kind of graphs to build."""

    scalar: bool = False
    """All tensors have no axes, and every choice is free: the graphs for a proof."""
    lists_scalars: bool = False
    """Scalar constants go through SCALARS, and are not drawn at random."""
    computes_operands: bool = False
    """Variables are the results of functions, for a rule that looks at how they are computed."""
    twist: Twist | None = None


class Want(NamedTuple):
    """What the op that will use a value would like it to be."""

    shape: Shape
    dtype: DType | None = None
    is_firm: bool = False
    """Whether another operand has fixed the shape, so that a view must give just that."""
    broadcasts: bool = False
    index_below: int | None = None
    """It holds indices into an axis of this length."""


@dataclass
class Scope:
    """The variables of a rule, of one case of a view, or of one operand in a run."""

    bound: dict[str, Any] = field(default_factory=dict)
    definitions: dict[str, tuple[Expr, Scope]] = field(default_factory=dict)

    def define(self, pattern: Expr) -> None:
        """Notes what each name in the pattern stands for, since a name may be used before that part is reached."""
        if isinstance(pattern, patterns.Named):
            self.definitions[pattern.variable.name] = (pattern.pattern, self)
        for child in () if isinstance(pattern, patterns.Either | Each) else patterns.children(pattern):
            self.define(child)


def instance_of(pattern: Expr, pick: Picker, style: Style, random: np.random.Generator) -> ModuleOp | None:
    """The graph that the picker's decisions make of a pattern, with the root as its output; None if it is ill-typed."""
    draft, scope = _Draft(pick, style, random), Scope()
    rank = 0 if style.scalar else 1 if style.computes_operands else pick([2, 1, 3, 4], [0])
    scope.define(pattern)
    shape = tuple(draft.twisted(parameters.size(pick)) for _ in range(rank))
    try:
        root = draft.build(pattern, scope, Want((*draft.twist.new_sizes[: max(draft.twist.rank - rank, 0)], *shape)))
    except ShapeError:
        return None
    inputs = [part for part in nn.post_order([root]) if isinstance(part, nn.Placeholder)]
    return nn.build_module([(draft.names[x], x) for x in inputs], [("result", root)]) if root.operator else None


def members_of(family: patterns.Family) -> list[Kind]:
    return _members_among(family, len(nn.OPERATORS))


@lru_cache(maxsize=64)
def _members_among(family: patterns.Family, defined: int) -> list[Kind]:
    """`defined` is the number of operators so far, so that the answer is found anew once a user has added one."""

    def is_in(kind: Any) -> bool:
        own = kind if isinstance(kind, type) else type(kind)
        return any(issubclass(own, one) if isinstance(one, type) else kind is one for one in family.members)

    def is_plain(kind: Any) -> bool:
        return kind.arity != 0 and not (isinstance(kind, type) and issubclass(kind, nn.Structured))

    return [kind for kind in nn.OPERATORS.values() if is_in(kind) and is_plain(kind)]  # type: ignore[misc]


class _Draft:
    def __init__(self, pick: Picker, style: Style, random: np.random.Generator) -> None:
        self.style, self.random, self.names = style, random, dict[Expr, str]()
        self.pick: Callable[..., Any] = (
            (lambda *tiers: pick([x for tier in tiers for x in tier])) if style.scalar else pick
        )
        self.picker = pick
        self._usual_dtype: DType | None = None
        self.twist = style.twist or Twist()
        self._size_places, self._dtype_places, self._variable_places = count(), count(), count()

    def twisted(self, size: Dim) -> Dim:
        return self.twist.sizes.get(next(self._size_places), size)

    def build(self, pattern: Expr, scope: Scope, want: Want) -> Expr:
        match pattern:
            case nn.Var() | patterns.Named():
                name = pattern.name if isinstance(pattern, nn.Var) else pattern.variable.name
                if name not in scope.bound or name == WILDCARD:
                    definition = scope.definitions.get(name)
                    scope.bound[name] = self.build(*definition, want) if definition else self._variable(name, want)
                return scope.bound[name]
            case nn.Apply(operator=nn.Constant(value=nn.Var() as variable)) | patterns.Known(variable):
                return self._shared(scope, variable, lambda: self._constant(self._shape(want, is_constant=True), want))
            case patterns.Scalar(variable):
                return self._shared(scope, variable, lambda: self._uniform(self._scalar(self._dtype(want)), want))
            case nn.Apply(operator=nn.Constant(value=literal)):
                number = _number(literal.array.item(), self._dtype(want))
                if number == 0 and dtypes.is_float(number.dtype):  # the literal matches both zeros
                    number = self.pick([number], [], [-number])
                return self._uniform(number, want)
            case patterns.Near(number, _):
                return self._uniform(_number(number, self._dtype(want)), want)
            case patterns.Either(options):
                scope.define(option := self.pick(options))
                return self.build(option, scope, want)
            case patterns.OtherThan():
                return self._variable("x", want)
            case patterns.ViewApply(view, subject, _):
                own = Scope(definitions={view.subject.name: (subject, scope)})
                own.define(spelling := self.pick(view.cases).pattern)
                return self.build(spelling, own, want)
            case patterns.FamilyApply(family, operands):
                known = scope.bound.get(family.name)
                kind = self._member(family) if known is None else _kind_of(known)
                result = self._op(kind, {} if known is None else known.parameters, operands, scope, want)
                scope.bound[family.name] = result.operator
                return result
        assert isinstance(pattern, nn.Apply), f"a pattern cannot hold a {type(pattern).__name__} here"
        return self._op(_kind_of(pattern.operator), pattern.operator.parameters, pattern.operands, scope, want)

    def _member(self, family: patterns.Family) -> Kind:
        """Of a large family, a few stand for the rest among the plainest graphs."""
        members = members_of(family)
        if len(members) <= 8:
            return self.pick(members)
        usual = (nn.sub, nn.exp, nn.Einsum, nn.Conv, nn.ReduceSum, nn.Concat, nn.Pad, nn.Slice, nn.MaxPool)
        free = [kind for kind in members if kind in usual]
        near = [kind for kind in members if kind not in free and (isinstance(kind, type) or kind is nn.less)]
        return self.pick(free, near, [kind for kind in members if kind not in free + near])

    def _op(self, kind: Kind, written: dict[str, Any], runs: Sequence[Expr], scope: Scope, want: Want) -> Expr:
        operands, chosen = self._spread(kind, runs), dict[str, Any]()
        if isinstance(kind, nn.Function) or issubclass(kind, nn.Elementwise):
            values = self._side_by_side(kind, operands, scope, want)
        else:
            want, chosen = self._backwards(kind, _given(written, scope), want)
            values = [self._operand(operands[0], scope, want._replace(broadcasts=False), [])] if operands else []
            chosen = chosen if values and values[0].shape == want.shape else {}
        if isinstance(kind, nn.Function):
            return self._applied(kind, values)
        given = {**chosen, **_given(written, scope)}
        if kind in (nn.Cast, nn.Bitcast) and "dtype" not in given:
            given["dtype"] = want.dtype if want.dtype is not None else self._any_dtype()
        others = Parameters(kind, given, values[0].shape if values else (), self.picker, self.twisted)
        operator = others.operator()
        scope.bound |= {var.name: getattr(operator, key) for key, var in written.items() if isinstance(var, nn.Var)}
        for operand in operands[len(values) :]:
            values.append(self._operand(operand, scope, self._next(others, values), values))
        return self._applied(operator, values)

    def _applied(self, operator: nn.Operator, values: list[Expr]) -> Expr:
        result = nn.Apply(operator, values)
        self._check_size(result.shape)
        return result

    def _check_size(self, shape: Shape) -> None:
        most = MOST_ELEMENTS if self.style.twist is None else MOST_TWISTED_ELEMENTS
        nn.check(dims.bounds(dims.product(dim for dim in shape if dim != 0))[0] <= most, "it is too large")

    def _spread(self, kind: Kind, runs: Sequence[Expr]) -> list[Expr]:
        """The patterns of the operands, with each run repeated as often as the operator has room for."""
        free = [index for index, run in enumerate(runs) if isinstance(run, Each)]
        fixed = len(runs) - len(free)
        total = kind.arity if kind.arity is not None else self._how_many(fixed) if free else fixed
        ways = [way for way in product(range(total + 1), repeat=len(free)) if sum(way) + fixed == total]
        nn.check(ways, "the pattern has the wrong number of operands")
        counts = dict(zip(free, self.pick(ways)))
        return [run for index, run in enumerate(runs) for _ in range(counts.get(index, 1))]

    def _how_many(self, fixed: int) -> int:
        return self.pick([max(fixed, 2)], [fixed + 1, 3], [], [4, 5, 9])

    def _operand(self, pattern: Expr, scope: Scope, want: Want, earlier: Sequence[Expr]) -> Expr:
        """Builds one operand. In a run, each has variables of its own, and is most plainly made like the one before."""
        if not isinstance(pattern, Each):
            return self.build(pattern, scope, want)
        is_alike = earlier and earlier[-1].operands and earlier[-1].type == (want.shape, want.dtype)
        if is_alike and not isinstance(pattern.pattern, nn.Var) and self.pick([True], [False]):
            twin = earlier[-1]
            return nn.Apply(twin.operator, [self._input("x", x.type) for x in twin.operands])  # type: ignore[arg-type]
        own = Scope(dict(scope.bound))
        own.define(pattern.pattern)
        return self.build(pattern.pattern, own, want)

    def _side_by_side(self, kind: Kind, operands: list[Expr], scope: Scope, want: Want) -> list[Expr]:
        """Builds the operands of an elementwise op. The one with the most structure comes first, and sets the type."""
        if kind in (nn.Cast, nn.Bitcast):
            want = want._replace(dtype=self._any_dtype())
        elif getattr(kind, "predicate", False):
            want = want._replace(dtype=None)
        values: dict[int, Expr] = {}
        for index in sorted(range(len(operands)), key=lambda index: -_weight(operands[index], scope)):
            is_condition = kind is nn.Select and index == 0
            own = want._replace(dtype=BOOL) if is_condition else want
            values[index] = value = self._operand(operands[index], scope, own, list(values.values()))
            shape = nn.broadcast_shapes(*(each.shape for each in values.values()))
            want = Want(shape, want.dtype if is_condition else value.dtype, is_firm=True, broadcasts=True)
        return [values[index] for index in range(len(operands))]

    def _backwards(self, kind: type[nn.Operator], given: dict[str, Any], want: Want) -> tuple[Want, dict[str, Any]]:
        """For a view that is to give the wanted shape: what its operand should be, and its parameters then."""
        shape = given.get("shape", want.shape)
        if kind is nn.Transpose and want.is_firm:
            perm = given.get("perm") or parameters.permutation(len(shape), self.picker)
            nn.check(len(perm) == len(shape), "the ranks differ")
            return want._replace(shape=tuple(shape[axis] for axis in nn.inverse(perm))), {"perm": perm}
        if kind not in (nn.Reshape, nn.Broadcast) or self.style.scalar:
            return want._replace(is_firm=False), {}
        if not (want.is_firm or "shape" in given or self.pick([kind is nn.Broadcast], [kind is nn.Reshape])):
            return want, {}
        if kind is nn.Reshape:
            old = parameters.reshaped(shape, self.picker)
        else:
            old = self.pick([], [*parameters.narrowed(shape)[::-1], shape])
        return Want(old, want.dtype, is_firm=True), {"shape": shape}

    def _next(self, others: Parameters, values: list[Expr]) -> Want:
        """What the next operand should be, after the `values` that an op has so far."""
        first, kind = values[0], others.kind
        if kind is nn.Attention:
            shape = first.shape if len(values) < 3 else (*first.shape[:-1], *values[1].shape[-2:-1])
            return Want(shape, first.dtype, is_firm=True, broadcasts=len(values) == 3)
        if kind is nn.Scatter and len(values) == 2:
            return Want(nn.gather(first, values[1], others["axis"]).shape, first.dtype, is_firm=True)
        if kind in (nn.Gather, nn.Scatter):
            nn.check(others["axis"] < first.rank, "there is no such axis")
            length = first.shape[others["axis"]]
            return Want(others.second_shape(), I64, True, index_below=length if isinstance(length, int) else 3)
        return Want(others.second_shape(), first.dtype, is_firm=True)

    def _any_dtype(self) -> DType:
        choices = every_dtype()
        dtype = self.pick(choices[:1], choices[1:3], choices[3:7], choices[7:])
        return self.twist.dtypes.get(next(self._dtype_places), dtype)

    def _dtype(self, want: Want) -> DType:
        """Parts of a small graph that are free to differ, such as a comparison and what it selects, share a dtype."""
        if want.dtype is not None:
            return want.dtype
        if self._usual_dtype is None or self.style.scalar:
            self._usual_dtype = self._any_dtype()
            return self._usual_dtype
        return self.twist.dtypes.get(next(self._dtype_places), self._usual_dtype)

    def _shape(self, want: Want, *, is_constant: bool = False) -> Shape:
        if not want.broadcasts or self.style.scalar:
            return want.shape
        shapes = [*parameters.narrowed(want.shape), want.shape]
        shape = self.pick([], shapes if is_constant else shapes[::-1], [(2, *want.shape)])
        return tuple(dim if isinstance(dim, int) else 1 for dim in shape) if is_constant else shape

    def _shared(self, scope: Scope, variable: nn.Var, make: Callable[[], Expr]) -> Expr:
        if variable.name not in scope.bound or variable.name == WILDCARD:
            scope.bound[variable.name] = make()
        return scope.bound[variable.name]

    def _variable(self, name: str, want: Want) -> Expr:
        if want.index_below is not None:
            return self._constant(want.shape, want)
        type = Type(self._shape(want), self._dtype(want))
        if next(self._variable_places) in self.twist.constant_operands:
            return self._constant(type.shape, Want(type.shape, type.dtype))
        if self.twist.repeats_operands and (earlier := [x for x in self.names if x.type == type]):
            return earlier[-1]
        if not self.style.computes_operands or name == WILDCARD:
            return self._input(name, type)

        def computed(is_outermost: bool) -> Expr:
            step = self.pick(list(_steps()))
            return step(computed(False) if is_outermost and self.pick([False], [True]) else self._input(name, type))

        return computed(True)

    def _input(self, name: str, type: Type) -> Expr:
        self._check_size(type.shape)
        stem = name if name != WILDCARD and name.isascii() and name.isidentifier() else "x"
        names = (stem, *(f"{stem}{n}" for n in range(1, len(self.names) + 1)))
        self.names[value := nn.Placeholder(type)] = next(name for name in names if name not in self.names.values())
        return value

    def _constant(self, shape: Shape, want: Want) -> Expr:
        self._check_size(shape)
        if (length := want.index_below) is None:
            return nn.constant(draw(Type(shape, self._dtype(want)), self.random, is_constant=True))
        nn.check(length, "there is nothing to index")
        options = list(dict.fromkeys([0, length - 1, -1, -length, length // 2]))
        positions = range(dims.evaluate(dims.product(shape), {}))
        indices = [self.pick([], list(dict.fromkeys([position % length, *options]))) for position in positions]
        return nn.constant(np.reshape(indices, dims.static(shape)), I64)

    def _scalar(self, dtype: DType) -> Any:
        if self.style.lists_scalars:
            return _number(self.pick([], SCALARS), dtype)
        return draw(Type((), dtype), self.random, is_constant=True)

    def _uniform(self, number: Any, want: Want) -> Expr:
        is_spread = want.broadcasts and want.shape and self.pick([False], [True])
        shape = want.shape if (is_spread and dims.is_static(want.shape)) or not want.broadcasts else ()
        self._check_size(shape)
        return nn.constant(np.broadcast_to(number, dims.static(shape)))


def _kind_of(operator: nn.Operator) -> Kind:
    return operator if isinstance(operator, nn.Function) else type(operator)


def _given(written: dict[str, Any], scope: Scope) -> dict[str, Any]:
    """The parameters that the pattern spells, or whose variables are bound."""
    bound = {name: value for name, value in scope.bound.items() if name != WILDCARD}
    named = {
        key: bound.get(value.name, value) if isinstance(value, nn.Var) else value for key, value in written.items()
    }
    return {key: value for key, value in named.items() if not isinstance(value, nn.Var)}


def _number(number: Any, dtype: DType) -> Any:
    low, high = dtypes.limits(dtype)
    nn.check(dtypes.is_float(dtype) or (low <= number <= high and number == int(number)), "the dtype lacks the number")
    return np.array(number, dtype)


def _weight(pattern: Expr, scope: Scope) -> int:
    """How much a pattern settles about its own type: from 0 for a constant, which adapts, to 3 for an op."""
    match pattern:
        case nn.Var(name=name) if name in scope.bound and name != WILDCARD:
            return 2
        case nn.Var(name=name):
            return _weight(*scope.definitions[name]) if name in scope.definitions else 1
        case patterns.Scalar() | patterns.Near() | patterns.Known() | nn.Apply(operator=nn.Constant()):
            return 0
        case patterns.OtherThan():
            return 1
        case patterns.Named() | patterns.Either() | Each():
            return max(_weight(child, scope) for child in patterns.children(pattern))
    return 3


def _steps() -> Iterator[Callable[[Expr], Expr]]:
    """Each function of one operand, and arithmetic and bounds with small numbers."""
    functions = (f for f in nn.OPERATORS.values() if isinstance(f, nn.Function) and f.arity == 1 and not f.predicate)
    yield from functions
    yield from (lambda x: x, lambda x: x * x, lambda x: x + 1, lambda x: 2 - x, lambda x: x * 2, lambda x: x / 2)
    yield from (lambda x: nn.clamp(x, 1, 4), lambda x: nn.minimum(x, 2), lambda x: x * nn.relu(x), lambda x: 1 / x)
