"""Refusals: what is valid ONNX but cannot be compiled."""

from collections.abc import Sequence

from nnopt.core.errors import Error


class Unsupported(Error):
    """One node is valid ONNX but cannot be compiled. The message is the reason."""


class Refused(Unsupported):
    """Every part of a graph that cannot be compiled, a line for each."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = list(dict.fromkeys(lines))
        super().__init__("cannot compile this model:" + "".join(f"\n  {line}" for line in self.lines))
