"""A stream takes from the graph which axis is time and which is the batch, and asks where the graph does not tell."""

import pickle

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import parse

import nnopt

CONSTANTS = {"zero": 0, "one": 1, "two": 2, "back": -4, "last": -2, "end": 2**63 - 1}
WINDOW = "all = Concat<axis = 1>(c, x)  y = Abs(all)  new = Slice(all, back, end, one)"


def stream_of(inputs, body):
    model = parse(f"g ({inputs}) => (y, new) {{ {body} }}", 21)
    model.graph.initializer.extend(numpy_helper.from_array(np.int64([n]), name) for name, n in CONSTANTS.items())
    return nnopt.compile(model, threads=1).stream({"c": "new"})


def step(stream, x, **others):
    return stream.run({"x": x, **others})[0].tolist()


@pytest.mark.parametrize("inputs", ["float[b, n] x, float[b, p] c", "float[?, ?] x, float[?, ?] c"])
def test_a_window_starts_empty_and_cannot_go_back_once_it_has_slid(inputs):
    stream = stream_of(inputs, WINDOW)
    assert step(stream, [[1, 2], [3, 4]]) == [[1, 2], [3, 4]]
    stream.truncate(1)
    stream.select([1, 0])
    assert step(stream, [[5, 6, 7, 8], [9, 9, 9, 9]]) == [[3, 5, 6, 7, 8], [1, 9, 9, 9, 9]]
    with pytest.raises(nnopt.Error, match="cannot go back"):
        stream.truncate(1)
    stream.select([0, 0])
    assert step(stream, [[1], [2]]) == [[5, 6, 7, 8, 1], [5, 6, 7, 8, 2]]


def test_a_window_may_have_time_first():
    stream = stream_of("float[n, b] x, float[p, b] c", WINDOW.replace("axis = 1", "axis = 0").replace("one", "zero"))
    assert step(stream, [[1, 2]] * 5) == [[1, 2]] * 5
    stream.select([1])
    assert step(stream, [[3]]) == [[2], [2], [2], [2], [3]]


def test_a_window_starts_empty_even_if_it_is_named_like_the_input():
    stream = stream_of("float[b, t] x, float[b, t] c", WINDOW)
    assert step(stream, [[1, 2], [3, 4]]) == [[1, 2], [3, 4]]
    stream.select([1])
    assert step(stream, [[5]]) == [[3, 4, 5]]


def test_a_window_that_comes_first_is_not_the_batch():
    stream = stream_of("float[t, 2] x, float[t, 2] c", WINDOW.replace("axis = 1", "axis = 0").replace("one", "zero"))
    assert step(stream, [[1, 2], [3, 4]]) == [[1, 2], [3, 4]]
    with pytest.raises(nnopt.Error, match="which axis is the batch"):
        stream.select([1, 1])


def test_a_stream_says_what_to_pickle_in_its_place():
    with pytest.raises(nnopt.Error, match="pickle its model and its state"):
        pickle.dumps(stream_of("float[b, n] x, float[b, p] c", WINDOW))


def test_the_last_piece_starts_empty():
    stream = stream_of("float[b, n] x, float[b, p] c", "y = Concat<axis = 1>(c, x)  new = Neg(x)")
    assert [step(stream, [[1, 2]]), step(stream, [[3]])] == [[[1, 2]], [[-1, -2, 3]]]


def test_a_cache_that_keeps_its_start_and_its_end_cannot_go_back():
    body = "head = Slice(c, zero, two, one)  tail = Slice(c, last, end, one)  new = Concat<axis = 1>(head, tail, x)"
    stream = stream_of("float[b, n] x, float[b, p] c", f"{body}  y = Neg(new)")
    stream.reset({"c": [[1, 2, 3, 4, 5]]})
    assert step(stream, [[6]]) == [[-1, -2, -4, -5, -6]]
    with pytest.raises(nnopt.Error, match="cannot go back"):
        stream.truncate(3)


def test_time_is_not_taken_for_the_batch():
    stream = stream_of("float[1, n] x, int64[1] start, float[1, p] c", WINDOW.replace("back", "start"))
    assert step(stream, [[1, 2, 3]], start=[-4]) == [[1, 2, 3]]
    with pytest.raises(nnopt.Error, match="which axis is the batch"):
        stream.select([0])
    with pytest.raises(nnopt.Error, match="cannot go back"):
        stream.truncate(0)
    assert step(stream, [[4]], start=[-4]) == [[1, 2, 3, 4]]


def test_a_window_whose_length_is_fed_is_not_started_with_zeros_for_its_name():
    stream = stream_of("float[1, t] x, int64[1] start, float[1, t] c", WINDOW.replace("back", "start"))
    with pytest.raises(nnopt.Error, match="first size of 'c' along axis 1"):
        step(stream, [[1, 2, 3]], start=[-4])
    stream.reset({"c": np.zeros((1, 0), np.float32)})
    assert step(stream, [[1, 2, 3]], start=[-4]) == [[1, 2, 3]]


def test_a_model_that_needs_an_example_starts_empty_too():
    body = WINDOW.replace("Abs(all)", "ReduceMean(all, over)")
    stream = stream_of("float[?, ?] x, int64[1] over, float[?, ?] c", body)
    assert step(stream, [[1, 3], [5, 7]], over=[1]) == [[2], [6]]
    stream.select([1])
    assert step(stream, [[9]], over=[1]) == [[7]]


def test_the_caller_names_a_batch_that_the_graph_does_not():
    stream = stream_of("float[i, j] x, float[i, j] c", "new = Add(c, x)  y = Neg(new)")
    step(stream, [[1, 2], [3, 4]])
    mistakes = {None: "which axis is the batch", 2: "cannot be axis 2", "0": "cannot be axis '0'"}
    for axis, message in [*mistakes.items(), ({"d": 0}, "holds no 'd'")]:
        with pytest.raises(nnopt.Error, match=message):
            stream.select([1, 0], axis)
    stream.select([1, 1], axis=1)
    stream.select([1, 0], axis={"c": 0})
    assert stream.state["c"].tolist() == [[4, 4], [2, 2]]


def test_a_name_may_tell_the_batch():
    stream = stream_of("float[i, batch] x, float[i, batch] c", "new = Add(c, x)  y = Neg(new)")
    step(stream, [[1, 2], [3, 4]])
    stream.select([1])
    assert stream.state["c"].tolist() == [[2], [4]]


def test_a_first_size_that_the_graph_does_not_tell_is_asked_for():
    stream = stream_of("float[b] x, float[k] c", "new = Neg(c)  total = ReduceSum(c)  y = Add(x, total)")
    with pytest.raises(nnopt.Error, match="first size of 'c' along axis 0, so give its first value to reset"):
        step(stream, [1, 2])
    stream.reset({"c": [1, 2, 3]})
    assert [step(stream, [1, 2]), step(stream, [0])] == [[7, 8], [-6]]
