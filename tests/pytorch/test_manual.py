"""The examples in docs/pytorch.md run as they stand, and its recipes do what it says of them."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from nnopt.pytorch import coverage

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("models")]

PAGE = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^#+ (.*?)\n(.*?)(?=^#|\Z)", PAGE, re.MULTILINE | re.DOTALL))
TEXT, SPEECH, SENTENCES = RECIPES = "Generating text with transformers", "Whisper", "sentence-transformers"


def names_after(*headings):
    """Run the examples under these headings as one script, with gradients on as they are in a new process."""
    names = {}
    with torch.enable_grad():
        for heading in headings:
            for block in re.findall(r"^```python\n(.*?)^```$", SECTIONS[heading], re.MULTILINE | re.DOTALL):
                exec(compile(block, f"docs/pytorch.md, {heading}", "exec"), names)
    return names


def warm_and_eager(models, function, *arguments):
    """The results of a call that must compile nothing and leave no op to PyTorch, and those of eager mode."""
    versions = [model.versions for model in models]
    with torch.enable_grad(), torch.compiler.set_stance("fail_on_recompile"), coverage() as covered:
        ours = function(*arguments)
    assert covered.calls and not covered.left and [model.versions for model in models] == versions
    with torch.compiler.set_stance("force_eager"):
        return ours, function(*arguments)


@pytest.mark.slow
def test_the_examples_run():
    covered = names_after(*(heading for heading in SECTIONS if heading not in RECIPES))["covered"]
    assert list(covered.left) == ["aten.linalg_solve_triangular"] and 0 < covered.share < 1


@pytest.mark.download
def test_generating_text(models):
    complete = names_after(TEXT)["complete"]
    for prompt, tokens in ("The capital of France is the city of", 20), ("Hello, my", 3):
        ours, theirs = warm_and_eager(models, complete, prompt, tokens)
        assert ours == theirs and len(ours) > len(prompt)


@pytest.mark.download
def test_whisper(models):
    from transformers import LogitsProcessorList

    names, scores = names_after(SPEECH), []

    def note_scores(ids, latest):
        scores.append(latest.nan_to_num(neginf=0))
        return latest

    net = names["net"]
    net.generate = partial(net.generate, logits_processor=LogitsProcessorList([note_scores]))
    tone = np.sin(np.arange(40000, dtype=np.float32) / 5)
    ours, theirs = warm_and_eager(models, names["transcribe"], tone)
    assert ours == theirs
    torch.testing.assert_close(*torch.stack(scores).chunk(2), rtol=0, atol=1e-4 * scores[-1].abs().max())


@pytest.mark.download
def test_sentence_transformers(models):
    encoder = names_after(SENTENCES)["encoder"]
    for texts in ["Is it warm?"], ["a", "b", "c"], ["A short one.", "A long one. " * 30]:
        np.testing.assert_allclose(*warm_and_eager(models, encoder.encode, texts), atol=1e-5)
