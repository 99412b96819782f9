"""What an op means, stated once and apart from the IR that carries it, and the expressions that are built of ops.

The two are defined by each other: calling an operator gives an expression, and a composite's meaning is one. The
importer, the composites' expansions, and both sides of a rewrite rule are all written in this vocabulary. An expression
is typed as it is built, unless it holds a variable, which makes it a pattern.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, ClassVar, Never, NoReturn, Self, TypeAlias

import numpy as np
from xdsl.ir import Region

from nnopt.core.dtypes import I64, Array, DType, dtype_spelled, is_integer, is_narrow, is_supported
from nnopt.core.errors import Error, ShapeError
from nnopt.core.outsiders import note_outsider
from nnopt.core.shapes.dims import Dim, Shape, Symbolic, evaluate, open_in, substitute
from nnopt.core.shapes.guards import Guard, assume, collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import WeightsAttr
from nnopt.dialects.nn.axes import Axes, AxisMap, ShapeStandIn, check
from nnopt.dialects.nn.fingerprints import hash_of_state, have_equal_state
from nnopt.dialects.nn.parameters import misfit_among

OPERATORS: dict[str, Operator | type[Operator]] = {}
"""This maps a name to the class of an operator with parameters, or to the one instance of a scalar function."""
BUILT_IN: set[str] = set()
"""The names of nnopt's own operators, once all are defined."""
_RESERVED = ("yield", "thread", "size", "reserve", "result", "dot", "lookup")
"""These ops of the dialect have no operator: they end a region, or belong to the lowered stages."""
_OF_ONE_RESULT = ("infer", "axes", "permuted")
"""These methods of an operator make sense only if it has a single result."""

next_serial = itertools.count().__next__
"""Each op that is built takes the next number, by which a loop tells the ops of its body from those before it."""


def register(name: str, operator: Operator | type[Operator]) -> None:
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name)):
        raise Error(f"the name of an op must be ASCII letters, digits and underscores; got {name!r}")
    if name in OPERATORS or name in _RESERVED:
        raise Error(f"the name of the op nn.{name} is taken")
    OPERATORS[name] = operator


class NotAnArray(Error, TypeError):
    """An expression was treated as an array, but it has no contents until the model runs."""


