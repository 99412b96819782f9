"""The options of a session and of a call. Those that only tune ONNX Runtime are kept, so that they read back."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from nnopt.ort import errors


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(what: str) -> NoReturn:
    raise errors.NotImplemented(f"nnopt cannot honour {what}")


@dataclass(slots=True, eq=False)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse a value that does not have the type of the option's default."""
        if (kind := type(getattr(self, name, value))) is int:
            value = operator.index(value)
        elif kind is bool and value in (True, False):
            value = bool(value)
        elif not isinstance(value, kind):
            raise TypeError(f"{name} must be of the type {kind.__name__}; got {value!r}")
        object.__setattr__(self, name, value)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """An option that an older pickle does not have gets its default."""
        type(self).__init__(self, **state[1])

    def _add_entry(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"the key and the value of an entry must be strings; got {key!r} and {value!r}")
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry with the key {key!r}")
        return self._entries[key]


_BEYOND_US = {
    "ep.context_enable": "1",
    "session.disable_cpu_ep_fallback": "1",
    "session.load_model_format": "ORT",
    "session.save_model_format": "ORT",
}
"""The entries that are refused, each with the value that asks for something nnopt cannot give."""
_FOREIGN_METHODS = {
    "register_custom_ops_library": "a library of custom ops; define them with nnopt.onnx.op",
    "add_initializer": "an initializer from outside the model",
    "add_external_initializers": "initializers from outside the model",
    "add_external_initializers_from_files_in_memory": "external data in memory",
}
"""What each of these methods asks for. That is refused only with the session, which may be one of the real package."""
DATA_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _sizes_by_name: dict[str, int] = field(default_factory=dict)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    _foreign_calls: tuple[tuple[str, tuple[Any, ...]], ...] = ()
    """The methods in `_FOREIGN_METHODS` that were called, each with its arguments."""

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes_by_name[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._sizes_by_denotation[denotation.lower()] = operator.index(size)

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str, /) -> None:
        self._foreign_calls += (("register_custom_ops_library", (path,)),)

    def add_initializer(self, name: str, value: object, /) -> None:
        self._foreign_calls += (("add_initializer", (name, value)),)

    def add_external_initializers(self, names: object, values: object, /) -> None:
        self._foreign_calls += (("add_external_initializers", (names, values)),)

    def add_external_initializers_from_files_in_memory(self, names: object, data: object, sizes: object, /) -> None:
        self._foreign_calls += (("add_external_initializers_from_files_in_memory", (names, data, sizes)),)

    def _beyond_us(self) -> list[str]:
        """Lists in words all that these options ask for and nnopt cannot give."""
        asked = [_FOREIGN_METHODS[method] for method, _ in self._foreign_calls]
        asked += [f"the entry {key} = {value}" for key, value in _BEYOND_US.items() if self._entries.get(key) == value]
        if self.optimized_model_filepath.lower().endswith(".ort"):
            asked.append("saving a model in ONNX Runtime's own format")
        return asked


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    terminate: bool = False
    """A call that has not yet begun fails. One that has begun runs to its end."""
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: object, /) -> None:
        refuse("an adapter")
