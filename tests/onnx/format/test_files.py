"""Files that are bad, odd, large or damaged, and models that are refused."""

import contextlib
import hashlib
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from huggingface_hub.file_download import _create_symlink
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from onnx import TensorProto, helper, numpy_helper
from onnx_models import agree, floats, parse, single

import nnopt
from nnopt.onnx.format.bundle import Bundle
from nnopt.onnx.format.files import ModelFile
from nnopt.onnx.format.tensors import TensorReader

rng = np.random.default_rng(3)
X, W = floats(rng, 3, 50), floats(rng, 50, 41)


def product():
    return single("MatMul", {"x": X}, [W])


def assert_is_product(module):
    np.testing.assert_allclose(nnopt.evaluate(module, {"x": X})[0], X @ W, atol=1e-4)


def refusal(source, **options):
    with pytest.raises(nnopt.Error) as caught:
        nnopt.load(source, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (product().SerializeToString()[:5000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(60), "PyTorch"),
        (pickle.dumps({"weight": [1.0]}, 2), "PyTorch"),
        ((24).to_bytes(8, "little") + b'{"w": {"dtype": "F32"}} ', "safetensors"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (b"\x08\x07", "no graph"),
        (b"\xff" * 40, "does not parse"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model(tmp_path, content, cause):
    (path := tmp_path / "model.onnx").write_bytes(content)
    message = refusal(path)
    assert message.startswith(f"{path}: ") and cause in message.removeprefix(str(path))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y)  y = Neg(a)", "the graph has a cycle: a -> y -> a"),
        ("y = Add(x, w)", "node 'y' uses the value 'w', which is not defined"),
        ("z = Neg(x)", "the graph returns the value 'y', which is not defined"),
        ("y = Neg(x)  y = Abs(x)", "the value 'y' is defined twice"),
        ("x = Neg(y)  y = Constant<value_float = 1.0>()", "the value 'x' is defined twice"),
        ("y = Add(x)", "node 'y' (Add, opset 21): it cannot have 1 inputs"),
        ("y = Softmax<axis = 1.0>(x)", "node 'y' (Softmax, opset 21): the attribute axis must be of type int"),
        ("y = Softmax<axes = 1>(x)", "node 'y' (Softmax, opset 21): it has no attribute 'axes' in this opset"),
        ("y = Softmax<axis = 2>(x)", "node 'y' (Softmax, opset 21): axis 2 is out of range for 2 axes"),
        ("y = Concat(x)", "node 'y' (Concat, opset 21): the attribute axis is missing"),
    ],
)
def test_a_malformed_graph(nodes, message):
    assert refusal(parse(f"g (float[2, 3] x) => (y) {{ {nodes} }}")) == message


@pytest.mark.parametrize("shape", [[50, 42], [2**20, 2**17], [-50, -41]])
@pytest.mark.parametrize("is_raw", [False, True])
def test_weights_that_do_not_fill_their_shape(shape, is_raw):
    model = product()
    model.graph.initializer[0].CopyFrom(helper.make_tensor("c0", 1, W.shape, W.tobytes() if is_raw else W, is_raw))
    model.graph.initializer[0].dims[:] = shape
    assert "tensor 'c0'" in refusal(model.SerializeToString())


def test_one_error_lists_all_that_cannot_run():
    model = parse("""g (float[100] x, string[1] text, map(int64, float[1]) many, float[] free) => (a, b, c, d, e) {
        [custom] t = acme.Twist(x)  [after] a = StringSplit(t)  [mask] b = StringSplit(t)  [unused] u = acme.Other(x)
        top = ArgMax(x)  [axis] c = Unsqueeze(x, top)  [complex] d = Cast<to = 14>(x)  flag = IsNaN(t)
        e = If(flag) <then_branch = p () => (v) { [inner] v = ImageDecoder(x) },
            else_branch = q () => (w) { w = Neg(free) }> }""")
    assert refusal(model).splitlines() == [
        "cannot compile this model:",
        "  input 'many': a value of map type cannot enter or leave a model here",
        "  node 'custom' (acme.Twist, opset 1): the domain acme is unknown",
        "  nodes 'after', 'mask' (StringSplit, opset 21): it works on text",
        "  node 'axis' (Unsqueeze, opset 21): a number that the code depends on, such as an axis, comes from the data",
        "  node 'complex' (Cast, opset 21): the element type complex64 is not supported",
        "  node 'inner' (ImageDecoder, opset 21): it decodes files",
    ]


def test_unsorted_nodes_listed_initializers_and_stale_annotations():
    model = parse("""g (float[n] x, float[1] w) => (float[7, 7] y, float[1] w, float[n] x)
        <float[1] w = {2}, int64[9] t> { y = Mul(t, w)  t = Neg(x) }""")
    x = floats(rng, 3)
    agree(model, {"x": x}, oracle=lambda *_: [x * -2, np.float32([2]), x])


def save_with_external_data(folder):
    path = folder / "a model.ONNX"
    onnx.save(product(), path, format="protobuf", save_as_external_data=True, location="weights.bin")
    return path


def relocate(path, **entries):
    model = onnx.load(path, format="protobuf", load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_external_data_at_any_offset(tmp_path):
    path = save_with_external_data(tmp_path)
    assert_is_product(nnopt.load(path))
    (tmp_path / "odd.bin").write_bytes(b"abc" + W.tobytes())
    relocate(path, location="odd.bin", offset="3")
    assert_is_product(nnopt.load(path))
    assert "give the model's path" in refusal(path.read_bytes())


def test_external_data_that_is_missing_short_or_elsewhere(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside.bin").write_bytes(W.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "short.bin").write_bytes(bytes(100))
    path = save_with_external_data(folder)
    causes = {"none.bin": "is missing", ".": "is missing", "short.bin": "too few"}
    causes |= dict.fromkeys(["../outside.bin", str(tmp_path / "outside.bin"), "link.bin"], "outside the model's folder")
    for location, cause in causes.items():
        relocate(path, location=location)
        assert cause in refusal(path)


def test_a_length_of_zero_stands_for_the_whole_tensor(tmp_path):
    path = save_with_external_data(tmp_path)
    (tmp_path / "more.bin").write_bytes(b"abc" + W.tobytes() + b"and another tensor")
    relocate(path, location="more.bin", offset="3", length="0")
    assert_is_product(nnopt.load(path))
    relocate(path, offset="30")
    assert "takes 8200" in refusal(path)


@pytest.mark.parametrize(
    ("code", "size", "expected"),
    [(TensorProto.UINT4, 3, b"\x21\x03"), (TensorProto.FLOAT, 0, b"")],
    ids=["packed", "empty"],
)
def test_a_length_of_zero_takes_nothing_of_the_next_tensor(tmp_path, code, size, expected):
    tensor = TensorProto(name="w", dims=[size], data_type=code, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="w.bin"), tensor.external_data.add(key="length", value="0")
    reader = TensorReader(ModelFile(onnx.ModelProto(), Bundle.of(b"", {"w.bin": b"\x21\x03next"})))
    assert reader.raw_data(tensor).tobytes() == expected and reader.read(tensor).tolist() == [1, 2, 3][:size]


def downloaded(hub, file, *, shared, repository="models--a--b"):
    """Puts a file into the hub's cache with the hub's own functions, and gives the link to it."""
    digest = hashlib.sha256(data := file.read_bytes()).hexdigest()
    blob, link = hub / repository / "blobs" / digest, hub / repository / "snapshots/abc/onnx" / file.name
    for folder in blob.parent, link.parent:
        folder.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(data)
    if shared:
        assert publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash=digest, cache_dir=hub, expected_size=len(data)
        )
    _create_symlink(str(blob), str(link))
    return link


@pytest.mark.parametrize("model_is_shared", [False, True])
@pytest.mark.parametrize("data_is_shared", [False, True])
def test_external_data_in_the_hubs_cache(tmp_path, model_is_shared, data_is_shared):
    path = downloaded(tmp_path / "hub", save_with_external_data(tmp_path), shared=model_is_shared)
    downloaded(tmp_path / "hub", tmp_path / "weights.bin", shared=data_is_shared)
    (tmp_path / "shortcut").symlink_to(path.parent)
    for source in path, tmp_path / "shortcut" / path.name:
        assert_is_product(nnopt.load(source))


def test_a_link_in_the_hubs_cache_leads_only_to_the_repositorys_own_files(tmp_path):
    path = downloaded(hub := tmp_path / "hub", save_with_external_data(tmp_path), shared=True)
    theirs = downloaded(hub, outside := tmp_path / "weights.bin", shared=True, repository="models--c--d")
    (hub / "token").write_bytes(W.tobytes())
    for name, target in ("out", outside), ("up", hub / "token"):
        (hub / "models--a--b/blobs" / name).symlink_to(target)
    own_links = [hub / "models--a--b/blobs" / name for name in ("out", "up")]
    for target in outside, hub / "token", theirs, theirs.parent / theirs.readlink(), theirs.resolve(), *own_links:
        (link := path.with_name("weights.bin")).symlink_to(target)
        assert "outside the model's folder" in refusal(path)
        link.unlink()


def test_a_module_outlives_its_file(tmp_path):
    onnx.save(product(), path := tmp_path / "model.onnx")
    module = nnopt.load(path)
    path.write_bytes(bytes(100))
    assert_is_product(module)


def test_weights_are_held_once(tmp_path):
    big = np.ones(2_000_000, np.float32)
    model = single("Add", {"x": X[0, :1]}, [big])
    model.graph.node.append(helper.make_node("Constant", [], ["y1"], value=numpy_helper.from_array(big)))
    model.graph.output.add(name="y1")
    onnx.save(model, path := tmp_path / "model.onnx")
    tracemalloc.start()
    try:
        nnopt.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2.2 * big.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_model_over_two_gigabytes(tmp_path):
    rows, width = 700_000, 1024
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * width * 4)
        file.write(np.arange(width, dtype=np.float32).tobytes())
    model = parse("g (int64[n] i) => (y) { y = Gather(table, i) }")
    table = model.graph.initializer.add(
        name="table", data_type=1, dims=[rows, width], data_location=TensorProto.EXTERNAL
    )
    table.external_data.add(key="location", value="table.bin")
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert nnopt.compile(path, cache=False)(np.int64([0, rows - 1])).sum(axis=1).tolist() == [0, sum(range(width))]


def function(name, body):
    return f'<domain: "local", opset_import: ["" : 21, "local" : 1]> {name} (x) => (y) {{ {body} }}'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"g (float{[1] * 33} x) => (y) {{ y = Neg(x) }}", "33 axes; the limit is 32"),
        ("g (float[1] x) => (y) <int64[2] s = {4000000, 4000000}> { y = Expand(x, s) }", "larger than the limit"),
        ("g (float[1] x) => (y) { y = local.F(x) }" + function("F", "y = local.F(x)"), "nest deeper"),
        (
            "g (float[1] x) => (y) { y = local.F25(x) }"
            + function("F0", "y = Neg(x)")
            + "".join(function(f"F{i + 1}", f"t = local.F{i}(x)  y = local.F{i}(t)") for i in range(25)),
            "more nodes than the limit",
        ),
        (
            "g (float[1] x) => (y) <int64[1] s = {100000000}> { a = ConstantOfShape<value = int64[1] {1}>(s)"
            "  y = Reshape(x, a) }",
            "more than 1048576 elements",
        ),
    ],
    ids=["rank", "memory", "recursion", "nodes", "known"],
)
def test_limits(text, message):
    assert message in refusal(parse(text))


