"""Random inputs are valid for the model."""

import numpy as np
import pytest
from tools.command_line import model_of

import nnopt
from nnopt.inspection.inputs import random_inputs
from nnopt.inspection.subject import Subject


def valid_inputs(model, **shapes):
    feeds = random_inputs(Subject(model, shapes))
    nnopt.evaluate(model, feeds)
    return feeds


def test_indices_cover_the_shortest_axis_that_they_index():
    text = """g (int32[n, 300] ids, int64[n, 300] attention_mask) => (float[] a, float[] b) {
        a = Gather(long, ids)
        turned = Transpose(ids)
        b = Gather(short, turned)
    }"""
    feeds = valid_inputs(model_of(text, long=(50, 2), short=(11, 2)))
    assert set(feeds["ids"].flat) == set(range(11)) and feeds["ids"].dtype == np.int32
    assert feeds["attention_mask"].all()


def test_computed_indices_are_tried():
    text = "g (int64[99] ids) => (float[] y) { shifted = Add(ids, k)  y = Gather(table, shifted) }"
    assert set(valid_inputs(model_of(text, table=(9, 2), k=7))["ids"]) == {0, 1}
    with pytest.raises(nnopt.Error, match="--inputs"):
        random_inputs(Subject(model_of(text, table=(9, 2), k=9)))


def test_indices_are_followed_into_regions():
    text = """g (bool flag, int64[99] ids) => (float[] y) {
        y = If <then_branch = t () => (float[] a) { a = Gather(table, ids) },
                else_branch = e () => (float[] b) { c = Gather(table, ids)  b = Neg(c) }> (flag)
    }"""
    assert set(valid_inputs(model_of(text, table=(3, 2)))["ids"]) == {0, 1, 2}


def test_open_sizes_are_the_usual_ones_unless_a_guard_forbids():
    image = model_of("g (float[n, 3, h, w] x) => (float[] y) { y = Relu(x) }")
    assert valid_inputs(image)["x"].shape == (1, 3, 224, 224)
    assert valid_inputs(image, x=(2, 3, 5, 7))["x"].shape == (2, 3, 5, 7)
    thirds = model_of("g (float[n, length] x) => (float[] y) { y = Reshape(x, shape) }", shape=[0, -1, 3])
    assert valid_inputs(thirds)["x"].shape == (1, 126)


def test_an_input_that_decides_a_shape_is_asked_for():
    with pytest.raises(nnopt.Error, match=r"values of input 'axes'.*--inputs"):
        random_inputs(Subject(model_of("g (float[6] x, int64[2] axes) => (float[] y) { y = Unsqueeze(x, axes) }")))
    with pytest.raises(nnopt.Error, match=r"--inputs.*cannot take a shape"):
        random_inputs(Subject(model_of("g (float[7] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }")))
