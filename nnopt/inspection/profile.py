"""`nnopt profile`: the time of each kernel, tied to the source nodes that it came from."""

import json
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.program import Program
from nnopt.core.progress import report_progress
from nnopt.core.settings import Settings
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.core.system.files import atomic_text
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.inspection.bench import WARM_UP, repeat
from nnopt.inspection.parameters import count_parameters
from nnopt.inspection.subject import Feeds, Subject
from nnopt.pipeline.compiler import Options, compile_module
from nnopt.runtime.carrying import growing_axes
from nnopt.runtime.executable import Call, Executable
from nnopt.runtime.growing import Growing, Wiring
from nnopt.schedule.memory import capacity_for
from nnopt.transforms.padding.rules import TOKENS

_MOST_SAMPLES = 2000
"""The medians are those of at most this many of the latest calls, which bounds the memory."""


@dataclass(frozen=True)
class KernelTime:
    """One call of a kernel; inside a loop, all the calls from that place together."""

    step: int
    kernel: str
    kind: str
    seconds: float
    share: float
    gflops: float
    """Billions of operations per second, counting those of the plain algorithm."""
    gbytes: float
    """Gigabytes per second, counting each operand and result once."""
    sources: tuple[str, ...]
    skips_padding: bool = False
    """Whether it works on the tokens that `skip_padding` has packed."""


@dataclass(frozen=True)
class KindTime:
    kind: str
    calls: int
    seconds: float
    share: float
    gflops: float


@dataclass(frozen=True)
class Profile:
    threads: int
    seconds: float
    """The sum of the kernels' medians."""
    flops: int
    parameters: int | None
    """How many numbers the model's weights hold; None for a module that was already lowered."""
    weight_bytes: int
    """The size of the weights as the code holds them, packed."""
    arena_bytes: int
    kernels: list[KernelTime]
    """Those that ran, which leaves out the kernels of a branch that was not taken."""
    kinds: list[KindTime]
    packed_tokens: list[int]
    """How many tokens were computed of each text whose padding is skipped."""
    peak_gflops: float | None = None
    """The best that a float32 product in cache reached, on as many threads."""


def profile(subject: Subject, feeds: Feeds, *, seconds: float = 1.0, as_step: bool = False) -> Profile:
    """Compiles a model and times its kernels. With `as_step`, a cache grows in place, as it does in a stream."""
    report_progress("compiling")
    module = subject.module(feeds)
    parameters = count_parameters(module)
    program = compile_module(module, replace(subject.options, profile=True))
    result = measure(program, feeds, parameters, seconds, as_step=as_step)
    return replace(result, peak_gflops=measure_peak(subject.target, seconds / 5))


def measure_peak(target: Target, seconds: float) -> float:
    """The GFLOP/s of a float32 product whose operands stay in the cache."""
    x = np.ones((240 * target.threads, 256), np.float32)
    rows = nn.Placeholder(Type(x.shape, x.dtype))
    module = nn.build_module([("x", rows)], [("y", nn.matmul(rows, np.tri(256, 192, dtype=np.float32)))])
    program = compile_module(module, Options(target, Settings(optimize=False)))
    call = Executable.from_program(program).bind([x])
    return 2 * x.size * 192 / min(repeat(lambda: call.run([x]), seconds)) / 1e9


def measure(
    program: Program, feeds: Feeds, parameters: int | None, seconds: float, *, as_step: bool = False
) -> Profile:
    """Times the kernels of a program that was compiled for profiling."""
    executable = Executable.from_program(program)
    arrays = program.signature.accept(feeds)
    call, arrays, _buffers = _in_place(executable, arrays) if as_step else (executable.bind(arrays), arrays, None)
    sizes = call.sizes
    report_progress("timing the kernels")
    repeat(lambda: call.profile(arrays, sizes), seconds * WARM_UP, fewest=1)
    samples: deque[list[float]] = deque(maxlen=_MOST_SAMPLES)
    repeat(lambda: samples.append(call.profile(arrays)), seconds)
    times = np.median(samples, axis=0).tolist()
    total = sum(times)
    ran = {i: step for i, (step, did_run) in enumerate(zip(program.launches, np.any(samples, axis=0))) if did_run}
    flops = {i: dims.evaluate(step.flops, sizes) for i, step in ran.items()}

    def rates(indices: list[int]) -> tuple[float, float, float]:
        time = sum(times[i] for i in indices)
        return (time, time / total, sum(flops[i] for i in indices) / time / 1e9) if time else (0.0, 0.0, 0.0)

    packed = {name: size for name, size in sizes.items() if name.startswith(TOKENS)}
    kernels, by_kind = [], defaultdict(list)
    for i, step in ran.items():
        gbytes = dims.evaluate(step.nbytes, sizes) / times[i] / 1e9 if times[i] else 0.0
        is_packed = not dims.symbols_of(step.nbytes).isdisjoint(packed)
        kernels.append(KernelTime(i, step.kernel, step.kind, *rates([i]), gbytes, step.sources, is_packed))
        by_kind[step.kind].append(i)
    kinds = [KindTime(kind, len(indices), *rates(indices)) for kind, indices in by_kind.items()]
    return Profile(
        threads=executable.threads,
        seconds=total,
        flops=sum(flops.values()),
        parameters=parameters,
        weight_bytes=sum(weight.nbytes for weight in program.weights),
        arena_bytes=dims.evaluate(program.arena_bytes + (executable.threads - 1) * program.thread_bytes, sizes),
        kernels=kernels,
        kinds=sorted(kinds, key=lambda kind: -kind.seconds),
        packed_tokens=list(packed.values()),
    )


def _in_place(executable: Executable, arrays: list[Array]) -> tuple[Call, list[Array], object]:
    """The call that a stream would make, its other inputs, and the buffers that it needs for as long as it runs."""
    signature, sizes = executable.signature, executable.bind(arrays).sizes
    carry = {signature.inputs[each.input].name: signature.outputs[each.output].name for each in signature.growths}
    wiring, axes, groups = Wiring(executable, carry), growing_axes(signature, carry), {}
    tensors = {port.name: array for port, array in zip(signature.inputs, arrays)}
    for names, room in wiring.rooms.items():
        own = {name: tensors.pop(name) for name in names}
        groups[names] = Growing(own, axes, capacity_for(dims.evaluate(room.needed, sizes))).fill(own)
    call = wiring.plan(others := list(tensors.values()), groups, groups)
    assert call is not None
    return call, others, groups


def write_trace(profile: Profile, path: Path) -> None:
    """Writes a trace for Perfetto or chrome://tracing: one call, with each kernel at its median time."""
    events, start = [], 0.0
    for kernel in profile.kernels:
        details = {"kernel": kernel.kernel, "sources": kernel.sources, "GFLOP/s": kernel.gflops, "GB/s": kernel.gbytes}
        name = kernel.sources[0] if kernel.sources else kernel.kernel
        span = {"ph": "X", "pid": 1, "tid": 1, "ts": start * 1e6, "dur": kernel.seconds * 1e6}
        events.append({"name": name, "cat": kernel.kind, **span, "args": details})
        start += kernel.seconds
    with atomic_text(path) as stream:
        stream.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))
