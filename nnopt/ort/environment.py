"""What ONNX Runtime says of itself, and its settings for the whole process."""

import nnopt
from nnopt.core.dice import seed_all

API_VERSION = "1.32.0"
"""The release whose behaviour is followed. The package under shadow/ gives the same to importlib.metadata."""
CPU = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"nnopt {nnopt.__version__}, with the API of ONNX Runtime {API_VERSION}"


def set_seed(seed: int, /) -> None:
    """Sessions that are made from now on draw the same noise in each run of the program."""
    seed_all(seed)


def has_collective_ops() -> bool:
    return False


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Each session has its own threads, as many as its options say, so this changes nothing."""


def set_default_logger_severity(level: int, /) -> None:
    """nnopt logs through Python's `logging`, under its own name, so this changes nothing."""


def set_default_logger_verbosity(level: int, /) -> None:
    """This changes nothing either."""


def disable_telemetry_events() -> None:
    """nnopt has no telemetry."""


def enable_telemetry_events() -> None:
    """nnopt has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """nnopt needs none of them."""
