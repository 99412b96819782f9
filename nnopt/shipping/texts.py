"""The strings of a library, as constants of LLVM IR. `messages.ll` says how a message's text is filled in."""

from nnopt.core.errors import printable

MOST_FIELDS = 127


def value_field(index: int) -> str:
    """The mark in a message's text that stands for one of its numbers."""
    return f"\x01{chr(index + 1)}" if index < MOST_FIELDS else "..."


def node_field(index: int) -> str:
    """The mark in a message's text that stands for the name of one of its nodes."""
    return f"\x02{chr(index + 1)}" if index < MOST_FIELDS else "a node"


def shown(thing: object) -> str:
    """A name from the model as it goes into a message, with no character that could be taken for a field."""
    return printable(str(thing))


def bytes_constant(data: bytes) -> str:
    escaped = "".join(chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}" for byte in data)
    return f'[{len(data)} x i8] c"{escaped}"'


class Texts:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def __getitem__(self, text: str) -> str:
        """The name of a constant that holds it, in UTF-8 and with a 0 after it."""
        return self._names.setdefault(text, f"@text{len(self._names)}")

    @property
    def definitions(self) -> list[str]:
        encoded = {name: text.encode(errors="backslashreplace") + b"\0" for text, name in self._names.items()}
        return [f"{name} = private constant {bytes_constant(data)}" for name, data in encoded.items()]
