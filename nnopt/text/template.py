"""A conversation as tokens: the model's template spells it, and only the template can spell a control token.

Before the template sees the messages, each character in them that could start a control token is swapped for one that
occurs nowhere. So however it cuts and joins them, no control token comes of it. The characters are swapped back once
the control tokens have been found.
"""

import json
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from subprocess import Popen
from typing import Any

from nnopt.core.errors import Error
from nnopt.core.system.workers import start_python
from nnopt.text.vocabulary import Vocabulary, any_of, checked_text

SECONDS, MEMORY = 5, 512 << 20
"""A template may take this time for one conversation, and this many bytes."""
GROWTH, OWN_TEXT = 4, 200_000
"""A template may write GROWTH times the characters of the messages, and OWN_TEXT characters more."""

_FIRST_STAND_IN = 0xA000
"""From here on come characters that are printable and have no case, so a template's filters leave them as they are."""
_START = "import runpy, sys; script, *sys.path[:] = sys.argv[1:]; runpy.run_path(script, run_name='__main__')"


class Template:
    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self._source, self._vocabulary = source, vocabulary
        self._sandbox = Sandbox(source)
        controls = [spelling for spelling in vocabulary.controls if spelling]
        self._controls = re.compile(f"({any_of(controls)})")
        self._firsts = {spelling[0] for spelling in controls}
        # A sign that starts a control token is swapped, but not in a tag that the template looks for, such as </think>.
        signs = {first for first in self._firsts if not (first.isalnum() or first.isspace())}
        tags = [tag for tag in set(re.findall(r"</?\w+>", source)) if not self._controls.match(tag)]
        sign_outside_tags = f"(?!{any_of(tags)})(?:{any_of(signs)})"
        # Letters and spaces are too common for that, so one is swapped only where a whole control token starts with it.
        others = [spelling for spelling in controls if spelling[0] not in signs]
        start_of_another = f"(?={any_of(others)})."
        self._dangerous = re.compile(f"{sign_outside_tags}|{start_of_another}", re.DOTALL)

    def encode(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """The tokens of these messages, and of the start of the model's answer."""
        spelled = _as_json(messages)
        taken = {*spelled, *self._source, *self._firsts}
        unused = (letter for letter in map(chr, count(_FIRST_STAND_IN)) if letter.isalpha() and letter not in taken)
        stand_ins = dict(zip(self._firsts, unused))

        def disarmed(text: str) -> str:
            return self._dangerous.sub(lambda match: stand_ins[match[0]], text)

        variables = {"messages": _with_strings(json.loads(spelled), disarmed), "add_generation_prompt": True}
        variables |= {"tools": None, "documents": None, **self._vocabulary.named}
        text = self._sandbox.render(variables, GROWTH * len(spelled) + OWN_TEXT)
        pieces = self._controls.split(checked_text(text, "what the chat template wrote"))
        back = {ord(stand_in): first for first, stand_in in stand_ins.items()}
        controls = self._vocabulary.controls
        parts = [controls[piece] if piece in controls else piece.translate(back) for piece in pieces if piece]
        return self._vocabulary.encode(parts)


def _as_json(messages: object) -> str:
    example = "[{'role': 'user', 'content': 'Hello'}]"
    if not isinstance(messages, list | tuple) or not messages:
        raise Error(f"messages must be a list of one or more messages, as in {example}; got {messages!r:.80}")
    for message in messages:
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise Error(f"each message must have a role, as in {example}; got {message!r:.80}")
        if not isinstance(message.get("content"), str | list) and not message.get("tool_calls"):
            raise Error(f"each message must have a text as its content, as in {example}; got {message!r:.80}")
    try:
        return checked_text(json.dumps(list(map(dict, messages)), ensure_ascii=False), "a message")
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"messages must hold only what JSON can: {error}") from None


def _with_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _with_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class Sandbox:
    """The process that runs sandbox.py for one template. It starts at the first use, and again after it has ended."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._forget()

    def _forget(self) -> None:
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._process: Popen[bytes] | None = None

    def render(self, variables: Mapping[str, Any], longest: int) -> str:
        if self._owner != os.getpid():  # the child of a fork must not talk to its parent's process
            self._forget()
        with self._lock:
            # The process is put back only after a whole exchange, or the next one might read this one's answer.
            process, self._process = self._process, None
            lines: list[object] = [[variables, longest]]
            if process is None or process.poll() is not None:
                process = self._start()
                lines.insert(0, [self._source, SECONDS, MEMORY])
            try:
                answer = _exchange(process, lines)
            except BaseException:
                _end(process, self._owner)
                raise
            self._process = process
        if "error" in answer:
            raise Error(f"the model's chat template failed: {answer['error']}")
        return answer["text"]

    def _start(self) -> Popen[bytes]:
        script = str(Path(__file__).with_name("sandbox.py"))
        try:
            process = start_python(_START, script, *(entry for entry in sys.path if isinstance(entry, str)))
        except OSError as error:
            raise Error(f"cannot start the process that runs the chat template: {error}") from None
        weakref.finalize(self, _end, process, self._owner)
        return process


def _exchange(process: Popen[bytes], lines: Sequence[object]) -> dict[str, str]:
    assert process.stdin is not None and process.stdout is not None
    try:
        process.stdin.write("".join(json.dumps(line) + "\n" for line in lines).encode())
        process.stdin.flush()
        return json.loads(process.stdout.readline())
    except (OSError, ValueError):
        limits = f"{SECONDS} seconds or {MEMORY >> 20} MiB of memory"
        raise Error(f"the model's chat template was stopped, since it may not take more than {limits}") from None


def _end(process: Popen[bytes], owner: int) -> None:
    if owner == os.getpid():
        with suppress(OSError), process:
            process.kill()
