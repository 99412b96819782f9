"""Run libraries that are built on ONNX Runtime, unchanged but for `nnopt.ort.install()`, on both engines.

    python benchmarks/libraries.py FOLDER [NAME ...] [--rounds 7]

FOLDER keeps the models that Optimum exports. Each engine lives in a process of its own and they take turns. A time is
the median of a whole job once it is warm, with the library's own work and its own choice of threads. It exits with 1
if the results differ. With `--rounds 0` it only compares them.

The jobs whose names end in `_unsorted` take 32 texts of natural lengths, for which nnopt gets `skip_padding=True`.
"""

import argparse
import os
import random
import re
import statistics
import subprocess
import sys
import time
import wave
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from race import spawn

Job = Callable[[], list]

TOLERANCE = 2e-3
"""The error allowed, as a share of a result's largest magnitude. Text and whole numbers must be equal."""
SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "A compiler turns one language into another, and tries to lose nothing on the way.",
    "Rain is expected in the north by evening, with a strong wind along the coast.",
    "Please send the invoice before the end of the month.",
]
ENCODER, DECODER = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def rapidocr(folder: Path) -> Job:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page, engine = Image.new("RGB", (1000, 420), "white"), RapidOCR()
    for row, line in enumerate(SENTENCES * 2):
        ImageDraw.Draw(page).text((20, 20 + 48 * row), line, "black", ImageFont.load_default(24))

    def job() -> list:
        found = engine(np.array(page))
        return [list(found.txts), np.array(found.scores)]

    return job


def _embedder(folder: Path):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    name = "Xenova/all-MiniLM-L6-v2"
    files = snapshot_download(name, allow_patterns=["onnx/model.onnx", "*.json"])
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, "onnx/model.onnx")
    return TextEmbedding(name, specific_model_path=files, cache_dir=str(folder))


def fastembed(folder: Path) -> Job:
    model = _embedder(folder)
    return lambda: [np.array(list(model.embed(SENTENCES * 8)))]


def _natural_sentences() -> list[str]:
    prose = (Path(__file__).parent.parent / "docs" / "numerics.md").read_text("utf-8")
    prose = re.sub(r"^```.*?^```|^[|#][^\n]*", "", prose, flags=re.DOTALL | re.MULTILINE)
    return random.Random(0).sample(re.split(r"(?<=\.) ", " ".join(prose.split())), 32)


def _with_share(job: Job, encodings: list) -> Job:
    """Notes on a job what share of its batch are real tokens."""
    job.real_share = np.mean([encoding.attention_mask for encoding in encodings])
    return job


def embed_unsorted(folder: Path) -> Job:
    model, texts = _embedder(folder), _natural_sentences()
    return _with_share(lambda: [np.array(list(model.embed(texts)))], model.model.tokenizer.encode_batch(texts))


def _export_reranker(folder: Path) -> None:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    net, tokenizer = (kind.from_pretrained(RERANKER) for kind in (AutoModelForSequenceClassification, AutoTokenizer))
    net.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    example = dict(tokenizer(SENTENCES, SENTENCES, padding=True, return_tensors="pt"))
    names = ["input_ids", "attention_mask", "token_type_ids"]
    options = {"input_names": names, "dynamic_axes": {name: {0: "batch", 1: "length"} for name in names}}
    torch.onnx.export(net, (), folder / "model.onnx", kwargs=example, dynamo=False, **options)


def rerank_unsorted(folder: Path) -> Job:
    from fastembed.common.model_description import ModelSource
    from fastembed.rerank.cross_encoder import TextCrossEncoder

    if not (own := folder / RERANKER.replace("/", "_")).joinpath("model.onnx").exists():
        _export_reranker(own)
    TextCrossEncoder.add_custom_model(RERANKER, ModelSource(hf=RERANKER), "model.onnx")
    model = TextCrossEncoder(RERANKER, specific_model_path=str(own), cache_dir=str(folder))
    query, texts = "How are long sums rounded?", _natural_sentences()
    encodings = model.model.tokenizer.encode_batch([(query, text) for text in texts])
    return _with_share(lambda: [np.array(list(model.rerank(query, texts)))], encodings)


