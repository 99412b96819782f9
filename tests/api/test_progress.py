"""A long compile says so on a terminal, and nowhere else."""

import io
import sys
import time

import pytest
from lowering.harness import module_of, tensor

import nnopt
from nnopt.core import progress
from nnopt.dialects import nn
from nnopt.rewrite import rule, variables

(x,) = variables("x")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown_on(stream, monkeypatch):
    """It compiles a model whose first pass lasts until it is shown, or half a second in a pipe."""

    @rule(nn.exp(x))
    def dawdle(x):
        deadline = time.monotonic() + (60 if stream.isatty() else 0.5)
        while "declutter" not in stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)

    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    nnopt.compile(module_of(nn.exp(tensor(3)))[0], passes=[dawdle])
    return stream.getvalue()


def test_a_terminal_is_told_the_step_and_left_clean(monkeypatch):
    *lines, last, end = shown_on(Terminal(), monkeypatch).split("\r")
    assert any(line.startswith("nnopt: compiling: nn-declutter, ") for line in lines)
    assert last == " " * max(map(len, lines)) and end == ""


def test_a_pipe_is_told_nothing(monkeypatch):
    assert shown_on(io.StringIO(), monkeypatch) == ""


@pytest.mark.parametrize("stream", [None, object()])
def test_a_program_may_have_no_standard_error(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream)
    assert nnopt.compile(module_of(nn.exp(tensor(1)))[0], cache=False)([0.0]) == 1
