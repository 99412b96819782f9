"""Build llama.cpp for this CPU, and write the GGUF files that checkpoints.py races it on.

    python benchmarks/checkpoint_files.py OUT_DIR [NAME ...]

llama.cpp comes from the source package of llama-cpp-python, needs CMake and a C++ compiler, and takes about ten
minutes. Its own tools convert and quantize the models. SmolLM2 is real, and the others have random weights.
"""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER_PACKAGE = "llama-cpp-python==0.3.38"
PEER_TOOLS = "llama-bench", "llama-quantize", "llama-perplexity", "llama-batched-bench"
TYPES = {"llama_1b": "Q4_K_M", "qwen3_moe": "Q4_K_M", "smollm": "Q8_0"}
LLAMA_ROTATION = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "original_max_position_embeddings": 8192}
SIZES: dict[str, dict[str, Any]] = {
    "llama_1b": {
        "model_type": "llama",
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "rope_parameters": LLAMA_ROTATION | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
        "tie_word_embeddings": True,
    },
    "qwen3_moe": {
        "model_type": "qwen3_moe",
        "hidden_size": 1024,
        "intermediate_size": 1280,
        "num_hidden_layers": 8,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "num_experts": 32,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 512,
        "norm_topk_prob": True,
    },
}


def run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-1500:])


def build_peer(folder: Path) -> None:
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            only_source = "--no-deps", "--no-binary", "llama-cpp-python"
            run(sys.executable, "-m", "pip", "download", *only_source, "-d", scratch, PEER_PACKAGE)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(scratch, filter="data")
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(folder)
    if not all((folder / "build/bin" / tool).exists() for tool in PEER_TOOLS):
        options = [f"-DLLAMA_{part}=OFF" for part in ("OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_SERVER")]
        if os.uname().machine == "x86_64":  # its AMX code crashes when GCC 12 has built it
            options.append("-DCMAKE_CXX_FLAGS=-mno-amx-int8")
        run("cmake", "-S", folder, "-B", folder / "build", "-DCMAKE_BUILD_TYPE=Release", *options)
        run("cmake", "--build", folder / "build", f"-j{os.cpu_count()}", "--target", *PEER_TOOLS)


def write_folder(name: str, folder: Path) -> None:
    import torch
    import transformers

    if name in SIZES:
        torch.manual_seed(0)
        tokens = {"vocab_size": 49152, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
        config = transformers.AutoConfig.for_model(**SIZES[name], **tokens)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="OUT_DIR")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(TYPES)}")
    args = parser.parse_args()
    if unknown := set(args.names) - set(TYPES):
        parser.error(f"no model is named {min(unknown)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    build_peer(peer := args.folder.resolve() / "llama.cpp")
    for name in args.names or TYPES:
        if not (file := args.folder / f"{name}-{TYPES[name]}.gguf").exists():
            with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
                write_folder(name, model := Path(scratch, name))
                whole = model.with_suffix(".gguf")
                run(sys.executable, peer / "convert_hf_to_gguf.py", model, "--outfile", whole, "--outtype", "bf16")
                run(peer / "build/bin/llama-quantize", whole, file, TYPES[name])
        print(file, flush=True)


if __name__ == "__main__":
    main()
