"""A stream whose cache lies in pages: rows have their own lengths, come and go, and never touch each other."""

import copy
from itertools import count

import numpy as np
import pytest
from api.test_stream_wholeness import is_stopped
from checkpoints import tiny

import nnopt
from nnopt.runtime.pages import Pool
from nnopt.schedule.memory import POSITIONS_IN_PAGE as PAGE

CONFIG = tiny.config_of("mistral", sliding_window=110, layer_types=["full_attention", "sliding_attention"])
POISON = 99
"""The token whose embedding is NaN."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    weights = tiny.random_weights(CONFIG)
    weights["model.embed_tokens.weight"][POISON] = np.nan
    return tiny.write_folder(tmp_path_factory.mktemp("model"), CONFIG, weights)


@pytest.fixture(scope="module")
def model(folder):
    return nnopt.compile(folder, threads=2)


def feeds_for(texts, generator=None):
    """Each text is padded on the left, or at random places, with ids that the model does not have."""
    width = max(map(len, texts)) + (generator is not None)
    ids, mask = np.full((len(texts), width), 10**6), np.zeros((len(texts), width), np.int64)
    for row, text in enumerate(texts):
        order = np.arange(width)[::-1] if generator is None else generator.permutation(width)
        places = np.sort(order[: len(text)])
        ids[row, places], mask[row, places] = text, 1
    return {"input_ids": ids, "attention_mask": mask}


def assert_follows(model, logits, text):
    expected = model.run(feeds_for([text]))[0][0]
    assert np.isnan(expected).all() == (POISON in text)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_walk_gives_what_plain_calls_of_single_rows_give(model, seed, monkeypatch):
    if seed == 0:
        monkeypatch.setattr("nnopt.runtime.pages.MOST_RESERVED_PAGES", 1)
    generator, stream, texts = np.random.default_rng(seed), model.stream(), []
    for _ in range(120):
        move = generator.choice(["step"] * 7 + ["select", "select", "cut", "copy", "state", "fail"])
        if move == "select" or not texts:
            rows = [generator.choice([None, *range(len(texts))]) for _ in range(generator.integers(0, 6))]
            stream.select(rows)
            texts = [[] if row is None else list(texts[row]) for row in rows]
        elif move == "step":
            rows = generator.permutation(len(texts))[: generator.integers(1, len(texts) + 1)].tolist()
            sizes = generator.choice([0, 1, 1, 1, 3, 7, 40, PAGE, 131], len(rows))
            new = [generator.integers(0, POISON + (generator.random() < 0.1), size).tolist() for size in sizes]
            (logits,) = stream.run(feeds_for(new, generator), rows=rows)
            for row, tokens, own in zip(rows, new, logits, strict=True):
                texts[row] += tokens
                if tokens:
                    assert_follows(model, own, texts[row])
        elif move == "cut":
            texts = [text[: generator.integers(0, len(text) + 1)] for text in texts]
            stream.truncate(list(map(len, texts)))
        elif move == "copy":
            other, stream = stream, copy.copy(stream)
            other.truncate(0)
            other.run(feeds_for([[POISON] * 9] * len(texts)))
        elif move == "state":
            state, stream = stream.state, model.stream()
            stream.reset(state)
        else:
            with pytest.raises(nnopt.Error, match="from 0 to 99"):
                stream.run(feeds_for([[1, 2, 100]] * len(texts)))
        assert stream.lengths == tuple(map(len, texts))
    assert model.versions == 1


def test_a_long_text_is_what_the_reference_computes(model, folder):
    text, stream = np.random.default_rng(0).integers(0, POISON, 3 * PAGE).tolist(), model.stream()
    for part in text[:200], text[200:-1], text[-1:]:
        (logits,) = stream.run(feeds_for([part]))
    np.testing.assert_allclose(logits, tiny.evaluated(folder, np.array([text])), rtol=0, atol=1e-4)


def test_a_mask_may_cover_the_past_and_truncate_counts_its_columns(model):
    stream, prompt = model.stream(), feeds_for([[5, 6], [7, 8, 9, 10]])
    stream.run(prompt)
    mask = np.pad(prompt["attention_mask"], [(0, 0), (0, 1)], constant_values=1)
    stream.run({"input_ids": [[1], [2]], "attention_mask": mask})
    assert (stream.length, stream.lengths) == (5, (3, 5))
    stream.truncate(3)
    assert (stream.length, stream.lengths) == (3, (1, 3))
    with pytest.raises(nnopt.Error, match="a 1 for each token that their row holds"):
        stream.run({"input_ids": [[1], [2]], "attention_mask": np.ones((2, 4), np.int64)})
    (logits,) = stream.run({"input_ids": [[1], [2]], "attention_mask": mask[:, :4]})
    assert_follows(model, logits[0], [5, 1])
    assert_follows(model, logits[1], [7, 8, 9, 2])


def test_rows_hold_the_pages_that_they_need_and_share_them_until_they_differ(model, monkeypatch):
    stream, copied, copy_page = model.stream(), [], Pool.copy_page
    monkeypatch.setattr(Pool, "copy_page", lambda *arguments: copied.append(arguments[-1]) or copy_page(*arguments))
    stream.run(feeds_for([[3] * (5 * PAGE + 2), [4], [5]]))
    for _ in range(PAGE):
        stream.run(feeds_for([[1], [2], [3]]))
    stream.truncate([5 * PAGE + 2, 1, 0])
    stream.select([0, 0, None, 1])
    assert not copied
    stream.run(feeds_for([[1]]), rows=[1])
    assert copied == [2] and len(stream.state["cache"]) == 6 + 1 + 1


OPERATIONS = {
    "a step": lambda stream: stream.run(feeds_for([[1], [2] * PAGE, [3]])),
    "select": lambda stream: stream.select([2, None]),
    "truncate": lambda stream: stream.truncate([0, 3, 1]),
    "reset": lambda stream: stream.reset(),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # as when a generator is being closed
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_whole_or_undone_wherever_it_is_interrupted(model, name):
    def interrupt():
        raise KeyboardInterrupt

    def contents(stream):
        return {name: tensor.tobytes() for name, tensor in stream.state.items()}

    (first := model.stream()).run(feeds_for([[1, 2, 3, 4], [5, 6]]))
    first.select([0, 0, 1])
    OPERATIONS[name](done := copy.copy(first))
    ends = [contents(first), contents(done)]
    for moment in count():
        if not is_stopped(OPERATIONS[name], stream := copy.copy(first), moment, interrupt):
            break
        assert contents(stream) in ends, f"at moment {moment}"
    assert moment > 10 and ends[0] != ends[1]


def test_mistakes_are_named_and_change_nothing(model):
    stream, feeds = model.stream(), feeds_for([[1, 2], [3]])
    with pytest.raises(nnopt.Error, match="the stream has no rows yet"):
        stream.run(feeds, rows=[0, 1])
    stream.run(feeds)
    state = stream.state
    for mistake, message in [
        (lambda: stream.run(feeds_for([[1]])), "is for 2 of the stream's rows, but its inputs have 1"),
        (lambda: stream.run(feeds, rows=[1, 1]), "twice"),
        (lambda: stream.run(feeds, rows=[0, 2]), "rows from 0 to 1"),
        (lambda: stream.run({**feeds, "attention_mask": [[1], [1]]}), "the model requires"),
        (lambda: stream.run({"input_ids": [[1], [1]]}), "missing input attention_mask"),
        (lambda: stream.run({**feeds, **state}), "carries the input 'cache'"),
        (lambda: stream.truncate([2, 2]), r"hold \[2, 1\] tokens"),
        (lambda: stream.truncate(3), "from 0 to 2"),
        (lambda: stream.select([0.5]), "integers"),
        (lambda: stream.reset({"cache": state["cache"]}), "must give all"),
        (lambda: stream.reset({**state, "cache.pages": [[0], [2]]}), "names a page"),
        (lambda: stream.reset({**state, "cache.lengths": [1, PAGE + 1]}), "that its pages hold"),
    ]:
        with pytest.raises(nnopt.Error, match=message):
            mistake()
        assert stream.lengths == (2, 1)
