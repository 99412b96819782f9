"""What each verb of `nnopt` prints. Each imports its own work, so that none waits for another's libraries."""

import shlex
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from nnopt.core.errors import Error
from nnopt.core.progress import showing_progress
from nnopt.core.settings import Settings
from nnopt.core.system.files import atomic_text, require_writable, sparing
from nnopt.inspection.arrays import read_arrays, summarise, write_arrays
from nnopt.inspection.subject import Feeds, Subject
from nnopt.onnx.format.bundle import Bundle
from nnopt.sources.kinds import MLIR_TEXT, ONNX, is_built, kind_of
from nnopt.tools.command import MISMATCH, OK, files_of, flag_of, open_model
from nnopt.tools.terminal import duration, format_json, print_json, print_table, say, size

if TYPE_CHECKING:
    from nnopt.inspection.causes import Cause
    from nnopt.inspection.check import Verdict

_MOST_NAMES, _MOST_INPUTS = 3, 6


@contextmanager
def subject_of(options: Namespace) -> Iterator[Subject]:
    """Gives the model with its options.

    Inside the block, no file that the verb reads can be written, except a model that is optimized in place.
    """
    model = open_model(options.model)
    own, *external = files_of(model)
    others = filter(None, [*external, options.inputs, getattr(options, "expect", None), *options.rules])
    is_same_model = options.verb == "optimize" and not options.shape and _is_written_as_given(model, options.output)
    with sparing(others if is_same_model else [own, *others]):
        if options.output is not None:
            require_writable(options.output)
        settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
        yield Subject(model, dict(options.shape), options.threads, settings, _passes(options.rules), options.trusted)


def _passes(files: Sequence[Path]) -> Sequence[object]:
    if not files:
        return ()
    from nnopt.tools.extensions import Extensions

    return Extensions(files).members


def _is_written_as_given(model: Bundle, output: Path) -> bool:
    """Whether `optimize` would write this output in the model's own format."""
    if output.suffix.lower() == ".mlir":
        return kind_of(model) is MLIR_TEXT
    return kind_of(model) is ONNX and model.text_form is None


def _feeds(options: Namespace, subject: Subject) -> Feeds:
    past = getattr(options, "past", None)
    if options.inputs:
        if past is not None:
            raise Error("--past draws the inputs itself, so it cannot go with --inputs")
        return read_arrays(options.inputs, lambda: [port.name for port in subject.signature().inputs])
    if is_built(subject.source):
        from nnopt.inspection.drawing import inputs_for

        return inputs_for(subject.signature(), subject.shapes, past, options.seed)
    from nnopt.inspection.inputs import random_inputs, step_inputs

    return random_inputs(subject, options.seed) if past is None else step_inputs(subject, past, options.seed)


def _describe_inputs(options: Namespace, feeds: Feeds) -> None:
    origin = f"from {options.inputs}" if options.inputs else f"random, seed {options.seed}"
    shapes = _some([f"{name} {list(array.shape)}" for name, array in feeds.items()], _MOST_INPUTS)
    say(f"inputs ({origin}): {shapes or 'none'}", "dim")
    say()


def _shapes(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in feeds.items()}


def _some(names: Sequence[str], most: int = _MOST_NAMES) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def run(options: Namespace, subject: Subject) -> int:
    from nnopt.inspection.bench import run

    with showing_progress():
        feeds = _feeds(options, subject)
        outputs = run(subject, feeds, cache=None if options.cache else False)
        if options.output:
            write_arrays(options.output, outputs)
    summaries = [summarise(name, array) for name, array in outputs.items()]
    if options.json:
        print_json({"inputs": _shapes(feeds), "outputs": summaries})
        return OK
    _describe_inputs(options, feeds)
    rows = []
    for s in summaries:
        numbers = ["-" if value is None else f"{value:.5g}" for value in (s.min, s.max, s.mean, s.std)]
        counts = [Text(str(count), "red" if count else "") for count in (s.nan, s.inf)]
        rows.append([s.name, f"{s.dtype}{list(s.shape)}", *numbers, *counts])
    print_table(["~output", "type", ">min", ">max", ">mean", ">std", ">NaN", ">inf"], rows)
    return OK


