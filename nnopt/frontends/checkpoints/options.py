"""A checkpoint's options. Each is checked as it is read, and those that nobody has read are refused afterwards."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnopt.core.errors import Error
from nnopt.frontends.common.refusals import Refusal

MOST_LAYERS = 4096
MOST_DEPTH = 4096
"""These two sizes take memory before they can be compared with the tensors, so a wrong one must be caught sooner."""

_LARGEST_COUNT = 2**31 - 1
_LARGEST_NUMBER = 1e30
"""No option comes near this, and its products with other options and positions still fit float32."""


class Options:
    """The key-values of config.json, of an object in it, or of a GGUF file. An option that is null is not set."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        """`prefix` is what the file has before each name."""
        self._values, self._prefix = values, prefix
        self._read: set[str] = set()
        self._parts: list[Options] = []

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        if isinstance(value := self._values.get(name), np.ndarray):
            return value[: MOST_LAYERS + 1].tolist()  # a longer list is wrong, whatever follows
        return default if value is None else value

    def has(self, name: str) -> bool:
        return self._values.get(name) is not None

    def _checked(self, name: str, default: Any, is_valid: Callable[[Any], bool], expected: str) -> Any:
        if (value := self.get(name, default)) is None:
            raise Error(f"the option '{self._prefix}{name}' is missing")
        if not is_valid(value):
            raise self.wrong(name, expected)
        return value

    def wrong(self, name: str, expected: str) -> Error:
        return Error(f"the option '{self._prefix}{name}' is {reprlib.repr(self.get(name))}, but must be {expected}")

    def count(self, name: str, default: int | None = None, least: int = 1, most: int = _LARGEST_COUNT) -> int:
        def is_valid(value: Any) -> bool:
            return type(value) is int and least <= value <= most

        return self._checked(name, default, is_valid, f"a whole number from {least} to {most:,}")

    def number(self, name: str, default: float | None = None) -> float:
        def is_valid(value: Any) -> bool:
            return type(value) in (int, float) and 1 / _LARGEST_NUMBER < value < _LARGEST_NUMBER

        return float(self._checked(name, default, is_valid, "a positive number"))

    def number_or_off(self, name: str) -> float | None:
        """A number that switches something on, unless it is 0 or not set."""
        return self.number(name) if self.get(name, 0) != 0 else None

    def flag(self, name: str, default: bool = False) -> bool:
        return self._checked(name, default, lambda value: type(value) is bool, "true or false")

    def choice(self, name: str, default: Any, *choices: Any) -> Any:
        """One of the choices that are supported."""
        return self._checked(name, default, lambda value: value in choices, " or ".join(map(repr, choices)))

    def for_each_layer(self, name: str, layers: int, *choices: Any) -> list[Any]:
        def is_valid(value: Any) -> bool:
            return isinstance(value, list) and len(value) == layers and all(each in choices for each in value)

        expected = f"a list with {' or '.join(map(repr, choices))} for each of {layers} layers"
        return self._checked(name, None, is_valid, expected)

    def part(self, name: str, defaults: Mapping[str, Any] | None = None) -> Options:
        """The options in an object, which is empty if it is not set."""
        values = self._checked(name, {}, lambda value: isinstance(value, dict), "an object")
        self._parts.append(part := Options({**(defaults or {}), **values}, f"{self._prefix}{name}."))
        return part

    def refusals(self, harmless: re.Pattern[str], neutral: Mapping[str, Any]) -> list[Refusal]:
        """A refusal for each option, here or in a part, that is set but was not read.

        An option with a `harmless` name never changes the logits, nor does one that has its `neutral` value.
        """
        unread = [name for name in self._values if name not in self._read and not harmless.fullmatch(name)]
        names = [name for name in unread if self.get(name) not in (None, neutral.get(name))]
        own = [
            Refusal("option", self._prefix + name, "it is unknown, or not supported in this family") for name in names
        ]
        return own + [refusal for part in self._parts for refusal in part.refusals(harmless, neutral)]
