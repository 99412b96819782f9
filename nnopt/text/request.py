"""One text that is being written, between the thread that takes the steps and the caller who reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from queue import SimpleQueue

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.text.pieces import Pieces
from nnopt.text.sampling import Sampling
from nnopt.text.vocabulary import Vocabulary

MOST_UNREAD = 8
"""An answer rests while this many of its pieces wait for a caller who may never come back."""


@dataclass(frozen=True, eq=False)
class Call:
    """What the texts of one call of `generate` or `chat` share."""

    vocabulary: Vocabulary
    context_length: int
    max_tokens: int | None
    stops: Sequence[str]
    sampling: Sampling
    is_chat: bool


class Request:
    def __init__(self, prompt: Sequence[int], call: Call) -> None:
        if not prompt:
            raise Error("the prompt is empty, and this model has no token to start a text with")
        if len(prompt) >= call.context_length:
            length = f"the {'conversation' if call.is_chat else 'prompt'} has {len(prompt)} tokens"
            raise Error(f"{length}, and the model's context has room for {call.context_length}, the answer included")
        self.call, self.prompt_length = call, len(prompt)
        self.tokens = list(prompt)
        """The prompt, and then what has been written."""
        self.results: SimpleQueue[str | Exception | None] = SimpleQueue()
        """The pieces of the text, and then None or an error."""
        self.is_over = False
        """Either side may set this, and the request then leaves before the next step."""
        self._pieces = Pieces(call.stops, drops_space=call.is_chat and call.vocabulary.adds_space)
        self._random = np.random.default_rng(call.sampling.seed)
        self._unsent = ""
        if call.max_tokens == 0:
            self.end()

    @property
    def is_wanted(self) -> bool:
        return not self.is_over and self.results.qsize() < MOST_UNREAD

    def take(self, logits: Array) -> None:
        """Writes the next token."""
        call = self.call
        token = call.sampling.choose(logits[: call.vocabulary.size], self._random)
        if token in call.vocabulary.ends:
            return self.end()
        if len(self.tokens) == call.context_length:
            raise Error(f"the text has filled the model's context of {call.context_length} tokens, and has not ended")
        self.tokens.append(token)
        self._unsent += self._pieces.add(call.vocabulary.bytes_of(token))
        if self._pieces.has_stopped or len(self.tokens) - self.prompt_length == call.max_tokens:
            self.end()
        elif call.is_chat:  # any other caller can sleep until the end
            self._send()

    def end(self, error: Exception | None = None) -> None:
        self.is_over = True
        self._unsent += self._pieces.rest()
        self._send()
        self.results.put(error)

    def _send(self) -> None:
        if self._unsent:
            self.results.put(self._unsent)
            self._unsent = ""
