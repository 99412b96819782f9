"""The types of a model's inputs: a symbol for each open dimension, until it proves to be something else."""

import copy
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
from onnx import GraphProto, TensorProto, ValueInfoProto, helper

from nnopt.core.dtypes import I64, Array
from nnopt.core.errors import Error, Unsupported, suggestion
from nnopt.core.limits import check_limits
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.interface import Counts, Wrapping
from nnopt.core.shapes.ports import DRAWS, Port
from nnopt.core.shapes.signature import NeedsExample
from nnopt.core.shapes.types import Type
from nnopt.frontends.onnx import structure
from nnopt.onnx.format.tensors import dtype_coded

Declared = Sequence[int | str]


def unwrapped(info: ValueInfoProto) -> tuple[str, ValueInfoProto]:
    """A value's kind, as in `Wrapping`, and a declaration of the tensors in it.

    The tensors of a sequence need not share a shape, so they are declared without one.
    """
    kinds, type = list[str](), info.type
    for kind in "optional", "sequence":
        if type.WhichOneof("value") == f"{kind}_type":
            kinds, type = [*kinds, kind], getattr(type, f"{kind}_type").elem_type
    if kinds == ["sequence"] and type.WhichOneof("value") == "map_type":
        return "maps", helper.make_tensor_value_info(info.name, TensorProto.FLOAT, None)
    if (other := type.WhichOneof("value")) not in ("tensor_type", None):
        raise Unsupported(f"a value of {other.replace('_', ' ')} cannot enter or leave a model here")
    inner = ValueInfoProto(name=info.name, type=type) if kinds else info
    if "sequence" in kinds:
        inner.type.tensor_type.ClearField("shape")
    return " ".join(kinds) or "tensor", inner


def declared_shape(info: ValueInfoProto) -> Declared | None:
    """The size or the name of each dimension, if a rank is declared. One with neither is named after its axis."""
    if not info.type.tensor_type.HasField("shape"):
        return None

    def one(axis: int, name: str, size: int | None) -> int | str:
        if size is not None and size >= 0:
            return size
        return name if name not in ("", "?", "None", "-1") else f"{info.name}_{axis}"

    shape = info.type.tensor_type.shape.dim
    return [one(i, str(d.dim_param), d.dim_value if d.HasField("dim_value") else None) for i, d in enumerate(shape)]


def _is_of_strings(info: ValueInfoProto) -> bool:
    return info.type.tensor_type.elem_type == TensorProto.STRING


def declared_port(info: ValueInfoProto, kind_of_strings: str = "labels") -> Port:
    """A tensor whose element type is not given is taken for float32."""
    kind, info = unwrapped(info)
    code = info.type.tensor_type.elem_type or TensorProto.FLOAT
    kind, code = (kind_of_strings, TensorProto.INT64) if code == TensorProto.STRING else (kind, code)
    shape = declared_shape(info)
    sizes = tuple(dim if isinstance(dim, int) else dims.symbol(dim) for dim in shape or ())
    return Port(info.name, dtype_coded(code), sizes, shape is not None, kind)


