"""Types, attributes and locations. An attribute becomes a plain Python value, or an array."""

import re
from typing import Any

from nnopt.core import dtypes
from nnopt.core.limits import MAX_RANK, LimitError, check_limits
from nnopt.core.shapes.types import Type
from nnopt.frontends.stablehlo.text.literals import dense_array
from nnopt.frontends.stablehlo.text.scanner import WORD, Scanner
from nnopt.frontends.stablehlo.text.syntax import Declared, Opaque

ALIAS = re.compile(r"#[A-Za-z_][\w$.]*+", re.ASCII)
_TENSOR = re.compile(r"tensor<((?:(?:\d{1,18}+|\?)x)*+)(\w++)>", re.ASCII)
_OTHER_TYPE = re.compile(r"!?[A-Za-z_][\w$.]*+", re.ASCII)
_NUMBER = re.compile(r"-?(?:0x[0-9A-Fa-f]{1,16}+|\d{1,20}+(\.\d*+(?:[eE][-+]?\d++)?)?)(?!\d)", re.ASCII)
_ENUM = re.compile(r"#(?:stablehlo|chlo)<\w++ (\w++)>")
_RECORD = re.compile(r"#stablehlo\.(?:dot|gather|scatter)(?=<)")
_LAYOUT = re.compile(r"\[([\w, ]*+)\]")
_LONGEST_SPELLING = 60


class AttributeParser(Scanner):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        self.aliases: dict[str, Any] = {}
        self._types: dict[str, Declared] = {}

    def type(self) -> Declared:
        start = self.position
        if tensor := self.match(_TENSOR):
            if tensor[0] not in self._types:
                self._types[tensor[0]] = self._tensor_type(tensor)
            return self._types[tensor[0]]
        self.require(_OTHER_TYPE, "a type")
        return Declared((), None, self._skip_parameters(start))

    def _skip_parameters(self, start: int) -> str:
        """Moves past any angle brackets, and gives the text from `start` to their end."""
        if self.at("<"):
            self.skip_brackets()
        return self.text[start : min(self.position, start + _LONGEST_SPELLING)].partition("\n")[0].strip()

    def _tensor_type(self, tensor: re.Match[str]) -> Declared:
        shape = tuple(None if size == "?" else int(size) for size in tensor[1].split("x")[:-1])
        dtype = dtypes.dtype_spelled(tensor[2]) if tensor[2] in dtypes.NUMPY_NAMES else None
        try:
            check_limits(Type(tuple(size or 1 for size in shape), dtype or dtypes.BOOL))
        except LimitError as error:
            self.fail(str(error), tensor.start())
        return Declared(shape, dtype, tensor[0][: _LONGEST_SPELLING * 2])

    def function_type(self) -> tuple[list[Declared], list[Declared]]:
        operands = self.listed("(", self.type)
        self.expect("->")
        return operands, self.listed("(", self.type) if self.at("(") else [self.type()]

    def location(self) -> str:
        """Moves past any location, and gives its name or its alias. A place in a file has neither."""
        if not self.take("loc("):
            return ""
        name = ""
        if alias := self.match(ALIAS):
            name = alias[0]
        elif self.at('"'):
            name = self.string()
        is_in_a_file = self.at(":")
        self.skip_brackets("(")
        return "" if is_in_a_file else name

    def dictionary(self, opener: str = "{") -> dict[str, Any]:
        start = self.position
        entries = self.listed(opener, self._entry)
        if len(result := dict(entries)) != len(entries):
            self.fail("an attribute is given twice", start)
        return result

    def _entry(self) -> tuple[str, Any]:
        name = self.string() if self.at('"') else self.require(WORD, "the name of an attribute")[0]
        return name, self.typed_attribute() if self.take("=") else True

    def typed_attribute(self) -> Any:
        """An attribute in a place where a number may be followed by its type."""
        value = self.attribute()
        if isinstance(value, int | float) and self.take(":"):
            self.type()
        return value

    def attribute(self) -> Any:
        start = self.position
        if number := self.match(_NUMBER):
            return float(number[0]) if number[1] else int(number[0], 16 if "x" in number[0] else 10)
        if self.at("["):
            return self.listed("[", self.typed_attribute)
        if self.at("{"):
            return self.dictionary()
        if self.at('"'):
            return self.string()
        if self.at("@"):
            return self.symbol()
        if self.at("("):
            return self.function_type()
        if self.at("#"):
            return self._dialect_attribute()
        if self.at(("dense<", "dense_resource<")):
            return self.dense()[0]
        if self.at(("tensor<", "!")):
            return self.type()
        if self.at("loc("):
            return self.location()
        if self.take("array<"):
            self.type()
            elements = self.separated(self._element) if self.take(":") else []
            self.expect(">")
            return elements
        word = "" if self.at("<") else self.require(WORD, "an attribute")[0]
        if self.at("<"):
            return Opaque(self._skip_parameters(start))
        return {"true": True, "false": False}.get(word, word)

    def _element(self) -> Any:
        with self.nested():
            return self.attribute()

    def _dialect_attribute(self) -> Any:
        start = self.position
        if enum := self.match(_ENUM):
            return enum[1]
        if self.match(_RECORD):
            return self.dictionary("<")
        if self.take("#stablehlo.conv<"):
            layouts = self.layouts()
            self.expect(">")
            return layouts
        name = self.require(ALIAS, "an attribute")[0]
        return self.aliases[name] if name in self.aliases else Opaque(self._skip_parameters(start))

    def layouts(self) -> dict[str, list[int]]:
        """The axes of a convolution, as in `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.

        For each tensor it gives the permutation that puts its two lettered axes first, and the spatial ones after them.
        """
        orders = {}
        for name, letters, separator in ("input", "bf", "x"), ("kernel", "oi", "->"), ("output", "bf", ""):
            layout = self.require(_LAYOUT, "the axes of a convolution")
            labels = [label.strip() for label in layout[1].split(",")]
            wanted = [*letters, *map(str, range(min(len(labels), MAX_RANK) - 2))]
            if sorted(labels) != sorted(wanted):
                self.fail(f"the axes of the {name} must be {', '.join(wanted)} in some order", layout.start())
            orders[f"{name}_order"] = [labels.index(label) for label in wanted]
            self.expect(separator)
        return orders

    def dense(self) -> tuple[Any, Declared]:
        """A constant and its type. One of a type that nnopt lacks is opaque, for its op to be refused."""
        start = self.position
        if self.at("dense_resource<"):
            self.fail("the elements of this constant are not in its place; print the module with nothing elided")
        self.expect("dense<")
        if (end := self.text.find(">", self.position)) < 0:
            self.fail("this constant does not end", start)
        literal = self.text[self.position : end].rstrip()
        self.move_to(end + 1)
        self.expect(":")
        declared = self.type()
        shape = tuple(size for size in declared.shape if size is not None)
        if declared.dtype is None:
            return Opaque(declared.spelling), declared
        if shape != declared.shape:
            self.fail("a constant cannot have an open size", start)
        try:
            return dense_array(literal, shape, declared.dtype), declared
        except ValueError as error:
            self.fail(f"this constant is malformed: {error}", start)
