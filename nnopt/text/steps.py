"""The steps that all the requests to one model share.

A step reads the weights once, however many texts it serves. So one thread takes the steps for all callers, and each
step gives every request its next token or reads a part of its prompt. The thread lives only while some text is wanted.
Since it is never the main thread, no signal can stop it halfway.
"""

import os
import threading
from collections import Counter, deque
from collections.abc import Generator, Mapping, Sequence

from nnopt.core.errors import Error
from nnopt.runtime.model import Model
from nnopt.text.request import Call, Request
from nnopt.text.rows import Row, Rows

PROMPT_TOKENS = 256
"""A step reads about this many tokens of prompts, which is enough for its products to run at full speed."""
PROMPT_TOKENS_BESIDE_ANSWERS = 64
"""A step reads only this many tokens of prompts while another caller waits for the next token."""
FEWEST_PROMPT_TOKENS = 8
"""Each prompt moves on by at least this many tokens, however many others there are."""
ROWS_OF_A_CALL = 32
"""The further prompts of a list wait for their turn, since more rows would take more memory and gain no speed."""


class Steps:
    """The requests to one model. Each is *waiting* until it gets a row of the stream, and is *active* from then on."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._begin()

    def _begin(self) -> None:
        self._owner = os.getpid()
        self._lock = threading.Lock()
        """It guards `_thread` and `_waiting`."""
        self._thread: threading.Thread | None = None
        self._waiting: dict[Call, deque[Request]] = {}
        """Each call has a queue of its own, so that a step never looks through the rest of a long list of prompts."""
        self._stepping = threading.Lock()
        """It guards `_rows` and `_active`, since a signal that interrupts a thread's start lets a second one start."""
        self._rows = Rows(self._model)
        self._active: dict[Request, Row] = {}

    def pieces(self, requests: Sequence[Request]) -> Generator[tuple[Request, str], None, None]:
        """The pieces of each text in turn, while all are written together. They leave once this ends or is closed."""
        try:
            self._wake(requests)
            for request in requests:
                while isinstance(result := request.results.get(), str):
                    yield request, result
                    self._wake()
                if result is not None:
                    raise result
        finally:
            for request in requests:  # this takes no lock, since the garbage collector may run it on any thread
                request.is_over = True

    def _wake(self, new: Sequence[Request] = ()) -> None:
        if self._owner != os.getpid():  # the fork may have come in the middle of a step
            self._end_all(Error("an answer that began before a fork cannot go on in the child"))
            self._begin()
        with self._lock:
            for request in new:
                self._waiting.setdefault(request.call, deque()).append(request)
            if not (self._thread and self._thread.is_alive()) and self._has_work():
                self._thread = threading.Thread(target=self._work, name="nnopt")
                try:
                    self._thread.start()
                except RuntimeError as error:
                    raise Error(f"cannot start the thread that writes text: {error}") from None

    def _has_work(self) -> bool:
        return bool(self._waiting) or any(request.is_wanted for request in self._active)

    def _end_all(self, error: Exception) -> None:
        for requests in *self._waiting.values(), self._active:
            for request in requests:
                request.end(error)

    def _work(self) -> None:
        with self._stepping:
            while True:
                try:
                    self._leave()
                    with self._lock:
                        if not self._has_work():
                            self._thread = None
                            return
                    self._join()
                    if parts := self._parts():
                        self._step(parts)
                except Exception as error:  # no one request is to blame, and none may be left waiting
                    with self._lock:
                        self._end_all(error)
                        self._waiting, self._active, self._rows = {}, {}, Rows(self._model)

    def _leave(self) -> None:
        for request in [request for request in self._active if request.is_over]:
            row = self._active.pop(request)
            if request.call.is_chat and row.tokens:
                self._rows.keep(row)
            else:
                self._rows.drop(row)

    def _join(self) -> None:
        """Gives rows to the waiting requests. One stays in its queue until it has its row, so that errors reach it."""
        with self._lock:
            queues = list(self._waiting.items())
        if not queues:
            return
        self._leave()  # a conversation's last turn may have been closed just before its next one arrived
        counts = Counter(request.call for request in self._active)
        for call, queue in queues:
            while queue and counts[call] < ROWS_OF_A_CALL:
                if not queue[0].is_over:
                    counts[call] += 1
                    self._activate(queue[0])
                with self._lock:
                    queue.popleft()
                    if not queue:
                        del self._waiting[call]

    def _activate(self, request: Request) -> None:
        row_for = self._rows.resumed if request.call.is_chat else self._rows.new
        try:
            self._active[request] = row_for(request.tokens)
        except Exception as error:
            request.end(error)

    def _parts(self) -> dict[Request, list[int]]:
        """The tokens that the next step reads of each text."""
        wanted = {request: len(row.tokens) for request, row in self._active.items() if request.is_wanted}
        reading = [request for request, read in wanted.items() if read < request.prompt_length]
        calls = {request.call for request in wanted}
        is_awaited = len(calls) > 1 and len(reading) < len(wanted)
        budget = PROMPT_TOKENS_BESIDE_ANSWERS if is_awaited else PROMPT_TOKENS
        share = max(budget // max(len(reading), 1), FEWEST_PROMPT_TOKENS)
        return {request: request.tokens[read : read + share] for request, read in wanted.items()}

    def _step(self, parts: Mapping[Request, list[int]]) -> None:
        try:
            results = self._rows.read({self._active[request]: part for request, part in parts.items()})
        except Exception as error:
            if len(parts) == 1:
                next(iter(parts)).end(error)
            else:  # each tries alone, so that only the one which is to blame fails
                for request, part in parts.items():
                    self._step({request: part})
            return
        for request, logits in zip(parts, results):
            if len(self._active[request].tokens) == len(request.tokens):
                try:
                    request.take(logits)
                except Exception as error:
                    request.end(error)
