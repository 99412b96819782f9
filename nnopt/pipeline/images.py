"""From a module to machine code by the quickest way, which is the one that `nnopt.compile` takes.

Each distinct kernel is looked up in the cache, or else compiled by itself, here or in another process. The entry
function comes last, and the weights are packed beside it. The phases are those of `compiler.py` all the same.
"""

import gc
import pickle
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.progress import report_progress
from nnopt.core.system.background import in_background
from nnopt.core.system.collector import paused_gc
from nnopt.core.system.machine import available_cpus
from nnopt.core.system.workers import Workers
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.lowering import stages
from nnopt.lowering.affine_to_llvm.program import to_program
from nnopt.lowering.emit import attributes
from nnopt.lowering.nn_to_linalg.description import Description
from nnopt.lowering.nn_to_linalg.placement import to_linalg
from nnopt.lowering.nn_to_linalg.units import Kernel
from nnopt.pipeline.caching import compiler_fingerprint, kernel_key
from nnopt.pipeline.compiler import Options, compile_module, lower, to_last_stage
from nnopt.pipeline.kernels import CompiledKernel, compile_job, hash_of, job_for
from nnopt.runtime.image import Image
from nnopt.runtime.jit import emit_object
from nnopt.runtime.stored.kernels import KernelFiles
from nnopt.runtime.weights import WeightStore

FEWEST_LAYERS_FOR_A_WORKER = 12
"""A model with fewer distinct layers is compiled in about the time that another process takes to start."""
OPS_PER_WORKER = 1500
"""A worker takes about 70 MB, which should stay a small share of what a compile of that many ops takes in any case."""
MOST_WORKERS = 7
WORTH_A_FULL_COLLECTION = 128 << 20
"""Some old IR escapes a quick collection of garbage. From this many bytes of weights on, its memory matters."""


def compile_image(module: ModuleOp, options: Options, store: WeightStore, *, use_cache: bool) -> Image:
    """Compiles a module, and uses it up. `use_cache` says whether kernels may come from the disk and go there."""
    if stages.stage_of(module).is_lowered:
        return Image.build(compile_module(module, options), store)
    workers, cached = Workers(compile_job, compiler_fingerprint), KernelFiles(is_used=use_cache)
    kernels = _KernelsApart(options.target, workers, cached)
    with paused_gc():
        try:
            workers.start(_workers_for(module, options.target))
            lower(module, stages.KERNELS.name, options)
            (entry,) = to_linalg(nn.functions_of(module), options.target, kernels)
        finally:
            workers.stop()
            cached.finish()
        weights = attributes.take_weights(entry)
        stages.enter(module, stages.LINALG, options.target, [])
        # The IR of earlier stages is full of cycles, which hold the weights' sources.
        gc.collect(2 if sum(weight.nbytes for weight in weights) >= WORTH_A_FULL_COLLECTION else 1)
        packed = in_background(lambda: store.pack(weights, min(options.target.threads, available_cpus())))
        report_progress("compiling: the entry function")
        program = to_program(to_last_stage([entry], stages.LINALG, options), options.target)
        code = *kernels.objects(), emit_object(program.llvm_ir, options.target, quickly=True)
        return Image(replace(program, llvm_ir=""), code, packed())


def _workers_for(module: ModuleOp, target: Target) -> int:
    ops = [op for op in module.walk() if isinstance(op, nn.Op)]
    heavy = (op for op in ops if op.operator.has_loops or op.operator.rereads)
    layers = {(op.operator, *map(nn.type_of, op.operands)) for op in heavy}
    wanted = len(ops) // OPS_PER_WORKER + (1 if len(layers) >= FEWEST_LAYERS_FOR_A_WORKER else 0)
    return min(wanted, MOST_WORKERS, target.threads - 1, available_cpus() - 1)


class _KernelsApart:
    """This is the source of an entry function's kernels when they are not to be in its module."""

    def __init__(self, target: Target, workers: Workers, cached: KernelFiles) -> None:
        self._target, self._workers, self._cached = target, workers, cached
        self._jobs: dict[Description, bytes] = {}
        self._compiled: dict[bytes, CompiledKernel | None] = {}
        """Every job that was ordered. It has None until it is done."""

    def order(self, description: Description) -> None:
        self._jobs[description] = job_for(description, self._target)
        self._order(self._jobs[description])

    def _order(self, job: bytes) -> None:
        if job in self._compiled:
            return
        self._compiled[job] = None
        if (answer := self._cached.read(kernel_key(hash_of(job)))) is None:
            self._workers.submit(job)
        else:
            self._accept(job, answer)

    def _accept(self, job: bytes, answer: bytes) -> None:
        self._compiled[job] = kernel = pickle.loads(answer)
        for routine in kernel.routines:
            self._order(routine)

    def collect(self) -> dict[Description, Kernel]:
        for number, (job, answer) in enumerate(self._workers.answers(), 1):
            report_progress(f"compiling: function {number} of {len(self._compiled)}")
            self._cached.write(kernel_key(hash_of(job)), answer)
            self._accept(job, answer)
            gc.collect(0)  # a kernel's IR is cheapest to free while it is still in the CPU's cache
        compiled = {description: self._done(job) for description, job in self._jobs.items()}
        return {description: Kernel(each.callee, each.inputs) for description, each in compiled.items()}

    def objects(self) -> list[bytes]:
        """The object files are sorted, since the order in which they got done is a matter of chance."""
        return [self._done(job).code for job in sorted(self._compiled)]

    def _done(self, job: bytes) -> CompiledKernel:
        kernel = self._compiled[job]
        assert kernel is not None
        return kernel
