"""Compiles random encoders with `skip_padding`, and holds each to its plain graph on several ragged batches."""

import argparse
import sys

import numpy as np
from fuzz.encoders import Encoder

import nnopt

SKIPPING = nnopt.Settings(skip_padding=True)


def check(encoder, run, calls=3):
    for _ in range(calls):
        feeds = encoder.feeds()
        for got, expected in zip(run(feeds), encoder.expected(feeds), strict=True):
            np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * max(np.abs(expected).max(), 1e-2))


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.encoder_trial", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="how many seeds to try")
    options, faults = parser.parse_args(), 0
    for seed in range(options.first, options.first + options.count):
        encoder = Encoder(seed)
        try:
            check(encoder, nnopt.compile(encoder.module, settings=SKIPPING, threads=1 + seed % 3, cache=False).run)
        except Exception as error:
            faults += 1
            print(f"seed {seed}, {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
    print(f"{options.count} encoders from seed {options.first}: {faults} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
