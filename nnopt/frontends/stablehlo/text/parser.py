"""Modules, functions and ops, in the generic form and in the custom one.

StableHLO's custom forms nearly all have one shape: operands and `name = value` pairs in any order, and then the types.
So one loop reads them all, and a table gives the attributes their generic names. Only `constant`, `reduce` and `while`
are read apart.
"""

import re
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from nnopt.core.limits import MAX_OPS
from nnopt.frontends.stablehlo.text.attributes import ALIAS, AttributeParser
from nnopt.frontends.stablehlo.text.scanner import WORD
from nnopt.frontends.stablehlo.text.syntax import Block, Declared, Function, Module, Op, Value

_NAME = re.compile(r"%[\w$.-]++", re.ASCII)
_RESULT = re.compile(rf"({_NAME.pattern})(?::(\d{{1,5}}))?", re.ASCII)
_USE = re.compile(rf"({_NAME.pattern})(?:#(\d{{1,5}}))?", re.ASCII)
_DEFINITION = re.compile(rf"{_RESULT.pattern}\s*+=", re.ASCII)
_LABEL = re.compile(r"\^[\w$.-]++", re.ASCII)
_VISIBILITY = re.compile(r"public|private|nested")
_RANGE = re.compile(r"(-?\d{1,18})\s*+:\s*+(-?\d{1,18})(?:\s*+:\s*+(-?\d{1,18}))?", re.ASCII)

_RETURNS = ("return", "func.return", "stablehlo.return")
_UNKNOWN = Declared((), None, "an unknown type")

_GENERIC_NAMES: Mapping[str, Mapping[str, str]] = {
    "stablehlo.broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "stablehlo.dynamic_broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "stablehlo.concatenate": {"dim": "dimension"},
    "stablehlo.get_dimension_size": {"dim": "dimension"},
    "stablehlo.iota": {"dim": "iota_dimension"},
    "stablehlo.dynamic_iota": {"dim": "iota_dimension"},
    "stablehlo.transpose": {"dims": "permutation"},
    "stablehlo.reverse": {"dims": "dimensions"},
    "stablehlo.dynamic_slice": {"sizes": "slice_sizes"},
    "stablehlo.pad": {"low": "edge_padding_low", "high": "edge_padding_high", "interior": "interior_padding"},
    "stablehlo.dot_general": {"precision": "precision_config"},
}
_WINDOW_NAMES = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}
_NAMELESS = {
    "func.call": ("callee",),
    "stablehlo.compare": ("comparison_direction", "compare_type"),
    "stablehlo.composite": ("name",),
    "stablehlo.custom_call": ("call_target_name",),
    "sdy.sharding_constraint": ("sharding",),
}
"""The attributes that the custom form gives without their names, in order."""
_RECORDS = ("dimension_numbers", "dot_dimension_numbers", "scatter_dimension_numbers")
"""The fields of these attributes become attributes of the op itself."""


def parse(text: str, file: str, readable: Container[str]) -> Module:
    """`readable` names the ops whose custom form is known. Any other is passed over, and keeps only its name."""
    parser = _Parser(text, file, readable)
    if text.count("=") > MAX_OPS:  # only then is it worth counting the ops
        excess = next(islice(_DEFINITION.finditer(text), MAX_OPS, None), None)
        if excess is not None:
            parser.fail(f"the text has more than {MAX_OPS:,} ops", excess.start())
    while not parser.is_done:
        parser.declaration()
    return parser.module


