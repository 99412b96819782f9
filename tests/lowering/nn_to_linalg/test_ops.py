"""Every other op against the reference."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from lowering.harness import check, kinds, random, tensor

import nnopt
from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.dialects import nn

DTYPES = [dtypes.dtype_spelled(name) for name in dtypes.NUMPY_NAMES]
FUNCTIONS = [known for known in nn.OPERATORS.values() if isinstance(known, nn.Function)]
examples = settings(max_examples=25, deadline=None, derandomize=True, database=None, phases=[Phase.generate])


def awkward(dtype):
    if dtypes.is_float(dtype):
        return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3.5, 0.3, -7, 1e-7, np.inf, -np.inf, np.nan]).astype(dtype)
    low, high = dtypes.limits(dtype)
    return np.array([*np.array([0, 1, -1, 2, -3, 7, 8, 31, 64, -100]).astype(dtype), low, high], dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scalar_functions_on_awkward_values(dtype):
    values = awkward(dtype)
    a, b = tensor(len(values), 1, dtype=dtype), tensor(len(values), dtype=dtype)
    kind = "f" if dtypes.is_float(dtype) else "b" if dtype == dtypes.BOOL else "i"
    results = [f(*[b, a, a][: f.arity]) for f in FUNCTIONS if kind in f.accepts]
    check(results, given={a: values[:, None], b: values}, optimize=False, tolerance=1e-6)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source):
    values = awkward(source)
    if dtypes.is_float(source):
        with np.errstate(over="ignore"):
            values = np.append(values, np.array([300, -200, 65520, 2**31, -(2**31), 2**63, 1e30, 6e-8]).astype(source))
    x = tensor(len(values), dtype=source)
    check([nn.cast(x, dtype) for dtype in DTYPES], given={x: values})


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_and_every_tie_converts_exactly(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        ties = halves.astype(np.float32) / 2 + np.roll(halves, 1).astype(np.float32) / 2
        wide = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        expected = [halves.astype(np.float32), wide.astype(dtype)]
    x, y = tensor(len(halves), dtype=dtype), tensor(len(wide))
    module = nn.build_module([("x", x), ("y", y)], [("a", nn.cast(x, dtypes.F32)), ("b", nn.cast(y, np.dtype(dtype)))])
    for got, wanted in zip(nnopt.compile(module, cache=False)(halves, wide), expected):
        np.testing.assert_array_equal(got.astype(np.float32), wanted.astype(np.float32))


shapes = st.lists(st.sampled_from([1, 2, 3, 9, 37]), min_size=1, max_size=3)


@examples
@given(shapes, st.data(), st.booleans())
def test_reductions(shape, data, optimize):
    over = sorted(data.draw(st.sets(st.sampled_from(range(len(shape))), min_size=1)))
    x = tensor(*shape, dtype=data.draw(st.sampled_from([np.float32, np.float16, np.int64, np.uint8])))
    check(
        [reduce(nn.absolute(x), over) for reduce in (nn.reduce_mean, nn.reduce_max, nn.reduce_min)], optimize=optimize
    )


@examples
@given(shapes, st.data(), st.sampled_from([nn.softmax, nn.layer_norm, nn.rms_norm]))
def test_normalizations(shape, data, normalize):
    over = sorted(data.draw(st.sets(st.sampled_from(range(len(shape))), min_size=1)))
    x = tensor(*shape) + tensor(*shape)
    y = normalize(x, over) if normalize is nn.softmax else normalize(x, over, 1e-2)
    assert len(check(y * random(shape[-1]) + 1).launches) == 1


def test_normalizations_in_blocks_with_open_sizes():
    x = tensor("b", "n", 300)
    check(
        [nn.layer_norm(x, [2], 1e-5), nn.softmax(x, [1]), nn.softmax(tensor("b", "n"), [1])],
        {"b": 1, "n": 1},
        {"b": 3, "n": 43},
    )


def test_empty_tensors():
    x = tensor(3, 0)
    reduced = [nn.reduce_sum(x, [1]), nn.reduce_max(nn.cast(x, dtypes.BOOL), [1]), nn.matmul(x, tensor(0, 9)) + 1]
    moved = [nn.concat([x, tensor(3, 2)], 1), nn.pad(x, 2, [0, 1], [1, 0])]
    check([*reduced, *moved, nn.exp(x), nn.softmax(x, [1])], optimize=False)


@examples
@given(shapes, st.data(), st.booleans())
def test_chains_of_movement(shape, data, optimize):
    x = tensor(*shape)
    kept = []
    for _ in range(4):
        axis = data.draw(st.integers(0, x.rank - 1))
        size, step = x.shape[axis], data.draw(st.sampled_from([1, 2, -1, -3]))
        options = [
            nn.transpose(x, data.draw(st.permutations(range(x.rank)))),
            nn.slice_axis(x, axis, 0 if step > 0 else size - 1, (size - 1) // abs(step) + 1, step),
            nn.concat([x, nn.tanh(x), x], axis),
            nn.pad(x, 7, [1] * x.rank, [2 * (a == axis) for a in range(x.rank)]),
            nn.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])]),
            nn.broadcast(x, [2, *x.shape]),
            x * 3,
        ]
        x = data.draw(st.sampled_from(options))
        kept += [x] * data.draw(st.booleans())
    check([x, *kept], optimize=optimize)


def test_movement_with_open_sizes():
    x, n = tensor("n", "m", 3), dims.symbol("n")
    backwards = nn.slice_axis(x, 0, n - 1, n, -1)
    flat = nn.reshape(nn.transpose(x, [1, 0, 2]), [x.type.size])
    ramp = nn.iota(n) * n
    padded = nn.pad(x, tensor(), [n, 0, 1], [0, 2, 0])
    check([nn.concat([x, backwards], 1), flat * 2, ramp, padded], {"n": 1, "m": 1}, {"n": 19, "m": 5})


def test_values_are_written_in_their_place():
    x = tensor(5, 9)
    assert kinds(check(nn.reshape(nn.concat([nn.exp(x), nn.tanh(tensor(5, 3))], 1), [60]))) == ["elementwise"] * 2


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_and_scatter(axis):
    x, indices = tensor(11, 12, 13), tensor(2, 9, dtype=np.int32)
    picked = nn.gather(x, indices, axis)
    updates = tensor(*picked.shape)
    results = [picked + 1, *(nn.scatter(x, indices, updates, axis, how) for how in ("replace", "add", "max"))]
    check(results, given={indices: random(2, 9, dtype=np.int32) % 22 - 11})


@pytest.mark.parametrize("index", [5, -6, 2**40, -(2**63)])
@pytest.mark.parametrize("scatter", [False, True])
def test_an_index_out_of_range_is_an_error(index, scatter):
    x, indices = tensor(5), tensor(17, dtype=np.int64)
    y = nn.scatter(x, indices, tensor(17), 0) if scatter else nn.gather(x, indices, 0)
    feeds = {"x": random(5), "i": np.array([0] * 11 + [index] + [0] * 5), "u": random(17)}
    inputs = dict(zip(feeds, (x, indices, y.operands[-1] if scatter else tensor(17))))
    with pytest.raises(nnopt.Error, match=f"the index {index} is out of range for an axis of 5"):
        nnopt.compile(nn.build_module(list(inputs.items()), [("y", y)]), cache=False).run(feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint64, np.int8])
def test_sorting_and_running_totals(dtype):
    x = tensor(3, 50, dtype=dtype)
    values = np.resize(awkward(np.dtype(dtype)), (3, 50))
    sorts = [nn.arg_sort(x, axis, count, down) for axis, count, down in [(1, 50, False), (1, 7, True), (0, 1, True)]]
    y = tensor(3, 50, dtype=dtype)
    check([*sorts, nn.cumulative(y, 1), nn.cumulative(y, 0, "mul")], given={x: values})


@pytest.mark.parametrize("length", [333, "n"])
def test_sorting_long_rows_with_ties(length):
    x = tensor(2, length, 3, dtype=np.int64)
    values = random(2, 333, 3, dtype=np.int64)
    values[:, ::7], values[:, ::11] = dtypes.limits(x.dtype)
    sorts = [nn.arg_sort(x, 1, count, down) for count, down in [(333, False), (70, True), (30, True)]]
    check(sorts, {"n": 333}, given={x: values})


def test_scan_with_swapped_state():
    step, a, b, xs = tensor(dtype=np.int64), tensor(2, 9), tensor(2, 9), tensor("n", 2, 9)
    new = nn.tanh(nn.matmul(a, random(9, 9) / 3) + nn.gather(xs, step, 0) + b)
    body = nn.build_region([step, a, b, xs], [new, a, new * 2])
    scan = nn.Apply(nn.Scan(dims.symbol("n"), 2), [tensor(2, 9), tensor(2, 9), tensor("n", 2, 9)], [body])
    check(scan.results, {"n": 1}, {"n": 6})


@pytest.mark.parametrize("limit", [0, 1, 6])
def test_a_branch_in_a_while_loop(limit):
    def branch(function):
        x = tensor(11)
        return nn.build_region([x], [function(x)])

    go, count, x, end = tensor(dtype=bool), tensor(dtype=np.int64), tensor(11), tensor(dtype=np.int64)
    chosen = nn.Apply(nn.If(), [nn.equal(nn.rem(count, 2), 0), x], [branch(nn.tanh), branch(lambda x: x)])
    body = nn.build_region([go, count, x, end], [nn.less(count + 1, end), count + 1, chosen + 1])
    bound = tensor(dtype=np.int64)
    loop = nn.Apply(nn.While(3), [nn.less(0, bound), nn.constant(0), tensor(11), bound], [body])
    check(loop.results, given={bound: np.array(limit)})
