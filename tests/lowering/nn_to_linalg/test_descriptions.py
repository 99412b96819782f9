"""A kernel is a unit: its description holds no weights and no names, and it compiles by itself."""

import hashlib
import os
import pickle
import subprocess
import sys

import pytest
from lowering.harness import USUAL, module_of, random, tensor
from targets.workloads import WORKLOADS

from nnopt.dialects import nn
from nnopt.lowering.nn_to_linalg.placement import to_linalg
from nnopt.pipeline.compiler import Options, lower
from nnopt.pipeline.kernels import compile_job, hash_of, job_for
from nnopt.runtime.jit import Library


class Ordered(Exception):
    """As a source of kernels, it builds none, and ends the compile once all are ordered."""

    def __init__(self):
        self.descriptions = []

    def order(self, description):
        self.descriptions.append(description)

    def collect(self):
        raise self


def descriptions_of(results):
    module, _ = module_of(results)
    lower(module, "kernels", Options(USUAL))
    with pytest.raises(Ordered) as caught:
        list(to_linalg(nn.functions_of(module), USUAL, Ordered()))
    return caught.value.descriptions


def jobs_of(results):
    return [job_for(description, USUAL) for description in descriptions_of(results)]


def layer(batch, length, seed=0, columns=40):
    weights, bias = random(24, columns, seed=seed), random(columns, seed=seed)
    return nn.tanh(nn.matmul(tensor(batch, length, 24), weights) + bias) * (0.37 + seed)


def test_twins_have_equal_descriptions_whichever_of_their_names_sorts_first():
    first, twin = layer("alpha_size", "omega_size"), layer("zeta_size", "beta_size", seed=1)
    assert descriptions_of(first) == descriptions_of(twin) and jobs_of(first) == jobs_of(twin)
    assert jobs_of(first) != jobs_of(layer("alpha_size", "omega_size", columns=41))


def test_a_description_holds_no_names_and_no_weights():
    (job,) = jobs_of(layer("alpha_size", "omega_size"))
    description, _ = pickle.loads(job)
    assert b"_size" not in job and description.symbols == ("s0", "s1")
    assert [parameter.is_constant for parameter in description.parameters] == [False, True, True, True]
    assert not any(isinstance(node.operator, nn.Constant) for node in description.nodes)


def test_equal_layers_of_one_model_share_a_description():
    assert len(descriptions_of([layer("a", "b"), layer("c", "d", seed=1)])) == 1


def test_a_kernel_compiles_and_links_by_itself():
    """It is too small for threads, so it needs nothing of the runtime's either."""
    (job,) = jobs_of(layer(1, 7))
    kernel = pickle.loads(compile_job(job))
    assert kernel.callee.name == f"matmul_{hash_of(job)}" and kernel.routines == ()
    assert [each.operand for each in kernel.inputs if each.packing] == [1]
    assert Library([kernel.code], [kernel.callee.name]).address_of(kernel.callee.name)


def test_a_kernel_numbers_its_own_failures():
    lookup = nn.gather(tensor(5, 9), tensor(6, dtype="int64"), 0)
    earlier = nn.gather(tensor(11), tensor(2, dtype="int32"), 0)
    (job,) = jobs_of(lookup)
    assert job in jobs_of([earlier, lookup])
    assert [failure.kind for failure in pickle.loads(compile_job(job)).callee.failures] == ["index"]


def digests():
    """These are of the jobs of every family of kernels, and of the code and the routines of two."""
    jobs = {name: jobs_of(workload.build()) for name, workload in WORKLOADS.items()}
    jobs["sizes"] = jobs_of(nn.relu(nn.concat([layer("a", "b"), layer("a", "c")], 1)))
    kernels = [pickle.loads(compile_job(job)) for job in (*jobs["winograd"], *jobs["sizes"])]
    assert any(kernel.routines for kernel in kernels)
    jobs["compiled"] = [part for kernel in kernels for part in (kernel.code, *kernel.routines)]
    return [f"{name}:{hashlib.sha256(b''.join(parts)).hexdigest()}" for name, parts in jobs.items()]


def test_jobs_and_code_are_the_same_in_a_process_with_another_hash_seed():
    script = f"import runpy, sys; sys.path[:] = {sys.path!r}; print(*runpy.run_path({__file__!r})['digests']())"
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    theirs = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
    assert theirs.decode().split() == digests()
