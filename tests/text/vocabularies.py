"""Small vocabularies, each as a folder has it and as a GGUF file's metadata."""

import json

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

TEXT = "The cat sat on the mat. The dog's dinner isn't there: 1234567 crumbs, naïve café!\n\n  Then they left. " * 3
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level():
    tokenizer = Tokenizer(models.BPE())
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(QWEN2), "isolated"), as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    options = {"special_tokens": CONTROLS, "initial_alphabet": as_bytes.alphabet(), "show_progress": False}
    tokenizer.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=300, **options))
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def byte_level_metadata(**changes):
    tokenizer = byte_level()
    tokens = list(map(tokenizer.id_to_token, range(tokenizer.get_vocab_size())))
    values = {
        "model": "gpt2",
        "pre": "qwen2",
        "tokens": tokens,
        "token_type": np.array([3 if token in CONTROLS else 4 if token == "<think>" else 1 for token in tokens]),
        "merges": [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]],
        "eos_token_id": 0,
    }
    return {f"tokenizer.ggml.{name}": value for name, value in (values | changes).items()}


JOINS = [("t", "h"), ("a", "t"), ("th", "e"), ("▁", "the"), ("h", "a"), ("▁", "c"), ("s", ">"), ("<", "s>")]
PIECES = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
PIECES += [left + right for left, right in JOINS[:-1]] + list("▁theacs<>")


def sentence_piece():
    """Its last join makes a control token of words."""
    tokenizer = Tokenizer(models.BPE(dict(zip(PIECES, range(999))), JOINS, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(PIECES[:3])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def sentence_piece_metadata(**changes):
    types = np.array([2, 3, 3] + [6] * 256 + [1] * (len(PIECES) - 259))
    values = {"model": "llama", "tokens": PIECES, "token_type": types, "scores": -np.arange(len(PIECES), dtype="f4")}
    return {f"tokenizer.ggml.{name}": value for name, value in (values | changes).items()}


def write(folder, tokenizer, **settings):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
