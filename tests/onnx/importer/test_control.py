"""Branches, loops, sequences and functions."""

import numpy as np
import pytest
from onnx_models import agree, floats, parse, signature

import nnopt
from nnopt.dialects import nn

rng = np.random.default_rng(1)


def structured(module):
    return [op.name for op in module.walk() if isinstance(op, nn.Op) and op.regions]


def test_a_branch_on_data_stays_a_branch():
    model = parse("""g (float[n] x, bool c) => (y) <float[1] w = {3}> { e = Exp(x)  y = If(c) <
        then_branch = a () => (float[] p) { p = Mul(e, w) },
        else_branch = b () => (float[] q) { q = Identity(x) }> }""")
    module = agree(model, *({"x": floats(rng, n), "c": np.array(c)} for n, c in [(3, True), (9, False)]))
    assert (structured(module), signature(module).fixed) == (["nn.if"], {})


def test_a_branch_on_a_size_is_decided_under_a_guard():
    model = parse("""g (float[n, 2] x) => (y) <int64[1] one = {1}, int64[1] zero = {0}> {
        s = Shape<end = 1>(x)  c = Equal(s, one)  y = If(c) <
        then_branch = a () => (float[] p) { p = Squeeze(x, zero) },
        else_branch = b () => (float[] q) { q = Neg(x) }> }""")
    assert structured(agree(model, *({"x": floats(rng, n, 2)} for n in (1, 3, 4)))) == []


def test_branches_of_different_sizes_are_one_version():
    model = parse("""g (float[n] x, float[m] past, bool[1] use_past) => (y) { y = If(use_past) <
        then_branch = a () => (float[] p) { p = Concat<axis = 0>(past, x) },
        else_branch = b () => (float[] q) { q = Neg(x) }> }""")
    calls = [{"x": floats(rng, 2), "past": floats(rng, 3), "use_past": np.array([c])} for c in (True, False)]
    assert not signature(agree(model, *calls)).fixed


def test_a_branch_that_needs_a_size_pins_it_and_leaves_the_data_free():
    model = parse("""g (float[n] x) => (y) <float level = {0}> { t = ReduceSum(x)  c = Less(t, level)  y = If(c) <
        then_branch = a () => (float[] p) { s = SplitToSequence(x)  p = ConcatFromSequence<axis = 0>(s) },
        else_branch = b () => (float[] q) { q = Neg(x) }> }""")
    module = agree(model, {"x": np.float32([-3, 1, -2])}, {"x": np.float32([3, 1, 2])}, compiled=False)
    assert (signature(module).symbols, signature(module).fixed) == ((), {})


DOUBLING = """body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w{stacked}) {{
    t = Add(v, v)  w = Add(t, x)  m = ReduceMax<keepdims = 0>(w)  d = Less(m, limit)  s = Neg(w) }}"""


def test_a_loop_that_the_data_ends():
    model = parse(f"""g (float[3] x, int64 n, bool go) => (y) <float limit = {{40}}> {{
        y = Loop(n, go, x) <{DOUBLING.format(stacked="")}> }}""")
    settings = [(100, True), (2, True), (0, True), (5, False)]
    module = agree(
        model, *({"x": np.float32([1, -2, 0.5]), "n": np.array(n), "go": np.array(go)} for n, go in settings)
    )
    assert (structured(module), signature(module).fixed) == (["nn.while"], {})


def test_a_loop_stacks_as_many_steps_as_the_data_says():
    model = parse(f"""g (float[100] z, int64 n, bool go) => (y, all) <float limit = {{40}}> {{
        x, rest = Split(z, sizes)  sizes = Constant<value_ints = [3, 97]>()
        [steps] y, all = Loop(n, go, x) <{DOUBLING.format(stacked=", float[3] s")}> }}""")
    calls = [{"z": floats(rng, 100), "n": np.array(n), "go": np.array(True)} for n in (3, 1, 100)]
    assert not signature(agree(model, *calls)).fixed


def test_a_loop_over_an_open_length_with_a_branch_inside():
    model = parse("""g (float[n, 3] x, float[3] h) => (y, all) <int64 zero = {0}, float level = {0}, bool go = {1}> {
        s = Shape(x)  n = Gather(s, zero)
        y, all = Loop(n, go, h) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w, float[3] u) {
            d = Identity(c)  row = Gather(x, i)  top = ReduceSum<keepdims = 0>(row)  up = Greater(top, level)
            w = If(up) <then_branch = p () => (float[3] a) { a = Add(v, row) },
                        else_branch = q () => (float[3] e) { e = Mul(v, h) }>
            u = Identity(v) }> }""")
    module = agree(model, *({"x": floats(rng, n, 3), "h": floats(rng, 3)} for n in (7, 1)))
    assert (structured(module), signature(module).symbols) == (["nn.scan", "nn.if"], ("n",))


