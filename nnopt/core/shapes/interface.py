"""How a model's inputs and outputs look to its callers, where they are more than tensors.

Compiled code takes and gives only tensors. A sequence stands for one of them for each of its items, named `x[0]`,
`x[1]` and so on, and an empty optional for none. A list of maps is a matrix with a column for each key, and a tensor of
labels holds the position of each label among the keys. An input of strings holds their codes in the vocabulary.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error

KINDS = ("tensor", "sequence", "optional", "optional sequence", "maps", "labels", "strings")
Counts = Mapping[str, int | None]
"""For inputs that a call may give in several ways: how many tensors it gives, or None for an empty optional."""


@dataclass(frozen=True)
class Wrapping:
    """One input or output as callers see it: which of KINDS it is, and which tensors stand for it."""

    name: str
    kind: str = "tensor"
    count: int | None = 1
    """How many tensors it holds; None for an empty optional."""
    keys: tuple[int | str, ...] = ()

    @property
    def is_sequence(self) -> bool:
        return self.kind.endswith("sequence")

    @property
    def names(self) -> list[str]:
        """The names of the tensors that it holds."""
        return [f"{self.name}[{i}]" if self.is_sequence else self.name for i in range(self.count or 0)]

    def items_of(self, value: object) -> list[object] | None:
        """The tensors in a value that was given for this input."""
        if value is None:
            if not self.kind.startswith("optional"):
                raise Error(f"missing input '{self.name}', which is a {self.kind}")
            return None
        if not self.is_sequence:
            return [value]
        if not isinstance(value, list | tuple) and not (isinstance(value, np.ndarray) and value.ndim):
            raise Error(f"input '{self.name}' must be a list of arrays, not {type(value).__name__}")
        return list(value)

    def wrap(self, tensors: list[Array]) -> Any:
        if self.count is None:
            return None
        if self.is_sequence:
            return tensors
        if self.kind == "maps":
            return [dict(zip(self.keys, row)) for row in tensors[0].tolist()]
        return np.array(self.keys, object)[tensors[0], ...] if self.kind == "labels" else tensors[0]


@dataclass(frozen=True)
class Interface:
    """A model's metadata, and the wrappings of its inputs and outputs."""

    metadata: Mapping[str, str] = field(default_factory=dict)
    inputs: tuple[Wrapping, ...] = ()
    """The inputs that are not plain tensors."""
    outputs: tuple[Wrapping, ...] = ()
    """Every output, or none at all if every one is a plain tensor."""
    vocabulary: tuple[str, ...] = ()
    """The strings that the model holds, if any input is of strings."""

    @property
    def containers(self) -> list[Wrapping]:
        """The inputs that are sequences or optionals."""
        return [each for each in self.inputs if each.kind != "strings"]

    def counts(self, feeds: Mapping[str, object]) -> Counts:
        given = {each.name: each.items_of(feeds.get(each.name)) for each in self.containers}
        return {name: None if items is None else len(items) for name, items in given.items()}

    def flattened(self, feeds: Mapping[str, object]) -> Mapping[str, object]:
        flat = dict(feeds)
        for each in self.containers:
            if each.name in flat:
                items = each.items_of(flat.pop(each.name)) or []
                flat.update(zip(Wrapping(each.name, each.kind, len(items)).names, items))
        return flat

    def grouped(self, tensors: Sequence[Any]) -> Iterator[tuple[Wrapping, list[Any]]]:
        """Each output's wrapping, with its share of the tensors that the code gives."""
        rest = iter(tensors)
        return ((each, list(islice(rest, each.count or 0))) for each in self.outputs)

    def wrapped(self, tensors: list[Array]) -> list[Any]:
        return [each.wrap(own) for each, own in self.grouped(tensors)] if self.outputs else tensors

    def with_labels(self, tensors: list[Array]) -> list[Array]:
        """The same tensors, with text in place of the positions of labels: what a file of arrays can hold."""
        parts = [[each.wrap(own).astype(str)] if each.kind == "labels" else own for each, own in self.grouped(tensors)]
        return [tensor for part in parts for tensor in part] if self.outputs else tensors

    def to_json(self) -> str:
        return json.dumps({name: part for name, part in asdict(self).items() if part})

    @staticmethod
    def from_json(text: str) -> "Interface":
        def wrapping(name: str, kind: str, count: int | None, keys: list[int | str]) -> Wrapping:
            is_counted = count is None or (isinstance(count, int) and count >= 0)
            if not (isinstance(name, str) and kind in KINDS and is_counted and {*map(type, keys)} <= {int, str}):
                raise ValueError(f"{name!r} is no {' or '.join(KINDS)}")
            return Wrapping(name, kind, count, tuple(keys))

        try:
            data = json.loads(text)
            inputs, outputs = (tuple(wrapping(**each) for each in data.get(part, ())) for part in ("inputs", "outputs"))
            vocabulary = data.get("vocabulary", [])
            if not isinstance(vocabulary, list) or not all(isinstance(text, str) for text in vocabulary):
                raise ValueError("the vocabulary is no list of strings")
            return Interface(dict(data.get("metadata", {})), inputs, outputs, tuple(vocabulary))
        except (AttributeError, RecursionError, TypeError, ValueError) as error:
            raise Error(f"the interface is malformed: {error}") from None
