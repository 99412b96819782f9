"""Telling StableHLO from other text, and getting it from JAX's objects. It imports no compiler."""

import re
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from nnopt.core import dtypes
from nnopt.core.errors import Error, Unsupported
from nnopt.core.system.forks import import_whole

ARGUMENTS = "#nnopt_arguments"
"""JAX drops the arguments that a function does not use, and the names of its sizes. This alias brings them back."""

_FIRST_READ = 1 << 14
_WORDS = re.compile(
    rb'//[^\n]*+|loc\("(?:[^"\\\n]++|\\.)*+"?|"(?P<generic>\w++)\.\w++"\(|"(?:[^"\\\n]++|\\.)*+"?'
    rb"|(?P<custom>[a-z]++)\.[a-z][\w.]*+|[\w@%#][\w$.]*+"
)
"""It finds the dialects of ops and attributes, and passes over comments, strings and names."""
_OURS, _OTHERS = (b"stablehlo", b"chlo"), (b"nn", b"linalg", b"tosa", b"arith", b"affine", b"torch", b"onnx")
_LABELS = (b"jax", b"mhlo")


def is_stablehlo(read: Callable[[int], bytes]) -> bool:
    """Whether MLIR text is StableHLO. `read(n)` gives its first n bytes, and no more are read than it takes.

    The first op decides. A function that only returns its arguments has none, but has JAX's attributes.
    """
    size = _FIRST_READ
    while True:
        text, is_labelled = read(size), False
        for word in _WORDS.finditer(text):
            dialect = word["generic"] or word["custom"]
            if dialect in _OURS or dialect in _OTHERS:
                return dialect in _OURS
            is_labelled = is_labelled or dialect in _LABELS
        if len(text) < size:
            return is_labelled
        size *= 16


def text_of_lowered(lowered: Any) -> bytes:
    """The text of a `jax.stages.Lowered`, which takes all the leaves of the function's arguments."""
    jax = import_whole("jax")
    # JAX has no public way to tell which arguments it has dropped.
    if getattr(lowered._lowering, "const_args", None):
        raise Unsupported("JAX has made arguments of this function's constants; use jax.export.export instead")
    leaves = jax.tree.leaves(lowered.args_info)
    kept = getattr(lowered._lowering, "compile_args", {}).get("kept_var_idx", range(len(leaves)))
    return _with_arguments(lowered.as_text("stablehlo", debug_info=True), leaves, kept)


def text_of_exported(exported: Any) -> bytes:
    """The text of a `jax.export.Exported`."""
    if len(exported.platforms) > 1:
        raise Error("this function was exported for several platforms; export it for the CPU alone")
    if exported.ordered_effects or exported.unordered_effects:
        raise Unsupported("this function has side effects, such as a callback or a print")
    return _with_arguments(exported.mlir_module(), exported.in_avals, exported.module_kept_var_idx)


def _with_arguments(text: str, leaves: Sequence[Any], kept: Container[int]) -> bytes:
    entries = []
    for position, leaf in enumerate(leaves):
        names = ", ".join(f'"{size}"' if str(size).isidentifier() else '""' for size in leaf.shape)
        unused = "" if position in kept else f", unused = {_type_of(leaf)}"
        entries.append(f"{{sizes = [{names}]{unused}}}")
    # The alias joins the first line, so that errors count lines as JAX's own text does.
    return f"{ARGUMENTS} = [{', '.join(entries)}] {text}".encode()


def _type_of(leaf: Any) -> str:
    jax = import_whole("jax")
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        leaf = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(leaf.shape, leaf.dtype))
    dtype = np.dtype(leaf.dtype)
    sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in leaf.shape)
    return f"tensor<{sizes}{dtypes.spelling(dtype) if dtypes.is_supported(dtype) else dtype.name}>"