class _Parser(AttributeParser):
    def __init__(self, text: str, file: str, readable: Container[str]) -> None:
        super().__init__(text, file)
        self.module, self._readable = Module(aliases=self.aliases), readable
        self._results = 0
        self._values: dict[str, list[Value]] = {}
        """The values in scope, in the order of their definitions."""

    def declaration(self) -> None:
        """Reads one of the things that stand outside functions."""
        if alias := self.match(ALIAS):
            self.expect("=")
            self.aliases[alias[0]] = self.typed_attribute()
            return
        if self.take("module") or self.take("builtin.module"):
            if self.at("@"):
                self.symbol()
            if self.take("attributes"):
                self.dictionary()
            self._declarations()
        elif self.take('"builtin.module"'):
            self._start_of_generic()
            self._declarations()
            self._end_of_generic()
        elif self.take("func.func"):
            self._custom_function()
        elif self.take('"func.func"'):
            self._generic_function()
        elif self.at(("sdy.mesh", '"sdy.mesh"')):
            self.skip_line()
        else:
            self.fail_for_want_of("a module or a function")
        self.location()

    def _declarations(self) -> None:
        self.expect("{")
        with self.nested():
            while not self.take("}"):
                self.declaration()

    def _properties(self) -> dict[str, Any]:
        if not self.take("<"):
            return {}
        properties = self.dictionary()
        self.expect(">")
        return properties

    def _start_of_generic(self) -> dict[str, Any]:
        """Reads what stands before the region of a module or a function, and gives its properties."""
        self.expect("()")
        properties = self._properties()
        self.expect("(")
        return properties

    def _end_of_generic(self) -> dict[str, Any]:
        self.expect(")")
        attributes = self.dictionary() if self.at("{") else {}
        self.expect(":")
        self.function_type()
        return attributes

    def _generic_function(self) -> None:
        start = self.position
        attributes = self._start_of_generic()
        body = self._region()
        attributes |= self._end_of_generic()
        name, results = attributes.get("sym_name"), attributes.get("res_attrs", [])
        if not isinstance(name, str) or not isinstance(results, list):
            self.fail("a function needs a sym_name, and its res_attrs must be a list", start)
        self._declare(Function(name, body, attributes.get("sym_visibility", "public") == "public", results), start)

    def _custom_function(self) -> None:
        def result() -> dict[str, Any]:
            self.type()
            return self.dictionary() if self.at("{") else {}

        start, visibility = self.position, self.match(_VISIBILITY)
        name, arguments = self.symbol(), self.listed("(", self._argument)
        results = []
        if self.take("->"):
            if self.at("("):
                results = self.listed("(", result)
            else:
                self.type()
        if self.take("attributes"):
            self.dictionary()
        self._declare(
            Function(name, self._region(arguments), not visibility or visibility[0] == "public", results), start
        )

    def _declare(self, function: Function, position: int) -> None:
        if self.module.functions.setdefault(function.name, function) is not function:
            self.fail(f"@{function.name} is defined twice", position)

    def _argument(self) -> tuple[str, Value]:
        name = self.require(_NAME, "an argument")[0]
        self.expect(":")
        declared = self.type()
        if self.at("{"):
            self.dictionary()
        return name, Value(declared, location=self.location())

    @contextmanager
    def _scope(self) -> Iterator[None]:
        before = len(self._values)
        with self.nested():
            yield
        while len(self._values) > before:
            self._values.popitem()

    def _define(self, name: str, values: list[Value], position: int) -> None:
        if self._values.setdefault(name, values) is not values:
            self.fail(f"{name} is defined twice", position)

    def _use(self) -> Value:
        use = self.require(_USE, "a value")
        values, number = self._values.get(use[1], []), int(use[2] or 0)
        if number >= len(values):
            self.fail(f"{use[0]} is not defined", use.start())
        return values[number]

    def _region(self, arguments: list[tuple[str, Value]] | None = None) -> Block:
        """The custom form has given a region's arguments before it, and the generic form gives them after a label."""
        self.expect("{")
        if arguments is None and self.match(_LABEL):
            arguments = self.listed("(", self._argument) if self.at("(") else []
            self.expect(":")
        block = Block([value for _, value in arguments or ()])
        with self._scope():
            for name, value in arguments or ():
                self._define(name, [value], self.position)
            while (op := self._op()).name not in _RETURNS:
                block.ops.append(op)
        block.results = op.operands
        self.expect("}")
        return block

    def _op(self) -> Op:
        start, line, names = self.position, self.line, []
        if self.at("%"):
            names = self.separated(lambda: self.require(_RESULT, "a result"))
            self.expect("=")
        counts = [int(name[2] or 1) for name in names]
        self._results += sum(counts)
        if self._results > len(self.text):  # Each result has a type somewhere in the text.
            self.fail("this op cannot have so many results", start)
        if self.at('"'):
            op = Op(self.string(), line)
            types = self._generic(op)
        else:
            word = self.require(WORD, "an op, or the return that ends a region")
            op = Op("func.call" if word[0] == "call" else word[0], line)
            types = self._custom(op, sum(counts), word.end())
        if len(types) != sum(counts):
            self.fail(f"this op has {len(types)} results, but names {sum(counts)}", start)
        op.results = [Value(declared, op) for declared in types]
        results = iter(op.results)
        for name, count in zip(names, counts):
            self._define(name[1], list(islice(results, count)), start)
        for record in _RECORDS:
            if isinstance(op.attributes.get(record), dict):
                self._add(op, op.attributes.pop(record))
        op.location = self.location()
        return op

    def _add(self, op: Op, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            if name in op.attributes:
                self.fail(f"the attribute {name} is given twice")
            op.attributes[name] = value

    def _generic(self, op: Op) -> list[Declared]:
        op.operands = self.listed("(", self._use)
        op.attributes = self._properties()
        if self.at("("):
            op.regions = self.listed("(", self._region)
        if self.at("{"):
            self._add(op, self.dictionary())
        self.expect(":")
        return self._signature(op)

    def _signature(self, op: Op) -> list[Declared]:
        """The types of an op's results, once those of its operands have been checked."""
        start = self.position
        operands, results = self.function_type()
        if len(operands) != len(op.operands):
            self.fail(f"this op has {len(op.operands)} operands, but types for {len(operands)}", start)
        for operand, declared in zip(op.operands, operands):
            if operand.type not in (declared, _UNKNOWN):
                self.fail(f"an operand is a {operand.type.spelling}, and not a {declared.spelling}", start)
        return results

    def _custom(self, op: Op, count: int, end_of_name: int) -> list[Declared]:
        """Reads the rest of an op with `count` results, and gives their types."""
        if op.name in _RETURNS and not self.at("%"):
            return []
        if op.name not in self._readable and op.name not in (*_RETURNS, *_NAMELESS):
            self.position = end_of_name
            self.skip_line()
            return [_UNKNOWN] * count
        if op.name == "stablehlo.constant":
            op.attributes = self.dictionary() if self.at("{") else {}
            op.attributes["value"], declared = self.dense()
            return [declared]
        if op.name == "stablehlo.reduce":
            return self._reduce(op)
        if op.name == "stablehlo.while":
            return self._while(op)
        self._operands_and_attributes(op)
        if self.at("("):
            return self._signature(op)
        types = self.separated(self.type)
        if self.take("->"):
            return self.listed("(", self.type) if self.at("(") else [self.type()]
        return types[len(types) - count :]  # The types of the operands that differ from the results come first.

    def _operands_and_attributes(self, op: Op) -> None:
        nameless = iter(_NAMELESS.get(op.name, ()))
        while not self.take(":"):
            start = self.position
            if self.at("%"):
                op.operands.append(self._use())
            elif self.at((",", "(", ")")):
                self.move_to(start + 1)
            elif self.at("{"):
                self._add(op, self.dictionary())
            elif self.at("[") and op.name == "stablehlo.slice":
                ranges = self.listed("[", lambda: self.require(_RANGE, "a range such as 0:4"))
                for group, name in enumerate(("start_indices", "limit_indices", "strides"), 1):
                    self._add(op, {name: [int(each[group] or 1) for each in ranges]})
            else:
                value = self.attribute()
                if isinstance(value, str) and self.take("="):
                    self._add(op, self._named_attributes(op, value))
                elif implied := next(nameless, None):
                    self._add(op, {implied: value})
                else:
                    self.fail(f"expected an operand, an attribute or the types of {op.name}", start)

    def _named_attributes(self, op: Op, name: str) -> Mapping[str, Any]:
        """The generic attributes that one `name = value` of the custom form stands for."""
        if name == "dim_numbers":
            return self.layouts()
        if name == "window":
            return {_WINDOW_NAMES.get(key, key): value for key, value in self.dictionary().items()}
        value = self.attribute()
        if name in ("batching_dims", "contracting_dims"):
            self.expect("x")
            role = name.removesuffix("_dims")
            return {f"lhs_{role}_dimensions": value, f"rhs_{role}_dimensions": self.attribute()}
        if name == "format" and isinstance(value, str) and (bits := re.fullmatch(r"e(\d{1,4})m(\d{1,4})", value)):
            return {"exponent_bits": int(bits[1]), "mantissa_bits": int(bits[2])}
        return {_GENERIC_NAMES.get(op.name, {}).get(name, name): value}

    def _reduce(self, op: Op) -> list[Declared]:
        def pair() -> tuple[Value, Value]:
            self.expect("(")
            operand = self._use()
            self.expect("init:")
            initial = self._use()
            self.expect(")")
            return operand, initial

        operands, initials = zip(*self.separated(pair))
        op.operands = [*operands, *initials]
        function = self.require(WORD, "an op")[0] if self.take("applies") else None
        for word in "across", "dimensions", "=":
            self.expect(word)
        op.attributes["dimensions"] = self.attribute()
        if self.at("{"):
            self._add(op, self.dictionary())
        self.expect(":")
        types = self._signature(op)
        if function is not None:
            scalar = initials[0].type
            inner = Op(function, op.line, [Value(scalar), Value(scalar)])
            inner.results = [Value(scalar, inner)]
            op.regions = [Block(inner.operands, [inner], inner.results)]
            return types
        self.expect("reducer")
        pairs = [self.listed("(", self._argument) for _ in operands]
        if any(len(each) != 2 for each in pairs):
            self.fail("a reducer takes two arguments for each operand")
        op.regions = [self._region([each[side] for side in range(2) for each in pairs])]
        return types

    def _while(self, op: Op) -> list[Declared]:
        def carried() -> str:
            name = self.require(_NAME, "an argument")[0]
            self.expect("=")
            op.operands.append(self._use())
            return name

        names = self.listed("(", carried)
        types = self.separated(self.type) if self.take(":") else []
        if self.take("attributes"):
            op.attributes = self.dictionary()
        for keyword in "cond", "do":
            self.expect(keyword)
            op.regions.append(self._region([(name, Value(declared)) for name, declared in zip(names, types)]))
        return types