class Inputs:
    """The inputs of a graph and their types, which become more specific from one attempt at importing to the next."""

    def __init__(
        self,
        graph: GraphProto,
        shapes: Mapping[str, Sequence[int]],
        example: Mapping[str, Array] | None,
        fed: Counts | None = None,
    ) -> None:
        """An input that has an initializer is a constant, unless it is among those that are `fed`.

        A sequence or an optional that is fed becomes the tensors that it holds.
        """
        weights, fed = structure.initializers_of(graph), fed or {}
        self.wrappings: list[Wrapping] = []
        infos = []
        for info in graph.input:
            if info.type.WhichOneof("value") in ("sequence_type", "optional_type") and info.name in fed:
                kind, inner = unwrapped(info)
                self.wrappings.append(Wrapping(info.name, kind, fed[info.name]))
                infos += [ValueInfoProto(name=name, type=inner.type) for name in self.wrappings[-1].names]
            elif info.name not in weights or info.name in fed or info.name in (example or ()):
                infos.append(info)
        infos = _with_own_sizes(infos, structure.read_only_if_true(graph))
        self.names = [info.name for info in infos]
        self.strings = [info.name for info in infos if _is_of_strings(info)]
        """The inputs of strings. Their types are those of their codes."""
        self.types: dict[str, Type] = {}
        self.unusable: dict[str, Unsupported | NeedsExample] = {}
        """The inputs that have no type, and why."""
        self.sizes: dict[str, int] | None = None if example is None else {}
        """The size of each symbol in the example, or None if there is no example."""
        self._order: dict[str, int] = {}
        if len(set(self.names)) < len(self.names) or not all(isinstance(name, str) for name in self.names):
            raise Error(f"the inputs need distinct names in UTF-8, not {self.names}")
        if DRAWS.name in self.names:
            raise Error(f"an input cannot be named {DRAWS.name!r}")
        for name in shapes:
            if name not in self.names:
                raise Error(f"shapes names {name!r}, but the inputs are {self.names}{suggestion(name, self.names)}")
        pinned = {
            dim: int(size)
            for info in infos
            if info.name in shapes
            for dim, size in zip(declared_shape(info) or (), _fitting(info, shapes[info.name], "is pinned to"))
            if isinstance(dim, str)
        }
        for info in infos:
            try:
                self.types[info.name] = self._type(info, shapes.get(info.name), pinned, example)
            except (Unsupported, NeedsExample) as error:
                self.unusable[info.name] = error
        self._infos, self._declared = infos, self.types

    def declared_ports(self) -> tuple[Port, ...]:
        """The inputs as the file and `shapes` give them, before any symbol was pinned or unified."""
        return tuple(
            Port(info.name, known.dtype, known.shape)
            if (known := self._declared.get(info.name))
            else declared_port(info, "strings")
            for info in self._infos
        )

    def _type(
        self,
        info: ValueInfoProto,
        shape: Sequence[int] | None,
        pinned: Mapping[str, int],
        example: Mapping[str, Array] | None,
    ) -> Type:
        kind, info = unwrapped(info)
        if kind == "maps":
            raise Unsupported("maps can only leave a model")
        if not info.type.tensor_type.elem_type:
            raise Error(f"input {info.name!r} has no type")
        dtype = I64 if kind == "tensor" and _is_of_strings(info) else dtype_coded(info.type.tensor_type.elem_type)
        if kind != "tensor":
            raise NeedsExample(f"only a call can tell what this {kind} holds")
        declared = declared_shape(info) if shape is None else [*_fitting(info, shape, "is pinned to")]
        if example is not None:
            if info.name not in example:
                raise Error(f"missing input {info.name!r}; given {list(example)}")
            given = np.shape(example[info.name])
            declared = [f"{info.name}_{axis}" for axis in range(len(given))] if declared is None else declared
            _check_fit(info.name, declared, given, "has shape")
            type = Type(tuple(self._dim(dim, size, pinned) for dim, size in zip(declared, given)), dtype)
        elif declared is None:
            raise NeedsExample("it has no declared rank")
        else:
            type = Type(tuple(self._dim(dim, None, pinned) for dim in declared), dtype)
        check_limits(type)
        return type

    def _dim(self, declared: int | str, size: int | None, pinned: Mapping[str, int]) -> Dim:
        if isinstance(declared, int):
            return declared
        if declared in pinned and size in (None, pinned[declared]):
            return pinned[declared]
        if self.sizes is not None and size is not None:
            while self.sizes.setdefault(declared, size) != size:  # the file gives one name to unequal sizes
                declared += "_"
        self._order.setdefault(declared, len(self._order))
        return dims.symbol(declared)

    def pin(self, symbols: Iterable[str]) -> None:
        assert self.sizes is not None
        self._replace({name: self.sizes[name] for name in symbols})

    def unify(self, guards: Iterable[Guard]) -> bool:
        """Replace each symbol that an equality gives in terms of others, so that the guard goes. True if any was."""
        solved: dict[str, Dim] = {}
        for guard in guards:
            is_equality = guard.relation == "==" and guard.symbols <= self._order.keys()
            if is_equality and (self.sizes is None or guard.holds(self.sizes)):
                solution = self._solve(dims.substitute(guard.value, solved))
                solved = {name: dims.substitute(dim, solution) for name, dim in solved.items()} | solution
        self._replace(solved)
        return bool(solved)

    def _solve(self, zero: Dim) -> dict[str, Dim]:
        """Solve `zero == 0` for one symbol, if possible. The one that the file names last goes first."""
        for name in sorted(dims.symbols_of(zero), key=self._order.__getitem__, reverse=True):
            assert isinstance(zero, Symbolic)
            (monomial,) = dims.symbol(name).terms
            factor = zero.terms.get(monomial, 0)
            value = dims.exact_quotient(dims.symbol(name) * factor - zero, factor)
            if value is None or (self.sizes is None and isinstance(value, int)):
                continue  # a mere guess must not pass for a size that the file declares
            if name not in dims.symbols_of(value) and dims.is_at_least(value, 0):
                return {name: value}
        return {}

    def _replace(self, values: Mapping[str, Dim]) -> None:
        self.types = {name: type.bound(values) for name, type in self.types.items()}


def _with_own_sizes(infos: Sequence[ValueInfoProto], optional: Container[str]) -> list[ValueInfoProto]:
    """The inputs, with new names for those sizes of the `optional` ones that others have too, past the first axis.

    An input that only a branch reads is a dummy when that is not taken, as a decoder's past is in its first step. So it
    must share no such symbol with the other inputs, whatever the file calls their sizes.
    """
    taken = {dim for info in infos if info.name not in optional for dim in declared_shape(info) or ()}
    infos = [copy.deepcopy(info) if info.name in optional else info for info in infos]
    for info in infos:
        if info.name not in optional:
            continue
        for dim in info.type.tensor_type.shape.dim[1:]:
            while isinstance(dim.dim_param, str) and dim.dim_param in taken:
                dim.dim_param += "_"
    return infos


def _fitting(info: ValueInfoProto, shape: Sequence[int], verb: str) -> tuple[int, ...]:
    if not isinstance(shape, Sequence | np.ndarray) or not all(
        isinstance(n, int | np.integer) and n >= 0 for n in shape
    ):
        raise Error(f"the shape of input {info.name!r} must be a sequence of sizes, not {shape!r}")
    if (declared := declared_shape(info)) is not None:
        _check_fit(info.name, declared, shape, verb)
    return tuple(map(int, shape))


def _check_fit(name: str, declared: Declared, shape: Sequence[int], verb: str) -> None:
    if len(declared) != len(shape) or any(isinstance(dim, int) and dim != n for dim, n in zip(declared, shape)):
        raise Error(f"input {name!r} {verb} {list(shape)}, expected [{', '.join(map(str, declared))}]")