def bench(options: Namespace, subject: Subject) -> int:
    from nnopt.inspection.bench import bench

    with showing_progress():
        feeds = _feeds(options, subject)
        result = bench(
            subject,
            feeds,
            seconds=options.seconds,
            with_onnxruntime=bool(options.compare),
            as_step=options.past is not None,
        )
    figures = {"inputs": _shapes(feeds), **asdict(result)}
    if options.output:
        with atomic_text(options.output) as stream:
            stream.write(format_json(figures))
    if options.json:
        print_json(figures)
        return OK
    _describe_inputs(options, feeds)
    rows = [
        [t.engine, *map(duration, (t.compile, t.min, t.p50, t.p90, t.p99)), f"{t.calls_per_second:,.1f}", str(t.runs)]
        for t in result.timings
    ]
    print_table(["engine", ">compile", ">min", ">p50", ">p90", ">p99", ">calls/s", ">runs"], rows)
    say()
    say(f"threads {result.threads}, arena {size(result.arena_bytes)}, peak memory {size(result.peak_bytes)}")
    if result.ratio is not None:
        say(f"nnopt takes {result.ratio:.2f} of {options.compare}'s time; results differ by {result.difference:.1e}")
    return OK


def profile(options: Namespace, subject: Subject) -> int:
    from nnopt.inspection.profile import profile, write_trace

    with showing_progress():
        feeds = _feeds(options, subject)
        result = profile(subject, feeds, seconds=options.seconds, as_step=options.past is not None)
    if options.output:
        write_trace(result, options.output)
    if options.top:
        result = replace(result, kernels=sorted(result.kernels, key=lambda k: -k.seconds)[: options.top])
    if options.json:
        print_json({"inputs": _shapes(feeds), **asdict(result)})
        return OK
    _describe_inputs(options, feeds)
    assert result.peak_gflops is not None
    rows = []
    for k in result.kernels:
        rates = f"{k.gflops:.1f}", f"{k.gflops / result.peak_gflops:.0%}", f"{k.gbytes:.1f}"
        rows.append([k.kernel, duration(k.seconds), f"{k.share:.1%}", *rates, _some(k.sources)])
    print_table(["kernel", ">time", ">share", ">GFLOP/s", ">of peak", ">GB/s", "~source nodes"], rows)
    say()
    rows = [[k.kind, str(k.calls), duration(k.seconds), f"{k.share:.1%}", f"{k.gflops:.1f}"] for k in result.kinds]
    print_table(["kind", ">calls", ">time", ">share", ">GFLOP/s"], rows)
    say()
    say(f"total {duration(result.seconds)}, {result.flops / 1e9:.3g} GFLOP, threads {result.threads}")
    if options.skip_padding:
        packed = [k for k in result.kernels if k.skips_padding]
        tokens = " and ".join(map(str, result.packed_tokens))
        share = sum(k.share for k in packed)
        work = f"{len(packed)} of these {len(result.kernels)} kernels, with {share:.0%} of the time"
        say(f"padding is skipped by {work}; they work on {tokens} tokens" if tokens else "no padding is skipped")
    say(f"peak {result.peak_gflops:.0f} GFLOP/s, measured on a product in cache")
    parameters = "" if result.parameters is None else f"parameters {result.parameters:,}, "
    say(f"{parameters}packed weights {size(result.weight_bytes)}, arena {size(result.arena_bytes)}")
    return OK


def check(options: Namespace, subject: Subject) -> int:
    from nnopt.inspection.check import check

    with showing_progress():
        feeds = _feeds(options, subject)
        expected = options.expect and read_arrays(options.expect, lambda: [p.name for p in subject.signature().outputs])
        verdict = check(subject, feeds, expected=expected, tolerance=options.tolerance, find_nan=options.nan)
    cause, nan = verdict.cause, verdict.first_nan
    if not options.json:
        _describe_inputs(options, feeds)
        _print_verdict(options, verdict)
    again = _save_reproducer(options, subject, cause) if cause else None
    if options.json:
        found = cause and {name: getattr(cause, name) for name in ("kind", "name", "sources", "description")}
        verdicts = {"agrees": verdict.agrees, "outputs": verdict.outputs, "costs": verdict.costs, "first_nan": nan}
        print_json({"inputs": _shapes(feeds), **verdicts, "cause": found, "reproduce": again})
    elif again:
        say(f"to reproduce: {shlex.join(again)}")
    is_too_costly = options.tolerance is not None and not all(cost.agrees for cost in verdict.costs)
    return OK if verdict.agrees and not is_too_costly and not (options.nan and nan) else MISMATCH