@dataclass(frozen=True)
class Operator:
    """An op without its operands. The dataclass fields are its parameters, so equal operators compare equal."""

    name: ClassVar[str]
    arity: ClassVar[int | None] = 1
    """This is the number of its operands, or None if it takes any number."""
    commutative: ClassVar[bool] = False
    computes: ClassVar[bool] = False
    """Whether it does arithmetic on its operands, and so works in float32 on 16-bit floats."""
    has_loops: ClassVar[bool] = False
    """Whether it needs loops of its own, and so an algorithm. Any other primitive is computed where it is used."""
    takes_epilogue: ClassVar[bool] = False
    """Whether its kernel can go on to do the elementwise work that follows it."""
    rereads: ClassVar[bool] = False
    """Whether it reads an element many times, so that the work which gives its operands is best done apart."""
    reads_views: ClassVar[bool] = True
    """Whether it can read through a transpose or a broadcast, with no copy."""
    takes_narrow: ClassVar[bool] = False
    """Whether it only moves bits, and so takes the types that are only stored."""
    fits_in_a_body: ClassVar[bool] = True
    """Whether a composite's expansion may hold it."""

    def __init_subclass__(cls, *, in_dialect: bool = True) -> None:
        if in_dialect and "name" in cls.__dict__:
            register(cls.name, cls)
        if in_dialect and BUILT_IN and "__eq__" not in cls.__dict__:  # a user's class may hold more than its fields
            cls.__eq__, cls.__hash__ = have_equal_state, hash_of_state  # type: ignore[method-assign, assignment]

    def __call__(self, *operands: Operand) -> Expr:
        """Gives this operator on operands as an expression, or as a list of them if it has several results."""
        op = Apply(self, lift(*operands))
        return op.results if op.types is not None and len(op.types) > 1 else op  # type: ignore[return-value]

    def infer(self, *operands: Type) -> Type:
        """The result's type, or a ShapeError. It gives both the builder and the verifier.

        A composite may leave it to its expansion.
        """
        return self.checked_expansion([Placeholder(type) for type in operands])[0].type

    def result_types(self, operands: Sequence[Type], regions: Sequence[Region] = ()) -> tuple[Type, ...]:
        if self.arity is not None and len(operands) != self.arity:
            raise ShapeError(f"expected {self.arity} operands, got {len(operands)}")
        check(not regions, "expected 0 regions")
        if not self.is_users and _may_be_remembered(operands):
            types, guards = _remembered_types(self, *operands)
            for guard in guards:
                assume(guard)
            return types
        if self.is_users:
            note_outsider(self.name)
        return self._checked_types(operands)

    def _checked_types(self, operands: Sequence[Type]) -> tuple[Type, ...]:
        if self.is_users and self.is_composite:  # the ops of its body check the operands
            stated = None if type(self).infer is Operator.infer else self.infer(*operands)
            results = self.checked_expansion([Placeholder(type) for type in operands])
            self.check_expansion(results[0], stated or results[0].type)
            if len(results) > 1:
                overrides = (getattr(type(self), name) is not getattr(Operator, name) for name in _OF_ONE_RESULT)
                check(not any(overrides), "an op with several results must be a plain nn.Operator with only `expand`")
            return tuple(result.type for result in results)
        for operand in () if self.takes_narrow else operands:
            check(not is_narrow(operand.dtype), "a type that is only stored can be moved, but not computed with")
        return (self.infer(*operands),)

    @property
    def is_users(self) -> bool:
        """Whether a user defined it, outside nnopt."""
        return bool(BUILT_IN) and self.name not in BUILT_IN

    @property
    def is_composite(self) -> bool:
        """Whether its expansion is its meaning."""
        return type(self).expand is not Operator.expand

    def checked_expansion(self, arguments: Sequence[Expr]) -> list[Expr]:
        """Gives a composite's results, which must be expressions of these arguments and of nothing else."""
        try:
            expansion: object = self.expand(*arguments)
        except RecursionError:
            raise Error(f"the expansion of nn.{self.name} never ends") from None
        results: list[Any] = list(expansion) if isinstance(expansion, list | tuple) and expansion else [expansion]
        for result in results:
            if not isinstance(result, Expr):
                wanted = "must give an expression or a list of them"
                raise Error(f"the expansion of nn.{self.name} {wanted}, not {type(result).__name__}")
        seen, pending = set(arguments), results.copy()
        while pending:
            if (part := pending.pop()) in seen:
                continue
            if not isinstance(part, Apply | Result):
                raise Error(f"the expansion of nn.{self.name} uses a value from outside; make that an operand")
            if isinstance(part, Apply) and not part.fits_in_a_body:
                raise Error(f"the expansion of nn.{self.name} cannot hold a computed size or a kernel")
            seen.add(part)
            pending += part.operands
        return results

    def check_expansion(self, expansion: Expr, result: Type) -> None:
        """Refuses a user's op whose expansion does not keep what the op promises."""
        check(expansion.type == result, f"its expansion gives {expansion.type}, not {result}")

    def evaluate(self, *operands: Array) -> Array:
        """The result in NumPy. 16-bit floats arrive as float32, and the caller rounds the result to its type."""
        raise NotImplementedError

    def expand(self, *operands: Expr) -> Expr | None:
        """A composite gives itself in simpler ops, and needs neither `evaluate` nor a lowering.

        A user's own may give a list of results, so code that can meet one calls `checked_expansion`.
        """
        return None

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        """For each result axis whose positions are computed independently, the axis of each operand that runs with it.

        None stands for an operand that does not vary along that axis.
        """
        return {}

    def permuted(self, perm: Axes) -> Self | None:
        """The operator that does the same when the result and all operands, at the result's rank, are transposed."""
        return None

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameter_names(type(self))}

    @property
    def is_static(self) -> bool:
        """Whether the parameters are free of symbols."""
        return not _parameter_names(type(self)) or not open_in(self.parameters.values())

    def bound(self, sizes: Mapping[str, Dim]) -> Self:
        """This operator with symbols in its parameters replaced."""

        def bind(value: Any) -> Any:
            if isinstance(value, Type):
                return value.bound(sizes)
            if isinstance(value, tuple):
                return tuple(map(bind, value))
            return substitute(value, sizes) if isinstance(value, Symbolic) else value

        parameters = self.parameters if sizes else {}
        return replace(self, **{name: bind(value) for name, value in parameters.items()}) if parameters else self


_PARAMETER_NAMES: dict[type[Operator], tuple[str, ...]] = {}


def _parameter_names(kind: type[Operator]) -> tuple[str, ...]:
    if kind not in _PARAMETER_NAMES:
        _PARAMETER_NAMES[kind] = tuple(field.name for field in fields(kind))
    return _PARAMETER_NAMES[kind]


def _may_be_remembered(operands: Sequence[Type]) -> bool:
    """A constant has no operands, and the cache must not keep its weights. A stand-in for a shape is no key."""
    for operand in operands:
        if isinstance(operand.shape, ShapeStandIn):
            return False
    return bool(operands)


@lru_cache(maxsize=4096)
def _remembered_types(operator: Operator, *operands: Type) -> tuple[tuple[Type, ...], tuple[Guard, ...]]:
    """An op's types and the guards that they need. Equal layers share them, as do the builder and the verifier."""
    with collecting_guards() as guards:
        return operator._checked_types(operands), tuple(guards)


