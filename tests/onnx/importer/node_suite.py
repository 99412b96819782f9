"""Run ONNX's own operator tests through compiled code. It fails if a case is not right and not excused below.

python tests/onnx/importer/node_suite.py [PATTERN] [--jobs N]
"""

import argparse
import collections
import os
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import nnopt
import nnopt.backend

REFUSED = [
    r"(?i)float[468]e|_e[45]m\d|u?int[24](?!\d)|dequantizepacked",
    r"string|strnorm|regex|tfidf",
    r"_sequence(_|$)|_seq(_none)?$|_opt$",
    r"optional_(get_element_(optional|sequence)|has_element_(optional|tensor|empty_optional))",
    r"test_(compress|image_decoder|nonmaxsuppression|nonzero|unique)",
    r"test_(bernoulli|training_dropout(?!_zero_ratio))",
    r"test_(adagrad|adam|momentum|nesterov|ai_onnx_ml)",
]
"""The cases that may be refused."""

TOO_TIGHT = {
    "test_dft_inverse": "it expects the rounding noise of NumPy's FFT, 1.9e-7, where the answer is 0",
    "test_dft_inverse_opset19": "the same",
}
"""These are held to a tolerance that float rounding can meet."""


def array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def judge(case):
    warnings.simplefilter("ignore")
    inputs, expected = ([array(value) for value in values] for values in case.data_sets[0])
    try:
        outputs = nnopt.backend.run_model(case.model, inputs, threads=1)
    except nnopt.Error as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", repr(error)

    def difference(rtol, atol):
        try:
            Runner.assert_similar_outputs(expected, outputs, rtol, atol)
        except AssertionError as error:
            return str(error)

    if (detail := difference(case.rtol, case.atol)) is None:
        return "right", ""
    if case.name in TOO_TIGHT and difference(2 * case.rtol, 4 * case.atol) is None:
        return "within rounding", TOO_TIGHT[case.name]
    return "wrong", detail


def judge_apart(cases):
    """In another process, so that a crash costs one case."""
    verdicts, pool = {}, ProcessPoolExecutor(1, get_context("spawn"))
    for case in cases:
        try:
            verdict, detail = pool.submit(judge, case).result()
        except BrokenProcessPool:
            verdict, detail, pool = "crashed", "the process died", ProcessPoolExecutor(1, get_context("spawn"))
        if verdict == "refused" and not any(re.search(pattern, case.name) for pattern in REFUSED):
            verdict = "newly refused"
        if verdict not in ("right", "refused"):
            print(f"{verdict}: {case.name}: {' '.join(detail.split())[:200]}", flush=True)
        verdicts[case.name] = verdict
    pool.shutdown()
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [case for case in load_model_tests(kind="node") if re.search(args.pattern, case.name)]
    with ThreadPoolExecutor(args.jobs) as threads:
        shares = threads.map(judge_apart, [cases[i :: args.jobs] for i in range(args.jobs)])
        counts = collections.Counter(verdict for share in shares for verdict in share.values())
    print(f"of {len(cases)}: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    sys.exit(not cases or bool(counts.keys() - {"right", "refused", "within rounding"}))


if __name__ == "__main__":
    main()