def _print_verdict(options: Namespace, verdict: "Verdict") -> None:
    cause, nan = verdict.cause, verdict.first_nan
    marks = {True: Text("agrees", "green"), False: Text("differs", "bold red")}
    rows = [
        [d.name, marks[d.agrees], f"{d.error:.1e}", f"{d.tolerance:.0e}", "" if d.agrees else d.detail]
        for d in verdict.outputs
    ]
    print_table(["~output", "result", ">error", ">allowed", "~" if verdict.agrees else "~worst"], rows)
    if verdict.costs:
        losses = [f"{options.weights} weights"] if options.weights else []
        losses += [f"{options.precision} precision"] if options.precision else []
        losses += ["skipped padding, apart from its zeros"] if options.skip_padding else []
        loss = " and ".join(losses) or "8-bit activations"
        say()
        say(f"That is at full precision. With {loss}:")
        print_table(["~output", ">error", "~worst"], [[d.name, f"{d.error:.1e}", d.detail] for d in verdict.costs])
    if nan or options.nan:
        say()
        say(f"first NaN: {_some(nan.sources)} ({nan.op})" if nan else "no node produces a NaN")
    if cause:
        say()
        say(f"{cause.kind} {cause.name}, at {_some(cause.sources)}" if cause.name else "cause:", "bold")
        say(cause.description)


def _save_reproducer(options: Namespace, subject: Subject, cause: "Cause") -> list[str] | None:
    """Writes the cause's reproducer, if it has one, and gives the command that shows the difference again."""
    from nnopt.inspection.causes import write_reproducer

    if cause.reproducer is None:
        return None
    path = options.output or Path(f"{options.model.stem.lstrip('-') or 'model'}.repro.mlir")
    words = ["nnopt", "check", path, "--inputs", write_reproducer(cause.reproducer, path)]
    words += ["--threads", subject.target.threads]
    settings = subject.settings if cause.kind == "rule" else Settings(optimize=False)
    switches = [field for field in fields(Settings) if isinstance(field.default, bool)]
    words += [flag_of(switch) for switch in switches if getattr(settings, switch.name) != switch.default]
    words += [f"--{name}={value}" for name, value in settings.lossy.items()]
    words += [f"--disable-rule={name}" for name in settings.disabled_rules]
    words += [f"--rules={file}" for file in options.rules]
    words += [] if options.tolerance is None else ["--tolerance", options.tolerance]
    return list(map(str, words))


def report(options: Namespace, subject: Subject) -> int:
    from nnopt.inspection.explain import explain
    from nnopt.tools.report import write_report

    with showing_progress():
        feeds = _feeds(options, subject)
        warning = write_report(explain(subject, feeds, seconds=options.seconds), options.model.name, options.output)
    if options.json:
        print_json({"files": [options.output], "warning": warning})
        return OK
    say(f"wrote {options.output}")
    if warning:
        say(warning, "yellow")
    return OK


def optimize(options: Namespace, subject: Subject) -> int:
    from nnopt.inspection.export import optimize_file

    with showing_progress():
        result = optimize_file(subject, options.output, _feeds(options, subject) if options.inputs else None)
    if options.json:
        print_json({name: getattr(result, name) for name in ("before", "after", "files", "undecided", "error")})
        return OK
    kinds = sorted(result.before | result.after, key=lambda kind: (-result.before[kind], kind))
    rows = [[kind, str(result.before[kind]), str(result.after[kind])] for kind in kinds]
    totals = [Text(str(cell), "bold") for cell in ("total", result.before.total(), result.after.total())]
    print_table(["op", ">before", ">after"], [*rows, totals])
    say()
    if result.undecided:
        say(f"What {_some(result.undecided)} does depends on open sizes, so it stays as it is.")
        say("Pin the sizes with --shape to simplify more.")
    if result.error is not None:
        say(f"on these inputs, the results differ from the original's by {result.error:.1e}")
    say(f"wrote {' and '.join(map(str, result.files))}")
    return OK


