"""`LanguageModel`: a checkpoint with its vocabulary and its template."""

import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from numbers import Integral
from typing import Any, NoReturn, overload

from nnopt import api
from nnopt.core.errors import Error
from nnopt.core.progress import report_progress, showing_progress
from nnopt.core.settings import Settings
from nnopt.core.system.forks import cached_property
from nnopt.frontends.checkpoints.opening import Checkpoint, open_checkpoint
from nnopt.text import hub
from nnopt.text.folder_vocabulary import FolderVocabulary
from nnopt.text.gguf_vocabulary import gguf_vocabulary
from nnopt.text.request import Call, Request
from nnopt.text.sampling import Sampling, check_count
from nnopt.text.steps import Steps
from nnopt.text.template import Template
from nnopt.text.vocabulary import Vocabulary, checked_text

TEMPERATURE = 0.7


class LanguageModel:
    """A decoder that takes and gives text. Any number of threads may call it at once, and they share its steps.

    Args:
        source: A GGUF file, a folder with config.json and safetensors, or a model's name on the Hugging Face hub.
        threads: The most threads that one step uses; by default, as many as this process has CPUs.
        settings: What the optimizer may do.
    """

    def __init__(
        self, source: str | os.PathLike[str], threads: int | None = None, settings: Settings | None = None
    ) -> None:
        if not isinstance(source, str | os.PathLike):
            raise Error(f"expected the path of a model, or its name on the hub; got {type(source).__name__}")
        path = hub.located(source)
        with showing_progress():
            report_progress("reading the vocabulary")
            if (checkpoint := open_checkpoint(path)) is None:
                raise Error(f"{path} is neither a GGUF file nor a folder with config.json and safetensors")
            self.context_length = checkpoint.context_length
            """The most tokens that a prompt and its answer may have together."""
            self._vocabulary = _vocabulary_of(checkpoint)
            report_progress("loading the model")
            self._steps = Steps(api.compile(checkpoint, threads=threads, settings=settings))

    def __reduce__(self) -> NoReturn:
        raise Error("a LanguageModel cannot be pickled or copied; make one in each process, from the same source")

    def encode(self, text: str) -> list[int]:
        """The tokens of a text. It adds none, and words that spell a control token stay words."""
        return self._vocabulary.encode([checked_text(text, "the text")])

    def decode(self, ids: Iterable[int]) -> str:
        """The text of these tokens, in which control tokens leave no trace."""
        if isinstance(ids, str) or not isinstance(ids, Iterable):
            raise Error(f"expected a list of tokens, got {type(ids).__name__}")
        tokens, size = list(ids), self._vocabulary.size
        for token in tokens:
            if not (isinstance(token, Integral) and 0 <= token < size):
                raise Error(f"a token must be a whole number from 0 to {size - 1}; got {token!r:.80}")
        return self._vocabulary.decode(map(int, tokens))

    @overload
    def generate(self, prompt: str, **options: Any) -> str: ...

    @overload
    def generate(self, prompt: list[str] | tuple[str, ...], **options: Any) -> list[str]: ...

    def generate(  # type: ignore[misc]
        self,
        prompt: str | Sequence[str],
        *,
        max_tokens: int | None = 256,
        temperature: float = TEMPERATURE,
        top_k: int | None = None,
        top_p: float = 1.0,
        min_p: float = 0.0,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> str | list[str]:
        """The text that follows a prompt. A list of prompts gives a list, and its texts are written together."""
        call = self._call(max_tokens, stop, Sampling(temperature, top_k, top_p, min_p, seed), is_chat=False)
        if isinstance(prompt, list | tuple):
            requests = []
            for number, text in enumerate(prompt):
                try:
                    requests.append(self._continuation(text, call))
                except Error as error:
                    raise Error(f"prompt {number} of the list: {error}") from None
        else:
            requests = [self._continuation(prompt, call)]
        texts = dict.fromkeys(requests, "")
        with closing(self._steps.pieces(requests)) as pieces:
            for request, piece in pieces:
                texts[request] += piece
        return texts[requests[0]] if isinstance(prompt, str) else list(texts.values())

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        max_tokens: int | None = None,
        temperature: float = TEMPERATURE,
        top_k: int | None = None,
        top_p: float = 1.0,
        min_p: float = 0.0,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> Generator[str, None, None]:
        """The answer to a conversation, in pieces as it is written. Closing or dropping the iterator stops it."""
        call = self._call(max_tokens, stop, Sampling(temperature, top_k, top_p, min_p, seed), is_chat=True)
        return self._answer(Request(self._template.encode(messages), call))

    def _answer(self, request: Request) -> Generator[str, None, None]:
        with closing(self._steps.pieces([request])) as pieces:
            yield from (piece for _, piece in pieces)

    def _continuation(self, prompt: object, call: Call) -> Request:
        return Request(self._vocabulary.start + self._vocabulary.encode([checked_text(prompt, "a prompt")]), call)

    def _call(self, max_tokens: int | None, stop: object, sampling: Sampling, *, is_chat: bool) -> Call:
        check_count("max_tokens", max_tokens)
        stops: list[Any] = []
        if stop is not None:
            stops = list(stop) if isinstance(stop, list | tuple | set) else [stop]
        if not all(isinstance(each, str) and each for each in stops):
            raise Error(f"stop must be a string or a list of strings, none of them empty; got {stop!r:.80}")
        return Call(self._vocabulary, self.context_length, max_tokens, stops, sampling, is_chat)

    @cached_property
    def _template(self) -> Template:
        if not self._vocabulary.template:
            raise Error("this model has no chat template, so it can only continue a text; choose one made for chat")
        return Template(self._vocabulary.template, self._vocabulary)


def _vocabulary_of(checkpoint: Checkpoint) -> Vocabulary:
    with checkpoint.naming_errors():
        if checkpoint.is_gguf:
            return gguf_vocabulary(checkpoint.metadata)
        assert checkpoint.path is not None
        return FolderVocabulary(checkpoint.path, checkpoint.metadata)
