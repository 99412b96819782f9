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
    r"string|strnorm|regex|tfidf|image_decoder|dequantizepacked|label_encoder_tensor",
    r"test_(adagrad|adam|momentum|nesterov)",
]
"""The cases that may be refused."""

RANDOM = r"test_(bernoulli|training_dropout(?!_zero_ratio))"
"""These expect the draws of NumPy's generator, so only the types of their results count."""

TOO_TIGHT = {
    "test_dft_inverse": "it expects the rounding noise of NumPy's FFT, 1.9e-7, where the answer is 0",
    "test_dft_inverse_opset19": "the same",
}
"""These are held to a tolerance that float rounding can meet."""


def array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def flat(values):
    return [x for value in values for x in (value if isinstance(value, list) else [value]) if x is not None]


def judge(case):
    warnings.simplefilter("ignore")
    inputs, expected = ([array(value) for value in values] for values in case.data_sets[0])
    try:
        outputs = nnopt.backend.run_model(case.model, inputs, threads=1)
    except nnopt.Error as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", repr(error)

    if re.search(RANDOM, case.name):
        ours, theirs = ([(x.shape, x.dtype) for x in arrays] for arrays in (outputs, expected))
        return "random" if ours == theirs else "wrong", ""

    def difference(rtol, atol):
        try:
            Runner.assert_similar_outputs(flat(expected), flat(outputs), rtol, atol)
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
        if verdict not in ("right", "refused", "random"):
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
    sys.exit(not cases or bool(counts.keys() - {"right", "refused", "random", "within rounding"}))


if __name__ == "__main__":
    main()
