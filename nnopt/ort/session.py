"""InferenceSession: a compiled model behind ONNX Runtime's methods, checks and exceptions."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from nnopt.core.errors import BadIndex, Error, suggestion
from nnopt.core.system.files import atomic_text
from nnopt.ort.binding import IOBinding, SessionIOBinding
from nnopt.ort.declarations import ModelMetadata, NodeArg
from nnopt.ort.devices import OrtMemoryInfo, cpu_memory
from nnopt.ort.environment import CPU
from nnopt.ort.errors import Fail, InvalidArgument
from nnopt.ort.opening import compiled, opened
from nnopt.ort.options import RunOptions, SessionOptions
from nnopt.ort.real import needs_real_session, real_session
from nnopt.ort.values import OrtValue

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None

_NO_VERSION = 2**63 - 1
_FIRST_WITH_DEFAULTS = 4
"""Before this version of the format, an input that has an initializer is only a constant."""


class InferenceSession:
    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        """A tool of the real package may get a session of that package instead; `nnopt.ort.real` says when."""
        options = arguments[1] if len(arguments) > 1 else keywords.get("sess_options")
        if options is not None and needs_real_session(sys._getframe(1).f_code.co_filename, options):
            return real_session(*arguments, **keywords)
        return super().__new__(cls)

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be nnopt's SessionOptions, not {type(sess_options)}")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = options = sess_options or SessionOptions()
        self._providers = [CPU]
        self.set_providers(providers, provider_options)
        self._profile = _Profile(options.profile_file_prefix) if options.enable_profiling else None
        bundle, header = opened(source, options)
        declared = [NodeArg(each, options) for each in header.inputs]
        self._inputs = [each for each in declared if each.name not in header.initializers]
        self._defaults = [x for x in declared if x not in self._inputs and header.ir_version >= _FIRST_WITH_DEFAULTS]
        self._outputs = [NodeArg(each, options) for each in header.outputs]
        self._feedable = {each.name: each for each in self._inputs + self._defaults}
        self._positions = {each.name: position for position, each in enumerate(self._outputs)}
        self._is_strict = any(each._is_pinned for each in self._inputs)
        version = _NO_VERSION if header.model_version is None else header.model_version
        self._model_meta = ModelMetadata(**header.texts, version=version, custom_metadata_map=header.metadata)
        self._compiled = compiled(bundle, self._inputs, options)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise Fail("the call was terminated by its RunOptions")
        positions = self._positions_of(output_names) if output_names else None
        start = self._profile and time.perf_counter_ns()
        try:
            outputs = self._compiled.run(input_feed if self._is_plain(input_feed) else self._accept(input_feed))
        except InvalidArgument:
            raise
        except Error as error:
            self._accept(input_feed)  # which says more, if an input is at fault
            raise (InvalidArgument if isinstance(error, BadIndex) else Fail)(str(error)) from None
        if self._profile and start:
            self._profile.note("model_run", start)
        return outputs if positions is None else [outputs[position] for position in positions]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = self.run(output_names, input_dict_ort_values, run_options)
        declared = [self._outputs[at] for at in self._positions_of(output_names)] if output_names else self._outputs
        return [OrtValue(result, each.type) for result, each in zip(results, declared)]

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id, vendor_id)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """The callback gets the outputs, the user's data, and the message of an error or else an empty one."""
        feeds = self._accept(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:  # the caller may be waiting for the callback
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding | SessionIOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("this binding was made for another session")
        try:
            iobinding._run(run_options)
        except (Error, ValueError) as error:
            raise RuntimeError(str(error)) from error

    @property
    def _sess(self) -> InferenceSession:
        """ONNX Runtime has an inner session here, which programs need for a `SessionIOBinding`."""
        return self

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._defaults)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [cpu_memory() for _ in self._inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [cpu_memory() for _ in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """As in ONNX Runtime's build for the CPU, any other provider gets a warning and the CPU."""
        if provider_options and len(provider_options) != len(providers or ()):
            raise ValueError("providers and provider_options must have one length")
        for provider in [providers] if isinstance(providers, str) else providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
                warnings.warn(f"the provider {name!r} is not available; nnopt runs on the CPU", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def end_profiling(self) -> str:
        """Write the time of each call to a file and give its name, or an empty one if profiling is off.

        The command `nnopt profile` times the kernels.
        """
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.epoch if self._profile else 0

    def _positions_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list of names; got {names!r}")
        try:
            return [self._positions[name] for name in names]
        except KeyError as error:
            name = error.args[0]
            raise InvalidArgument(f"unknown output {name!r}{suggestion(str(name), self._positions)}") from None

    def _is_plain(self, feeds: Mapping[str, Any]) -> bool:
        """Whether the feeds can skip `_accept`, because the model itself refuses all that could be wrong with them.

        That takes arrays of the declared dtypes, since the model would convert others where ONNX Runtime refuses them.
        """
        if self._is_strict or len(feeds) != len(self._inputs):
            return False
        for each in self._inputs:
            value = feeds.get(each.name)
            if type(value) is not np.ndarray or value.dtype != each._dtype or (value.ndim and each._shape == ()):
                return False
        return True

    def _accept(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [each.name for each in self._inputs if each.name not in feeds and not each._is_optional]:
            raise ValueError(f"the inputs {missing} are missing from the feed, which has {list(feeds)}")
        accepted = {}
        for name, given in feeds.items():
            value, declared = given._value if isinstance(given, OrtValue) else given, self._feedable.get(name)
            if value is None:  # which stands for an input that is left out, even one that the model does not have
                if declared in self._inputs and not self._feedable[name]._is_optional:
                    raise Fail(f"input '{name}' is None, but it has no default and is not optional")
            elif declared is None:
                raise InvalidArgument(f"unknown input {name!r}{suggestion(str(name), self._feedable)}")
            else:
                accepted[name] = declared._accept(value)
        return accepted


class _Profile:
    """The time of each call, as events in the format of Chrome's tracing."""

    def __init__(self, prefix: str) -> None:
        # With the microseconds, since sessions that start in one second must not share a file.
        self.file = f"{prefix}_{datetime.now().strftime('%Y-%m-%d_%H-%M-%S_%f')}.json"
        self.epoch, self.start, self.events = time.time_ns(), time.perf_counter_ns(), list[dict[str, object]]()

    def note(self, name: str, start: int) -> None:
        span = {"ts": (start - self.start) // 1000, "dur": (time.perf_counter_ns() - start) // 1000}
        self.events.append(
            {
                "cat": "Session",
                "name": name,
                "ph": "X",
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                **span,
                "args": {},
            }
        )

    def write(self) -> str:
        with atomic_text(Path(self.file)) as stream:
            json.dump(self.events, stream)
        return self.file
