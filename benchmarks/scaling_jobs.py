"""The work that scaling.py measures. Each function prepares a job of some size in a folder, and gives that job.

A job is called in another process. It first does what should not be measured, and then gives the work that should.
"""

import contextlib
import io
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from scaling_graphs import Graph

import nnopt
from nnopt.tools import cli

Work = Callable[[], object]
Job = Callable[[], Work]
RANDOM = np.random.default_rng(0)
PROMPT_TOKENS, NEW_TOKENS = 100, 40


def _compiling(path: Path) -> Work:
    return partial(nnopt.compile, path, threads=2, cache=False)


def onnx_model(build: Callable[[int], onnx.ModelProto], folder: Path, count: int) -> Job:
    onnx.save(build(count), folder / "model.onnx")
    return partial(_compiling, folder / "model.onnx")


def _weights(*shape: int) -> np.ndarray:
    return (RANDOM.random(shape, np.float32) - 0.5) / shape[-1] ** 0.5


def _write_checkpoint(folder: Path, layers: int, hidden: int, inner: int) -> None:
    """Writes a Llama with random weights of 16 bits, whose tokens are the 256 bytes."""
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    parts = {f"self_attn.{name}_proj": (hidden, hidden) for name in "qkvo"}
    parts |= {"mlp.gate_proj": (inner, hidden), "mlp.up_proj": (inner, hidden), "mlp.down_proj": (hidden, inner)}
    parts |= {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
    shapes = {f"layers.{layer}.{name}": shape for layer in range(layers) for name, shape in parts.items()}
    shapes |= {"embed_tokens": (256, hidden), "norm": (hidden,)}
    tensors = {f"model.{name}.weight": _weights(*shape).astype(np.float16) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")

    config = {
        "model_type": "llama",
        "vocab_size": 256,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": hidden // 64,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))

    vocabulary = {byte: number for number, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


def deep_checkpoint(folder: Path, layers: int) -> Job:
    _write_checkpoint(folder, layers, hidden=256, inner=512)
    return partial(_compiling, folder)


def heavy_checkpoint(folder: Path, megabytes: int) -> Job:
    _write_checkpoint(folder, layers=8, hidden=512, inner=megabytes * 32)
    return partial(_compiling, folder)


def _stepping(folder: Path, rows: int) -> Work:
    stream = nnopt.compile(folder, threads=1, cache=False).stream()
    mask = np.arange(PROMPT_TOKENS) < RANDOM.integers(1, PROMPT_TOKENS, (rows, 1))

    def work() -> None:
        (logits,) = stream.run({"input_ids": RANDOM.integers(0, 256, mask.shape), "attention_mask": mask})
        for _ in range(NEW_TOKENS):
            (logits,) = stream.run({"input_ids": logits.argmax(2), "attention_mask": np.ones((rows, 1), np.int64)})

    return work


def ragged_stream(folder: Path, rows: int) -> Job:
    _write_checkpoint(folder, layers=8, hidden=256, inner=512)
    return partial(_stepping, folder, rows)


def _generating(folder: Path, count: int) -> Work:
    from nnopt.text import LanguageModel

    prompts = [f"{number} " * RANDOM.integers(1, PROMPT_TOKENS // 4) for number in range(count)]
    return partial(LanguageModel(folder, threads=1).generate, prompts, max_tokens=NEW_TOKENS, seed=0)


def conversations(folder: Path, count: int) -> Job:
    _write_checkpoint(folder, layers=8, hidden=256, inner=512)
    return partial(_generating, folder, count)


def _write_stablehlo(folder: Path, layers: int, width: int) -> Job:
    """Writes residual layers of four ops, with their weights in hexadecimal, as JAX prints them."""
    rows, matrix = f"tensor<4x{width}xf32>", f"tensor<{width}x{width}xf32>"
    lines = [f"func.func public @main(%x0: {rows}) -> {rows} {{"]
    for i in range(layers):
        lines += [
            f'%w{i} = stablehlo.constant dense<"0x{_weights(width, width).tobytes().hex()}"> : {matrix}',
            f"%p{i} = stablehlo.dot_general %x{i}, %w{i}, contracting_dims = [1] x [0] : ({rows}, {matrix}) -> {rows}",
            f"%t{i} = stablehlo.tanh %p{i} : {rows}",
            f"%x{i + 1} = stablehlo.add %x{i}, %t{i} : {rows}",
        ]
    (folder / "model.mlir").write_text("\n".join([*lines, f"return %x{layers} : {rows}", "}"]))
    return partial(_compiling, folder / "model.mlir")


def long_stablehlo(folder: Path, ops: int) -> Job:
    return _write_stablehlo(folder, ops // 4, width=16)


def heavy_stablehlo(folder: Path, megabytes: int) -> Job:
    return _write_stablehlo(folder, megabytes // 8, width=1024)


def _quantizing(folder: Path) -> Work:
    files = [folder / "model.onnx", "--inputs", folder / "samples.npz", "-o", folder / "small.onnx"]

    def work() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            code = cli.main(["quantize", *map(str, files), "--tolerance", "0.1", "--threads", "1"])
        assert code == 0, "the model was not quantized"

    return work


def calibration(folder: Path, samples: int) -> Job:
    g, x = Graph("batch", 3, 96, 96), "x"
    for channels in 3, 32, 32:
        x = g.op("Relu", g.op("Conv", x, g.weight(32, channels, 3, 3)))
    onnx.save(g.model(x), folder / "model.onnx")
    np.savez(folder / "samples.npz", x=RANDOM.random((samples, 3, 96, 96), np.float32))
    return partial(_quantizing, folder)
