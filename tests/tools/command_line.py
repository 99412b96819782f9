"""Calling the commands in this process, and the small models that their tests share."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

import nnopt
from nnopt.tools import cli

ENVIRONMENT = {"PYTHONPATH": str(Path(nnopt.__file__).parent.parent)}


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: 1 / 0)


def call(*arguments, main=cli.main):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as exit:
            code = exit.code
    return Outcome(code, out.getvalue(), err.getvalue())


def process(module, *arguments, **variables):
    """The arguments of `subprocess.Popen` for a command."""
    command = [sys.executable, "-m", f"nnopt.tools.{module}", *map(str, arguments)]
    return {"args": command, "env": {**os.environ, **ENVIRONMENT, **variables}}


def model_of(text, opset=17, **weights):
    """Parses ONNX's text syntax. A weight is an array, or the shape of a random one. Nodes are named `make_RESULT`."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]> {text}')
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        array = random.normal(0, 0.5, weight).astype(np.float32) if isinstance(weight, tuple) else np.asarray(weight)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


def saved(model, path):
    onnx.save(model, path)
    return path


def network():
    return model_of(
        """g (float[batch, 7] x) => (float[batch, 3] y) {
            a = Gemm(x, w1, b1)
            b = Relu(a)
            c = Gemm(b, w2, b2)
            d = Tanh(c)
            e = MatMul(d, w3)
            y = Softmax(e)
        }""",
        w1=(7, 19),
        b1=(19,),
        w2=(19, 5),
        b2=(5,),
        w3=(5, 3),
    )
