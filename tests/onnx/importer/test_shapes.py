"""Open dimensions, guards, and inputs whose values decide a shape."""

import numpy as np
import pytest
from onnx_models import accepts, agree, floats, parse, signature

import nnopt
from nnopt.core.shapes.signature import NeedsExample
from nnopt.dialects import nn
from nnopt.frontends.common.request import Request
from nnopt.frontends.onnx.model import import_model

rng = np.random.default_rng(0)


def ports(module):
    return [str(port) for port in (*signature(module).inputs, *signature(module).outputs)]


def op_names(module):
    return [op.name for op in nn.entry_of(module).walk() if isinstance(op, nn.Op)]


def test_shape_arithmetic_leaves_only_the_types():
    model = parse("""g (float[b, n, 12] x) => (y) <int64[1] zero = {0}, int64[1] two = {2}, int64[2] heads = {3, -1}> {
        s = Shape(x)  lead = Slice(s, zero, two)  target = Concat<axis = 0>(lead, heads)
        [split] y = Reshape(x, target) }""")
    module = agree(model, {"x": floats(rng, 2, 5, 12)}, {"x": floats(rng, 1, 1, 12)}, {"x": floats(rng, 3, 7, 12)})
    assert ports(module) == ["x: float32[b, n, 12]", "y: float32[b, n, 3, 4]"]
    assert (op_names(module), signature(module).guards) == (["nn.reshape"], ())
    assert nn.source_nodes_of(nn.entry_of(module).body.block.first_op) == ("split",)


def test_a_fixed_size_taken_from_an_open_shape_is_a_constant():
    model = parse("""g (float[n, 16] x) => (y) <int64 last = {-1}> {
        s = Shape(x)  d = Gather(s, last)  f = Cast<to = 1>(d)  y = Div(x, f) }""")
    assert "nn.dim" not in op_names(agree(model, {"x": floats(rng, 3, 16)}))


def test_an_open_size_can_be_used_as_data():
    model = parse("g (float[n, m] x) => (y, s) { s = Shape(x)  c = Size(x)  f = Cast<to = 1>(c)  y = Div(x, f) }")
    assert accepts(agree(model, {"x": floats(rng, 3, 5)}, {"x": floats(rng, 2, 9)}), {"x": floats(rng, 7, 1)})


def test_a_table_of_positions_bounds_the_length():
    model = parse("""g (float[n] x) => (y) <float[6] table = {1, 2, 3, 4, 5, 6}, int64[1] zero = {0}> {
        s = Shape(x)  p = Slice(table, zero, s)  y = Add(x, p) }""")
    assert [str(guard) for guard in signature(import_model(model)).guards] == ["6 - n >= 0"]
    agree(model, {"x": floats(rng, 4)}, {"x": floats(rng, 6)})
    with pytest.raises(nnopt.Error, match=r"node 'y' \(Add, opset 21\).* 7 and 6 do not broadcast"):
        import_model(model, Request(example={"x": floats(rng, 7)}))


def test_a_mask_is_as_long_as_the_past_and_the_new():
    model = parse("""g (float[b, length] x, float[?, past] cache, float[?, total] mask) => (y) {
        all = Concat<axis = 1>(cache, x)  y = Mul(all, mask) }""")
    assert ports(import_model(model))[1:3] == ["cache: float32[b, past]", "mask: float32[b, length + past]"]
    calls = [
        {"x": floats(rng, 2, length), "cache": floats(rng, 2, past), "mask": floats(rng, 2, total)}
        for length, past, total in [(3, 4, 7), (5, 0, 5), (1, 5, 6), (2, 2, 1)]
    ]
    agree(model, *calls)


def test_one_name_for_unequal_sizes():
    model = parse("g (float[n] a, float[n] b) => (y) { y = Concat<axis = 0>(a, b) }")
    agree(model, {"a": floats(rng, 3), "b": floats(rng, 3)}, {"a": floats(rng, 2), "b": floats(rng, 5)})


def test_an_open_dimension_broadcasts_when_it_is_one():
    model = parse("g (float[n, 3] a, float[m, 3] b, float[k] c) => (y) { s = Add(a, b)  y = Mul(s, c) }")
    sizes = [(4, 4, 3), (1, 4, 3), (4, 1, 1), (1, 1, 1)]
    agree(model, *({"a": floats(rng, n, 3), "b": floats(rng, m, 3), "c": floats(rng, k)} for n, m, k in sizes))
    assert ports(import_model(model))[2] == "c: float32[k]"


