"""The table of the kinds of source."""

import pickle

import numpy as np
import pytest
from onnx_models import parse

import nnopt
from nnopt.core.dtypes import F32
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.frontends.common import sizes, slicing
from nnopt.frontends.common.computed import Computed
from nnopt.frontends.common.known import Known
from nnopt.frontends.common.site import Site
from nnopt.onnx.format.bundle import Bundle
from nnopt.sources import kinds

X = np.float32([1, -2, 3, -4, 5, 0.3, 7])


def read_head(source, request):
    """A whole front end, for files such as `HEAD 3`, which keeps at most three elements of a vector."""
    count = int(source.main.read().split()[1])
    example = request.example and {"n": len(request.example["x"])}
    with collecting_guards() as guards, sizes.attempting(sizes.Attempt(example)):
        x = nn.Placeholder(Type((dims.symbol("n"),), F32))
        known = Known({x: "x"}, request.example)
        y = slicing.between(Site("head", (x,), known, Computed(known)), x, 0, 0, count, 1)
        return known.module_giving([("y", y)], guards)


def test_a_new_front_end_is_one_entry(tmp_path, monkeypatch):
    head = kinds.Kind(
        holds=lambda source: isinstance(source, Bundle) and source.main.read(4) == b"HEAD", read=read_head
    )
    monkeypatch.setattr(kinds, "KINDS", [head, *kinds.KINDS])
    (path := tmp_path / "model").write_text("HEAD 3")
    model = nnopt.compile(path)
    for x in X[:2], X:
        np.testing.assert_array_equal(model(x), x[:3])
        np.testing.assert_array_equal(nnopt.evaluate(path, {"x": x})[0], x[:3])
    assert model.versions == 2  # one guard cannot cover both calls
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(X), X[:3])


def test_each_source_has_its_kind(tmp_path):
    proto = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    nnopt.save(module := nnopt.load(proto), path := tmp_path / "model")
    given = [proto, proto.SerializeToString(), module, path, path.read_bytes()]
    found = [kinds.kind_of(kinds.opened(each)) for each in given]
    assert found == [kinds.ONNX, kinds.ONNX, kinds.MODULE, kinds.MLIR_TEXT, kinds.MLIR_TEXT]


def test_a_built_file_has_no_graph_whatever_it_is_called(tmp_path):
    (path := tmp_path / "model.mlir").write_bytes(kinds.BUILT_MAGIC + bytes(64))
    with pytest.raises(nnopt.Error, match=r"model\.mlir: this is a built model"):
        nnopt.load(path)
