"""Finding a checkpoint's files, and reading those that are damaged."""

import json
import struct
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import gguf
import numpy as np
import pytest
from checkpoints import tiny

import nnopt
from nnopt.core.system.held import HeldFile
from nnopt.frontends.checkpoints.opening import Checkpoint, open_checkpoint
from nnopt.frontends.checkpoints.reading import checked

IDS = np.array([[5, 7, 11]])
CONFIG = tiny.config_of("qwen2", num_hidden_layers=1, tie_word_embeddings=True)
VOCABULARY = {"tokenizer.ggml.tokens": ["a", "", "été"], "tokenizer.ggml.scores": [0.5, -1.0, 2.0]}


@pytest.fixture
def file(tmp_path):
    return tiny.write_gguf(tmp_path / "model.gguf", CONFIG, metadata=VOCABULARY)


@pytest.fixture
def folder(tmp_path):
    return tiny.write_folder(tmp_path / "folder", CONFIG)


def test_the_header_is_read_as_the_formats_own_library_reads_it(tmp_path):
    long = {"tokenizer.ggml.merges": [f"{i} {'x' * 500}" for i in range(5000)], "general.a": True, "general.b": 0.25}
    file = tiny.write_gguf(tmp_path / "model.gguf", CONFIG, metadata=VOCABULARY | long)
    ours, theirs = open_checkpoint(file), gguf.GGUFReader(file)
    listed = {key: each.tolist() if isinstance(each, np.ndarray) else each for key, each in ours.metadata.items()}
    assert listed == {key: field.contents() for key, field in theirs.fields.items() if not key.startswith("GGUF.")}
    tensors = {name: tensor.read().tobytes() for name, tensor in ours.tensors().items()}
    assert tensors == {tensor.name: tensor.data.tobytes() for tensor in theirs.tensors}
    assert ours.context_length == 256


def test_metadata_needs_no_compiler(file, folder):
    code = "import sys; from nnopt.frontends.checkpoints.opening import open_checkpoint as o"
    code += "; print([o(path).context_length for path in sys.argv[1:]], 'xdsl' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, file, folder], text=True) == "[256, 256] False\n"


def test_any_shard_of_a_gguf_file_gives_the_whole(file, tmp_path):
    tiny.write_gguf(tmp_path / "split.gguf", CONFIG, split_max_tensors=6)
    first, second, third = sorted(tmp_path.glob("split-*"))
    for shard in first, third:
        np.testing.assert_array_equal(tiny.evaluated(shard, IDS), tiny.evaluated(file, IDS))
    with pytest.raises(nnopt.Error, match="this is shard 1 of 3"):
        nnopt.load(first.read_bytes())
    with pytest.raises(nnopt.Error, match="this is shard 2 of 3"):
        nnopt.load(second.read_bytes())
    second.write_bytes(third.read_bytes())
    with pytest.raises(nnopt.Error, match=f"{second.name}: this is shard 3 of 3"):
        nnopt.load(first)
    second.unlink()
    with pytest.raises(nnopt.Error, match=f"'{second.name}' is missing"):
        nnopt.load(first)


def test_a_gguf_file_may_join_queries_keys_and_values(tmp_path):
    config = tiny.config_of(attention_bias=True)
    tensors = tiny.as_gguf_tensors(config, tiny.random_weights(config))
    expected = tiny.evaluated(tiny.write_gguf(tmp_path / "apart.gguf", config, tensors), IDS)
    for name in "blk.0.attn_{}.weight", "blk.0.attn_{}.bias", "blk.1.attn_{}.weight":
        tensors[name.format("qkv")] = np.concatenate([tensors.pop(name.format(part)) for part in "qkv"])
    joined = tiny.write_gguf(tmp_path / "joined.gguf", config, tensors)
    np.testing.assert_array_equal(tiny.evaluated(joined, IDS), expected)