@dataclass(frozen=True)
class Constant(Operator):
    name = "constant"
    arity = 0
    value: WeightsAttr

    def infer(self, *operands: Type) -> Type:
        return self.value.type

    def evaluate(self, *operands: Array) -> Array:
        return self.value.array

    @property
    def is_static(self) -> bool:
        return True


@dataclass(frozen=True)
class DimValue(Operator):
    """The size of an open dimension, as a scalar."""

    name = "dim"
    arity = 0
    value: Dim
    dtype: DType = I64

    def infer(self, *operands: Type) -> Type:
        check(not is_narrow(self.dtype), "a size does not fit a type that is only stored")
        return Type((), self.dtype)

    def evaluate(self, *operands: Array) -> Array:
        check(abs(size := evaluate(self.value, {})) < 2**63, "the size does not fit 64 bits")
        return np.array(size)


Operand: TypeAlias = "Expr | Array | np.generic | int | float | Symbolic"
"""Anything but an expression becomes a constant, with the dtype of the expression beside it."""


class Expr:
    """A tensor. The subclasses say where it comes from."""

    __array_ufunc__ = None  # makes `array * expr` come here

    operator: Operator | None = None
    operands: tuple[Expr, ...] = ()
    types: tuple[Type, ...] | None = None
    """The types of all its results; None in a pattern."""

    @property
    def type(self) -> Type:
        assert self.types is not None, "a pattern has no type"
        return self.types[0]

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def array(self) -> Array | None:
        """Its contents, if it is a constant."""
        return self.operator.value.array if isinstance(self.operator, Constant) else None

    def __add__(self, other: Operand) -> Expr:
        return _scalar("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return _scalar("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return _scalar("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return _scalar("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return _scalar("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return _scalar("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return _scalar("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return _scalar("div", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return _scalar("pow", self, other)

    def __rpow__(self, other: Operand) -> Expr:
        return _scalar("pow", other, self)

    def __neg__(self) -> Expr:
        return _scalar("neg", self)

    def __abs__(self) -> Expr:
        return _scalar("abs", self)

    def __and__(self, other: Operand) -> Expr:
        return _scalar("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return _scalar("or", self, other)

    def __invert__(self) -> Expr:
        return _scalar("not", self)

    __rand__, __ror__ = __and__, __or__

    def __matmul__(self, other: Operand) -> Expr:
        return OPERATORS["matmul"]()(self, other)  # type: ignore[operator]

    def __rmatmul__(self, other: Operand) -> Expr:
        return OPERATORS["matmul"]()(other, self)  # type: ignore[operator]

    def __lt__(self, other: Operand) -> Expr:
        return _scalar("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return _scalar("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return _scalar("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return _scalar("le", other, self)

    def __bool__(self) -> NoReturn:
        raise NotAnArray("an expression is neither true nor false: use nn.select, nn.branch, `&`, `|` or `is None`")

    def __getitem__(self, index: Never) -> NoReturn:
        raise NotAnArray("an expression cannot be indexed or unpacked: use nn.slice_axis or nn.gather")

    def __eq__(self, other: object) -> bool:
        """Two expressions are equal only if they are one. With a number, that answer would mislead."""
        if isinstance(other, int | float | np.generic | np.ndarray) and self.types is not None:
            raise NotAnArray("== does not compare the elements of an expression: use nn.equal")
        return self is other

    __hash__ = object.__hash__


class Var(Expr):
    """In a pattern, a variable stands for any operand or any parameter."""

    def __init__(self, name: str) -> None:
        self.name = name


class Placeholder(Expr):
    """An argument of a function or a region that is being built."""

    def __init__(self, type: Type) -> None:
        self.types = (type,)


class Apply(Expr):
    """An operator on operands. As an expression it is the first result; see `results` for the others."""

    operator: Operator
    serial = -1

    def __init__(self, operator: Operator, operands: Sequence[Expr], regions: Sequence[Region] = ()) -> None:
        self.operator = operator
        self.operands = tuple(operands)
        self.regions = tuple(regions)
        self.serial = next_serial()
        self.source_nodes: tuple[str, ...] = ()
        """The names of the source nodes that this came from."""
        for name in _parameter_names(type(operator)):
            if isinstance(getattr(operator, name), Var):
                return
        try:
            types = [operand.types[0] for operand in operands if operand.types is not None]
            if len(types) == len(operands):
                self.types = operator.result_types(types, regions)
        except ShapeError as error:
            raise ShapeError(f"nn.{operator.name}({', '.join(map(str, types))}): {error}") from None
        except (AttributeError, TypeError):
            self._name_the_mistake()
            raise

    def _name_the_mistake(self) -> None:
        """Raises if an operand or a parameter is of the wrong kind. To check that for every op would be too slow."""
        for operand in self.operands:
            if not isinstance(operand, Expr):
                problem = f"it takes expressions, not {type(operand).__name__}; nn.constant makes one of an array"
                raise Error(f"nn.{self.operator.name}: {problem}") from None
        misfit = None if self.operator.is_users else misfit_among(self.operator)
        if misfit is not None:
            raise Error(f"nn.{self.operator.name}: {misfit}") from None

    @staticmethod
    def of_type(type: Type, operator: Operator, operands: Sequence[Expr]) -> Apply:
        """Builds an op whose type the caller knows already, so that the operands need not be checked again."""
        op = Apply.__new__(Apply)
        op.operator, op.operands, op.regions, op.source_nodes, op.types = operator, tuple(operands), (), (), (type,)
        op.serial = next_serial()
        return op

    @property
    def fits_in_a_body(self) -> bool:
        """Whether a composite's expansion may hold it, together with all the ops in its regions."""
        inner = (getattr(op, "kind", Operator) for region in self.regions for op in region.walk())
        return self.operator.fits_in_a_body and all(kind.fits_in_a_body for kind in inner)

    @property
    def results(self) -> list[Expr]:
        return [Result(self, index) for index in range(len(self.types or ()))]


class Result(Expr):
    """One result of an op that has several."""

    def __init__(self, owner: Apply, index: int) -> None:
        assert owner.types is not None
        self.operands, self.index, self.types = (owner,), index, (owner.types[index],)


class StandIn:
    """Takes the place of an array whose numbers are left open, while a rule is proved for all of them."""

    def as_expression(self, dtype: DType | None) -> Expr:
        raise NotImplementedError


def plain(parameter: Any) -> Any:
    """A parameter in the hashable form that operators hold: tuples of Python numbers."""
    if isinstance(parameter, list | tuple | range | np.ndarray):
        return tuple(map(plain, parameter))
    return parameter.item() if isinstance(parameter, np.generic) else parameter


def plain_dtype(given: Any) -> Any:
    """A dtype as operators hold it, from any spelling that NumPy takes, or "bfloat16". A variable stays one."""
    if isinstance(given, np.dtype | Var):
        return given
    with suppress(TypeError):
        dtype = dtype_spelled("bf16") if given == "bfloat16" else np.dtype(given)
        if given is not None and is_supported(dtype):
            return dtype
    raise Error(f"expected a dtype that nnopt has, such as 'float32', and got {given!r}")


def constant(value: Any, dtype: DType | None = None) -> Expr:
    """The array is shared, not copied, and must not change afterwards. In a pattern, `value` is a variable."""
    if isinstance(value, Var):
        return Apply(Constant(value), [])  # type: ignore[arg-type]
    if isinstance(value, StandIn):
        return value.as_expression(dtype)
    with np.errstate(all="ignore"):
        return Apply(Constant(WeightsAttr.of(np.asarray(value, dtype))), [])


def stored(array: Array) -> Array:
    """The elements that an array really holds: each axis along which it is broadcast is cut to a size of 1."""
    if isinstance(array, StandIn):
        return array
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def dim_value(dim: Dim, dtype: DType) -> Expr:
    """A scalar that holds a dimension."""
    dtype = plain_dtype(dtype)
    return Apply(DimValue(dim, dtype), []) if isinstance(dim, Symbolic | Var) else constant(dim, dtype)


def lift(*operands: Operand) -> list[Expr]:
    """Make constants of the numbers and arrays among operands that share a dtype."""
    if len(expressions := [x for x in operands if isinstance(x, Expr)]) == len(operands):
        return expressions
    dtype = next((x.dtype for x in expressions if x.types is not None), None)
    if any(x.types is None for x in expressions):
        dtype = None

    def one(x: Operand) -> Expr:
        if isinstance(x, Symbolic):
            return dim_value(x, dtype or I64)
        if isinstance(x, float | np.floating | np.ndarray) and dtype is not None and is_integer(dtype):
            _check_whole(np.asarray(x), dtype)
        return x if isinstance(x, Expr) else constant(x, dtype)

    return [one(x) for x in operands]


def _check_whole(numbers: Array, dtype: DType) -> None:
    if numbers.dtype.kind == "f":
        others = numbers[np.isinf(numbers) | (numbers != np.floor(numbers))]
        if others.size:
            raise ShapeError(f"{others[0]} is no value of {dtype}; cast the other operand to a float first")


def apply(operator: Operator, *operands: Operand) -> Expr:
    return Apply(operator, lift(*operands))


def _scalar(name: str, *operands: Operand) -> Expr:
    function = OPERATORS[name]
    assert isinstance(function, Operator)
    return apply(function, *operands)
