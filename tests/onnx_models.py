"""Small ONNX models, and the comparison of nnopt with unoptimized ONNX Runtime on them."""

from typing import NamedTuple

import numpy as np
import onnx.parser
import onnx.reference
import onnxruntime
from onnx import helper, numpy_helper

import nnopt
from nnopt import reference
from nnopt.dialects import nn
from nnopt.frontends.common.request import Request
from nnopt.frontends.onnx.model import import_model


def parse(graph, opset=21):
    """A model from ONNX's text syntax. It may use the domains `local`, `acme` and `com.microsoft`."""
    domains = '"local" : 1, "acme" : 1, "com.microsoft" : 1'
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, {domains}]> {graph}')


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def single(op, feeds, constants=(), *, opset=21, outputs=1, open_axes=(), **attributes):
    """One node. Its inputs are the feeds and then the constants, of which None is omitted.

    `open_axes` are those of the first feed that get no declared size.
    """
    infos = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [None if i == 0 and axis in open_axes else size for axis, size in enumerate(x.shape)],
        )
        for i, (name, x) in enumerate(feeds.items())
    ]
    names = ["" if x is None else f"c{i}" for i, x in enumerate(constants)]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in zip(names, constants) if name]
    results = [onnx.ValueInfoProto(name=f"y{i}") for i in range(outputs)]
    node = helper.make_node(op, [*feeds, *names], [result.name for result in results], **attributes)
    graph = helper.make_graph([node], op, infos, results, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


class Fed(NamedTuple):
    array: np.ndarray | None


def one_node(op, inputs, domain="", outputs=1, opset=21, **attributes):
    """A model and its feeds. The inputs are constants unless `Fed`. A domain may end in a colon and its version."""
    domain, _, version = domain.partition(":")
    arrays = {f"x{i}": x.array if isinstance(x, Fed) else x for i, x in enumerate(inputs)}
    feeds = {name: arrays[name] for name, x in zip(arrays, inputs) if isinstance(x, Fed) and x.array is not None}
    model = single(op, feeds, outputs=outputs, opset=opset, **attributes)
    constants = {name: np.asarray(x) for name, x in arrays.items() if x is not None and name not in feeds}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    model.graph.node[0].input[:] = ["" if x is None else name for name, x in arrays.items()]
    model.graph.node[0].domain = domain
    model.opset_import.extend([helper.make_opsetid(domain, int(version or 1))] if domain else [])
    return model, feeds


def peer(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def onnx_reference(model, feeds):
    return onnx.reference.ReferenceEvaluator(model).run(None, feeds)


def assert_close(got, expected, model):
    for a, b in zip(got, expected, strict=True):
        message = onnx.printer.to_text(model)[:1500]
        if b.dtype.kind == "f":
            largest = np.abs(b[np.isfinite(b)]).max(initial=1)
            np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * largest, strict=True, err_msg=message)
        else:
            np.testing.assert_array_equal(a, b, strict=True, err_msg=message)


def signature(module):
    return nn.signature_of(nn.entry_of(module))


def accepts(module, feeds):
    try:
        signature(module).check(signature(module).accept(feeds))
    except nnopt.Error:
        return False
    return True


def agree(model, *calls, compiled=True, oracle=peer):
    """Each call gives the oracle's results: in the module imported for it, and in any other whose guards admit it.

    Returns the module of the first call.
    """
    modules = [import_model(model, Request(example=feeds)) for feeds in calls]
    runnable = nnopt.compile(model, threads=1, cache=False) if compiled else None
    for own, feeds in zip(modules, calls):
        own.verify()
        expected = oracle(model, feeds)
        for module in modules:
            if module is own or accepts(module, feeds):
                assert_close(reference.evaluate(module, feeds), expected, model)
        if runnable is not None:
            assert_close(runnable.run(feeds), expected, model)
    return modules[0]
