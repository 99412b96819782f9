"""What every vocabulary offers: text to tokens, tokens to bytes, and the tokens that have a role."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from nnopt.core.errors import Error

SPACE_MARK = "\u2581"
"""SentencePiece writes a space as this character."""

_BYTE_TOKEN = re.compile("<0x[0-9A-Fa-f]{2}>")
_VISIBLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN_BYTES = [byte for byte in range(256) if byte not in _VISIBLE_BYTES]
_BYTE_OF_LETTER = {
    **{chr(byte): bytes([byte]) for byte in _VISIBLE_BYTES},
    **{chr(256 + number): bytes([byte]) for number, byte in enumerate(_HIDDEN_BYTES)},
}
"""A byte-level vocabulary spells a visible byte as its Latin-1 character, and the others as those from U+0100 on."""


class Vocabulary(ABC):
    """A *control* token, such as the mark of a turn, has a spelling but stands for no text. No text encodes to one."""

    size: int
    controls: dict[str, int]
    """The control tokens, by their spellings."""
    start: list[int]
    """The tokens that a plain text starts with."""
    ends: frozenset[int]
    """The tokens by which the model ends a text or a turn."""
    adds_space: bool
    """Whether a text gets a space in front as it is encoded."""
    template: str | None
    """The Jinja code that spells a conversation, if the model has any."""
    named: dict[str, str]
    """The spellings that a template may ask for by name, such as `bos_token`."""

    @abstractmethod
    def encode(self, parts: Sequence[str | int]) -> list[int]:
        """The tokens of a text whose parts are words, and control tokens by their numbers."""

    @abstractmethod
    def bytes_of(self, token: int) -> bytes:
        """The text that a token stands for, in UTF-8. It may hold only a part of a character."""

    def decode(self, tokens: Iterable[int]) -> str:
        text = b"".join(map(self.bytes_of, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self.adds_space else text


def byte_level_bytes(spelling: str) -> bytes:
    return b"".join(_BYTE_OF_LETTER.get(letter) or letter.encode(errors="replace") for letter in spelling)


def sentence_piece_bytes(spelling: str) -> bytes:
    if _BYTE_TOKEN.fullmatch(spelling):
        return bytes.fromhex(spelling[3:5])
    return spelling.replace(SPACE_MARK, " ").encode(errors="surrogateescape")


def any_of(spellings: Iterable[str]) -> str:
    """A regular expression that matches the longest of these spellings. If there are none, it matches nothing."""
    return "|".join(map(re.escape, sorted(filter(None, spellings), key=len, reverse=True))) or "(?!)"


def checked_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise Error(f"{what} must be a string; got {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"{what} is not valid Unicode: it holds the lone surrogate {text[error.start]!a}") from None
    return text