COUNTED = """g (float[n, 3] x, float[3] h) => (y, same, all)
    <int32 start = {{{start}}}, int32 one = {{1}}, int64 zero = {{0}}, int64 most = {{{most}}},
     float[3] w = {{2, 3, 4}}> {{
    s = Shape(x)  rows = Gather(s, zero)  end = Cast<to = 6>(rows)
    a = Cast<to = 1>(start)  b = Cast<to = 1>(end)  go = Less(a, b)
    last, y, limit, same, all = Loop({trips}, go, start, h, end, w) <body = b
        (int64 step, bool c, int32 i, float[3] v, int32 e, float[3] k)
        => (bool d, int32 j, float[3] u, int32 e2, float[3] k2, float[3] o) {{
        row = Gather(x, i)  t = Mul(v, k)  u = Add(t, row)  o = Neg(u)  e2 = Identity(e)  k2 = Identity(k)
        j = Add(i, {step})  p = Cast<to = 1>(j)  q = Cast<to = 1>(e)  d = Less(p, q) }}> }}"""


@pytest.mark.parametrize(("start", "trips"), [(0, '""'), (1, '""'), (0, "most")])
def test_a_while_loop_with_a_counter_serves_every_length(start, trips):
    model = parse(COUNTED.format(start=start, most=5, trips=trips, step="one"))
    module = agree(model, *({"x": floats(rng, n, 3), "h": floats(rng, 3)} for n in (4, 2, 9)))
    (scan,) = (op for op in module.walk() if op.name == "nn.scan")
    assert (scan.operator.carried, signature(module).symbols) == (2, ("n",))


def test_a_counter_with_another_step_is_not_taken_for_one():
    model = parse(COUNTED.format(start=2, most=0, trips='""', step="start"))
    assert structured(agree(model, {"x": floats(rng, 7, 3), "h": floats(rng, 3)})) == ["nn.while", "nn.scan"]


def test_a_loop_that_builds_a_sequence_is_unrolled():
    model = parse("""g (float[3, 2] x) => (y) <int64 n = {3}, bool go = {1}> {
        rows = SplitToSequence<keepdims = 0>(x)  none = SequenceEmpty()
        all = Loop(n, go, none) <body = b (int64 i, bool c, seq(float[2]) s) => (bool d, seq(float[2]) t) {
            d = Identity(c)  row = SequenceAt(rows, i)  e = Exp(row)  t = SequenceInsert(s, e) }>
        y = ConcatFromSequence<axis = -1, new_axis = 1>(all) }""")
    assert structured(agree(model, {"x": floats(rng, 3, 2)})) == []


def test_the_sequences_of_a_map_must_have_one_length():
    model = parse("""g (float[2] x) => (y) { one = SequenceConstruct(x)  two = SequenceConstruct(x, x)
        y = SequenceMap(one, two) <body = b (float[2] p, float[2] q) => (float[2] r) { r = Add(p, q) }> }""")
    with pytest.raises(nnopt.Error, match="its sequences differ in length"):
        nnopt.load(model)


def test_scan_along_other_axes_and_backwards():
    model = parse("""g (float[2] h, float[2, n] x, float[n] z) => (y, all) {
        y, all = Scan(h, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[2] v, float[2] a, float c) => (float[2] w, float[2] u) {
                t = Mul(v, c)  w = Add(t, a)  u = Tanh(w) }> }""")
    agree(model, *({"h": floats(rng, 2), "x": floats(rng, 2, n), "z": floats(rng, n)} for n in (5, 1)))


def test_local_functions_with_attributes_and_defaults():
    model = parse("""g (float[n] x) => (y) { [outer] a = local.Twice<slope = 0.5>(x)  y = local.Leak(a) }
        <domain: "local", opset_import: ["" : 21]> Leak <slope: float = 0.25> (x) => (y) {
            [leak] y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]> Twice <slope> (x) => (y) {
            [first] t = local.Leak<slope: float = @slope>(x)  y = local.Leak<slope: float = @slope>(t) }""")
    module = agree(model, {"x": floats(rng, 19)})
    assert "outer/first/leak" in nn.source_nodes_of(*module.walk())


def test_an_input_that_one_branch_reads_may_be_a_dummy_in_the_other():
    graph = """g (bool flag, float[b, n] x, float[b, n] past) => (y) { y = If(flag) <
        then_branch = a () => (float[?, ?] u) { u = Concat<axis = 1>(past, past) },
        else_branch = b () => (float[?, ?] v) { v = Neg(x) }> }"""
    model, x = nnopt.compile(parse(graph)), floats(rng, 2, 5)
    np.testing.assert_array_equal(model(False, x, x[:, :0]), -x)
    np.testing.assert_array_equal(model(True, x, x), np.tile(x, 2))
    assert model.versions == 1
