"""Chat with the 4-bit SmolLM2, which answers token by token. The conversation stays in a stream.

pip install onnxruntime-genai torch transformers  # all but the last only to make the file
python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smollm -p int4 -e cpu \\
    --extra_options hf_token=false prune_lm_head=true
python examples/generate_text.py smollm/model.onnx
"""

import argparse
import sys
from collections.abc import Iterator
from itertools import islice, takewhile

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import nnopt


class Chat:
    def __init__(self, model: nnopt.Model) -> None:
        self.stream, self.seen = model.stream(), list[int]()

    def continued(self, text: list[int]) -> Iterator[int]:
        """The likeliest tokens after a text. What it shares with the last text is not read again."""
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(self.seen, text[:-1])))
        self.stream.truncate(shared)
        self.seen, new = text[:shared], text[shared:]
        while True:
            mask = np.ones((1, len(self.seen) + len(new)), np.int64)
            (logits,) = self.stream.run({"input_ids": [new], "attention_mask": mask})
            self.seen, new = self.seen + new, [int(logits[0, -1].argmax())]
            yield new[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the ONNX file")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    chat, turns = Chat(nnopt.compile(options.model)), []

    print("Ask something, and end with Ctrl-D.", file=sys.stderr)
    for question in filter(None, map(str.strip, sys.stdin)):
        turns.append({"role": "user", "content": question})
        text = tokenizer.encode(tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))
        answer, printer = [], TextStreamer(tokenizer)
        for token in islice(takewhile(tokenizer.eos_token_id.__ne__, chat.continued(text)), options.tokens):
            answer.append(token)
            printer.put(np.array([token]))
        printer.end()
        turns.append({"role": "assistant", "content": tokenizer.decode(answer)})


if __name__ == "__main__":
    main()
