"""`nnopt chat`: a conversation on the terminal, or an answer to each line of standard input."""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import closing, suppress

from nnopt.core.errors import Error, printable
from nnopt.core.settings import Settings
from nnopt.text import LanguageModel
from nnopt.tools import command

_OF_AN_ANSWER = ("max_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "stop")


def chat(options: argparse.Namespace) -> int:
    llm = LanguageModel(options.model, options.threads, Settings(weights=options.weights))
    chosen = {name: value for name in _OF_AN_ANSWER if (value := getattr(options, name)) is not None}
    start = [] if options.system is None else [{"role": "system", "content": options.system}]
    # This refuses a model that cannot chat before the user has typed anything, and starts the template's process.
    llm.chat([*start, {"role": "user", "content": "Hello"}], **chosen).close()

    is_typed = sys.stdin is not None and sys.stdin.isatty()
    if is_typed:
        print("Ask something. Ctrl-C stops an answer, /clear starts again, and Ctrl-D or /exit ends.", file=sys.stderr)
    messages = start
    for question in _questions(is_typed):
        if is_typed and question == "/exit":
            break
        if is_typed and question == "/clear":
            messages = start
            continue
        asked, pieces = [*messages, {"role": "user", "content": question}], []
        try:
            with suppress(KeyboardInterrupt), closing(llm.chat(asked, **chosen)) as answer:
                for piece in answer:
                    pieces.append(piece)
                    print(_shown(piece), end="", flush=True)
        except Error as error:
            print(end="\n" if pieces else "", flush=True)
            if not is_typed:
                raise
            command.print_error("nnopt", Error(f"{error}; /clear starts again"))
            continue
        print(flush=True)
        messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]
    return command.OK


def _questions(is_typed: bool) -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if is_typed:
        with suppress(ImportError):
            import readline  # noqa: F401 (with it, `input` can edit a line and recall earlier ones)
    with suppress(EOFError):
        while sys.stdin is not None:
            if question := input("> " if is_typed else "").strip():
                yield question
    if is_typed:
        print()


def _shown(piece: str) -> str:
    """A model must not send the terminal control sequences. Joiners and odd spaces are a part of ordinary text."""
    return "".join(printable(c) if c not in "\n\t" and (c < " " or "\x7f" <= c < "\xa0") else c for c in piece)
