"""The vocabulary in a GGUF file's metadata, which encodes a text as llama.cpp does.

Both kinds start from single characters, and keep joining the best pair of neighbours. Byte-level BPE ranks the pairs by
a list, and joins only within a word. SentencePiece ranks them by the score of the token that they would make.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Regex, pre_tokenizers

from nnopt.core.errors import Error
from nnopt.text.vocabulary import SPACE_MARK, Vocabulary, any_of, byte_level_bytes, sentence_piece_bytes

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
"""The types of token. One that is user-defined is found in the text as it is spelled, before anything is joined."""

END_SPELLINGS = (
    *("</s>", "<eos>", "<end_of_turn>", "<|end|>", "<|endoftext|>", "<|im_end|>"),
    *("<|end_of_text|>", "<|eom_id|>", "<|eot_id|>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
)
"""A file often names just one of its model's end tokens, so the others are known by their spellings."""
_HTML_TAG = "</s>"
"""This spelling ends a text only as a control token. Gemma has it as a user-defined one, among other tags of HTML."""


class Words(NamedTuple):
    """How a byte-level vocabulary cuts a text into words. A file gives only a name for this."""

    patterns: tuple[str, ...]
    """Each in turn cuts the words so far at both ends of its matches."""
    keeps_known_words: bool = False
    """Whether a word that is a token is taken as it is, even if no joins lead to it."""
    adds_start: bool = False
    """Whether a text gets the start token, if the file does not say."""


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_ENDING = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LLAMA3 = rf"{_ENDING}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN2 = rf"{_ENDING}|{_LEAD}\p{{L}}+|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}"
_TEKKEN = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"

WORDS = {
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), Words((_LLAMA3,), keeps_known_words=True, adds_start=True)),
    **dict.fromkeys(("smaug-bpe", "dbrx"), Words((_LLAMA3,))),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), Words((_QWEN2,))),
    **dict.fromkeys(("tekken", "pixtral"), Words((_TEKKEN,), keeps_known_words=True, adds_start=True)),
    **dict.fromkeys(("smollm", "starcoder", "refact"), Words((r"\p{N}", _GPT2))),
    "gpt-2": Words((_GPT2,)),
}


def gguf_vocabulary(metadata: Mapping[str, Any]) -> Vocabulary:
    kind = _value(metadata, "model", str, "none")
    if kind in ("none", "no_vocab"):
        raise Error("the file holds no vocabulary")
    if kind == "gpt2":
        return _ByteLevel(metadata)
    if kind == "llama":
        return _SentencePiece(metadata)
    raise Error(f"the kind of vocabulary '{kind}' is not supported; nnopt knows 'gpt2' and 'llama'")


class _InFile(Vocabulary):
    """What both kinds of vocabulary share: the spellings, types and roles of the tokens."""

    def __init__(self, metadata: Mapping[str, Any], usual_tokens: Mapping[str, int], adds_start: bool) -> None:
        self._spellings = _strings(metadata, "tokens")
        self.size = len(self._spellings)
        self._numbers = dict(zip(self._spellings, count()))
        """The tokens that joining may make, by their spellings."""
        self._types = _per_token(metadata, "token_type", self.size, NORMAL)

        roles = {}
        for role in "bos", "eos", "eot", "eom", "unknown", "padding":
            token = _value(metadata, f"{role}_token_id", int, usual_tokens.get(role, -1))
            if 0 <= token < self.size:
                roles[role] = token
        self.ends = frozenset(self._spelled_ends() | {roles[role] for role in ("eos", "eot", "eom") if role in roles})
        self.start = [roles["bos"]] if _value(metadata, "add_bos_token", bool, adds_start) and "bos" in roles else []
        self._unknown = [roles["unknown"]] if "unknown" in roles else []
        names = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
        self.named = {name: self._spellings[roles[role]] for role, name in names.items() if role in roles}
        template = metadata.get("tokenizer.chat_template")
        self.template = template if isinstance(template, str) else None

        # Converters have given some marks of turns another type, by which a user could spell them.
        self._types[[*self.ends, *self.start]] = CONTROL
        if "<start_of_turn>" in self._numbers:
            self._types[self._numbers["<start_of_turn>"]] = CONTROL
        self.controls = self._of_types(CONTROL, UNKNOWN)
        self._user_defined = self._of_types(USER_DEFINED)
        self._finder = re.compile(f"({any_of(self._user_defined)})")
        for spelling in self._of_types(CONTROL, UNKNOWN, UNUSED):
            del self._numbers[spelling]

    def _spelled_ends(self) -> set[int]:
        ends = set()
        for spelling in self._numbers.keys() & END_SPELLINGS:
            token = self._numbers[spelling]
            if self._types[token] == CONTROL or (self._types[token] == USER_DEFINED and spelling != _HTML_TAG):
                ends.add(token)
        return ends

    def _of_types(self, *types: int) -> dict[str, int]:
        return {self._spellings[token]: token for token in np.flatnonzero(np.isin(self._types, types)).tolist()}

    def encode(self, parts: Sequence[str | int]) -> list[int]:
        tokens = []
        for part in parts:
            if isinstance(part, int):
                tokens.append(part)
                continue
            for piece in filter(None, self._finder.split(part)):
                tokens += [self._user_defined[piece]] if piece in self._user_defined else self._encode_words(piece)
        return tokens

    def bytes_of(self, token: int) -> bytes:
        if self._types[token] == USER_DEFINED:
            return self._spellings[token].encode(errors="surrogateescape")
        return self._spelled_bytes(self._spellings[token]) if self._types[token] in (NORMAL, BYTE) else b""

    @abstractmethod
    def _encode_words(self, text: str) -> list[int]: ...

    @abstractmethod
    def _spelled_bytes(self, spelling: str) -> bytes: ...


