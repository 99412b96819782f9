"""The script of the process that runs a chat template, which is a stranger's code.

Jinja's sandbox keeps a template from Python's objects, but one expression can still take any time and any memory. Only
a process can be limited in those. It reads the template and then each set of variables as a line of JSON, and answers
each set with a line that holds a text or an error. Past its time it just ends.
"""

import faulthandler
import json
import signal
import sys
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from nnopt.core.system.calls import limit_memory


class Generation(Extension):
    """A `generation` block marks the model's own words for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Unlike Jinja's own filter, this leaves the characters of HTML alone."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def compiled(source: str) -> Template:
    """Templates are written for transformers, so this has its options and its functions."""
    extensions: list[Any] = [Generation, "jinja2.ext.loopcontrols"]
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    return environment.from_string(source)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    source, seconds, memory = json.loads(sys.stdin.buffer.readline())
    limit_memory(memory)
    template = None
    for line in sys.stdin.buffer:
        faulthandler.dump_traceback_later(seconds, exit=True)  # its thread needs no turn at the GIL
        try:
            template = template or compiled(source)
            variables, longest = json.loads(line)
            text = template.render(variables)
            answer = {"text": text} if len(text) <= longest else {"error": f"it wrote over {longest} characters"}
        except MemoryError:
            answer = {"error": f"it needs more than {memory >> 20} MiB of memory"}
        except Exception as error:
            answer = {"error": str(error)[:500] or type(error).__name__}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve()
