"""Text in, text out.

from nnopt.text import LanguageModel
print(LanguageModel("model.gguf").generate("Once upon", max_tokens=50))
"""

from importlib.util import find_spec

from nnopt.core.errors import MissingExtra

if _missing := [name for name in ("huggingface_hub", "jinja2", "tokenizers") if find_spec(name) is None]:
    raise MissingExtra(
        f"writing text needs {', '.join(_missing)}; install nnopt with its extra 'text', as in pip install \".[text]\""
    )

from nnopt.text.model import LanguageModel

__all__ = ["LanguageModel"]
