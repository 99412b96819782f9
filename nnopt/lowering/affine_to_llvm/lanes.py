"""Vectors whose lanes each have an index of their own, which the translation takes one lane at a time."""

from collections.abc import Callable, Sequence

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.affine_to_llvm.vectors import Typed, element_in, lanes_in
from nnopt.lowering.emit.indices import terms_with


class LaneSymbols:
    """It holds the symbols that stand for the results of `nn.lanes.index` in one function."""

    def __init__(self) -> None:
        self._sources: dict[str, Typed | None] = {}
        """Each symbol takes its value from this vector, or is the number of the lane if it has None."""
        self._numbered: dict[tuple[Dim, int], list[Dim]] = {}

    def add(self, source: Typed | None) -> Dim:
        symbol = dims.local(f"lane{len(self._sources)}")
        self._sources.update(dict.fromkeys(symbol.symbols, source))
        return symbol

    def in_each(self, code: Code, index: Dim, width: int, name_index: Callable[[str], Dim]) -> list[Dim]:
        """Gives the value of an index in each lane. `name_index` makes a symbol for a variable of type i64."""
        moving = terms_with(index, self._sources)
        fixed, names = index - moving, sorted(dims.symbols_of(moving) & self._sources.keys())
        vectors = {name: source for name, source in zip(names, map(self._sources.get, names)) if source is not None}
        key = moving, width
        if key not in self._numbered:
            numbers = [name for name in names if name not in vectors]
            self._numbered[key] = [dims.substitute(moving, dict.fromkeys(numbers, lane)) for lane in range(width)]
        values = []
        for lane, own in enumerate(self._numbered[key]):
            from_data = {name: name_index(_as_index(code, vector, lane)) for name, vector in vectors.items()}
            values.append(fixed + dims.substitute(own, from_data))
        return values


def extracted(code: Code, vector: Typed, lane: int) -> Typed:
    return Typed(element_in(vector.type), code.let(f"extractelement {vector.spelled}, i32 {lane}"))


def _as_index(code: Code, vector: Typed, lane: int) -> str:
    element = extracted(code, vector, lane % lanes_in(vector.type))
    return element.value if element.type == "i64" else code.let(f"sext {element.spelled} to i64")


def assembled(code: Code, type: str, elements: Sequence[str]) -> str:
    """Builds a vector of this type from one scalar for each lane."""
    scalars = [Typed(element_in(type), element) for element in elements]
    if all(scalar.is_constant for scalar in scalars):
        return f"<{', '.join(scalar.spelled for scalar in scalars)}>"
    vector = "poison"
    for lane, scalar in enumerate(scalars):
        vector = code.let(f"insertelement {type} {vector}, {scalar.spelled}, i32 {lane}")
    return vector