@pytest.mark.parametrize(
    ("step", "is_open"),
    [("Mul(f, half)", True), ("Div(f, three)", True), ("Mul(f, odd)", True), ("Add(f, odd)", False)],
)
def test_sizes_that_go_through_floats(step, is_open):
    model = parse(f"""g (float[n] x) => (y) <float half = {{1.5}}, float three = {{3}}, float odd = {{0.7}}> {{
        s = Shape(x)  f = Cast<to = 1>(s)  g = {step}  h = Floor(g)  t = Cast<to = 7>(h)  y = ConstantOfShape(t) }}""")
    module = agree(model, *({"x": floats(rng, n)} for n in (10, 3, 17)))
    assert accepts(module, {"x": floats(rng, 50)}) == is_open


@pytest.mark.parametrize("function", ["Div", "Mod", "Mod<fmod = 1>", "Min", "Max", "Sub", "Mul"])
def test_integer_arithmetic_on_sizes_of_either_sign(function):
    model = parse(f"""g (float[n] x) => (y, r) <int64[1] five = {{5}}, int64[1] three = {{-3}}> {{
        s = Shape(x)  d = Sub(s, five)  r = {function}(d, three)  t = Abs(r)  y = ConstantOfShape(t) }}""")
    agree(model, *({"x": floats(rng, n)} for n in (1, 2, 4, 5, 9, 13)), compiled=False)


def test_axes_fed_at_run_time_are_fixed_and_no_other_input_is():
    model = parse("""g (float[12] x, int64[1] shape, int64[1] axes, int64 shift) => (y) {
        r = Reshape(x, shape)  u = Unsqueeze(r, axes)  y = Trilu(u, shift) }""")
    with pytest.raises(NeedsExample, match="values of input 'axes'") as caught:
        import_model(model)
    assert [port.name for port in caught.value.declared.inputs] == ["x", "shape", "axes", "shift"]
    feeds = [{"shape": np.int64([s]), "axes": np.int64([k]), "shift": np.array(k)} for s, k in [(12, 0), (-1, 1)]]
    assert list(signature(agree(model, *({"x": floats(rng, 12), **each} for each in feeds))).fixed) == ["axes"]


def test_a_wrong_guess_only_asks_for_a_call():
    model = parse("g (float[n, 3] x) => (y) { v = Squeeze(x)  y = Transpose<perm = [0]>(v) }")
    with pytest.raises(NeedsExample, match="if n - 2 >= 0 as was guessed"):
        import_model(model)
    agree(model, {"x": floats(rng, 1, 3)})


def test_a_size_that_an_op_needs_as_a_number_is_pinned():
    model = parse("g (float[a, b] x, int64[n, depth] i) => (y) { y = GatherND(x, i) }")
    module = agree(model, *({"x": floats(rng, 3, 4), "i": np.ones((5, depth), np.int64)} for depth in (2, 1)))
    assert ports(module)[:2] == ["x: float32[a, b]", "i: int64[n, 2]"]


def test_guards_speak_of_the_inputs_sizes():
    model = parse("""g (float[1, 1, n] x) => (y) {
        t = MaxPool<kernel_shape = [1], strides = [4]>(x)  y = MaxPool<kernel_shape = [3]>(t) }""")
    assert [str(guard) for guard in signature(import_model(model)).guards] == ["n - 9 >= 0"]


def test_an_input_without_a_rank_takes_the_calls():
    model = parse("g (float[] x) => (y) { y = Transpose(x) }")
    with pytest.raises(NeedsExample, match="no declared rank"):
        import_model(model)
    agree(model, {"x": floats(rng, 2, 3)}, {"x": floats(rng, 2, 3, 4)})


def test_pinning_one_input_pins_its_names_everywhere():
    model = parse("g (float[b, 3] x, float[b, m] z) => (y) { y = Concat<axis = 1>(x, z) }")
    assert ports(import_model(model, Request(shapes={"x": (2, 3)})))[1] == "z: float32[2, m]"
    for shapes, message in [
        ({"xx": (2, 3)}, "did you mean 'x'"),
        ({"x": (2, 4)}, r"expected \[b, 3\]"),
        ({"x": (-1, 3)}, "sizes"),
    ]:
        with pytest.raises(nnopt.Error, match=message):
            import_model(model, Request(shapes=shapes))


def test_guesses_that_contradict_each_other_only_cost_a_version():
    """With no call to go by, the first slice takes n for at least 5, and the second for at most 4."""
    model = parse("""g (float[n, 3] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] five = {5}> {
        a = Slice(x, one, five)  all = Shape<end = 1>(x)  few = Shape<end = 1>(a)  y = Slice(a, few, all) }""")
    compiled = nnopt.compile(model)
    assert [compiled(floats(rng, n, 3)).shape for n in (3, 7)] == [(0, 3), (0, 3)]
