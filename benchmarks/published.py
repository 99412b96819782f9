"""Race nnopt against ONNX Runtime on models in the forms that hubs and the usual tools give them, with no options.

    python benchmarks/published.py OUT_DIR [NAME ...] [--threads 2]

Each model is downloaded or made once, as NAME.onnx with inputs in NAME.npz. Both engines are judged against ONNX
Runtime with its optimizer off, so its own two ways of running a model show what agreement can be had.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from huggingface_hub import hf_hub_download, snapshot_download
from race import Distance, Feeds, describe, race, ratio, relative_error

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
RANDOM = np.random.default_rng(0)


def to_float16(path: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(path))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True, disable_shape_infer=True)
    model.save_model_to_file(str(path))


def to_four_bits(path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    (quantizer := MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)).process()
    onnx.save(quantizer.model.model, path)


def to_code_book(path: Path) -> None:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    (quantizer := MatMulBnb4Quantizer(onnx.load(path), MatMulBnb4Quantizer.NF4, 64)).process()
    onnx.save(quantizer.model.model, path)


def to_fused_ops(path: Path) -> None:
    """Fuses ops as Optimum's level O3 does."""
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    options = FusionOptions("bert")
    options.enable_embed_layer_norm, options.enable_gelu_approximation = False, True
    optimize_model(str(path), "bert", 12, 384, options, opt_level=1).save_model_to_file(str(path))


def minilm(*conversions: Callable[[Path], None], path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    for convert in conversions:
        convert(path)
    tokens = RANDOM.integers(1000, 20000, (2, 64))
    mask = np.ones_like(tokens)
    mask[1, 41:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}


def piper(path: Path) -> Feeds:
    """Its noise is scaled by 0, so that the engines can be compared."""
    shutil.copyfile(
        hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), path
    )
    phonemes = np.zeros((1, 61), np.int64)
    phonemes[0, ::2] = RANDOM.integers(14, 60, 31)
    return {"input": phonemes, "input_lengths": np.int64([61]), "scales": np.float32([0, 1, 0])}


def kokoro(file: str, path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}"), path)
    phonemes = np.pad(RANDOM.integers(43, 68, (1, 24)), [(0, 0), (1, 1)])
    return {"input_ids": phonemes, "style": RANDOM.standard_normal((1, 256), np.float32) / 10, "speed": np.float32([1])}


def smollm(precision: str, path: Path) -> Feeds:
    """Makes the model with onnxruntime-genai's builder. The inputs are a first prompt."""
    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"])
    with TemporaryDirectory() as folder:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", source, "-o", folder, "-c", folder]
        extras = [f"filename={path.name}", "hf_token=false", "prune_lm_head=true"]
        subprocess.run([*builder, "-p", precision, "-e", "cpu", "--extra_options", *extras], check=True)
        for file in Path(folder).glob(f"{path.name}*"):
            shutil.move(file, path.with_name(file.name))
    names = [port.name for port in onnx.load(path, load_external_data=False).graph.input]
    past = {name: np.zeros((1, 3, 0, 64), np.float32) for name in names if name.startswith("past")}
    return {"input_ids": RANDOM.integers(100, 900, (1, 32)), "attention_mask": np.ones((1, 32), np.int64), **past}


