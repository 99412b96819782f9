"""Code for the `neon` preset, linked with a C driver and run under qemu-user."""

import io
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fuzz.bounds import analyse
from fuzz.graphs import generate
from fuzz.trial import compare
from lowering.harness import assert_close, kinds, module_of, random, tensor
from targets.dots import WORD_WAYS, dots_by
from targets.workloads import WORKLOADS

from nnopt import reference
from nnopt.core.target import target_named
from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module
from nnopt.runtime.jit import emit_object

NEON = target_named("neon", 3)
WITH_DOT = target_named("neon-dot", 3)
WITH_MATRICES = target_named("neon-i8mm", 3)
THREADS = 5
"""More than the work was cut up for."""


def request(program, arrays):
    """What driver.c reads, and the types of the outputs."""
    sizes = program.signature.bind(arrays)
    types = [port.type.bound(sizes) for port in program.signature.outputs]

    def numbers(*values):
        return np.array(values, "<i8").tobytes()

    def blobs(arrays):
        return b"".join(numbers(array.nbytes) + array.tobytes() for array in arrays)

    parts = [
        numbers(THREADS) + blobs([np.array([sizes[name] for name in program.signature.symbols], "<i8")]),
        numbers(len(program.weights)) + blobs(weight.compute() for weight in program.weights),
        numbers(len(arrays)) + blobs(arrays),
        numbers(len(types), *(type.nbytes for type in types)),
    ]
    return b"".join(parts), types


@pytest.fixture(scope="module")
def link(tmp_path_factory, tool):
    """Makes a function of a program. Only the latest one can be called."""
    compiler, emulator = tool("aarch64-linux-gnu-gcc"), tool("qemu-aarch64")
    folder = tmp_path_factory.mktemp("arm")
    subprocess.run([compiler, "-c", "-Wall", "-Werror", Path(__file__).with_name("driver.c")], cwd=folder, check=True)

    def link(program):
        (folder / "model.o").write_bytes(emit_object(program.llvm_ir, program.target))
        subprocess.run([compiler, "-static", "driver.o", "model.o", "-lm", "-o", "model"], cwd=folder, check=True)

        def run(arrays):
            data, types = request(program, arrays)
            reply = io.BytesIO(subprocess.check_output([emulator, folder / "model"], input=data))
            return [np.frombuffer(reply.read(type.nbytes), type.dtype).reshape(type.shape) for type in types]

        return run

    return link


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, NEON) for name in WORKLOADS),
        ("narrow_products", WITH_DOT),
        ("experts_in_blocks", WITH_MATRICES),
        *(("byte_products", target) for target in (WITH_DOT, WITH_MATRICES)),
    ],
)
def test_kernels(link, name, target):
    build, kind, sizes = WORKLOADS[name]
    module, inputs = module_of(build())
    arrays = [random(*x.type.bound(sizes).shape, dtype=x.dtype, seed=i) for i, x in enumerate(inputs)]
    expected = reference.evaluate(module, {f"x{i}": array for i, array in enumerate(arrays)})
    program = compile_module(module, Options(target))
    assert kind in kinds(program) and ("sdot" in program.llvm_ir) == (target is not NEON)
    assert ("smmla" in program.llvm_ir) == (target is WITH_MATRICES)
    for got, wanted in zip(link(program)(arrays), expected, strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("way", WORD_WAYS)
@pytest.mark.parametrize("target", [NEON, WITH_DOT], ids=["neon", "neon-dot"])
def test_a_dot_is_exact(link, target, way):
    program, words, expected = dots_by(way, target)
    np.testing.assert_array_equal(link(program)([words])[0], expected, strict=True)


def test_an_index_out_of_range_fails_the_call(link):
    module, _ = module_of(nn.gather(tensor(5, 9), tensor(6, dtype=np.int64), 0))
    run = link(compile_module(module, Options(NEON)))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run([random(5, 9), np.arange(6)])
    assert failure.value.returncode == 1


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 100))])
def test_random_graphs(link, seed):
    case = generate(seed)
    settings = replace(case.settings, fast_math=False)
    run = link(compile_module(case.module(), Options(NEON, settings)))
    for number, arrays in enumerate(case.calls()):
        compare(run(arrays), analyse(case.module(), arrays, winograd=settings.winograd)[0], f"in call {number}")