def silero(folder: Path) -> Job:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    subprocess.run(["espeak-ng", "-w", file := folder / "speech.wav", "-g", "9", " ".join(SENTENCES)], check=True)
    with wave.open(str(file)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
        times = np.arange(0, len(samples), sound.getframerate() / 16000)
    audio = torch.from_numpy(np.interp(times, np.arange(len(samples)), samples).astype(np.float32))
    model = load_silero_vad(onnx=True)
    return lambda: [get_speech_timestamps(audio, model), model.audio_forward(audio, 16000).numpy()]


def magika(folder: Path) -> Job:
    from magika import Magika

    root, model = Path(__file__).parent.parent, Magika()
    files = [*sorted(root.glob("docs/*")), *sorted(root.glob("nnopt/tools/report/*.*"))]

    def job() -> list:
        results = model.identify_paths(files)
        return [[str(result.output.label) for result in results], np.array([result.score for result in results])]

    return job


def piper(folder: Path) -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in (name, f"{name}.json")))
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(" ".join(SENTENCES[:2]), without_noise)]


def _exported(kind: str, name: str, folder: Path):
    from optimum import onnxruntime
    from transformers import AutoTokenizer

    if not (own := folder / name.replace("/", "_")).exists():
        getattr(onnxruntime, kind).from_pretrained(name, export=True).save_pretrained(own)
    return getattr(onnxruntime, kind).from_pretrained(own), AutoTokenizer.from_pretrained(name)


def optimum_features(folder: Path) -> Job:
    model, tokenizer = _exported("ORTModelForFeatureExtraction", ENCODER, folder)
    return lambda: [model(**tokenizer(SENTENCES * 2, padding=True, return_tensors="pt")).last_hidden_state.numpy()]


def optimum_generate(folder: Path) -> Job:
    model, tokenizer = _exported("ORTModelForCausalLM", DECODER, folder)
    prompt = tokenizer(SENTENCES[1], return_tensors="pt")
    options = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    return lambda: model.generate(**prompt, **options).tolist()


LIBRARIES = {f.__name__: f for f in (rapidocr, fastembed, silero, magika, piper, optimum_features, optimum_generate)}
LIBRARIES |= {f.__name__: f for f in (embed_unsorted, rerank_unsorted)}


def serve(pipe: Connection, name: str, folder: Path, is_switched: bool) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if is_switched:
        import nnopt.ort

        nnopt.ort.install(settings=nnopt.Settings(skip_padding=name.endswith("_unsorted")))
    job = LIBRARIES[name](folder)
    results = job()
    assert (sys.modules["onnxruntime"].__name__ == "nnopt.ort") == is_switched
    pipe.send((results, getattr(job, "real_share", None)))
    while pipe.recv():
        job()
        start = time.perf_counter()
        job()
        pipe.send(time.perf_counter() - start)


def agree(ours: list, theirs: list) -> bool:
    def same(a: object, b: object) -> bool:
        if not isinstance(b, np.ndarray):
            return a == b and bool(b)
        return np.shape(a) == b.shape and bool(np.abs(a - b).max() <= TOLERANCE * np.abs(b).max())

    return len(ours) == len(theirs) > 0 and all(map(same, ours, theirs))


def race(name: str, folder: Path, rounds: int) -> tuple[bool, list[float], float | None]:
    """Whether the results agree, the seconds on ONNX Runtime and on nnopt, and the job's share of real tokens."""
    pipes, results = [], []
    for is_switched in False, True:
        pipes.append(spawn(serve, name, folder, is_switched))
        result, share = pipes[-1].recv()
        results.append(result)
    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        for pipe, own in zip(pipes, times):
            time.sleep(0.2)  # lets the other engine's spinning threads fall asleep
            pipe.send(True)
            own.append(pipe.recv())
    for pipe in pipes:
        pipe.send(False)
    return agree(results[1], results[0]), [statistics.median(own) for own in times if own], share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    ratios, all_agree = [], True
    for name in args.names or LIBRARIES:
        agrees, seconds, share = race(name, args.folder, args.rounds)
        all_agree &= agrees
        speed = ""
        if seconds:
            theirs, ours = seconds
            speed = f", ort {1e3 * theirs:.0f} ms, nnopt {1e3 * ours:.0f} ms, ratio {ours / theirs:.2f}"
            if share is None:
                ratios.append(ours / theirs)
            else:
                speed += f"; {share:.0%} of the tokens are real, and the ratio over that is {ours / theirs / share:.2f}"
        print(f"{name}: the results {'agree' if agrees else 'DIFFER'}{speed}", flush=True)
    if ratios:
        print(f"mean ratio without skipping: {statistics.mean(ratios):.3f}")
    sys.exit(not all_agree)


if __name__ == "__main__":
    main()
