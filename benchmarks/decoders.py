"""Write 4-bit decoders with random weights, in the form of onnxruntime-genai's builder, for decode.py.

    python benchmarks/decoders.py OUT_DIR [NAME ...]

They differ from SmolLM2 in their widths, heads, blocks and zero points. `smollm` is that model's shape for llama.cpp.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

RANDOM = np.random.default_rng(0)


class Shape(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    tokens: int
    block: int = 32
    bits: int = 4
    has_zeros: bool = False
    accuracy_level: int = 4


SHAPES = {
    "narrow_heads": Shape(12, 896, 4864, 14, 2, 32000, block=128),
    "wide_heads": Shape(8, 1024, 2816, 8, 8, 32000, block=64, has_zeros=True),
    "short_blocks": Shape(12, 640, 2048, 4, 1, 32000, block=16),
    "eight_bits": Shape(8, 768, 2048, 12, 4, 32000, bits=8),
    "exact": Shape(12, 768, 2048, 12, 4, 32000, accuracy_level=0),
    "billion": Shape(16, 2048, 8192, 32, 8, 32000),
}
SMOLLM = Shape(30, 576, 1536, 9, 3, 49152)


def product(shape: Shape, weights: dict[str, np.ndarray], name: str, x: str, rows: int, columns: int) -> str:
    """The text of a MatMulNBits node. Its random weights are added to `weights`."""
    blocks, spread = columns // shape.block, np.float32(2**shape.bits * columns**0.5)
    own = {
        f"{name}_w": RANDOM.integers(0, 256, (rows, blocks, shape.block * shape.bits // 8), np.uint8),
        f"{name}_s": RANDOM.standard_normal((rows, blocks), np.float32) / spread,
    }
    if shape.has_zeros:
        own[f"{name}_z"] = RANDOM.choice(np.uint8([0x77, 0x78, 0x87, 0x88]), (rows, -(-blocks // 2)))
    weights.update(own)
    form = f"bits = {shape.bits}, block_size = {shape.block}, accuracy_level = {shape.accuracy_level}"
    return f"{name} = com.microsoft.MatMulNBits<K = {columns}, N = {rows}, {form}>({', '.join([x, *own])})"


def layer(shape: Shape, weights: dict[str, np.ndarray], i: int) -> list[str]:
    times, (width, hidden, heads, key_heads) = partial(product, shape, weights), shape[1:5]
    past, present = (f'"{when}.{i}.key", "{when}.{i}.value"' for when in ("past_key_values", "present"))
    attention = f"com.microsoft.GroupQueryAttention<num_heads = {heads}, kv_num_heads = {key_heads}, do_rotary = 1>"
    return [
        f"n{i} = SimplifiedLayerNormalization(x{i}, gain)",
        times(f"qkv{i}", f"n{i}", (heads + 2 * key_heads) * width // heads, width),
        f'a{i}, {present} = {attention}(qkv{i}, "", "", {past}, lengths, total, cos, sin)',
        times(f"o{i}", f"a{i}", width, width),
        f"r{i} = Add(x{i}, o{i})  m{i} = SimplifiedLayerNormalization(r{i}, gain)",
        times(f"g{i}", f"m{i}", hidden, width),
        times(f"u{i}", f"m{i}", hidden, width),
        f"s{i} = Sigmoid(g{i})  t{i} = Mul(g{i}, s{i})  h{i} = Mul(t{i}, u{i})",
        times(f"d{i}", f"h{i}", width, hidden),
        f"x{i + 1} = Add(r{i}, d{i})",
    ]


def write_onnx(shape: Shape, path: Path) -> None:
    depth = shape.width // shape.heads
    angles = np.arange(2048)[:, None] * 1e4 ** -np.linspace(0, 1, depth // 2)
    weights = {"cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles)), "gain": np.ones(shape.width, "f4")}
    weights |= {"one": np.int64([1]), "axis": np.array(1, np.int64), "end": np.int64([-1])}
    weights["table"] = RANDOM.standard_normal((shape.tokens, shape.width), np.float32).astype(np.float16)
    nodes = [
        "sums = ReduceSum<keepdims = 0>(attention_mask, one)  last = Sub(sums, one)  lengths = Cast<to = 6>(last)",
        "sizes = Shape(attention_mask)  size = Gather(sizes, axis)  total = Cast<to = 6>(size)",
        "rows = Gather(table, input_ids)  x0 = Cast<to = 1>(rows)",
        *(node for i in range(shape.layers) for node in layer(shape, weights, i)),
        f"final = Gather<axis = 1>(x{shape.layers}, end)",
        product(shape, weights, "logits", "final", shape.tokens, shape.width),
    ]
    parts = [f"{i}.{part}" for i in range(shape.layers) for part in ("key", "value")]
    pasts, presents = (
        ", ".join(f'float[batch, {shape.key_heads}, {length}, {depth}] "{when}.{part}"' for part in parts)
        for when, length in [("past_key_values", "past"), ("present", "all")]
    )
    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    inputs = f"int64[batch, n] input_ids, int64[batch, all] attention_mask, {pasts}"
    outputs = f"float[batch, 1, {shape.tokens}] logits, {presents}"
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {'  '.join(nodes)} }}")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    path.with_name(f"{path.name}.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    past = {f"past_key_values.{part}": np.zeros((1, shape.key_heads, 0, depth), np.float32) for part in parts}
    np.savez(path.with_suffix(".npz"), input_ids=[[1, 2]], attention_mask=[[1, 1]], **past)


def write_gguf(shape: Shape, path: Path) -> None:
    """Writes the model for llama.cpp, in Q4_0, with the embedding table tied to the output layer."""
    import gguf

    file, depth = gguf.GGUFWriter(path, "llama"), shape.width // shape.heads
    sizes = {"block_count": shape.layers, "embedding_length": shape.width, "feed_forward_length": shape.hidden}
    sizes |= {"head_count": shape.heads, "head_count_kv": shape.key_heads, "rope_dimension_count": depth}
    sizes |= {"context_length": 2048, "vocab_size": shape.tokens, "layer_norm_rms_eps": 1e-5, "tokenizer_model": "none"}
    for name, value in sizes.items():
        getattr(file, f"add_{name}")(value)
    own = {"attn_q": shape.width, "attn_k": shape.key_heads * depth, "attn_v": shape.key_heads * depth}
    own |= {"attn_output": shape.width, "ffn_gate": shape.hidden, "ffn_up": shape.hidden}
    matrices = {f"blk.{i}.{name}": (rows, shape.width) for i in range(shape.layers) for name, rows in own.items()}
    matrices |= {f"blk.{i}.ffn_down": (shape.width, shape.hidden) for i in range(shape.layers)}
    for name, size in {"token_embd": (shape.tokens, shape.width), **matrices}.items():
        kind = gguf.GGMLQuantizationType.Q4_0
        file.add_tensor(
            f"{name}.weight", gguf.quantize(RANDOM.standard_normal(size, np.float32) / 50, kind), raw_dtype=kind
        )
    for name in ["output", *(f"blk.{i}.{part}" for i in range(shape.layers) for part in ("attn", "ffn"))]:
        file.add_tensor(f"{name}_norm.weight", np.ones(shape.width, np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="OUT_DIR")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(SHAPES)}, smollm")
    args = parser.parse_args()
    if unknown := set(args.names) - {*SHAPES, "smollm"}:
        parser.error(f"no model is named {min(unknown)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names or SHAPES:
        if name == "smollm":
            write_gguf(SMOLLM, args.folder / "smollm.gguf")
        else:
            write_onnx(SHAPES[name], args.folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
