"""The texts that a model has read, each in a row of its own, and the rows that wait for a conversation's next turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.runtime.model import Model

MOST_KEPT_ROWS, MOST_KEPT_TOKENS = 16, 16384
"""Conversations that wait for another turn hold memory, so past either limit the oldest are dropped, but never all."""
TEMPLATE_TAIL = 8
"""A template may spell the last few tokens of a prompt differently once the answer follows them."""


@dataclass(eq=False)
class Row:
    tokens: list[int] = field(default_factory=list)
    """The tokens whose keys and values the row holds."""
    prompt_length: int = 0
    """How many tokens its latest prompt has."""
    last_part: int = 0
    """Where the last part that was read of that prompt starts."""


class Rows:
    def __init__(self, model: Model) -> None:
        self._stream = model.stream()
        self._all: list[Row] = []
        """The rows of the stream, in its order."""
        self._kept: list[Row] = []

    def new(self, prompt: Sequence[int]) -> Row:
        return self._added(Row(prompt_length=len(prompt)), None)

    def _added(self, row: Row, original: Row | None) -> Row:
        self._stream.select([*range(len(self._all)), self._all.index(original) if original else None])
        self._all.append(row)
        return row

    def resumed(self, prompt: Sequence[int]) -> Row:
        """A row that holds as much of the start of this prompt as any that was kept, but never its last token."""
        lengths = {row: _shared_length(row.tokens, prompt) for row in reversed(self._kept)}
        if not any(lengths.values()):
            return self.new(prompt)
        best = max(lengths, key=lengths.__getitem__)
        length = lengths[best]
        if length == len(prompt):
            # The same prompt again is read in the same parts, so that its logits are the same to the last bit.
            length = best.last_part if length == best.prompt_length else length - 1
        if lengths[best] >= best.prompt_length - TEMPLATE_TAIL:
            row = best
            self._kept.remove(row)
        else:  # another conversation, which only starts alike
            row = self._added(Row(), best)
        row.tokens, row.prompt_length = best.tokens[:length], len(prompt)
        self._stream.truncate([len(each.tokens) for each in self._all])
        return row

    def keep(self, row: Row) -> None:
        self._kept.append(row)
        while len(self._kept) > MOST_KEPT_ROWS or sum(len(old.tokens) for old in self._kept[:-1]) > MOST_KEPT_TOKENS:
            self.drop(self._kept.pop(0))

    def drop(self, row: Row) -> None:
        self._stream.select([place for place, other in enumerate(self._all) if other is not row])
        self._all.remove(row)

    def read(self, parts: Mapping[Row, Sequence[int]]) -> Array:
        """One step, which gives the logits after each row's new tokens. If it fails, the rows are as they were."""
        counts = np.array([len(part) for part in parts.values()])
        mask = np.arange(counts.max()) < counts[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = [token for part in parts.values() for token in part]
        feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        places = {row: place for place, row in enumerate(self._all)}
        (logits,) = self._stream.run(feeds, rows=[places[row] for row in parts])
        for row, part in parts.items():
            if len(row.tokens) < row.prompt_length:
                row.last_part = len(row.tokens)
            row.tokens += part
        return logits[:, 0]


def _shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    return next((place for place, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))
