"""Sources, options and inputs, right and wrong."""

import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import nnopt
from nnopt.core.target import target_named
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.catalogue import catalogue
from nnopt.pipeline.compiler import Options, lower

TEXT = """// größe
!rows = tensor<?x3xf32, #nn.dims<n, 3>>
func.func @main(%a: !rows, %self: !rows, %k: tensor<2xi8> {nn.name = "größe"}) -> (!rows, tensor<2xi8>, !rows) {
  %d = nn.sub %a, %self : !rows
  %m = nn.neg %k : tensor<2xi8>
  return %d, %m, %a : !rows, tensor<2xi8>, !rows
}
"""
A = np.arange(12, dtype=np.float32).reshape(4, 3) - 5
FEEDS = {"a": A, "self": A * A, "größe": np.array([3, -4], np.int8)}


@pytest.fixture(scope="module")
def model():
    return nnopt.compile(TEXT.encode(), cache=False)


def check(outputs):
    assert [output.tolist() for output in outputs] == [(A - A * A).tolist(), [-3, 4], A.tolist()]


def test_a_misspelt_name_does_not_resolve():
    assert not hasattr(nnopt, "compil")


def test_every_kind_of_onnx_source(layer, tmp_path):
    data = layer.proto.SerializeToString()
    paths = [layer.save(tmp_path / name) for name in ("a model.ONNX", "no suffix")]
    for source in [*paths, str(paths[0]), data, bytearray(data), layer.proto, nnopt.load(data)]:
        layer.check(nnopt.compile(source))
        np.testing.assert_allclose(nnopt.evaluate(source, {"x": layer.x})[0], np.tanh(layer.x @ layer.w), atol=1e-5)


@pytest.mark.parametrize("name", ["a net.mlir", "NET.MLIR", "net.txt"])
def test_text_with_a_byte_order_mark_and_crlf(name, tmp_path):
    (tmp_path / name).write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    check(nnopt.compile(tmp_path / name).run(FEEDS))


@pytest.mark.posix
def test_a_pipe_is_read_once():
    reader, writer = os.pipe()
    with open(reader), open(writer, "wb") as stream:
        stream.write(TEXT.encode())
        stream.close()
        check(nnopt.compile(f"/dev/fd/{reader}").run(FEEDS))


def test_a_module_is_neither_changed_nor_followed(layer):
    module = nnopt.load(layer.proto)
    text = format_module(module)
    model, better = nnopt.compile(module), nnopt.optimize(module)
    assert format_module(module) == text and "#nn.dims<batch, 21>" in format_module(better)
    module.body.block.detach_op(module.body.block.first_op)
    layer.check(pickle.loads(pickle.dumps(model)))


def test_ports(model):
    assert [(port.name, port.dtype) for port in model.inputs] == [(name, x.dtype) for name, x in FEEDS.items()]
    assert [tuple(map(str, port.shape)) for port in model.outputs] == [("n", "3"), ("2",), ("n", "3")]
    assert "a: float32[n, 3]" in repr(model)


def test_ways_to_call(model):
    check(model.run(dict(reversed(FEEDS.items()))))
    check(model(*FEEDS.values()))
    check(model(**FEEDS))
    assert isinstance(model(A, self=A, größe=[1, 2]), tuple)


def test_outputs_are_fresh(model):
    first, second = model.run(FEEDS), model.run(FEEDS)
    assert not any(np.shares_memory(x, y) for x in first for y in [A, *second])
    assert all(output.flags.writeable for output in first)


@pytest.mark.parametrize(
    "a",
    [
        A.tolist(),
        A.astype(np.float64),
        A.astype(np.float16),
        A.astype(np.int64),
        A.astype(">f4"),
        np.asfortranarray(A),
        np.repeat(A, 2, axis=1)[:, ::2],
        A[::-1].copy()[::-1],
        np.frombuffer(A.tobytes(), np.float32).reshape(4, 3),
        np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1).reshape(4, 3),
    ],
    ids=["list", "double", "half", "integer", "swapped", "fortran", "strided", "reversed", "read-only", "misaligned"],
)
def test_inputs_are_converted(model, a):
    check(model.run({**FEEDS, "a": a}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"selg": A}, "unknown input 'selg', expected ['a', 'self', 'größe']; did you mean 'self'?"),
        ({"a": A.T}, "input 'a' has shape [3, 4], expected [n, 3]"),
        ({"a": A[0]}, "input 'a' has shape [3], expected [n, 3]"),
        ({"a": A[:2]}, "input 'self' has shape [4, 3], expected [n, 3] with n = 2"),
        ({"a": A * 1j}, "input 'a' has dtype complex64, expected float32"),
        ({"a": None}, "input 'a' has dtype object, expected float32"),
        ({"a": [[1], [2, 3]]}, "input 'a' is not an array"),
        ({"a": np.broadcast_to(A[0], (2**45, 3))}, "a dense copy of input 'a' would take"),
        ({"größe": [1.0, 2.0]}, "input 'größe' has dtype float64, expected int8"),
        ({"größe": [1, 128]}, "input 'größe' holds 1 to 128, which does not fit int8"),
    ],
)
def test_a_wrong_input_is_named(model, change, message, compiles):
    with pytest.raises(nnopt.Error, match=re.escape(message)):
        model.run({**FEEDS, **change})
    assert compiles() == 0
    check(model.run(FEEDS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model(A, A), "missing input größe: int8[2]"),
        (lambda model: model(A, A, A, A), "given 4 inputs, expected 3"),
        (lambda model: model(A, a=A), "both by position and by name"),
        (lambda model: model.run([A]), "expected a mapping"),
    ],
)
def test_a_wrong_call_is_explained(model, call, message):
    with pytest.raises(nnopt.Error, match=re.escape(message)):
        call(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "absent.onnx"}, "cannot read absent.onnx: No such file"),
        ({"source": "."}, "cannot read .: Is a directory"),
        ({"source": TEXT}, "give MLIR text as bytes"),
        ({"source": 3}, "expected a path, bytes"),
        ({"source": TEXT.replace("nn.neg", "nn.nope").encode()}, "<bytes>:5:"),
        ({"shapes": {"b": (1, 3)}}, "unknown input 'b'"),
        ({"shapes": {"a": (1, 4)}}, "has shape [1, 4], expected [n, 3]"),
        ({"shapes": {"a": (1, 3), "self": (2, 3)}}, "with n = 1"),
        ({"shapes": {"a": (-1, 3)}}, "each 0 or more"),
        ({"shapes": {"a": "1x3"}}, "a sequence of sizes"),
        ({"shapes": (1, 3)}, "must map input names"),
        ({"threads": 0}, "threads must be"),
        ({"threads": 1.5}, "threads must be"),
        ({"settings": {}}, "must be an nnopt.Settings"),
        ({"passes": "cse"}, "must be a list"),
    ],
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(nnopt.Error, match=re.escape(message)):
        nnopt.compile(**{"source": TEXT.encode(), **options})