def quantize(options: Namespace, subject: Subject) -> int:
    from nnopt.quantizing.quantize import quantize_file

    with showing_progress():
        arrays, bits = _feeds(options, subject), options.weight_bits
        result = quantize_file(subject, arrays, options.tolerance, options.output, bits=bits, seconds=options.seconds)
    if options.json:
        print_json(result)
        return OK
    shapes = _some([f"{name} {list(shape)}" for name, shape in result.sample_shapes.items()], _MOST_INPUTS)
    say(f"samples (from {options.inputs}): {result.samples + result.held_back_samples} of {shapes}", "dim")
    say()
    rows = []
    for layer in result.layers:
        became = "int8" if layer.is_quantized else f"float: {layer.reason}"
        rows.append([layer.name, layer.op, "-" if layer.cost is None else f"{layer.cost:.2e}", became])
    print_table(["~layer", "op", ">distance alone", "~became"], rows)
    say()
    columns = {f">distance on {result.samples} calibrated": result.distances}
    if result.held_back_samples:
        columns[f">on {result.held_back_samples} held back"] = result.held_back_distances
    rows = [[name, *(f"{column[name]:.3g}" for column in columns.values())] for name in result.distances]
    print_table(["~output", *columns], rows)
    if not result.held_back_samples:
        say("There were too few samples to hold any back, so other inputs may be further off.", "yellow")
    if result.has_used_held_back:
        say("The first choice failed on the samples held back, so they guided this one.", "yellow")
    say()
    count = sum(layer.is_quantized for layer in result.layers)
    say(f"layers in int8: {count} of {len(result.layers)}, with weights of {result.weight_bits} bits")
    before, after = result.seconds_before, result.seconds_after
    say(f"a call takes {duration(after)}, which is {after / before:.2f} of the original's {duration(before)}")
    sizes = f"{size(result.bytes_after)}, from {size(result.bytes_before)}"
    say(f"wrote {' and '.join(map(str, result.files))} ({sizes})")
    return OK


def build(options: Namespace, subject: Subject) -> int:
    from nnopt.shipping.building import build

    with showing_progress():
        result = build(subject, options.output, options.target, _feeds(options, subject) if options.inputs else None)
    if options.json:
        print_json(asdict(result))
        return OK
    for kind, ports in ("input", result.inputs), ("output", result.outputs):
        for port in ports[:_MOST_INPUTS]:
            say(f"{kind} {port}")
        if len(ports) > _MOST_INPUTS:
            say(f"and {len(ports) - _MOST_INPUTS} more {kind}s")
    say()
    say("It assumes that:" if result.assumptions else "It assumes nothing about sizes but what these shapes say.")
    for assumption in result.assumptions:
        say(f"  {assumption}")
    say()
    files = " and ".join(f"{file} ({size(file.stat().st_size)})" for file in result.files)
    say(f"wrote {files} for {', '.join(result.targets)}")
    if not options.target:
        say("That is this machine's kind of CPU; choose others with --target.", "dim")
    return OK


def cache(options: Namespace) -> int:
    from nnopt.runtime import cache as store
    from nnopt.runtime.stored.folder import KERNELS, files, folder, limit

    freed = store.clear() if options.clear else 0
    entries = store.entries()
    kernels = [status.st_size for _, status in files(KERNELS)]
    total = sum(entry.nbytes for entry in entries) + sum(kernels)
    if options.json:
        sizes = {"limit": limit(), "nbytes": total, "freed": freed}
        print_json({"folder": folder(), **sizes, "entries": entries, "kernels": len(kernels)})
    elif options.clear:
        say(f"freed {size(freed)} in {folder()}")
    else:
        if entries:
            used = [time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used)) for entry in entries]
            rows = [[e.name, size(e.nbytes), when, ", ".join(e.inputs)] for e, when in zip(entries, used)]
            print_table(["~model", ">size", "last used", "~inputs"], rows)
            say()
        if kernels:
            say(f"{len(kernels):,} single kernels take {size(sum(kernels))}")
        say(f"{size(total)} of at most {size(limit())} in {folder()}")
    return OK