def test_a_gguf_files_factor_of_attention_holds_for_layers_with_a_window_too(tmp_path):
    config = tiny.config_of("gemma3_text", num_hidden_layers=6)
    metadata = {"*.attention.sliding_window": 5, "*.rope.scaling.attn_factor": 1.5}
    design, _ = checked(open_checkpoint(tiny.write_gguf(tmp_path / "model.gguf", config, metadata=metadata)))
    assert {(layer.window, layer.rotation.gain) for layer in design.layers} == {(5, 1.5), (None, 1.5)}


def test_a_tied_table_may_be_saved_under_either_name_or_both(folder, tmp_path):
    weights = tiny.random_weights(CONFIG)
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    both = tiny.write_folder(tmp_path / "both", CONFIG, weights)
    del weights["model.embed_tokens.weight"]
    for other in both, tiny.write_folder(tmp_path / "head", CONFIG, weights):
        np.testing.assert_array_equal(tiny.evaluated(other, IDS), tiny.evaluated(folder, IDS))


@pytest.mark.posix
def test_a_folder_may_be_shards_that_are_links_into_a_download_cache(folder, tmp_path):
    blobs, snapshot = tiny.write_folder(tmp_path / "blobs", CONFIG, shards=3), tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    for number, path in enumerate(list(blobs.iterdir())):
        (snapshot / path.name).symlink_to(f"../../blobs/{path.rename(blobs / str(number)).name}")
    np.testing.assert_array_equal(tiny.evaluated(snapshot, IDS), tiny.evaluated(folder, IDS))


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"config.json": None}, "has no config.json"),
        ({"config.json": "[]"}, "config.json must be a JSON object"),
        ({"config.json": "[" * 100000}, "config.json is not valid JSON"),
        ({"model.safetensors": None, "pytorch_model.bin": ""}, "only safetensors are read"),
        ({"model.safetensors": None, "small.gguf": ""}, "such as small.gguf"),
        ({"model.safetensors": "version https://git-lfs.github.com/spec/v1"}, "model.safetensors: this is a Git LFS"),
        ({"model.safetensors": ""}, "cut short"),
        ({"adapter_config.json": "{}"}, "holds an adapter"),
        ({"model.safetensors": None, "model.safetensors.index.json": "{}"}, "needs a weight_map"),
        (
            {"model.safetensors": None, "model.safetensors.index.json": '{"weight_map": {"a": "../a.safetensors"}}'},
            "no safetensors file of this folder",
        ),
    ],
)
def test_a_folder_that_is_no_checkpoint_says_why(changes, error, folder):
    for name, text in changes.items():
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    with pytest.raises(nnopt.Error, match=error):
        nnopt.compile(folder)


def test_a_file_that_is_cut_short_says_so(file, folder):
    for source, path in (file, file), (folder, folder / "model.safetensors"):
        data = path.read_bytes()
        for size in *range(9, 1500, 97), len(data) // 2, len(data) - 40:
            path.write_bytes(data[:size])
            with pytest.raises(nnopt.Error, match=f"cut short, or its header is wrong: it has {size:,} bytes"):
                nnopt.compile(source)


@pytest.mark.parametrize(
    ("content", "error"), [(b"", "cut short"), (bytes(99), "may be unfinished"), (b"<html>", "this is a web page")]
)
def test_a_download_that_failed_is_not_taken_for_onnx(content, error, file):
    file.write_bytes(content)
    with pytest.raises(nnopt.Error, match=error):
        nnopt.compile(file)


def _string(text):
    return struct.pack("<Q", len(text)) + text


def _gguf(tensors, values, *parts):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, values) + b"".join(parts)


def _tensor(name, size, offset):
    return _string(name) + struct.pack("<IQIQ", 1, size, 0, offset)


