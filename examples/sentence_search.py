"""Search sentences by meaning, with all-MiniLM-L6-v2. One compile serves every batch size and length.

pip install transformers
python examples/sentence_search.py "how do I bake a loaf?" [FILE_WITH_A_SENTENCE_PER_LINE]
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

import nnopt

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH = 32
SENTENCES = [
    "The night train to Vienna leaves from platform four.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "A compiler turns source code into machine instructions.",
    "Her cat sleeps on the radiator all winter.",
    "Interest rates fell for the third month in a row.",
    "Jupiter has dozens of moons.",
    "The goalkeeper saved two penalties in the final.",
    "Water the tomatoes early in the morning.",
]


class Embedder:
    def __init__(self) -> None:
        self.model = nnopt.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        self.tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)

    def __call__(self, sentences: list[str]) -> np.ndarray:
        """A unit vector for each sentence: the mean over its tokens."""
        feeds = self.tokenizer(sentences, padding=True, truncation=True, max_length=256, return_tensors="np")
        sums = (self.model(**feeds) * feeds["attention_mask"][..., None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("query", nargs="?", default="how do I bake a loaf?")
    parser.add_argument("file", nargs="?", type=Path)
    options = parser.parse_args()
    lines = options.file.read_text(encoding="utf-8-sig").splitlines() if options.file else SENTENCES
    if not (sentences := [line for line in lines if line.strip()]):
        parser.error(f"{options.file} has no sentences")

    embed = Embedder()
    vectors = np.concatenate([embed(sentences[start : start + BATCH]) for start in range(0, len(sentences), BATCH)])
    scores = vectors @ embed([options.query])[0]
    for index in np.argsort(-scores)[:3]:
        print(f"{scores[index]:5.2f}  {sentences[index]}")


if __name__ == "__main__":
    main()
