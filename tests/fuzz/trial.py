"""The trial of one graph: every build against the reference, in a process that is allowed to die."""

import faulthandler
import gc
import multiprocessing
import re
import signal
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from fuzz import exports
from fuzz.bounds import Ball, analyse, as_written
from targets.stand_ins import prepare_for

from nnopt import reference
from nnopt.core.dtypes import is_float
from nnopt.dialects.text.modules import format_module, parse_module
from nnopt.frontends.common.request import Request
from nnopt.frontends.onnx.model import import_model
from nnopt.pipeline.compiler import Options, compile_module, lower
from nnopt.runtime.executable import Executable

CPU_SECONDS, WALL_SECONDS = 60, 900
"""A trial counts as hung after this much CPU time, if it loops, or this much real time, if it sleeps."""
STAGES = ("rewritten", "optimized", "unoptimized", "exported")
"""The methods of `Trial` that can follow `reference`. The first needs no native code, and blames the rules alone."""
LOSSY_STAGES = ("rewritten", "optimized")
"""A lossy setting changes nothing in the other two."""


@dataclass(frozen=True)
class Fault:
    stage: str
    kind: str
    """A short name, which is the same for all faults that look alike."""
    detail: str

    def __str__(self):
        return f"{self.stage}: {self.kind}: {self.detail}"


@dataclass
class Verdict:
    fault: Fault | None = None
    counts: Counter = field(default_factory=Counter)
    """Counts of the `outputs`, and of the graphs that were `exported` and that also ran in `onnx`'s reference.

    `tight` adds up the share of each output whose bound is within 5% of its largest magnitude.
    """


class Mismatch(Exception):
    pass


def compare(results, expected, where):
    for index, (got, ball) in enumerate(zip(results, expected, strict=True)):
        if (got.shape, got.dtype) != (ball.value.shape, ball.value.dtype):
            raise Mismatch(f"{where}, y{index} is {got.dtype}{got.shape}, not {ball.value.dtype}{ball.value.shape}")
        if (wrong := ball.excludes(got)).any():
            at = tuple(map(int, np.argwhere(wrong)[0]))
            raise Mismatch(
                f"{where}, y{index}{list(at)} is {got[at]}, not {ball.value[at]} ± {ball.radius[at]:.2g}"
                f" ({wrong.sum()} of {wrong.size} are wrong)"
            )


class Trial:
    def __init__(self, text, calls, settings, target, is_exact):
        self.text, self.calls, self.settings, self.target, self.is_exact = text, calls, settings, target, is_exact
        prepare_for(target)
        self.counts = Counter()

    def reference(self):
        self.module = parse_module(self.text)
        self.expected, self.is_finite = [], True
        for arrays in self.calls:
            balls, is_finite = analyse(self.module, arrays, winograd=self.settings.winograd)
            balls = as_written(self.module, arrays) if self.is_exact else balls
            self.is_finite &= is_finite
            self.expected.append(balls)
            for ball in balls:
                scale = ball.size.max(initial=0) if is_float(ball.value.dtype) else 0
                self.counts.update(outputs=1, tight=(ball.radius <= 0.05 * scale).mean() if ball.value.size else 1)
        self.settings = replace(self.settings, fast_math=self.settings.fast_math and self.is_finite)
        self._evaluate(self.module)

    def rewritten(self):
        module = self.module.clone()
        lower(module, "kernels", Options(self.target, self.settings))
        self._evaluate(module)

    def optimized(self):
        self._build(self.settings)

    def unoptimized(self):
        self._build(replace(self.settings, optimize=False))

    def exported(self):
        """Exports the graph, and checks it as the importer reads it back and as ONNX's own reference runs it."""
        if (model := exports.exported(self.module)) is None:
            return
        self.counts.update(exported=1)
        self._check(
            lambda feeds: reference.evaluate(import_model(model, Request(example=feeds)), feeds), "imported again"
        )
        if self.is_finite and exports.suits_onnx_reference(self.module, self.calls):
            self.counts.update(onnx=1)
            self._check(partial(exports.run_onnx_reference, model), "by ONNX's reference")

    def _evaluate(self, module):
        self._check(partial(reference.evaluate, module), "in NumPy")

    def _check(self, run, how):
        for number, (arrays, balls) in enumerate(zip(self.calls, self.expected)):
            compare(run({f"x{i}": array for i, array in enumerate(arrays)}), balls, f"in call {number} {how}")

    def _build(self, settings):
        program = compile_module(self.module.clone(), Options(self.target, settings, fenced=True))
        executable = Executable.from_program(program, fenced=True)
        for executable.threads in sorted({1, self.target.threads}):
            self._check(lambda feeds: executable.run(list(feeds.values())), f"on {executable.threads} threads")


