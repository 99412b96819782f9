"""Try many random graphs: `PYTHONPATH=tests python -m fuzz --count 20000 --out faults`."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from fuzz import edges, graphs, lossy
from fuzz.composites import with_composites, wrapping
from fuzz.shrinking import repro, shrink
from fuzz.trial import LOSSY_STAGES, STAGES, Court


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="how many seeds to try")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--edges", action="store_true", help="chains that end in a step or a pole, compared exactly")
    kinds.add_argument("--lossy", action="store_true", help="wide layers, with the settings precision and weights")
    parser.add_argument("--composites", action="store_true", help="wrap parts of each graph in ops of a user's own")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, help="what to compare to the reference")
    parser.add_argument("--out", type=Path, help="a folder for each fault's SEED.mlir and its inputs, SEED.npz")
    options = parser.parse_args()
    generator, stages = edges if options.edges else graphs, options.stages
    if options.lossy:
        generator, stages = lossy, [stage for stage in stages if stage in LOSSY_STAGES]
    faults, counts = Counter(), Counter()
    with wrapping(), Court() as court:
        for seed in range(options.first, options.first + options.count):
            case = generator.generate(seed)
            case = with_composites(case, seed) if options.composites else case
            verdict = court.judge(case, stages)
            counts += verdict.counts
            if verdict.fault is None:
                continue
            faults[f"{verdict.fault.stage}: {verdict.fault.kind}"] += 1
            case, fault = shrink(court, case, verdict.fault)
            print(repro(seed, case, fault, elide=True), flush=True)
            if options.out:
                options.out.mkdir(parents=True, exist_ok=True)
                (options.out / f"{seed}.mlir").write_text(repro(seed, case, fault))
                np.savez(options.out / f"{seed}.npz", **{f"x{i}": array for i, array in enumerate(case.calls()[0])})
    tight = counts["tight"] / max(counts["outputs"], 1)
    print(f"{options.count} graphs from seed {options.first}, {faults.total()} failed; {tight:.0%} had tight bounds")
    print(f"{counts['exported']} went through ONNX and back, and {counts['onnx']} also ran in ONNX's reference")
    for kind, count in faults.most_common():
        print(f"{count:6} {kind}")
    return 1 if faults else 0


sys.exit(main())
