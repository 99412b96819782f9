"""Compile and export random ONNX graphs: `PYTHONPATH=tests python -m fuzz.onnx_trial --count 10000`."""

import argparse
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from fuzz.onnx_graphs import generate, in_onnxruntime

import nnopt
from nnopt.inspection.export import optimize_file
from nnopt.inspection.subject import Subject


def agree(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, wanted, 0, 1e-4 * np.abs(wanted).max(initial=1), strict=True)


def compiled(case):
    model = nnopt.compile(case.model, threads=1)
    for feeds, expected in zip(case.calls, case.expected):
        agree(model.run(feeds), expected)


def exported(case):
    with tempfile.TemporaryDirectory() as folder:
        model = onnx.load(optimize_file(Subject(case.model), Path(folder, "out.onnx")).files[0])
    for results, expected in zip(in_onnxruntime(model, case.calls), case.expected):
        assert results is not None, "ONNX Runtime refuses a call that the source takes"
        agree(results, expected)


STAGES = {"compiled": compiled, "exported": exported}


def faults(case, stages=STAGES):
    for stage in stages:
        try:
            STAGES[stage](case)
        except Exception as error:
            place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
            yield f"{stage}: {type(error).__name__} in {place.name}", " ".join(str(error).split())[:300]


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.onnx_trial", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="how many seeds to try; a single graph is printed")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    options, kinds, calls = parser.parse_args(), Counter(), 0
    for seed in range(options.first, options.first + options.count):
        case = generate(seed)
        calls += len(case.calls)
        if options.count == 1:
            print(onnx.printer.to_text(case.model.graph), [[x.shape for x in feeds.values()] for feeds in case.calls])
        for kind, detail in faults(case, options.stages):
            kinds[kind] += 1
            print(f"seed {seed}, {kind}: {detail}", flush=True)
    print(f"{options.count} graphs from seed {options.first}, with {calls} calls: {kinds.total()} faults")
    for kind, count in kinds.most_common():
        print(f"{count:6} {kind}")
    return 1 if kinds else 0


if __name__ == "__main__":
    sys.exit(main())
