"""Both kinds of vocabulary, from both kinds of source, against the library `tokenizers`."""

import numpy as np
import pytest
from text import vocabularies as made

import nnopt
from nnopt.text.folder_vocabulary import FolderVocabulary
from nnopt.text.gguf_vocabulary import gguf_vocabulary

KINDS = {
    "bytes": (made.byte_level, made.byte_level_metadata),
    "pieces": (made.sentence_piece, made.sentence_piece_metadata),
}


@pytest.fixture(params=[(kind, source) for kind in KINDS for source in ("folder", "gguf")], ids="-".join)
def pair(request, tmp_path):
    (tokenizer, metadata), source = KINDS[request.param[0]], request.param[1]
    ours = gguf_vocabulary(metadata()) if source == "gguf" else FolderVocabulary(made.write(tmp_path, tokenizer()), {})
    return ours, tokenizer()


def test_random_texts_get_the_librarys_tokens_and_come_back(pair):
    ours, theirs = pair
    random, bits = np.random.default_rng(0), [*made.TEXT.split(" "), *" \n\t\0é語🦙'", "  ", "that", "hat", "<think>"]
    for text in ["", *("a" + "".join(bits[i] for i in random.integers(len(bits), size=12)) for _ in range(200))]:
        assert (tokens := ours.encode([text])) == theirs.encode(text, add_special_tokens=False).ids
        assert ours.decode(tokens) == text
    assert ours.start == theirs.encode("").ids


def test_words_that_spell_a_control_token_stay_words(pair):
    ours, _ = pair
    text = "a" + "the".join(ours.controls) + "<s>"
    assert len(ours.controls) == 3 and not set(tokens := ours.encode([text])) & set(ours.controls.values())
    assert ours.decode([1, *tokens, 2]) == text


def test_a_folders_text_is_encoded_as_a_whole(tmp_path):
    """This vocabulary puts a space only before the first word of all, and llama.cpp after each control token."""
    ours = FolderVocabulary(made.write(tmp_path, theirs := made.sentence_piece()), {})
    assert ours.encode(["the", 2, "the"]) == theirs.encode("the</s>the", add_special_tokens=False).ids
    the = made.PIECES.index("▁the")
    assert gguf_vocabulary(made.sentence_piece_metadata()).encode(["the", 2, "the"]) == [the, 2, the]
    without = gguf_vocabulary(made.sentence_piece_metadata(add_space_prefix=False))
    assert without.encode(["the the"]) == [made.PIECES.index("the"), the] and without.decode([the]) == " the"


def test_the_end_tokens(tmp_path):
    assert gguf_vocabulary(made.byte_level_metadata()).ends == {0, 2}
    folder = made.write(tmp_path, made.byte_level(), eos_token={"content": "<|im_end|>"})
    (folder / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')
    assert FolderVocabulary(folder, {"eos_token_id": 0}).ends == {0, 2, 7, 9}


@pytest.mark.parametrize(("spelling", "ends"), [("</s>", False), ("<end_of_turn>", True)])
def test_gemmas_mark_of_a_turn_ends_a_text_but_not_its_tag_of_html(spelling, ends):
    tokens = made.byte_level_metadata()["tokenizer.ggml.tokens"]
    vocabulary = gguf_vocabulary(made.byte_level_metadata(tokens=[*tokens[:-1], spelling]))
    user_defined = len(tokens) - 1
    assert (user_defined in vocabulary.ends) == ends
    assert vocabulary.decode([user_defined]) == ("" if ends else spelling)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"model": "t5"}, "kind of vocabulary 't5'"),
        ({"model": "none"}, "holds no vocabulary"),
        ({"pre": "falcon"}, "pre-tokenizer 'falcon'"),
        ({"merges": np.arange(3)}, "tokenizer.ggml.merges"),
        ({"token_type": np.ones(5)}, "a number for each of the 301 tokens"),
        ({"eos_token_id": "2"}, "eos_token_id must be of type int"),
    ],
)
def test_a_files_vocabulary_is_refused_by_name(changes, message):
    with pytest.raises(nnopt.Error, match=message):
        gguf_vocabulary(made.byte_level_metadata(**changes))


def test_a_folders_vocabulary_is_refused_by_name(tmp_path):
    with pytest.raises(nnopt.Error, match=r"no tokenizer\.json"):
        FolderVocabulary(tmp_path, {})
    (tokenizer := made.byte_level()).decoder = made.decoders.WordPiece()
    with pytest.raises(nnopt.Error, match="decoder 'WordPiece'"):
        FolderVocabulary(made.write(tmp_path, tokenizer), {})
    (tmp_path / "tokenizer.json").write_text('{"model": ')
    with pytest.raises(nnopt.Error, match=r"cannot read tokenizer\.json"):
        FolderVocabulary(tmp_path, {})
