"""The ops with many attributes, on random settings, with fixed and with open sizes.

The first few settings of each are compiled too. `pytest -m slow` runs many more, all compiled.
"""

import numpy as np
import pytest
from onnx_models import agree, floats, onnx_reference, single

SWEEPS = []


def sweep(function):
    """A sweep takes a random generator, and gives the model and its calls, and perhaps an oracle of its own."""
    SWEEPS.append(function)
    return function


def pick(rng, *options):
    return options[rng.integers(len(options))]


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def on_images(rng, op, lead, least, constants=(), oracle=None, **attributes):
    """Half the time the spatial axes are open, and there are three sizes."""
    is_open = pick(rng, False, True)
    shapes = [(*lead, *(n + rng.integers(6) for n in least)) for _ in range(3 if is_open else 1)]
    calls = [{"x": floats(rng, *shape)} for shape in shapes]
    open_axes = range(len(lead), len(shapes[0])) if is_open else ()
    return single(op, calls[0], constants, open_axes=open_axes, **attributes), calls, oracle


def window(rng, dilates=True):
    rank = pick(rng, 1, 1, 2, 2, 3)
    kernel, strides = ints(rng, 1, 4, rank), ints(rng, 1, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": strides}
    if rng.random() < 0.3 and all(k >= s for k, s in zip(kernel, strides)):
        return {**attributes, "auto_pad": pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")}, kernel
    dilations = ints(rng, 1, 2, rank) if dilates else [1] * rank
    pads = [int(rng.integers(k)) for k in kernel * 2]
    return {**attributes, "dilations": dilations, "pads": pads}, [(k - 1) * d + 1 for k, d in zip(kernel, dilations)]


@sweep
def conv(rng):
    (attributes, reach), groups = window(rng), pick(rng, 1, 2)
    constants = [floats(rng, 3 * groups, 2, *attributes["kernel_shape"]), floats(rng, 3 * groups)]
    return on_images(rng, "Conv", (2, 2 * groups), reach, constants, group=groups, **attributes)


@sweep
def conv_transpose(rng):
    (attributes, reach), groups = window(rng), pick(rng, 1, 2)
    if "pads" in attributes:
        attributes["output_padding"] = [int(rng.integers(stride)) for stride in attributes["strides"]]
    constants = [floats(rng, 2 * groups, 3, *attributes["kernel_shape"]), floats(rng, 3 * groups)]
    return on_images(rng, "ConvTranspose", (2, 2 * groups), reach, constants, group=groups, **attributes)


@sweep
def max_pool(rng):
    attributes, reach = window(rng)
    ceil_mode = pick(rng, 0, 1) if "pads" in attributes else 0
    options = {"ceil_mode": ceil_mode, "storage_order": pick(rng, 0, 1), "outputs": pick(rng, 1, 2)}
    return on_images(rng, "MaxPool", (2, 3), reach, opset=22, **attributes, **options)


@sweep
def average_pool(rng):
    include, ceil_mode = pick(rng, 0, 1), pick(rng, 0, 1)
    attributes, reach = window(rng, dilates=not (include and ceil_mode))
    options = {"ceil_mode": ceil_mode if "pads" in attributes else 0, "count_include_pad": include}
    return on_images(rng, "AveragePool", (2, 3), reach, opset=22, **attributes, **options)


@sweep
def lp_pool(rng):
    attributes, reach = window(rng)
    return on_images(rng, "LpPool", (2, 3), reach, p=pick(rng, 1, 2, 3), **attributes)


@sweep
def slices(rng):
    def bounds():
        return [pick(rng, -(2**63), -(2**31), 2**63 - 2, 2**31 - 2, *range(-8, 9)) for _ in range(2)]

    steps = [pick(rng, 1, 1, 2, 3, -1, -2, 2**40) for _ in range(2)]
    return on_images(rng, "Slice", (2,), (1, 1), [bounds(), bounds(), [-1, 1], steps])


@sweep
def pads(rng):
    mode = pick(rng, "constant", "reflect", "edge", "wrap")
    amounts = ints(rng, -1, 4, 4) if mode == "constant" else ints(rng, 0, 7, 4)

    def numpy_pad(model, feeds):
        """Both peers reflect by at most the size."""
        return [np.pad(feeds["x"], [(0, 0), amounts[::2], amounts[1::2]], mode)]

    least, oracle = ((2, 2), None) if mode == "constant" else ((1, 1), numpy_pad)
    return on_images(rng, "Pad", (2,), least, [amounts, np.float32(1.5), [1, -1]], oracle, mode=mode)


@sweep
def resize(rng):
    mode = pick(rng, "nearest", "linear", "cubic")
    transforms = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": pick(rng, *transforms),
        "nearest_mode": pick(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": pick(rng, 0, 1) if mode == "cubic" else 0,
        "antialias": pick(rng, 0, 0, 1) if mode != "nearest" else 0,
    }
    scales = np.float32([1, 1, *(pick(rng, 0.5, 0.75, 1, 1.5, 2, 2, 4) for _ in range(2))])
    constants = [None, scales] if rng.random() < 0.5 else [None, None, [2, 3, *ints(rng, 1, 12, 2)]]
    if mode == "nearest" and len(constants) == 3:  # the oracles round the scale, and with it the ties
        attributes["coordinate_transformation_mode"] = "align_corners"
    if attributes["coordinate_transformation_mode"] == "half_pixel_symmetric" and mode != "nearest":
        # ONNX's reference shifts its taps by one at a coordinate of 3 + 4e-16.
        attributes |= {"mode": "linear", "antialias": 0, "exclude_outside": 0}
        return on_images(rng, "Resize", (2, 3), (3, 3), constants, **attributes)
    return on_images(rng, "Resize", (2, 3), (2, 2), constants, onnx_reference, **attributes)


@sweep
def old_resize(rng):
    op, opset = pick(rng, ("Upsample", 9), ("Resize", 10))
    scales = np.float32([1, 1, *(pick(rng, 1, 1.5, 2, 3, 0.75 if op == "Resize" else 2) for _ in range(2))])
    return on_images(rng, op, (2, 3), (2, 2), [scales], opset=opset, mode=pick(rng, "nearest", "linear"))


@sweep
def grid_sample(rng):
    attributes = {
        "mode": pick(rng, "nearest", "linear", "cubic"),
        "padding_mode": pick(rng, "zeros", "border", "reflection"),
        "align_corners": pick(rng, 0, 1),
    }
    return on_images(rng, "GridSample", (2, 3), (2, 2), [floats(rng, 2, 4, 5, 2) * 1.5], **attributes)


@sweep
def recurrent(rng):
    op, gates, functions = pick(rng, ("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = pick(rng, "forward", "reverse", "bidirectional")
    count, hidden, batch = 1 + (direction == "bidirectional"), 5, 3
    attributes = {"direction": direction, "hidden_size": hidden}
    attributes |= {"GRU": {"linear_before_reset": pick(rng, 0, 1)}, "LSTM": {"input_forget": pick(rng, 0, 1)}}.get(
        op, {}
    )
    if rng.random() < 0.3:
        attributes["clip"] = 0.8
    if rng.random() < 0.3:
        attributes["activations"] = [pick(rng, "Tanh", "HardSigmoid") for _ in range(functions * count)]
        if op != "RNN" and (used := attributes["activations"].count("HardSigmoid")):
            attributes |= {"activation_alpha": rng.random(used).tolist(), "activation_beta": rng.random(used).tolist()}
        elif op == "RNN":
            attributes["activations"] = ["Relu"] * count
    optional = [floats(rng, count, 2 * gates * hidden), np.int32([2, 1, 3]), floats(rng, count, batch, hidden)]
    optional += [floats(rng, count, batch, hidden), floats(rng, count, 3 * hidden)] if op == "LSTM" else []
    constants = [floats(rng, count, gates * hidden, 4), floats(rng, count, gates * hidden, hidden) / 2]
    constants += [pick(rng, x, None) for x in optional]
    calls = [{"x": floats(rng, length, batch, 4)} for length in (3, 6)]
    return single(op, calls[0], constants, outputs=2 + (op == "LSTM"), open_axes=[0], **attributes), calls, None


@sweep
def einsum(rng):
    sizes = dict(zip("abcde", (2, 3, 4, 5, 3)))
    terms = ["".join(rng.choice(list(sizes), rng.integers(1, 4))) for _ in range(rng.integers(1, 4))]
    kept = "".join(letter for letter in rng.permutation(sorted(set("".join(terms)))) if rng.random() < 0.6)
    dots = pick(rng, "", "...")
    equation = ",".join(dots + term for term in terms) + pick(rng, "", f"->{dots}{kept}")
    feeds = {
        f"x{i}": floats(rng, *(pick(rng, (), (2,), (1,), (3, 2)) if dots else ()), *(sizes[letter] for letter in term))
        for i, term in enumerate(terms)
    }
    return single("Einsum", feeds, equation=equation), [feeds], lambda _, feeds: [np.einsum(equation, *feeds.values())]


@sweep
def attention(rng):
    shared, past = pick(rng, 1, 2, 4), pick(rng, 0, 2)
    mask_shape = (*pick(rng, (), (2, 1), (1, 4), (4,)), 3, 5 + past)
    mask = pick(rng, None, floats(rng, *mask_shape), rng.random(mask_shape) < 0.4)
    feeds = {"q": floats(rng, 2, 4, 3, 8), "k": floats(rng, 2, shared, 5, 8), "v": floats(rng, 2, shared, 5, 6)}
    constants = [mask, *([floats(rng, 2, shared, past, 8), floats(rng, 2, shared, past, 6)] if past else [])]
    attributes = {"is_causal": pick(rng, 0, 1), "softcap": pick(rng, 0.0, 0.0, 2.0), "outputs": 3 if past else 1}
    return single("Attention", feeds, constants, opset=23, open_axes=[0, 2], **attributes), [feeds], onnx_reference


@sweep
def reductions(rng):
    op = "Reduce" + pick(rng, "Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    axes, keepdims = pick(rng, [0], [-1], [2, 0], [1, 2], [0, 1, 2]), pick(rng, 0, 1)
    if rng.random() < 0.5:
        return on_images(rng, op, (2,), (1, 1), opset=11, axes=axes, keepdims=keepdims)
    return on_images(rng, op, (2,), (1, 1), [axes], keepdims=keepdims)


@sweep
def softmaxes(rng):
    op, opset = pick(rng, "Softmax", "LogSoftmax", "Hardmax"), pick(rng, 11, 13)
    return on_images(rng, op, (2,), (1, 1), opset=opset, **pick(rng, {}, {"axis": 0}, {"axis": -2}, {"axis": 2}))


def check(build, seed, compiled):
    model, calls, oracle = build(np.random.default_rng(seed))
    agree(model, *calls, compiled=compiled, **({"oracle": oracle} if oracle else {}))


@pytest.mark.parametrize("build", SWEEPS)
def test_random_settings(build):
    for seed in range(25):
        check(build, seed, compiled=seed < 3)


@pytest.mark.slow
@pytest.mark.parametrize("build", SWEEPS)
def test_many_random_settings(build):
    for seed in range(25, 65):
        check(build, seed, compiled=True)