def detector(path: Path) -> Feeds:
    """Four strided convolutions with random weights, a box for each cell, and the filtering of those in the graph."""
    weights, layers = {}, []
    for i, (inputs, outputs) in enumerate([(3, 16), (16, 32), (32, 64), (64, 128)]):
        weights[f"w{i}"] = RANDOM.standard_normal((outputs, inputs, 3, 3), np.float32) * np.float32(0.6 / inputs**0.5)
        convolution = f"c{i} = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x{i}, w{i})"
        layers.append(f"{convolution}  s{i} = Sigmoid(c{i})  x{i + 1} = Mul(c{i}, s{i})")
    weights["head"] = RANDOM.standard_normal((14, 128, 1, 1), np.float32) / 12
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[1, 3, height, width] x0) => (float[?, 4] boxes, int64[?, 3] chosen)
        <int64[3] flat = {{1, 14, -1}}, int64[2] parts = {{4, 10}}, float[4] pixels = {{640, 640, 90, 90}},
         int64 most = {{100}}, float overlap = {{0.45}}, float least = {{0.6}}, int64 first = {{0}}, int64 last = {{2}}>
        {{  {" ".join(layers)}
            cells = Conv(x4, head)  rows = Reshape(cells, flat)  shares = Sigmoid(rows)
            where, scores = Split<axis = 1>(shares, parts)
            each = Transpose<perm = [0, 2, 1]>(where)  all = Mul(each, pixels)
            chosen = NonMaxSuppression<center_point_box = 1>(all, scores, most, overlap, least)
            numbers = Gather<axis = 1>(chosen, last)  image = Gather(all, first)  boxes = Gather(image, numbers) }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return {"x0": RANDOM.standard_normal((1, 3, 384, 640), np.float32)}


def classifier(kind: str, path: Path) -> Feeds:
    """A forest or a perceptron, fitted to scikit-learn's handwritten digits."""
    from skl2onnx import to_onnx
    from sklearn import datasets, ensemble, impute, neural_network, pipeline, preprocessing

    if kind == "forest":
        model = ensemble.RandomForestClassifier(100, random_state=0)
    else:
        network = neural_network.MLPClassifier(max_iter=300, random_state=0)
        model = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), network)
    digits = datasets.load_digits()
    rows = digits.data.astype(np.float32)
    opsets = {"": 18, "ai.onnx.ml": 3}
    onnx.save(to_onnx(model.fit(rows, digits.target), rows[:1], options={"zipmap": False}, target_opset=opsets), path)
    return {"X": rows[:1000] + RANDOM.standard_normal((1000, 64), np.float32)}


def spectral_distance(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """How much two sounds differ, in length or in the mean loudness of 32 bands, whichever share is larger."""

    def bands(wave: np.ndarray) -> np.ndarray:
        frames = np.lib.stride_tricks.sliding_window_view(wave.ravel(), 512)[::128] * np.hanning(512)
        return np.abs(np.fft.rfft(frames))[:, 1:].reshape(-1, 32, 8).mean((0, 2))

    (wave,), (wanted,) = outputs, expected
    difference = np.abs(np.log(bands(wave) / bands(wanted))).mean()
    return float(max(difference, abs(wave.size / wanted.size - 1)))


@dataclass(frozen=True)
class Published:
    make: Callable[..., Feeds]
    tolerance: float = 1e-4
    """docs/performance.md gives the reason for each that is larger."""
    distance: Distance = relative_error
    is_language_model: bool = False


MODELS = {
    "minilm_fp16": Published(partial(minilm, to_float16), 4e-3),
    "minilm_q4": Published(partial(minilm, to_four_bits)),
    "minilm_q4f16": Published(partial(minilm, to_four_bits, to_float16), 4e-3),
    "minilm_bnb4": Published(partial(minilm, to_code_book)),
    "minilm_o3": Published(partial(minilm, to_fused_ops)),
    "piper": Published(piper, 1e-3),
    "kokoro": Published(partial(kokoro, "model.onnx"), 0.35, spectral_distance),
    "kokoro_int8": Published(partial(kokoro, "model_quantized.onnx"), 0.35, spectral_distance),
    "detector": Published(detector),
    "forest": Published(partial(classifier, "forest")),
    "perceptron": Published(partial(classifier, "perceptron")),
    "smollm_fp32": Published(partial(smollm, "fp32"), is_language_model=True),
    "smollm_int4": Published(partial(smollm, "int4"), 0.12, is_language_model=True),
}


def made(folder: Path, name: str) -> Path:
    path = folder / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_suffix(".npz"), **MODELS[name].make(path=path))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    ratios = {}
    for name in args.names or MODELS:
        model, path = MODELS[name], made(args.folder, name)
        results = race(path, ["nnopt", "ort"], args.threads, args.rounds, 0.3, pinned=False, distance=model.distance)
        ratios[name] = ratio(results, model.tolerance)
        engines = " | ".join(describe(*item) for item in results.items())
        print(f"{name}: {engines} | ratio {ratios[name]:.2f}", flush=True)
    if others := [each for name, each in ratios.items() if not MODELS[name].is_language_model]:
        print(f"geometric mean, without the language models: {statistics.geometric_mean(others):.2f}")


if __name__ == "__main__":
    main()
