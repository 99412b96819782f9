import os
import runpy
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import psutil
import pytest

import nnopt

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(script, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / script, *arguments], text=True)


def test_the_demo_sees_each_direction():
    output = output_of("demo.py")
    for direction in "horizontal", "vertical", "rising", "falling":
        assert f"{direction + ' stripes':<20}seen as {direction}" in output
    before, after = map(int, output.split("all ops")[1].split()[:2])
    assert after < before


def test_batches_run_on_two_dask_worker_processes():
    example = runpy.run_path(EXAMPLES / "dask_inference.py")
    module = nnopt.load(EXAMPLES / "stripes.mlir")
    random = np.random.default_rng(0)
    batches = [random.uniform(0, 255, (size, 96, 96, 3)).astype(np.float32) for size in (1, 2, 3, 5, 2, 1)]

    def listening():
        return {c.laddr.ip for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN}

    model = nnopt.compile(module, threads=1, cache=False)
    with example["local_client"]() as client:
        results = example["predict_all"](client, model, batches)
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        assert [listening(), *client.run(listening).values()] == [{"127.0.0.1"}] * 3
    for result, batch in zip(results, batches, strict=True):
        np.testing.assert_allclose(result, model(batch), atol=1e-4)


@pytest.mark.download
def test_sentence_search_finds_the_meaning():
    assert "Knead the dough" in output_of("sentence_search.py", "how do I bake a loaf?").splitlines()[0]


@pytest.mark.download
def test_piper_speaks_sentences_of_any_length_from_one_version(tool, tmp_path):
    tool("espeak-ng")
    output = output_of("speak.py", tmp_path / "speech.wav", "Hello.", "A compiler can speak, and at any length.")
    assert "from 1 compiled version" in output
    with wave.open(str(tmp_path / "speech.wav")) as file:
        sound = np.frombuffer(file.readframes(-1), np.int16)
        assert 2 < sound.size / file.getframerate() < 6 and sound.std() > 500


@pytest.mark.download
def test_minilm_agrees_with_unoptimized_onnx_runtime_at_any_shape():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    general = nnopt.compile(path)
    pinned = nnopt.compile(path, shapes={port.name: (2, 37) for port in general.inputs})
    random = np.random.default_rng(0)
    for model, shape in [(pinned, (2, 37)), *((general, shape) for shape in [(1, 1), (1, 16), (3, 129), (1, 512)])]:
        ids = random.integers(1000, 20000, shape)
        mask = (np.arange(shape[1]) <= random.integers(shape[1] // 2, shape[1], (shape[0], 1))).astype(np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        (expected,) = session.run(None, feeds)
        np.testing.assert_allclose(model(**feeds), expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    assert general.versions == 1
    with pytest.raises(nnopt.Error):
        general(**dict.fromkeys(feeds, np.ones((1, 513), np.int64)))
    with pytest.raises(nnopt.Error, match="out of range"):
        general(**{**feeds, "input_ids": ids + 30000})
