"""The inputs and outputs of a module: their names, and the symbols for their open sizes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.frontends.common.refusals import Refusal, Refused
from nnopt.frontends.common.request import Request
from nnopt.frontends.stablehlo.sources import ARGUMENTS
from nnopt.frontends.stablehlo.text.syntax import Declared, Function, Module

_WRAPPED = "_wrapped_jax_export_main"
"""An export with symbolic sizes checks them and then calls this function, whose last arguments have the names."""


class _Argument(NamedTuple):
    name: str
    type: Declared
    size_names: Sequence[object] = ()
    is_used: bool = True


def _distinct(names: Sequence[str], stem: str) -> list[str]:
    """The names, with a numbered one for each that is missing. All are numbered if any two are alike."""
    numbered = [f"{stem}{position}" for position in range(len(names))]
    names = [name or default for name, default in zip(names, numbered)]
    return names if len(set(names)) == len(names) else numbered


def output_names(entry: Function) -> list[str]:
    names = [""] * len(entry.body.results)
    for position, attributes in enumerate(entry.result_attributes[: len(names)]):
        if isinstance(attributes, dict) and isinstance(name := attributes.get("jax.result_info"), str):
            names[position] = name
    return _distinct(names, "output")


def _arguments_of(module: Module, entry: Function) -> list[_Argument]:
    """The arguments of the Python function, if the text lists them, or else those of the entry function."""
    values = named = entry.body.arguments
    if _WRAPPED in module.functions and len(inner := module.functions[_WRAPPED].body.arguments) >= len(values):
        named = inner[len(inner) - len(values) :]
    own = [_Argument(module.name_at(source.location), value.type) for source, value in zip(named, values)]
    listed = module.aliases.get(ARGUMENTS, [{}] * len(own))
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise Error(f"{ARGUMENTS} must be a list of dictionaries")
    if sum(not isinstance(each.get("unused"), Declared) for each in listed) != len(own):
        raise Error(f"{ARGUMENTS} does not fit the arguments of @{entry.name}")
    arguments, used = [], iter(own)
    for each in listed:
        unused, names = each.get("unused"), each.get("sizes")
        argument = _Argument("", unused, is_used=False) if isinstance(unused, Declared) else next(used)
        arguments.append(argument._replace(size_names=names) if isinstance(names, list) else argument)
    return arguments


class Inputs:
    """The inputs as the next attempt at importing is to see them. Their symbols become fewer from one to the next."""

    def __init__(self, module: Module, entry: Function, request: Request) -> None:
        arguments = _arguments_of(module, entry)
        names = _distinct([argument.name for argument in arguments], "arg")
        self.used = [name for name, argument in zip(names, arguments) if argument.is_used]
        self.refusals = [
            Refusal("input", name, f"the type {argument.type.spelling} is not supported")
            for name, argument in zip(names, arguments)
            if argument.type.dtype is None
        ]
        if self.refusals and (request.shapes or request.example):
            raise Refused(self.refusals)
        self.ports = list(map(_port, names, arguments))
        declared = Signature(tuple(self.ports), ())
        declared.check_names(request.shapes)
        self._replace(declared.sizes_in(request.shapes))
        self.sizes: dict[str, int] | None = None
        """The value of each symbol in the example, if there is one."""
        if request.example is not None:
            pinned = Signature(tuple(self.ports), ())
            self.sizes = pinned.bind(pinned.accept(request.example))

    def _replace(self, values: Mapping[str, Dim]) -> None:
        self.ports = [Port(port.name, port.dtype, dims.substitute_all(port.shape, values)) for port in self.ports]

    def pin(self, symbols: Iterable[str]) -> None:
        """Gives these symbols their sizes in the example."""
        assert self.sizes is not None
        self._replace({name: self.sizes[name] for name in symbols})

    def unify(self, guards: Iterable[Guard]) -> bool:
        """Makes one symbol of any two that the guards equate, and tells whether there were such.

        The text calls every open size `?`, and only the ops and the assertions say which are the same.
        """
        open_sizes = [size for port in self.ports for size in port.shape if dims.symbol_name(size)]
        order = list(dict.fromkeys(map(dims.symbol_name, open_sizes)))
        equal: dict[str, Dim] = {}
        for guard in guards:
            gap = dims.substitute(guard.value, equal)
            names = [name for name in order if name and name in dims.symbols_of(gap)]
            if guard.relation == "==" and len(names) == 2 and (self.sizes is None or guard.holds(self.sizes)):
                first, second = map(dims.symbol, names)
                if gap in (first - second, second - first):
                    equal = {name: dims.substitute(size, {names[1]: first}) for name, size in equal.items()}
                    equal[names[1]] = first
        self._replace(equal)
        return bool(equal)


def _port(name: str, argument: _Argument) -> Port:
    shape: list[Dim] = []
    for axis, size in enumerate(argument.type.shape):
        given = argument.size_names[axis] if axis < len(argument.size_names) else None
        symbol = given if isinstance(given, str) and given.isidentifier() else f"{name.lstrip('%')}_{axis}"
        shape.append(dims.symbol(symbol) if size is None else size)
    return Port(name, argument.type.dtype or dtypes.BOOL, tuple(shape))
