"""The vocabulary of a Hugging Face folder, which `tokenizers` reads from tokenizer.json."""

import json
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from nnopt.core.errors import Error
from nnopt.frontends.checkpoints.safetensors import parse_object
from nnopt.text.vocabulary import SPACE_MARK, Vocabulary, byte_level_bytes, sentence_piece_bytes

FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("generation_config.json", "chat_template.jinja", "chat_template.json"),
)
"""These are the files that a vocabulary is read from. Only the first must be there."""


class FolderVocabulary(Vocabulary):
    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        self._tokenizer = tokenizer = _tokenizer_in(folder)
        self._is_byte_level = _is_byte_level(tokenizer)
        self._added = tokenizer.get_added_tokens_decoder()
        self.size = max(tokenizer.get_vocab_size(with_added_tokens=False), max(self._added, default=-1) + 1)

        settings = _record(folder / "special_tokens_map.json") | _record(folder / "tokenizer_config.json")
        self.template = _template(folder, settings)
        self.named = _named_tokens(settings)
        ends = [tokenizer.token_to_id(self.named["eos_token"])] if "eos_token" in self.named else []
        for record in config, _record(folder / "generation_config.json"):
            given = record.get("eos_token_id")
            ends += given if isinstance(given, list) else [given]
        self.ends = frozenset(token for token in ends if isinstance(token, int))

        # Some models do not call all of their marks special, though their spellings and their roles leave no doubt.
        for token, added in self._added.items():
            if not added.special and (token in self.ends or added.content.startswith(("<|", "<\uff5c"))):
                added.special = True
                tokenizer.add_special_tokens([added])
        self.controls = {added.content: token for token, added in self._added.items() if added.special}
        tokenizer.encode_special_tokens = True

        # A word that nobody can guess stands in for each control token, so that a text is still encoded as a whole.
        self._stand_in = f"<{secrets.token_hex(16)}>"
        tokenizer.add_tokens([AddedToken(self._stand_in, normalized=False)])
        (self._stand_in_token,) = tokenizer.encode(self._stand_in, add_special_tokens=False).ids
        framed = tokenizer.encode(self._stand_in).ids
        self.start = framed[: framed.index(self._stand_in_token)]
        self.adds_space = b"".join(map(self.bytes_of, self.encode(["a"]))).startswith(b" ")

    def encode(self, parts: Sequence[str | int]) -> list[int]:
        texts = [self._stand_in if isinstance(part, int) else part for part in parts]
        for place, part in enumerate(parts):
            if isinstance(part, int) and self._added[part].lstrip and place > 0:
                texts[place - 1] = texts[place - 1].rstrip()
            if isinstance(part, int) and self._added[part].rstrip and place + 1 < len(parts):
                texts[place + 1] = texts[place + 1].lstrip()
        controls = (part for part in parts if isinstance(part, int))
        text = "".join(texts)
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        tokens = []
        for token, (start, end) in zip(encoding.ids, encoding.offsets):
            if token == self._stand_in_token:
                tokens.append(next(controls))
            elif self._is_control(token) and self._added[token].content in text[start:end]:
                # The vocabulary's own joins have made a control token of words.
                for letter in self._added[token].content:
                    tokens += [piece.id for piece in self._tokenizer.model.tokenize(letter)]
            else:
                tokens.append(token)
        return tokens

    def _is_control(self, token: int) -> bool:
        return token in self._added and self._added[token].special

    def bytes_of(self, token: int) -> bytes:
        if self._is_control(token):
            return b""
        spelling = self._tokenizer.id_to_token(token) or ""
        if not self._is_byte_level:
            return sentence_piece_bytes(spelling)
        return spelling.encode() if token in self._added else byte_level_bytes(spelling)


def _tokenizer_in(folder: Path) -> Tokenizer:
    source = _text(folder / "tokenizer.json")
    if source is None:
        raise Error("the folder has no tokenizer.json, which transformers' save_pretrained writes for a tokenizer")
    try:
        tokenizer = Tokenizer.from_str(source)
    except Exception as error:  # the library has no class of its own
        raise Error(f"cannot read tokenizer.json: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _named_tokens(settings: Mapping[str, Any]) -> dict[str, str]:
    """The spellings of `eos_token` and its like, each of which the settings give as a string or as a record."""
    named = {}
    for name, value in settings.items():
        spelling = value.get("content") if isinstance(value, dict) else value
        if name.endswith("_token") and isinstance(spelling, str):
            named[name] = spelling
    return named


def _is_byte_level(tokenizer: Tokenizer) -> bool:
    """Tells the two known ways of spelling bytes apart, by the steps of the decoder."""
    decoder = json.loads(tokenizer.decoder.__getstate__()) if tokenizer.decoder else {"type": "none"}
    steps = decoder.get("decoders", [decoder])
    if any(step["type"] == "ByteLevel" for step in steps):
        return True
    if any(step["type"] == "Metaspace" or step.get("pattern") == {"String": SPACE_MARK} for step in steps):
        return False
    names = ", ".join(step["type"] for step in steps)
    raise Error(f"tokenizer.json has the decoder '{names}'; nnopt knows those of byte-level BPE and of SentencePiece")


def _template(folder: Path, settings: Mapping[str, Any]) -> str | None:
    template = _text(folder / "chat_template.jinja") or settings.get("chat_template")
    if isinstance(template, list):
        defaults = (each for each in template if isinstance(each, dict) and each.get("name") == "default")
        template = next(defaults, {}).get("template")
    template = template or _record(folder / "chat_template.json").get("chat_template")
    return template if isinstance(template, str) else None


def _text(path: Path) -> str | None:
    try:
        return path.read_text("utf-8") if path.is_file() else None
    except (OSError, UnicodeDecodeError) as error:
        raise Error(f"cannot read {path.name}: {error}") from None


def _record(path: Path) -> dict[str, Any]:
    return parse_object(_text(path) or "{}", path.name)