def test_depth_costs_no_stack():
    chain = "  ".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(3000)))
    (y,) = nnopt.evaluate(nnopt.load(parse(f"g (float[1] v0) => (v3000) {{ {chain} }}")), {"v0": [2.0]})
    assert y.tolist() == [2]


MUTATED = parse("""g (float[n, 2, 5, 6] x, bool c) => (y, z)
    <float[2, 1, 2, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, int64[1] a = {1}, int64[1] b = {-1}, float[4] k = {1, 1, 2, 2},
     int64[8] amounts = {0, 0, 1, 1, 0, 0, 1, 1}, float[1, 3, 1] r = {1, 2, 3}> {
    t = Conv<group = 2, strides = [2, 1], pads = [1, 0, 1, 0]>(x, w)
    u = ConvTranspose<group = 2, strides = [2, 3]>(t, w)
    p = AveragePool<kernel_shape = [2, 2], ceil_mode = 1>(u)  q = Resize<mode = "linear">(p, , k)
    e = Pad<mode = "reflect">(q, amounts)  s = Shape<end = 1>(e)  f = Concat<axis = 0>(s, b, a)  g = Reshape(e, f)
    h = GRU<hidden_size = 1>(g, r, r)  i = Slice(h, a, b, a)  j = Einsum<equation = "a...b->...a">(i)  y = local.F(j)
    z = If(c) <then_branch = m () => (v) { v = Cast<to = 6>(t) }, else_branch = o () => (l) { l = CastLike(t, d)
        d = Constant<value = int32 {1}>() }> }""" + function("F", "y = LogSoftmax<axis = 0>(x)"))  # fmt: skip


def mutate(seed):
    """Import a damaged file. Anything but a module or an nnopt.Error is a fault."""
    random, data = np.random.default_rng(seed), bytearray(MUTATED.SerializeToString())
    for at in random.integers(len(data), size=random.integers(1, 3)):
        data[at] = random.choice([0, 1, 2, 3, 127, 255, data[at] ^ 1, data[at] ^ 8, random.integers(256)])
    with contextlib.suppress(nnopt.Error):
        nnopt.load(bytes(data)).verify()
        return True
    return False


@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_damaged_file_is_imported_or_refused(count):
    assert 0 < sum(map(mutate, range(count))) < count
