"""Cases that the sweeps and ONNX's node suite leave out."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import agree, floats, onnx_reference, parse, peer, single

import nnopt
import nnopt.backend
from nnopt.dialects import nn
from nnopt.frontends.onnx.model import import_model

rng = np.random.default_rng(2)
X = floats(rng, 2, 6, 4, 5)


@pytest.mark.parametrize(
    ("op", "opset", "constants", "attributes"),
    [
        ("Clip", 7, [], {"max": 0.5}),
        ("Clip", 11, [None, np.float32(0.5)], {}),
        ("Pad", 7, [], {"pads": [0, 0, 1, -1, 0, 0, 2, 1], "value": 2.0}),
        ("Slice", 9, [], {"starts": [1, -3], "ends": [1000, -1]}),
        ("Split", 11, [], {"axis": 1, "split": [4, 2], "outputs": 2}),
        ("Split", 18, [], {"axis": -1, "num_outputs": 3, "outputs": 3}),
        ("Squeeze", 11, [], {}),
        ("Unsqueeze", 11, [], {"axes": [-1, 0]}),
        ("TopK", 9, [], {"k": 2, "axis": 1, "outputs": 2}),
        ("Upsample", 7, [], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
        ("BatchNormalization", 7, [floats(rng, 6, 4, 5) ** 2 for _ in range(4)], {"spatial": 0}),
        ("DepthToSpace", 7, [], {"blocksize": 1}),
        ("Flatten", 11, [], {"axis": -1}),
        ("Tile", 7, [[1, 2, 1, 3]], {}),
        ("GatherElements", 11, [rng.integers(-4, 4, (1, 5, 7, 3))], {"axis": 2}),
        ("GatherND", 12, [rng.integers(-4, 4, (2, 3, 2))], {"batch_dims": 1}),
        ("ReduceSum", 13, [np.int64([])], {"noop_with_empty_axes": 1}),
        ("ReduceL1", 18, [np.int64([])], {}),
        ("LRN", 7, [], {"size": 3, "alpha": 0.5}),
        ("Selu", 7, [], {}),
        ("MeanVarianceNormalization", 13, [], {}),
    ],
)
def test_each_opset_has_its_own_meaning(op, opset, constants, attributes):
    agree(
        single(op, {"x": X}, constants, opset=opset, open_axes=[0, 3] * (op != "BatchNormalization"), **attributes),
        {"x": X},
    )


def test_group_norm_scales_each_group_before_opset_21():
    scale, bias = floats(rng, 3), floats(rng, 3)
    new = single("GroupNormalization", {"x": X}, [scale.repeat(2), bias.repeat(2)], num_groups=3)
    old = single("GroupNormalization", {"x": X}, [scale, bias], num_groups=3, opset=18)
    agree(old, {"x": X}, oracle=lambda _, feeds: onnx_reference(new, feeds))


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_the_batch_may_come_first(op):
    gates, x = 3 + (op == "LSTM"), floats(rng, 3, 4, 2)
    constants = [floats(rng, 2, gates * 5, 2), floats(rng, 2, gates * 5, 5), None, None, floats(rng, 3, 2, 5)]
    model = single(op, {"x": x}, constants, layout=1, hidden_size=5, direction="bidirectional", outputs=2)
    usual = [*constants[:-1], constants[-1].swapaxes(0, 1)]
    twin = single(op, {"x": x.swapaxes(0, 1)}, usual, hidden_size=5, direction="bidirectional", outputs=2)
    y, h = nnopt.evaluate(agree(twin, {"x": x.swapaxes(0, 1)}, compiled=False), {"x": x.swapaxes(0, 1)})
    agree(model, {"x": x}, oracle=lambda *_: [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1)])


@pytest.mark.parametrize(
    ("op", "constants"), [("GatherElements", []), ("GatherND", []), ("ScatterND", [np.float32([1])])]
)
def test_an_index_out_of_range_cannot_land_on_a_neighbour(op, constants):
    feeds = {"x": floats(rng, 3, 3), "i": np.int64([[0, 3]])}
    with pytest.raises(nnopt.Error, match="out of range"):
        nnopt.compile(single(op, feeds, constants), cache=False).run(feeds)


def test_a_transposed_convolution_does_not_spread_infinity():
    x = floats(rng, 1, 1, 6)
    x[0, 0, 2] = np.inf
    agree(single("ConvTranspose", {"x": x}, [floats(rng, 1, 2, 3)], strides=[2]), {"x": x})


@pytest.mark.parametrize("open_axes", [[], [2, 3]])
def test_a_window_far_wider_than_the_image_is_a_reduction(open_axes):
    wide = [1280, 1280]
    model = single("AveragePool", {"x": X}, kernel_shape=wide, strides=wide, ceil_mode=1, open_axes=open_axes)
    module = agree(model, {"x": X}, oracle=lambda *_: [X.mean((2, 3), keepdims=True)])
    assert "nn.sum_pool" not in [op.name for op in module.walk()]


def test_taps_that_only_meet_padding_are_dropped():
    module = agree(single("MaxPool", {"x": X}, kernel_shape=[101, 3], pads=[50, 1, 50, 1]), {"x": X})
    assert [op.operator.window for op in module.walk() if op.name == "nn.max_pool"] == [(1, 1, 7, 3)]


@pytest.mark.parametrize(("transform", "rounding"), [("half_pixel", "round_prefer_floor"), ("asymmetric", "floor")])
def test_nearest_resizing_keeps_the_ties_of_a_decimal_scale(transform, rounding):
    feeds, scales = {"x": floats(rng, 1, 1, 113, 111)}, np.float32([1, 1, 0.7, 1.1])
    agree(
        single("Resize", feeds, [None, scales], coordinate_transformation_mode=transform, nearest_mode=rounding), feeds
    )


def test_nearest_resizing_of_an_open_size_keeps_its_ties():
    """49 * (1 / 49) is less than 1."""
    x = floats(rng, 7)
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor", "open_axes": [0]}
    agree(single("Resize", {"x": x}, [None, None, [49]], **options), {"x": x}, oracle=lambda *_: [x.repeat(7)])


def test_attention_zeroes_masked_rows_but_not_nan():
    feeds = {name: floats(rng, 1, 1, 3, 4) for name in "qkv"}
    feeds["q"][0, 0, 0, 0] = np.nan
    mask = np.array([[True] * 3, [False] * 3, [True, False, True]])
    agree(single("Attention", feeds, [mask], opset=23), feeds, oracle=onnx_reference)


def test_integer_products_are_exact_at_the_extremes():
    """Pairs of 8-bit products overflow 16 bits, which is where some vector instructions saturate."""
    a, b = rng.choice(np.uint8([0, 255]), (5, 301)), rng.choice(np.int8([-128, 127]), (301, 19))
    zero = rng.integers(-128, 128, 19).astype(np.int8)
    model = single("MatMulInteger", {"a": a}, [b, np.uint8(3), zero], open_axes=[0])
    agree(model, {"a": a}, oracle=lambda *_: [(a.astype(np.int32) - 3) @ (b.astype(np.int32) - zero)])


@pytest.mark.parametrize(
    ("op", "shape", "filter_shape", "axis", "is_integer"),
    [
        ("MatMul", (2, 5, 7), (7, 3), 1, True),
        ("MatMul", (2, 5, 3), (3, 7), 0, False),
        ("Gemm<transB = 1>", (5, 7), (3, 7), 0, True),
        ("Conv<pads = [1, 1, 1, 1]>", (2, 4, 6, 5), (3, 4, 3, 3), 0, True),
        ("Conv", (2, 3, 6, 5), (4, 3, 3, 3), 1, False),
    ],
)
def test_a_product_of_dequantized_tensors_is_summed_in_integers(op, shape, filter_shape, axis, is_integer):
    values = ", ".join(map(str, rng.integers(-128, 128, np.prod(filter_shape))))
    model = parse(f"""g (uint8{list(shape)} x) => (y)
        <int8{list(filter_shape)} w = {{{values}}},
         float[3] ws = {{0.5, 0.01, 0.3}}, float s = {{0.02}}, uint8 z = {{131}}> {{
        a = DequantizeLinear(x, s, z)  b = DequantizeLinear<axis = {axis}>(w, ws)  y = {op}(a, b) }}""")
    module = nnopt.optimize(agree(model, {"x": rng.integers(0, 256, shape, np.uint8)}))
    assert any(getattr(op.operator, "widen", False) for op in module.walk() if isinstance(op, nn.Op)) == is_integer


def u8(*shape):
    return rng.integers(0, 256, shape, np.uint8)


A, B, Y = ([np.float32(scale), np.uint8(zero)] for scale, zero in [(0.02137, 131), (0.01319, 97), (0.03701, 120)])
PER_COLUMN = [rng.integers(-60, 60, (3, 5)).astype(np.int8), np.float32([0.011, 0.007, 0.003]), np.int8([0, 0, 0])]


@pytest.mark.parametrize(
    ("op", "shape", "constants", "attributes"),
    [
        ("QLinearAdd", (3, 5), [*A, u8(5), *B, *Y], {}),
        ("QLinearMul", (3, 5), [*A, u8(3, 1), *B, *Y], {}),
        ("QLinearSigmoid", (3, 5), [*A, *B], {}),
        ("QLinearLeakyRelu", (3, 5), [*A, *B], {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", (2, 3, 5, 7), [*A, *B], {"channels_last": 0}),
        ("QLinearAveragePool", (2, 3, 5, 7), [*A, *B], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0]}),
        ("QLinearSoftmax", (3, 5), [*A, np.float32(1 / 256), np.uint8(0)], {"opset": 13, "axis": 0}),
        ("QLinearConcat", (3, 5), [*A, u8(3, 2), *B], {"axis": -1}),
        ("QGemm", (4, 5), [*A, *PER_COLUMN, np.int32([700, -900, 5]), *Y], {"transB": 1, "alpha": 0.5}),
        ("QGemm", (4, 5), [*A, *PER_COLUMN], {"transB": 1}),
    ],
)
def test_the_ops_of_onnx_runtimes_quantizer(op, shape, constants, attributes):
    feeds = {"x": u8(*shape)}
    model = single(op, feeds, [*constants, *Y] if op == "QLinearConcat" else constants)
    node = model.graph.node[0]
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    node.domain = model.opset_import.add(domain="com.microsoft", version=1).domain
    if op == "QLinearConcat":  # its result's scale and zero point come first
        node.input[:] = [*node.input[-2:], *node.input[:-2]]
    agree(model, feeds, compiled=op == "QGemm")


def test_weights_of_four_bits_are_widened():
    w, scale = rng.integers(-8, 8, (3, 20)).astype(ml_dtypes.int4), floats(rng, 3, 2)
    model = single("DequantizeLinear", {}, [w, scale], block_size=16)
    agree(model, {}, oracle=lambda *_: [w.astype(np.float32) * scale.repeat(16, 1)[:, :20]])


def test_a_sparse_initializer():
    model = parse("g (float[2, 3] x) => (y) { y = Add(x, w) }")
    values, indices = helper.make_tensor("w", TensorProto.FLOAT, [2], [5, 7]), helper.make_tensor("", 7, [2], [1, 5])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    (y,) = nnopt.evaluate(import_model(model), {"x": np.zeros((2, 3), np.float32)})
    assert y.tolist() == [[0, 5, 0], [0, 0, 7]]
    model.graph.sparse_initializer[0].indices.int64_data[0] = -2
    with pytest.raises(nnopt.Error, match="sparse tensor 'w' does not fit"):
        import_model(model)


def test_the_backend_interface():
    model = parse("g (float[n] a, float[n] b) => (float[n] sum, float[n] gap) { sum = Add(a, b)  gap = Sub(a, b) }")
    a, b = np.float32([1, 2]), np.float32([5, 3])
    prepared = nnopt.backend.prepare(model)
    assert prepared.run([a, b])["gap"].tolist() == prepared.run({"b": b, "a": a})[1].tolist() == [-4, -1]
    assert nnopt.backend.run_node(helper.make_node("Mul", ["a", "b"], ["y"]), [a, b])[0].tolist() == [5, 6]
    assert nnopt.backend.is_compatible(model) and not nnopt.backend.is_compatible(model, "CUDA")
    assert nnopt.backend.is_compatible(parse("g (float[4] x, int64[2] s) => (y) { y = Reshape(x, s) }"))
    assert not nnopt.backend.is_compatible(parse("g (float[4] x) => (y) { y = acme.Twist(x) }"))
    with pytest.raises(nnopt.Error, match="expected 2 inputs"):
        prepared.run([a])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_reflection_repeats_however_far_a_coordinate_is(mode, align_corners):
    far = np.float32([2e38, -3e38, np.inf, 1e19, 1e10, 2**20 + 0.625, -(2**22) - 1.5])
    near = np.float32([0, 0, 0, 0, 0, 0.625, -1.5])
    x = floats(np.random.default_rng(0), 1, 2, 3, 5)
    far, near = ({"x": x, "grid": np.stack([at, np.full_like(at, 0.1)], -1)[None, None]} for at in (far, near))
    model = single("GridSample", far, mode=mode, padding_mode="reflection", align_corners=align_corners)
    agree(model, far, oracle=lambda *_: peer(model, near))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_coordinate_that_is_nan_samples_nan(mode):
    feeds = {"x": np.ones((1, 1, 3, 5), np.float32), "grid": np.float32([[[[np.nan, 0], [0, 0]]]])}
    agree(single("GridSample", feeds, mode=mode), feeds, oracle=lambda *_: [np.float32([[[[np.nan, 1]]]])])


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "half_pixel_symmetric"])
def test_nearest_resizing_breaks_near_ties_as_onnx_runtime_does(transform, rounding):
    options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding, "open_axes": [0]}
    calls = [{"x": np.arange(size, dtype=np.float32)} for size in (30, 49, 50)]
    for scale in 1 / 3, 0.6, 1.1, 1.2, 2.4, 2.8:
        model = single("Resize", calls[0], [None, np.float32([scale])], **options)
        agree(model, *calls, compiled=scale == 2.4)
