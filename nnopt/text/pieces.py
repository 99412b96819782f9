"""Tokens' bytes as pieces of text that can be shown at once, and never have to be taken back."""

import codecs
from collections.abc import Sequence


class Pieces:
    """It holds back the bytes of an unfinished character, and any text that may yet become a stop string."""

    def __init__(self, stops: Sequence[str], drops_space: bool) -> None:
        self._stops, self._drops_space = stops, drops_space
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.has_stopped = False

    def add(self, data: bytes) -> str:
        """The text that these bytes make certain. It ends before the first stop string."""
        if data and self._drops_space:
            data, self._drops_space = data.removeprefix(b" "), False
        text = self._held + self._decoder.decode(data)
        starts = [text.index(stop) for stop in self._stops if stop in text]
        if starts:
            self._held, self.has_stopped = "", True
            return text[: min(starts)]
        certain = 0
        while certain < len(text) and not any(stop.startswith(text[certain:]) for stop in self._stops):
            certain += 1
        self._held = text[certain:]
        return text[:certain]

    def rest(self) -> str:
        """The text that is still held when the answer ends. An unfinished character is left out."""
        return self._held
