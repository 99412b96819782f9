"""Generate text with distilgpt2 and a key/value cache. The past grows by a token each step, on the same code.

pip install torch transformers
python examples/export_decoder.py decoder.onnx
python examples/generate_text.py decoder.onnx "The best way to learn a language is"
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
from transformers import AutoTokenizer

import nnopt

Feeds = dict[str, np.ndarray]


def empty_past(model: nnopt.Model) -> Feeds:
    """Each layer's keys and values are [batch, heads, past, depth]."""
    return {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), port.dtype) for port in model.inputs[1:]}


def generate(run: Callable[[Feeds], list[np.ndarray]], prompt: Sequence[int], past: Feeds) -> Iterator[int]:
    """The likeliest next token, again and again."""
    tokens = np.array([prompt])
    while True:
        logits, *present = run({"input_ids": tokens, **past})
        tokens, past = logits.argmax(axis=-1, keepdims=True), dict(zip(past, present))
        yield tokens.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("decoder", help="the file that export_decoder.py wrote")
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--tokens", type=int, default=32)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    if not (prompt := tokenizer.encode(options.prompt)):
        parser.error("the prompt is empty")

    model = nnopt.compile(options.decoder)
    tokens = list(islice(generate(model.run, prompt, empty_past(model)), options.tokens))
    print(tokenizer.decode(prompt + tokens))


if __name__ == "__main__":
    main()
