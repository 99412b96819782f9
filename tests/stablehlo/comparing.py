"""Holds a function to `jax.jit`, by each of the ways in which JAX can hand it over."""

import jax
import numpy as np

import nnopt


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def generic_text(lowered):
    return lowered.compiler_ir().operation.get_asm(print_generic_op_form=True, enable_debug_info=True).encode()


def evaluated(source, *arguments):
    module = nnopt.load(source)
    names = [port.name for port in nnopt.dialects.nn.signature_of(nnopt.dialects.nn.entry_of(module)).inputs]
    return nnopt.evaluate(module, dict(zip(names, jax.tree.leaves(arguments), strict=True)))


def run(model, *arguments):
    return model.run({port.name: x for port, x in zip(model.inputs, jax.tree.leaves(arguments), strict=True)})


def assert_agrees(found, expected, tolerance=1e-5):
    """Floats agree within a share of each element, or of the largest finite one if that is below 1."""
    for position, (ours, theirs) in enumerate(zip(found, jax.tree.leaves(expected), strict=True)):
        theirs, message = np.asarray(theirs), f"output {position}"
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), message
        if theirs.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs, message)
        else:
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            scale = min(np.abs(theirs[np.isfinite(theirs)]).max(initial=0), 1)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, err_msg=message)


def ops_in(source):
    """The names of the ops that are left once the rules have run."""
    nnopt.Optimizer.declutter().optimize(module := nnopt.load(source))
    return [op.name.removeprefix("nn.") for op in module.walk() if op.name.startswith("nn.")]
