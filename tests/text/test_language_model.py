"""`LanguageModel` and `nnopt chat`, on a tiny decoder with random weights."""

import codecs
import io
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from checkpoints import tiny
from text import vocabularies as made
from tools.command_line import call

import nnopt
from nnopt.text import LanguageModel, hub, request, steps
from nnopt.text.rows import Rows
from nnopt.text.sampling import Sampling

CONFIG = tiny.config_of(vocab_size=304, num_hidden_layers=1, max_position_embeddings=600, eos_token_id=None)
PROMPTS = ["The", "The cat sat on the mat. " * 4, "é", "1234567 crumbs"]
GREEDY = {"temperature": 0, "max_tokens": 6}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The model has no end token, and three logits more than its vocabulary has tokens."""
    folder = tiny.write_folder(tmp_path_factory.mktemp("model"), CONFIG)
    return made.write(folder, made.byte_level(), chat_template=made.CHATML)


@pytest.fixture(scope="module")
def shared(folder):
    return LanguageModel(folder, threads=1)


@pytest.fixture
def llm(shared):
    """The same model for each test, which has forgotten all conversations."""
    shared._steps = steps.Steps(shared._steps._model)
    yield shared
    rest(shared)


def rest(llm):
    if thread := llm._steps._thread:
        thread.join()


@pytest.fixture
def reads(monkeypatch):
    """For each step, how many tokens it has read of each row."""
    steps, read = [], Rows.read

    def noting(self, parts):
        steps.append(list(map(len, parts.values())))
        return read(self, parts)

    monkeypatch.setattr(Rows, "read", noting)
    return steps


def say(monkeypatch, tokens):
    script = iter(tokens)
    monkeypatch.setattr(Sampling, "choose", lambda *_: next(script))


def user(text):
    return {"role": "user", "content": text}


def test_it_writes_the_likeliest_tokens_of_the_reference(llm, folder):
    tokens = llm.encode(PROMPTS[1])
    for _ in range(6):
        tokens.append(int(tiny.evaluated(folder, np.array([tokens]))[0, 0, :301].argmax()))
    data = b"".join(map(llm._vocabulary.bytes_of, tokens[-6:]))
    assert llm.generate(PROMPTS[1], **GREEDY) == codecs.utf_8_decode(data, "replace")[0]


def test_a_list_shares_its_steps_and_gives_the_texts_of_single_calls(llm, reads, monkeypatch):
    options = {"max_tokens": 6, "seed": 3, "top_p": 0.9}
    together = llm.generate(PROMPTS, **options)
    assert reads == [[len(llm.encode(prompt)) for prompt in PROMPTS], *[[1] * 4] * 5]
    assert together == [llm.generate(prompt, **options) for prompt in PROMPTS]
    assert together != llm.generate(PROMPTS, **options | {"seed": 4})
    monkeypatch.setattr(steps, "ROWS_OF_A_CALL", 3)
    reads.clear()
    assert llm.generate(PROMPTS, **options) == together and max(map(len, reads)) == 3
    assert llm.generate([]) == [] and llm.generate("a", max_tokens=0) == ""


def test_a_step_does_not_look_through_the_prompts_that_wait(llm, monkeypatch):
    looks = []

    def look(self, name):
        looks.append(name)
        return object.__getattribute__(self, name)

    def looks_for(count):
        looks.clear()
        llm.generate(["a"] * count, temperature=0, max_tokens=1)
        rest(llm)
        return len(looks)

    monkeypatch.setattr(steps, "ROWS_OF_A_CALL", 1)
    monkeypatch.setattr(request.Request, "__getattribute__", look)
    assert looks_for(100) < 11 * looks_for(10)


def test_a_request_joins_at_the_next_step_and_a_long_prompt_stalls_nobody(llm, reads, monkeypatch):
    long, other = "7" * 200, []
    expected = [llm.generate(prompt, **GREEDY) for prompt in ("The", long)]
    reads.clear()
    choose = Sampling.choose

    def letting_another_in(*arguments):
        if not other:
            other.append(pool.submit(llm.generate, long, **GREEDY))
            while not llm._steps._waiting:
                threading.Event().wait(0.001)
        return choose(*arguments)

    monkeypatch.setattr(Sampling, "choose", letting_another_in)
    with ThreadPoolExecutor(1) as pool:
        assert [llm.generate("The", **GREEDY), other[0].result()] == expected
    assert reads[1:6] == [[1, 64], [1, 64], [1, 64], [1, 8], [1, 1]]


def test_many_threads_get_what_they_would_alone(llm):
    def ask(number):
        if number % 2:
            return llm.generate(PROMPTS[number % 4] * number, temperature=0, max_tokens=number)
        return "".join(llm.chat([user("cat " * number)], temperature=0, max_tokens=20))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(8))) == list(map(ask, range(8)))


def test_one_requests_error_touches_no_other(llm):
    sampling = Sampling(0, None, 1, 0, None)
    good, bad = (request.Request(ids, llm._call(6, None, sampling, is_chat=False)) for ids in ([50, 60], [50, 9999]))
    pieces = llm._steps.pieces([good, bad])
    assert next(pieces)[1] == llm.generate(llm.decode([50, 60]), **GREEDY)
    with pytest.raises(nnopt.Error, match="from 0 to 303"):
        next(pieces)


def test_an_answer_rests_when_nobody_reads_it_and_leaves_when_it_is_dropped(llm, reads, monkeypatch):
    say(monkeypatch, llm.encode("a") * 1000)
    answer = llm.chat([user("Hello")])
    assert next(answer) == "a"
    rest(llm)
    assert len(reads) <= request.MOST_UNREAD + 1
    assert [next(answer) for _ in range(30)] == ["a"] * 30
    del answer
    rest(llm)
    reads.clear()
    assert llm.generate("a", max_tokens=3) == "aaa" and reads == [[1]] * 3 and not llm._steps._active


def test_earlier_turns_are_not_read_again(llm, reads):
    system = {"role": "system", "content": "7" * 100}
    talks = [[system, user(text * 30)] for text in "12"]
    counts = []
    for _ in range(3):
        for talk in talks:
            reads.clear()
            answer = "".join(llm.chat(talk, temperature=0, max_tokens=1))
            counts.append(sum(map(sum, reads)))
            talk += [{"role": "assistant", "content": answer}, user("3" * 30)]
    assert counts[0] > 130 and max(counts[1:]) < 65
    remembering = "".join(llm.chat(talks[0], **GREEDY))
    assert remembering == "".join(llm.chat(talks[0], **GREEDY))
    llm._steps = steps.Steps(llm._steps._model)
    assert remembering == "".join(llm.chat(talks[0], **GREEDY))


def test_a_text_beyond_the_context_is_an_error(llm):
    assert llm.context_length == 600 and isinstance(llm.generate("7" * 597, max_tokens=3), str)
    with pytest.raises(nnopt.Error, match="filled the model's context of 600"):
        llm.generate("7" * 597, max_tokens=4)
    with pytest.raises(nnopt.Error, match="prompt 1 of the list: the prompt has 700 tokens"):
        llm.generate(["a", "7" * 700])
    with pytest.raises(nnopt.Error, match=r"the conversation has 7\d\d tokens"):
        llm.chat([user("7" * 700)])


@pytest.mark.parametrize(
    "options",
    [{"temperature": -1}, {"temperature": np.nan}, {"top_k": 1.5}, {"top_p": 2}, {"min_p": "0"}, {"seed": -1},
     {"max_tokens": -1}, {"stop": [""]}, {"stop": 3}, {"prompt": None}, {"prompt": ""}],
    ids=str,
)  # fmt: skip
def test_a_bad_argument_is_named(llm, options):
    with pytest.raises(nnopt.Error, match=next(iter(options))):
        llm.generate(**{"prompt": "a"} | options)


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_can_chat(llm):
    expected = list(llm.chat([user("Hello")], **GREEDY))
    if not (child := os.fork()):
        try:
            os._exit(list(llm.chat([user("Hello")], **GREEDY)) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and list(llm.chat([user("Hello")], **GREEDY)) == expected


def test_the_command_on_a_gguf_file(tmp_path, monkeypatch):
    metadata = made.byte_level_metadata() | {"tokenizer.chat_template": made.CHATML}
    metadata["tokenizer.ggml.token_type"] = metadata["tokenizer.ggml.token_type"].tolist()
    file = tiny.write_gguf(tmp_path / "model.gguf", CONFIG, metadata=metadata)
    encode = made.byte_level().encode
    say(monkeypatch, encode("🦙 one\x1b[2J<|im_end|>two and STOP").ids)
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hello\n\nAgain\n"))
    assert call("chat", file, "--stop", " STOP", "--threads", 1) == (0, "🦙 one\\x1b[2J\ntwo and\n", "")


def test_ctrl_c_stops_an_answer_and_the_conversation_goes_on(llm, folder, monkeypatch):
    from nnopt.tools import chat

    def interrupted(piece):
        if piece == "2":
            raise KeyboardInterrupt
        return piece

    asked, ask = [], llm.chat
    say(monkeypatch, llm.encode("12" + "3" * 99))
    monkeypatch.setattr(chat, "LanguageModel", lambda *_: llm)
    monkeypatch.setattr(chat, "_shown", interrupted)
    monkeypatch.setattr(llm, "chat", lambda messages, **options: asked.append(messages) or ask(messages, **options))
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hello\nAgain\n"))
    assert call("chat", folder, "--max-tokens", 4) == (0, "1\n3333\n", "")
    assert [message["content"] for message in asked[-1]] == ["Hello", "12", "Again"]


def test_sources_that_are_no_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("the hub was asked"))
    Path("models").mkdir()
    for source in "model.gguf", "elsewhere/model.gguf", "models/typo", "/no/such", Path("owner/name"):
        with pytest.raises(nnopt.Error, match="there is no file or folder"):
            LanguageModel(source)
    with pytest.raises(nnopt.Error, match="neither a GGUF file nor a folder"):
        LanguageModel("models")


def test_a_name_on_the_hub(tmp_path, monkeypatch):
    def download(name, allow_patterns):
        if name != "owner/name":
            raise OSError("404\nnot found")
        asked.append(allow_patterns)
        return tmp_path

    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    (file := tmp_path / "q-00002-of-00003.gguf").touch()
    assert hub.located(f"owner/name/{file.name}") == file and asked == [["q-*-of-00003.gguf"]]
    for source, cause in ("owner/name", "no safetensors"), ("owner/name/a.gguf", "no file"), ("a/b", "404 not found"):
        with pytest.raises(nnopt.Error, match=cause):
            hub.located(source)
    (tmp_path / "config.json").write_text('{"model_type": "mamba"}')
    with pytest.raises(nnopt.Error, match="mamba"):
        hub.located("owner/name")
    assert asked[-1] == ["config.json"]


def test_without_the_extra_the_error_says_what_to_install():
    script = "import sys; sys.modules['tokenizers'] = None; from nnopt.tools.cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", script, "chat", "a.gguf"], capture_output=True, text=True)
    assert done.returncode == 1 and re.fullmatch(r"nnopt: error: .* needs tokenizers; .*\[text\]\"\n", done.stderr)