@pytest.mark.parametrize(
    ("header", "error"),
    [
        (_gguf(2**40, 0), "1,099,511,627,776 tensors"),
        (_gguf(0, 2**40), "1,099,511,627,776 key-values"),
        (_gguf(0, 1, struct.pack("<Q", 150 << 20)), "longer than 64 MB"),
        (_gguf(0, 1, _string(b"k"), struct.pack("<IIQ", 9, 8, 20_000_000)), "'k': it claims 20,000,000 strings"),
        (_gguf(0, 1, _string(b"k"), struct.pack("<IIQ", 9, 6, 40_000_000)), "'k': it would be longer than 64 MB"),
        (_gguf(0, 1, _string(b"k"), struct.pack("<IIQ", 9, 9, 1)), "cannot hold values of type 9"),
        (_gguf(1, 0, _tensor(b"a", 2**62, 0)), "the tensor 'a' ends at"),
        (_gguf(2, 0, _tensor(b"a", 2**25, 0), _tensor(b"b", 2**25, 32)), "'a' and 'b' overlap"),
        (b"GGUF" + struct.pack(">I", 3), "big-endian"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_that_lies_costs_no_memory_even_in_a_large_file(header, error, tmp_path):
    with open(path := tmp_path / "large.gguf", "wb") as stream:
        stream.write(header)
        stream.truncate(200 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(nnopt.Error, match=error):
            open_checkpoint(path).tensors()
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def _mutations(data, header_size, count):
    """Copies in which a few bytes or whole numbers of the header are changed, or taken out."""
    random = np.random.default_rng(0)
    extremes = [struct.pack("<Q", number) for number in (0, 1, 9, 2**31, 2**32 - 1, 2**63, 2**64 - 1)]
    for _ in range(count):
        changed = bytearray(data)
        for at in random.integers(4, header_size, random.integers(1, 3)):
            new = [random.bytes(1), bytes([random.choice(list(b'0123456789-."[]{},'))]), b""]
            new = [*new, *extremes][random.integers(3) if random.random() < 0.7 else 3 + random.integers(7)]
            changed[at : at + max(len(new), 1)] = new
        yield bytes(changed)


def _assert_only_errors(checkpoints):
    """Whatever passes the checks must also be readable. Some must pass and some must not, or the test is idle."""
    passed, count = 0, 0
    for count, checkpoint in enumerate(checkpoints, 1):  # noqa: B007
        with suppress(nnopt.Error):
            for tensor in checked(checkpoint)[1].values():
                assert tensor.read().size == tensor.nbytes
            passed += 1
    assert 0 < passed < count


@pytest.mark.parametrize("count", [1000, pytest.param(10000, marks=pytest.mark.slow)])
def test_random_damage_to_a_header_gives_only_our_errors(count, file, folder):
    mutations = _mutations(file.read_bytes(), gguf.GGUFReader(file).data_offset, count)
    _assert_only_errors(Checkpoint(HeldFile(data), {}) for data in mutations)
    config, weights = HeldFile(folder / "config.json"), (folder / "model.safetensors").read_bytes()
    mutations = _mutations(weights, 8 + int.from_bytes(weights[:8], "little"), count)
    _assert_only_errors(Checkpoint(config, {"model.safetensors": HeldFile(data)}) for data in mutations)


def test_any_value_of_any_option_gives_only_our_errors(tmp_path):
    values = [None, True, 0, 1, -1, 2**31 - 1, 10**400, 1e-29, 1e29, 0.5, "", [], [[1]], {}, {"full_attention": 1}]
    yarn = {"rope_type": "yarn", "factor": 2, "beta_fast": 8, "beta_slow": 2, "mscale": 1, "mscale_all_dim": 1}
    llama3 = {"rope_type": "llama3", "factor": 2, "low_freq_factor": 1, "high_freq_factor": 4, "rope_theta": 50}
    configs = [
        tiny.config_of("gemma3_text", rope_scaling=yarn, sliding_window=4, layer_types=None, architectures=None),
        tiny.config_of("qwen3_moe", rope_scaling=llama3, num_experts=2, num_experts_per_tok=1, moe_intermediate_size=8),
    ]
    for number, config in enumerate(configs):
        weights = {
            "model.safetensors": HeldFile(tiny.write_folder(tmp_path / str(number), config) / "model.safetensors")
        }
        scaling = config["rope_scaling"]
        changed = [config | {name: value} for name in config for value in values]
        changed += [config | {"rope_scaling": scaling | {name: value}} for name in scaling for value in values]
        _assert_only_errors(Checkpoint(HeldFile(json.dumps(each).encode()), weights) for each in changed)