class _ByteLevel(_InFile):
    adds_space = False

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        name = _value(metadata, "pre", str, "default")
        if name not in WORDS:
            raise Error(f"the pre-tokenizer '{name}' is not supported; nnopt knows {', '.join(sorted(WORDS))}")
        self._words = WORDS[name]
        super().__init__(metadata, {}, self._words.adds_start)
        self._ranks = dict(zip(_strings(metadata, "merges"), count()))
        cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in self._words.patterns]
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        self._cutter = pre_tokenizers.Sequence([*cuts, as_bytes])

    def _encode_words(self, text: str) -> list[int]:
        words = [word for word, _ in self._cutter.pre_tokenize_str(text)]
        encoded = {word: self._encode_word(word) for word in set(words)}
        return [token for word in words for token in encoded[word]]

    def _encode_word(self, word: str) -> list[int]:
        if self._words.keeps_known_words and word in self._numbers:
            return [self._numbers[word]]
        tokens = []
        for piece in joined(word, lambda left, right: self._ranks.get(f"{left} {right}")):
            # Some vocabularies lack a few bytes, which every engine then leaves out.
            spellings = [piece] if piece in self._numbers else list(piece)
            tokens += [self._numbers[spelling] for spelling in spellings if spelling in self._numbers]
        return tokens

    def _spelled_bytes(self, spelling: str) -> bytes:
        return byte_level_bytes(spelling)


class _SentencePiece(_InFile):
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        super().__init__(metadata, {"unknown": 0, "bos": 1, "eos": 2}, adds_start=True)
        self.adds_space = _value(metadata, "add_space_prefix", bool, True)
        self._scores = _per_token(metadata, "scores", self.size, 0.0).tolist()

    def _encode_words(self, text: str) -> list[int]:
        tokens: list[int] = []
        for piece in joined((" " + text if self.adds_space else text).replace(" ", SPACE_MARK), self._rank):
            spellings = [piece] if piece in self._numbers else [f"<0x{byte:02X}>" for byte in piece.encode()]
            is_known = all(spelling in self._numbers for spelling in spellings)
            tokens += [self._numbers[spelling] for spelling in spellings] if is_known else self._unknown
        return tokens

    def _rank(self, left: str, right: str) -> float | None:
        token = self._numbers.get(left + right)
        return None if token is None else -self._scores[token]

    def _spelled_bytes(self, spelling: str) -> bytes:
        return sentence_piece_bytes(spelling)


def joined(text: str, rank: Callable[[str, str], float | None]) -> list[str]:
    """Joins neighbours until no pair has a rank. The lowest rank goes first, and of equal ones the leftmost."""
    pieces = dict(enumerate(text))
    """Each piece, by the position at which it starts."""
    previous = {start: start - 1 for start in pieces}
    pairs: list[tuple[float, int, str, str]] = []

    def offer(start: int) -> None:
        left = pieces.get(start, "")
        right = pieces.get(start + len(left), "")
        if left and right and (order := rank(left, right)) is not None:
            heappush(pairs, (order, start, left, right))

    for start in pieces:
        offer(start)
    while pairs:
        _, start, left, right = heappop(pairs)
        if pieces.get(start) == left and pieces.get(start + len(left)) == right:
            pieces[start] += pieces.pop(start + len(left))
            previous[start + len(pieces[start])] = start
            offer(previous[start])
            offer(start)
    return list(pieces.values())


def _value(metadata: Mapping[str, Any], name: str, kind: type, default: Any) -> Any:
    if not isinstance(value := metadata.get(f"tokenizer.ggml.{name}", default), kind):
        raise Error(f"tokenizer.ggml.{name} must be of type {kind.__name__}; the file has {type(value).__name__}")
    return value


def _strings(metadata: Mapping[str, Any], name: str) -> list[str]:
    strings = metadata.get(f"tokenizer.ggml.{name}")
    if not (isinstance(strings, list) and strings and isinstance(strings[0], str)):
        raise Error(f"the file lacks the list of strings tokenizer.ggml.{name}")
    return strings


def _per_token(metadata: Mapping[str, Any], name: str, size: int, default: float) -> np.ndarray[Any, Any]:
    numbers = metadata.get(f"tokenizer.ggml.{name}", np.full(size, default))
    if not isinstance(numbers, np.ndarray) or numbers.shape != (size,):
        raise Error(f"tokenizer.ggml.{name} must hold a number for each of the {size} tokens")
    return numbers.astype(type(default))