def test_shapes_pin_text_and_every_input_that_shares_the_symbol():
    assert "?" not in format_module(nnopt.load(TEXT.encode(), shapes={"a": (4, 3)}))
    pinned = nnopt.compile(TEXT.encode(), shapes={"a": np.array([4, 3])})
    check(pinned.run(FEEDS))
    with pytest.raises(nnopt.Error, match=re.escape("expected [4, 3]")):
        pinned(A[:2], A[:2], [1, 2])


def test_an_index_out_of_range_is_an_error(onnx_model):
    table = np.arange(15, dtype=np.float32).reshape(5, 3)
    model = nnopt.compile(onnx_model("g (int64[n] i) => (float[n, 3] y) { y = Gather(t, i) }", t=table))
    for index in 5, -6, 2**40:
        with pytest.raises(nnopt.Error, match="out of range"):
            model([0, index, 1])
    assert np.array_equal(model([4, -5]), table[[4, 0]])


def lowered_text(source, stage, target):
    module = nnopt.load(source)
    lower(module, stage, Options(target))
    return format_module(module).encode()


@pytest.mark.parametrize("stage", ["linalg", "affine"])
def test_lowered_text_is_a_source_that_cannot_be_specialised(layer, stage):
    text = lowered_text(layer.proto, stage, target_named(threads=2))
    for threads in 1, 3:
        layer.check(model := nnopt.compile(text, trusted=True, shapes={"x": (5, 37)}, threads=threads))
    with pytest.raises(nnopt.Error, match="requires 1000 - batch >= 0"):
        layer.check(model, layer.LONGER)
    assert model.versions == 1
    with pytest.raises(nnopt.Error, match=re.escape("expected [batch, 37]")):
        nnopt.compile(text, trusted=True, shapes={"x": (5, 3)})
    for use in nnopt.optimize, lambda text: nnopt.evaluate(text, {"x": layer.x}):
        with pytest.raises(nnopt.Error, match="already lowered"):
            use(text)


def test_text_lowered_for_another_cpu_is_refused(layer):
    foreign = target_named("neon" if target_named().is_x86 else "avx2")
    with pytest.raises(nnopt.Error, match="cannot run on"):
        nnopt.compile(lowered_text(layer.proto, "affine", foreign), trusted=True)


@pytest.mark.parametrize(
    "given", [{"fast_math": "false"}, {"optimize": None}, {"disabled_rules": None}, {"disabled_rules": [1]}]
)
def test_a_setting_of_the_wrong_type_is_refused(given):
    with pytest.raises(nnopt.Error, match=f"the setting {next(iter(given))} must"):
        nnopt.Settings(**given)


def test_a_saved_module_stands_alone(layer, tmp_path):
    module = nnopt.optimize(layer.proto)
    nnopt.save(module, tmp_path / "m.mlir")
    layer.check(nnopt.compile(tmp_path / "m.mlir"))
    for wrong in (tmp_path / "m.mlir", module), (module, tmp_path / "m.onnx"), (module, tmp_path / "no/m.mlir"):
        with pytest.raises(nnopt.Error):
            nnopt.save(*wrong)


def test_every_listed_rule_can_be_disabled_in_a_new_process():
    names = [entry.name for entry in catalogue()]
    script = f"import nnopt; nnopt.optimize(b'func.func @main() {{ return }}', nnopt.Settings(disabled_rules={names}))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_index_out_of_range_names_its_node_and_its_value(onnx_model):
    graph = """g (int64[n] i, int32[n] j, int64[n] k) => (float[n, 9] y, float[n, 9] z) {
        a = Gather(t, i)  b = Gather(u, j)  y = Add(a, b)  c = Gather(t, k)  d = Gather(u, j)  z = Mul(c, d) }"""
    proto = onnx_model(graph, t=np.ones((5, 9), np.float32), u=np.ones((7, 9), np.float32))
    model, good = nnopt.compile(proto), dict.fromkeys("ijk", (0, 1, -2))
    for name, value, node, size in ("i", 5, "a", 5), ("j", -8, "b", 7), ("k", 2**40, "c", 5):
        for run in model.run, lambda feeds: nnopt.evaluate(proto, feeds):
            with pytest.raises(nnopt.Error) as error:
                run({**good, name: (0, value, 1)})
            assert str(error.value) == f"node '{node}': the index {value} is out of range for an axis of {size}"
