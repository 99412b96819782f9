"""`nnopt run` and `nnopt bench`: a model's outputs, and what a call costs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from time import perf_counter
from typing import Any

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.progress import report_progress
from nnopt.core.system.calls import peak_memory
from nnopt.inspection.differences import compare
from nnopt.inspection.subject import Feeds, Subject
from nnopt.onnx.format.bundle import Bundle
from nnopt.runtime.model import Model, tensors_of
from nnopt.sources.kinds import ONNX, kind_of, opened

FEWEST_RUNS = 5
WARM_UP = 0.2
"""How long to warm up, as a share of the time to measure for."""


def run(subject: Subject, feeds: Feeds, *, cache: bool | None = None) -> dict[str, Array]:
    report_progress("compiling")
    model = subject.compile(cache=cache)
    model.prepare(feeds)
    report_progress("running")
    return dict(tensors_of(model, feeds))


@dataclass(frozen=True)
class Timing:
    """What one engine took to compile a model and to call it, in seconds."""

    engine: str
    compile: float
    """The time from the file to a model that is ready to call, with no cache."""
    runs: int
    min: float
    p50: float
    p90: float
    p99: float
    calls_per_second: float


@dataclass(frozen=True)
class Benchmark:
    threads: int
    timings: list[Timing]
    arena_bytes: int
    peak_bytes: int
    """The most that the process held while nnopt compiled and ran."""
    ratio: float | None = None
    """nnopt's median time divided by ONNX Runtime's."""
    difference: float | None = None
    """How far the outputs are from ONNX Runtime's, as a share of their largest magnitude."""


def repeat(call: Callable[[], object], seconds: float, fewest: int = FEWEST_RUNS) -> list[float]:
    """Calls a function for about `seconds`, at least `fewest` times, and gives the time of each call."""
    times: list[float] = []
    now = perf_counter()
    end = now + seconds
    while now < end or len(times) < fewest:
        start = perf_counter()
        call()
        times.append((now := perf_counter()) - start)
    return times


def repeat_warm(call: Callable[[], object], seconds: float) -> list[float]:
    """Does what `repeat` does, after a warm-up."""
    repeat(call, seconds * WARM_UP, fewest=1)
    return repeat(call, seconds)


def converted(feeds: Feeds, model: Model) -> Feeds:
    """The feeds in the model's own dtypes, so that no timed call has to convert them."""
    return {**feeds, **{port.name: port.accept(feeds[port.name]) for port in model.inputs if port.kind == "tensor"}}


def _timing(engine: str, compile: float, call: Callable[[], object], seconds: float) -> Timing:
    report_progress(f"timing {engine}")
    times = repeat_warm(call, seconds)
    p50, p90, p99 = map(float, np.percentile(times, [50, 90, 99]))
    return Timing(engine, compile, len(times), min(times), p50, p90, p99, len(times) / sum(times))


def bench(
    subject: Subject, feeds: Feeds, *, seconds: float = 3.0, with_onnxruntime: bool = False, as_step: bool = False
) -> Benchmark:
    """Times nnopt, and then ONNX Runtime if asked. They never run together, since an idle engine's threads may spin.

    With `as_step`, nnopt's call is one step of a stream, whose carried inputs are already in place.
    """
    if with_onnxruntime:
        _require_onnxruntime(subject)
    report_progress("compiling")
    start = perf_counter()
    model = subject.compile()
    arena = model.prepare(feeds)
    compiled = perf_counter() - start
    arrays = converted(feeds, model)
    ours = _timing("nnopt", compiled, _step(model, arrays) if as_step else lambda: model.run(arrays), seconds)
    peak = peak_memory()
    if not with_onnxruntime:
        return Benchmark(model.threads, [ours], arena, peak)
    theirs, expected = _time_onnxruntime(subject, arrays, seconds)
    pairs = zip(_numbers_in(model.run(arrays)), _numbers_in(expected))
    difference = max((compare("", *pair).error for pair in pairs), default=0.0)
    return Benchmark(model.threads, [ours, theirs], arena, peak, ours.p50 / theirs.p50, difference)


def _step(model: Model, feeds: Mapping[str, object]) -> Callable[[], object]:
    """A function that runs one step of a stream and takes it back, so that it can be repeated."""
    stream = model.stream()
    own = {port.name: feeds[port.name] for port in stream.inputs}
    stream.reset({name: value for name, value in feeds.items() if name not in own})
    past = stream.length

    def step() -> None:
        stream.run(own)
        stream.truncate(past)

    return step


def _numbers_in(outputs: list[Any]) -> Iterator[Array]:
    """The arrays in either engine's outputs, which may be sequences, lists of maps, labels or empty optionals."""
    for output in outputs:
        if isinstance(output, list):
            is_maps = bool(output) and isinstance(output[0], dict)
            yield from [np.array([[row[key] for key in sorted(row)] for row in output])] if is_maps else output
        elif output is not None:
            yield output.astype(str) if output.dtype == object else output


def _require_onnxruntime(subject: Subject) -> None:
    if kind_of(opened(subject.source)) is not ONNX:
        raise Error("onnxruntime can be compared only on a .onnx file")
    if find_spec("onnxruntime") is None:
        raise Error("onnxruntime is not installed; install it with: pip install onnxruntime")


def _time_onnxruntime(subject: Subject, feeds: Mapping[str, object], seconds: float) -> tuple[Timing, list[Any]]:
    import onnxruntime

    model = opened(subject.source)
    if isinstance(model, Bundle):
        source = model.main.path if model.main.is_on_disk else model.main.read()
    else:
        source = model.SerializeToString()  # type: ignore[union-attr]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = subject.target.threads, 4
    try:
        start = perf_counter()
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        loaded = perf_counter() - start
        outputs = session.run(None, feeds)
    except Exception as error:  # its errors have no common base
        raise Error(f"onnxruntime cannot run this model: {error}") from None
    return _timing("onnxruntime", loaded, lambda: session.run(None, feeds), seconds), outputs
