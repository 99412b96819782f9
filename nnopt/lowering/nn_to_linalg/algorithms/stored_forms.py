"""The forms in which weights lie in memory, as one table. Every kernel that reads weights decodes them by its row.

The blocks of GGUF files have their table in `core/block_forms.py`, since the reference and the readers need it too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import f32

from nnopt.core import dtypes
from nnopt.core.dtypes import F16, I32, DType
from nnopt.core.machine import Machine
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder


@dataclass(frozen=True)
class Field:
    """This is one weight, as a kernel has loaded it."""

    element: Number
    shift: Number | int = 0
    """This many bits of the element lie below the weight."""
    book: tuple[float, ...] = ()


@dataclass(frozen=True)
class StoredForm:
    name: str
    bits: int
    element: DType
    """Memory holds elements of this type, each of which is one weight or a word of several codes."""
    decode: Callable[["StoredForm", Field], Number]
    """It gives a weight as a float32, before the zero and the scale of its block."""
    zero: int | None = None
    """If it is set, the form serves only codes that all have this zero, and its decoding takes that off for nothing."""
    has_book: bool = False
    multiplies_as_bytes: bool = False
    """Masking a word gives its codes as bytes, which are small enough for every way to multiply bytes."""

    def value_of(self, field: Field) -> Number:
        return self.decode(self, field)


def _float(form: StoredForm, field: Field) -> Number:
    return scalars.widen(field.element, form.element)


def _unsigned(form: StoredForm, field: Field) -> Number:
    return (field.element.apply("arith.shrui", field.shift) & 2**form.bits - 1).convert("sitofp", f32)


def _centred(form: StoredForm, field: Field) -> Number:
    """With its top bit flipped, a code is its signed difference from the middle of the range."""
    top_bits = sum(1 << top for top in range(form.bits - 1, 32, form.bits))
    signed, spare = field.element ^ top_bits, 32 - form.bits
    # The code moves to the top of the word, and back down with its sign.
    at_top = signed << (-field.shift + spare)
    return (at_top >> spare).convert("sitofp", f32)


def _from_book(form: StoredForm, field: Field) -> Number:
    return field.element.apply("arith.shrui", field.shift).looked_up(field.book)


FORMS: Sequence[StoredForm] = (
    StoredForm("float16", 16, F16, _float),
    StoredForm("bfloat16", 16, dtypes.dtype_spelled("bf16"), _float),
    StoredForm("int8", 8, I32, _centred, zero=128),
    StoredForm("int4", 4, I32, _centred, zero=8, multiplies_as_bytes=True),
    StoredForm("int2", 2, I32, _centred, zero=2, multiplies_as_bytes=True),
    StoredForm("uint8", 8, I32, _unsigned),
    StoredForm("uint4", 4, I32, _unsigned, multiplies_as_bytes=True),
    StoredForm("uint2", 2, I32, _unsigned, multiplies_as_bytes=True),
    StoredForm("book4", 4, I32, _from_book, has_book=True),
)
"""Where two rows serve, the earlier is the quicker."""


def _form_of_floats(dtype: DType, machine: Machine) -> StoredForm | None:
    """Gives the form for weights of this type, or None if they are to lie in the type that they are multiplied in."""
    if dtype == F16 and not machine.converts_halves:  # Widening them would take longer than multiplying.
        return None
    return next((form for form in FORMS if form.bits == 16 and form.element == dtype), None)


def stored_type(kernel: KernelBuilder, factor: Expr) -> DType:
    """Gives the type in which a factor is packed. Weights that are widened 16-bit floats stay narrow if they can."""
    weights = kernel.constant_behind(factor)
    form = None if weights is None else _form_of_floats(weights.dtype, kernel.target)
    return factor.dtype if form is None else form.element


def widened(kernel: KernelBuilder, element: Number, stored: DType) -> Number:
    """Converts an element of a packed factor to the type that the factor has in the graph."""
    form = _form_of_floats(stored, kernel.target)
    return element if form is None else form.value_of(Field(element))


def form_of_codes(operator: nn.Narrow, zero: float | None) -> StoredForm:
    """Gives the quickest form that serves these codes. `zero` is that of all the blocks, if they share one."""
    fitting = (form for form in FORMS if (form.bits, form.has_book) == (operator.bits, bool(operator.book)))
    return next(form for form in fitting if form.zero in (None, zero))
