"""Race the steps of Whisper's decoder, with 1, 4 and 8 beams, against ONNX Runtime.

optimum-cli export onnx -m openai/whisper-tiny whisper  # from optimum-onnx
python benchmarks/beams.py whisper/decoder_model_merged.onnx
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import onnxruntime
from race import SETTLE_SECONDS, Feeds

import nnopt

THREADS, ROUNDS, STEPS = 2, 6, 24


def fed_back(session: onnxruntime.InferenceSession, beams: int) -> Callable[[Feeds], list[np.ndarray]]:
    ports = [port for port in session.get_inputs() if port.name.startswith("past")]
    past = {port.name: np.zeros((beams, port.shape[1], 0, port.shape[3]), np.float32) for port in ports}

    def step(feeds: Feeds) -> list[np.ndarray]:
        logits, *presents = session.run(None, {**feeds, **past})
        past.update({name: present for name, present in zip(past, presents) if len(present)})
        return [logits]

    return step


def main(path: str) -> None:
    options, random = onnxruntime.SessionOptions(), np.random.default_rng(0)
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    model, session = nnopt.compile(path, threads=THREADS), onnxruntime.InferenceSession(path, options)
    for beams in 1, 4, 8:
        heard = {"encoder_hidden_states": random.standard_normal((beams, 1500, model.inputs[1].shape[2]), np.float32)}
        tokens = [random.integers(0, 1000, (beams, 1 if step else 4)) for step in range(STEPS)]
        times: list[list[float]] = [[], []]
        for _ in range(ROUNDS):
            for own, run in zip(times, (model.stream().run, fed_back(session, beams))):
                time.sleep(SETTLE_SECONDS)
                for step, ids in enumerate(tokens):
                    start = time.perf_counter()
                    run({"input_ids": ids, "use_cache_branch": np.array([step > 0]), **heard})
                    own.append(time.perf_counter() - start)
        ours, theirs = map(statistics.median, times)
        print(f"{beams} beams: nnopt {ours * 1e3:.2f} ms, ort {theirs * 1e3:.2f} ms, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the merged decoder")
    main(parser.parse_args().model)
