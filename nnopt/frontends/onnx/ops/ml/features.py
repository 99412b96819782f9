"""The steps of a pipeline around its estimator: scaling, imputing, encoding, and naming the results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, F64, I64, Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.onnx.registry import ML, Floats, Naturals, Node, Texts, op
from nnopt.frontends.onnx.values import Labels, Maps, Strings, Value


def _by_feature(values: Sequence[float], x: Expr) -> Expr:
    """One value for each feature, or one for all."""
    return forms.along(nn.constant(values, x.dtype), min(x.rank - 1, 1), x.rank)


@op(f"{ML}.Scaler")
def scaler(x: Expr, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Expr:
    x = x if x.dtype == F64 else forms.cast(x, F32)
    return forms.cast((x - _by_feature(offset, x)) * _by_feature(scale, x), F32)


@op(f"{ML}.Imputer")
def imputer(
    x: Expr,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
) -> Expr:
    is_float = dtypes.is_float(x.dtype)
    imputed = imputed_value_floats if is_float else imputed_value_int64s
    nn.check(imputed, f"it has no imputed values for {x.dtype.name}")
    replaced = replaced_value_float if is_float else replaced_value_int64
    return nn.select(nn.is_nan(x) if np.isnan(replaced) else nn.equal(x, replaced), _by_feature(imputed, x), x)


@op(f"{ML}.Normalizer")
def normalizer(x: Expr, *, norm: str) -> Expr:
    """A row whose norm is 0 stays as it is."""
    forms.one_of("norm", norm, "MAX", "L1", "L2")
    x, over = forms.cast(x, F32), [x.rank - 1]
    if norm == "L2":
        size = nn.sqrt(nn.reduce_sum(nn.square(x), over))
    else:
        size = nn.reduce_max(x, over) if norm == "MAX" else nn.reduce_sum(nn.absolute(x), over)
    return x / nn.select(nn.equal(size, 0), 1, size)


@op(f"{ML}.Binarizer")
def binarizer(x: Expr, *, threshold: float) -> Expr:
    return nn.cast(nn.less(threshold, x if dtypes.is_float(x.dtype) else nn.cast(x, F64)), x.dtype)


@op(f"{ML}.ArrayFeatureExtractor", moves=True)
def extract_features(x: Expr, indices: Naturals) -> Expr:
    x = x if x.rank > 1 else forms.unsqueeze(x, 0)
    return nn.gather(x, forms.merge_axes(indices, 0, indices.rank), x.rank - 1)


@op(f"{ML}.FeatureVectorizer")
def join_features(*parts: Expr, inputdimensions: Ints) -> Expr:
    """Each part is cut or padded to its width."""

    def fitted(x: Expr, width: int) -> Expr:
        x = forms.cast(forms.merge_axes(x, 1, x.rank) if x.rank > 1 else forms.unsqueeze(x, 0), F32)
        kept = dims.minimum(x.shape[1], width)
        return forms.pad_axis(nn.sliced(x, 1, 0, kept), 1, 0, width - kept)

    return nn.joined([fitted(x, width) for x, width in zip(parts, inputdimensions, strict=True)], 1)


def _position_among(keys: Sequence[Any] | Array, x: Value) -> Expr:
    """For each element, the position of the last key that equals it, or one past the keys. NaN equals NaN."""
    are_texts = isinstance(x, Labels | Strings)
    nn.check(all(isinstance(key, str) == are_texts for key in keys[:1]), "its keys do not fit its input")
    if isinstance(x, Strings):
        return _position_among([x.vocabulary.codes[key] for key in keys], x.codes)
    if isinstance(x, Labels):
        places = {key: place for place, key in enumerate(keys)}
        return nn.gather(forms.int64s(places.get(text, len(keys)) for text in x.texts), x.positions, 0)
    nn.check(isinstance(x, Expr), "its input must be a tensor")
    assert isinstance(x, Expr)
    if not len(keys):
        return forms.full(x.shape, 0, I64)
    wanted = nn.sort_key(x if dtypes.is_float(x.dtype) else forms.cast(x, I64))
    ranked = nn.evaluate_expression(nn.sort_key(nn.constant(keys, x.dtype if dtypes.is_float(x.dtype) else I64)), {})
    order = np.argsort(ranked, kind="stable")
    table, found, left = nn.constant(ranked[order]), forms.full(x.shape, 0, I64), len(keys)
    while left > 1:  # a binary search
        further = found + left // 2
        found = nn.select(nn.less_equal(nn.gather(table, further, 0), wanted), further, found)
        left -= left // 2
    return nn.select(nn.equal(nn.gather(table, found, 0), wanted), nn.gather(nn.constant(order), found, 0), len(keys))


def _mapped(x: Value, keys: Sequence[Any] | Array, values: Sequence[Any] | Array, default: Any) -> Value:
    nn.check(len(keys) == len(values), "it needs as many values as keys")
    positions = _position_among(keys, x)
    if isinstance(default, str):
        return Labels(positions, (*values, default))
    return nn.gather(nn.constant([*values, default], default.dtype), positions, 0)


def _listed(tensor: Array | Labels) -> Sequence[Any] | Array:
    return tensor.texts if isinstance(tensor, Labels) else tensor.ravel()


@op(f"{ML}.LabelEncoder", since=2)
def label_encoder(x: Value, **given: Any) -> Value:
    """Keys, values and the default each have an attribute for every type, and one that is a tensor."""

    def only_list(prefix: str) -> tuple[str, Sequence[Any] | Array]:
        names = [name for name in given if name.startswith(prefix)]
        nn.check(len(names) == 1, "it needs one list of keys and one of values")
        return names[0], _listed(given[names[0]]) if names[0].endswith("tensor") else given[names[0]]

    (_, keys), (attribute, values) = only_list("keys_"), only_list("values_")
    listed_dtype = {"values_floats": F32, "values_int64s": I64}.get(attribute)  # strings have none
    dtype = values.dtype if isinstance(values, np.ndarray) else listed_dtype
    if "default_tensor" in given:
        default = _listed(given["default_tensor"])[0]
    elif dtype is None:
        default = given["default_string"]
    else:
        default = given["default_float" if dtype.kind == "f" else "default_int64"]
    return _mapped(x, keys, values, default if dtype is None else dtype.type(default))


@op(f"{ML}.CategoryMapper")
def category_mapper(
    x: Value, *, cats_strings: Texts, cats_int64s: Ints, default_string: str, default_int64: int
) -> Value:
    if isinstance(x, Labels | Strings):
        return _mapped(x, cats_strings, cats_int64s, np.int64(default_int64))
    return _mapped(x, cats_int64s, cats_strings, default_string)


@op(f"{ML}.LabelEncoder")
def class_encoder(x: Value, *, classes_strings: Texts, **defaults: Any) -> Value:
    return category_mapper(x, cats_strings=classes_strings, cats_int64s=range(len(classes_strings)), **defaults)


@op(f"{ML}.OneHotEncoder")
def one_hot_encoder(node: Node, x: Value, *, zeros: int, cats_int64s: Ints = (), cats_strings: Texts = ()) -> Expr:
    categories = cats_int64s or cats_strings
    positions = _position_among(categories, forms.cast(x, I64) if isinstance(x, Expr) else x)
    if not zeros:
        node.computed.require(nn.less(positions, len(categories)), "a value is in none of the categories")
    return nn.cast(nn.equal(forms.unsqueeze(positions, positions.rank), nn.iota(len(categories))), F32)


@op(f"{ML}.ZipMap", note="Its result must be an output of the model.")
def zip_map(x: Expr, *, classlabels_int64s: Ints = (), classlabels_strings: Texts = ()) -> Maps:
    keys: tuple[int | str, ...] = (*classlabels_int64s, *classlabels_strings)
    require_equal(x.shape[-1], len(keys), "there are {0} scores for {1} labels")
    return Maps(x if x.rank == 2 else nn.reshape(x, (1, len(keys))), keys)
