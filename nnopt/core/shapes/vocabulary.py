"""How an input of strings enters compiled code: each string becomes its position among those that the model holds."""

import math
from dataclasses import dataclass

import numpy as np

from nnopt.core.dtypes import I64, Array
from nnopt.core.errors import Error
from nnopt.core.system.forks import cached_property

OTHER = -1
"""The code of every string that the model does not hold. It can equal no constant, and nothing else is asked of it."""


class Encoded(np.ndarray):
    """An array of codes. Its class tells it from integers that a caller gave by mistake."""


@dataclass(frozen=True)
class Vocabulary:
    """All the strings that a model could compare an input with."""

    texts: tuple[str, ...]

    @cached_property
    def codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.texts)}

    def encode(self, name: str, value: object) -> Array:
        """The codes for what a caller gives for the input `name`. Codes stay as they are."""
        if isinstance(value, Encoded):
            return value
        try:
            array = np.asarray(value, object if isinstance(value, list | tuple) else None)
        except (TypeError, ValueError) as error:
            raise Error(f"input '{name}' is not an array: {error}") from None
        if array.size and array.dtype.kind not in "OSTU":
            raise Error(f"input '{name}' has dtype {array.dtype.name}, expected strings")
        texts = (item if isinstance(item, str) else _as_text(name, item) for item in array.ravel().tolist())
        codes = np.fromiter((self.codes.get(text, OTHER) for text in texts), I64, array.size)
        return codes.reshape(array.shape).view(Encoded)


def _as_text(name: str, item: object) -> str:
    """A missing value is spelled "None" or "nan", as scikit-learn's converter and ONNX Runtime spell it."""
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    if item is None or (isinstance(item, float | np.floating) and math.isnan(item)):
        return str(item)
    raise Error(f"input '{name}' holds a value of type {type(item).__name__}, expected strings")