class LossyTrial(Trial):
    """The rules may cost what the settings allow, and the code must then compute the graph that the rules have left.

    Each bound is a share of an output's largest magnitude.
    """

    COSTS = {"float16": 2e-3, "bfloat16": 2e-2, "int8": 0.1, "int4": 0.5}  # noqa: RUF012
    SLACK = {None: 1e-4, "bfloat16": 5e-3, "int8": 3e-2}  # noqa: RUF012
    """After a sum in another order, the next layer may round an operand to the neighbouring value."""

    def reference(self):
        warnings.filterwarnings("ignore", "the setting")  # a setting that changes nothing is no fault
        self.module = parse_module(self.text)
        self.lowered = self.module.clone()
        lower(self.lowered, "kernels", Options(self.target, self.settings))

    def rewritten(self):
        self._expect(self.module, sum(self.COSTS[value] for value in self.settings.lossy.values()))
        self._evaluate(self.lowered)

    def optimized(self):
        self._expect(self.lowered, self.SLACK[self.settings.precision])
        self._build(self.settings)

    def _expect(self, module, share):
        def around(value):
            self.counts.update(outputs=1, tight=share <= 0.05)
            return Ball(value, np.full(value.shape, share * Ball.exact(value).size.max(initial=0)))

        feeds = [{f"x{i}": array for i, array in enumerate(arrays)} for arrays in self.calls]
        self.expected = [list(map(around, reference.evaluate(module, each))) for each in feeds]


def _serve(connection, parents_end):
    parents_end.close()  # or this process would outlive a parent that is killed
    faulthandler.disable()  # the parent reports a crash
    gc.freeze()
    while job := connection.recv():
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        stages, text, calls, settings, target, is_exact = job
        trial, fault = (LossyTrial if settings.lossy else Trial)(text, calls, settings, target, is_exact), None
        try:
            for stage in ("reference", *stages):
                connection.send(stage)
                getattr(trial, stage)()
        except Mismatch as mismatch:
            fault = Fault(stage, "wrong result", str(mismatch))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            kind = f"{type(error).__name__} in {Path(frames[-1].filename).stem}.{frames[-1].name}"
            path = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-7:-1])
            fault = Fault(stage, kind, re.sub(r"\s+", " ", f"{str(error)[:400]} ({path})"))
        connection.send(Verdict(fault, trial.counts))


class Court:
    """Holds trials in a forked process, and forks another when one dies."""

    def __init__(self):
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None

    def judge(self, case, stages=STAGES):
        if self.process is None:
            context = multiprocessing.get_context("fork")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, self.connection), daemon=True)
            self.process.start()
            theirs.close()
        text = format_module(case.module())
        self.connection.send((stages, text, case.calls(), case.settings, case.target, case.is_exact))
        stage = "reference"
        try:
            while self.connection.poll(WALL_SECONDS):
                if isinstance(message := self.connection.recv(), Verdict):
                    return message
                stage = message
            cause = "hang"
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            cause = "hang" if code == -signal.SIGPROF else signal.Signals(-code).name if code < 0 else f"exit {code}"
        self.__exit__()
        return Verdict(Fault(stage, cause, "the process did not survive"))
