"""A checkpoint is an ordinary model: the cache, pickles, settings and commands all work on it."""

import pickle
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from checkpoints import tiny

import nnopt
from nnopt import reference
from nnopt.inspection.inputs import random_inputs
from nnopt.inspection.subject import Subject
from nnopt.runtime import cache
from nnopt.tools.cli import main

CONFIG = tiny.config_of(num_hidden_layers=1)
IDS = np.array([[5, 7, 11, 13]])
FEEDS = {"input_ids": IDS, "attention_mask": np.ones_like(IDS)}


@pytest.fixture(params=["folder", "gguf"])
def source(request, tmp_path):
    """Each is in shards, in a folder of its own."""
    if request.param == "folder":
        return tiny.write_folder(tmp_path / "model", CONFIG, shards=2)
    (tmp_path / "model").mkdir()
    tiny.write_gguf(tmp_path / "model/a.gguf", CONFIG, split_max_tensors=8)
    return tmp_path / "model/a-00001-of-00002.gguf"


def test_a_pickle_needs_no_files(source, tmp_path):
    expected, pickled = tiny.evaluated(source, IDS), pickle.dumps(nnopt.compile(source))
    shutil.rmtree(tmp_path / "model")
    np.testing.assert_allclose(pickle.loads(pickled).stream().run(FEEDS)[0], expected, atol=1e-4)


def test_the_cache_serves_it_without_the_compiler_and_nothing_needs_pytorch(source):
    code = "import sys, nnopt; nnopt.load(sys.argv[1]) if sys.argv[2:] else nnopt.compile(sys.argv[1])"
    code += "; print(*sorted({'xdsl', 'torch', 'transformers', 'gguf', 'safetensors'} & set(sys.modules)))"
    nnopt.compile(source)
    assert source.name in [entry.name for entry in cache.entries()]
    assert subprocess.check_output([sys.executable, "-c", code, source], text=True) == "\n"
    assert subprocess.check_output([sys.executable, "-c", code, source, "load"], text=True) == "xdsl\n"


def test_the_cache_notices_another_config_and_other_weights(tmp_path):
    negated = {name: -weight for name, weight in tiny.random_weights(CONFIG).items()}
    for config, weights in (CONFIG, None), (CONFIG | {"rope_theta": 2.0}, None), (CONFIG, negated):
        tiny.write_folder(tmp_path, config, weights, shards=2)
        (logits,) = nnopt.compile(tmp_path).stream().run(FEEDS)
        np.testing.assert_allclose(logits, tiny.evaluated(tmp_path, IDS), atol=1e-4)


def test_the_logits_of_all_positions_can_be_asked_for(tmp_path):
    model = nnopt.compile(tiny.write_folder(tmp_path, CONFIG), outputs=["all_logits", "logits"])
    every, last = model.stream().run(FEEDS)
    expected = np.concatenate([tiny.evaluated(tmp_path, IDS[:, :count]) for count in range(1, 5)], 1)
    np.testing.assert_allclose(every, expected, atol=1e-4)
    np.testing.assert_allclose(last, expected[:, -1:], atol=1e-4)


def test_only_padding_may_lie_outside_the_vocabulary(tmp_path):
    model = nnopt.compile(tiny.write_folder(tmp_path, CONFIG))
    for token in -1, 100:
        with pytest.raises(nnopt.Error, match="input_ids must be from 0 to 99"):
            model.stream().run({"input_ids": [[5, token]], "attention_mask": [[1, 1]]})
        (logits,) = model.stream().run({"input_ids": [[5, token]], "attention_mask": [[1, 0]]})
        np.testing.assert_allclose(logits, tiny.evaluated(tmp_path, IDS[:, :1]), atol=1e-4)


def test_random_tokens_come_from_the_whole_of_a_quantized_table(tmp_path, monkeypatch):
    tensors = tiny.as_gguf_tensors(config := CONFIG | {"hidden_size": 32}, tiny.random_weights(config))
    tensors["token_embd.weight"] = "Q8_0", np.zeros((100, 34), np.uint8)
    monkeypatch.delattr(reference, "evaluate")
    ids = random_inputs(Subject(tiny.write_gguf(tmp_path / "model.gguf", config, tensors)))["input_ids"]
    assert 0 <= ids.min() < 10 and 90 < ids.max() < 100


def test_weights_of_16_bits_can_be_narrowed(tmp_path):
    config = CONFIG | {"model_type": "mixtral", "num_local_experts": 3, "num_experts_per_tok": 3}
    config |= {"hidden_size": 192, "intermediate_size": 200, "vocab_size": 300, "tie_word_embeddings": True}
    tiny.write_folder(tmp_path, config, tiny.random_weights(config, ml_dtypes.bfloat16))
    exact = tiny.evaluated(tmp_path, IDS)
    module = nnopt.optimize(tmp_path, nnopt.Settings(weights="int8"))
    constants = [op.operator.value.array for op in module.walk() if op.name == "nn.constant"]
    assert {array.dtype for array in constants if array.size >= 300 * 192} == {np.dtype(np.int8)}
    narrow = tiny.evaluated(module, IDS)
    assert 1e-4 < np.abs(narrow - exact).max() / np.abs(exact).max() < 0.03


@pytest.mark.slow
def test_the_commands_take_a_checkpoint(tmp_path, capsys):
    source = tiny.write_folder(tmp_path / "model", CONFIG)
    built, page = tmp_path / "model.nnopt", tmp_path / "report.html"
    for verb, *options in (
        ["check"],
        ["profile"],
        ["bench", "--past", 9],
        ["report", "-o", page],
        ["build", "-o", built],
    ):
        assert main([verb, str(source), *map(str, options)]) == 0
    assert "q_proj" in capsys.readouterr().out and "q_proj" in page.read_text(encoding="utf-8")
    (logits,) = nnopt.compile(built, trusted=True).stream().run(FEEDS)
    np.testing.assert_allclose(logits, tiny.evaluated(source, IDS), atol=1e-4)
