"""The callable model: finds the compiled version that fits each call, and asks for another when none does."""

import threading
from collections import deque
from collections.abc import Hashable, Mapping
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np

from nnopt.core.dice import Dice
from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import Error, Transient
from nnopt.core.shapes.interface import Counts
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.caller import apart_from_caller
from nnopt.core.system.calls import at_fork
from nnopt.runtime.carried_stream import CarriedStream
from nnopt.runtime.carrying import Links
from nnopt.runtime.executable import Call, Executable
from nnopt.runtime.image import Image
from nnopt.runtime.paged_stream import PagedStream
from nnopt.runtime.stream import Stream
from nnopt.runtime.weights import WeightStore

MAX_VERSIONS = 16
_MAX_CALLS = 1024
_MAX_REFUSALS = 64
_DENSE = 0x101
"""NumPy's flags for C-contiguous and aligned."""


class Compiler(Protocol):
    """Where a model gets its code."""

    @property
    def threads(self) -> int: ...

    @property
    def defaults(self) -> frozenset[str]:
        """The inputs that are constants unless they are fed."""

    def feeding(self, fed: Counts) -> "Compiler":
        """Gives a compiler for the calls that feed these defaults, sequences and optionals, with these lengths."""

    def first(self, store: WeightStore) -> Image | Signature:
        """The version for the declared shapes, or only those shapes if it takes a call to tell more."""

    def another(self, example: Mapping[str, Array], store: WeightStore) -> Image:
        """A version that admits `example`, or an Error."""

    def reduce(self) -> tuple[Any, ...]:
        """How to pickle the model."""


class Model:
    """A compiled model, made by `nnopt.compile`. It is safe to call from many threads, and it can be pickled."""

    def __init__(self, compiler: Compiler, *, lazily: bool = False) -> None:
        """It compiles at once, so that a fault in the model shows now, or else `lazily`, on first use."""
        self._compiler = compiler
        self._compiling = threading.RLock()
        self._store, self._dice = WeightStore(), Dice()
        self._declared: Signature | None = None
        self._expected: tuple[tuple[str, DType], ...] = ()
        # The next four are replaced whole when a version or a variant is added, so that calls need no lock.
        self._versions: tuple[Executable, ...] = ()
        self._by_value: tuple[int, ...] = ()
        """The positions of the inputs whose values some version was compiled for."""
        self._calls: dict[Hashable, Call] = {}
        self._variants: dict[Hashable, Model] = {}
        self._refusals: deque[tuple[Hashable, str]] = deque(maxlen=_MAX_REFUSALS)
        _models.add(self)
        if not lazily:
            self._start()

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each has a name, a dtype and a shape, in which an open dimension is not an `int`."""
        return self._start().wrapped_inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._start().wrapped_outputs

    @property
    def metadata(self) -> dict[str, str]:
        """The file's `metadata_props`."""
        return dict(self._start().interface.metadata)

    @property
    def threads(self) -> int:
        return self._compiler.threads

    @property
    def versions(self) -> int:
        """How many compiled versions are loaded."""
        return len(self._versions) + sum(variant.versions for variant in self._variants.values())

    def run(self, feeds: Mapping[str, object]) -> list[Any]:
        """The outputs as fresh arrays, in the graph's order."""
        if arrays := self._ready(feeds):
            call = self._calls.get(self._key(arrays))
            if call is not None and call.executable.is_plain:
                return call.run(arrays)
        signature, tensors = self._run(feeds)
        return signature.interface.wrapped(tensors)

    def _run(self, feeds: Mapping[str, object]) -> tuple[Signature, list[Array]]:
        """The tensors as the code gives them, with the signature of the version that ran."""
        if not (arrays := self._ready(feeds)):
            if variant := self._variant(feeds):
                return variant._run(feeds)
            arrays = self._start().accept(feeds)
        call = self._calls.get(self._key(arrays)) or self._bind(arrays)
        try:
            return call.executable.signature, call.run(arrays)
        except Error:
            if call.executable.signature.admits(arrays):
                raise
        call = self._bind(arrays, in_every_branch=True)  # it has taken a branch whose guard it breaks
        return call.executable.signature, call.run(arrays)

    def __call__(self, /, *values: object, **feeds: object) -> Any:
        """Takes inputs by position or by name. Gives one array, or a tuple of several."""
        inputs = self.inputs
        if len(values) > len(inputs):
            raise Error(f"given {len(values)} inputs, expected {len(inputs)}: {', '.join(map(str, inputs))}")
        for port, value in zip(inputs, values):
            if port.name in feeds:
                raise Error(f"input '{port.name}' is given both by position and by name")
            feeds[port.name] = value
        outputs = self.run(feeds)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def prepare(self, feeds: Mapping[str, object]) -> int:
        """Compile whatever this call needs, without running it. Gives the bytes of working memory it will take."""
        model = self._variant(feeds) or self
        return model._bind(model._start().accept(feeds)).arena_bytes

    def stream(self, carry: Mapping[str, str] | None = None) -> Stream:
        """A new sequence of calls, in which each input in `carry` gets what the output beside it last gave.

        By default each output `present.X` is carried to the input `past_key_values.X`. A model whose cache lies in
        pages needs no pairs.
        """
        if carry is None and self._start().has_pages:
            return PagedStream(self)
        return CarriedStream(self, Links.of(self._start(), carry))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._compiler.reduce()

    def __repr__(self) -> str:
        if self._declared is None:
            return "<nnopt.Model, not yet compiled>"
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<nnopt.Model ({inputs}) -> ({outputs})>"

    def _start(self) -> Signature:
        """The model's declared signature. The first call compiles or loads the first version."""
        if self._declared is not None:
            return self._declared
        with apart_from_caller(), self._compiling:
            if self._declared is None:
                first = self._compiler.first(self._store)
                self._declared = self._add(first).signature if isinstance(first, Image) else first
                if not self._declared.interface.inputs:
                    self._expected = tuple((port.name, port.dtype) for port in self._declared.inputs)
            return self._declared

    def _compiled_signature(self) -> Signature | None:
        """The declared signature if it is that of a version, and None if it is only what the file says."""
        declared = self._start()
        return declared if any(version.signature is declared for version in self._versions) else None

    def _variant(self, feeds: Mapping[str, object]) -> "Model | None":
        """The model that serves these feeds in the place of this one, or None if this one does.

        Calls that override defaults get a model of their own, so that all others keep the defaults as constants. So
        does each length of the sequences, and each state of the optionals, that are given.
        """
        declared = self._start()
        is_open = any(port.is_container for port in declared.inputs)
        if not isinstance(feeds, Mapping) or (len(feeds) <= len(declared.inputs) and not is_open):
            return None
        counts = declared.interface.counts(feeds) if is_open else {}
        names = frozenset(feeds).difference(port.name for port in declared.inputs)
        if variant := self._variants.get(_variant_key(names, counts)):
            return variant
        with apart_from_caller(), self._compiling:
            overridden = names & self._compiler.defaults if names else names  # finding the defaults reads the source
            key = _variant_key(overridden, counts)
            if not key:
                return None
            variant = self._variants.get(key) or Model(self._compiler.feeding(dict(key)), lazily=True)
            variant._store, variant._dice = self._store, self._dice
            self._variants = dict([*self._variants.items(), (key, variant)][-MAX_VERSIONS:])
        return variant

    def _ready(self, feeds: Mapping[str, object]) -> list[Array] | None:
        """The inputs in order, if they are all there and need no conversion, as in most calls; otherwise None."""
        if type(feeds) is not dict or len(feeds) != len(self._expected):
            return None
        arrays = []
        for name, dtype in self._expected:
            array = feeds.get(name)
            if type(array) is not np.ndarray or array.dtype != dtype or array.flags.num & _DENSE != _DENSE:
                return None
            arrays.append(array)
        return arrays

    def _key(self, arrays: list[Array]) -> Hashable:
        """All that decides which version runs: every shape, and the values that a version was compiled for."""
        key: list[Hashable] = []
        for array in arrays:
            key.append(array.shape)
        for index in self._by_value:
            key.append(arrays[index].tobytes())
        return tuple(key)

    def _bind(self, arrays: list[Array], *, in_every_branch: bool = False) -> Call:
        """Find or compile a version for these inputs, and remember the call for the next ones like them."""
        calls = self._calls
        call = self._find(arrays, in_every_branch) or self._compile(arrays)
        if len(calls) >= _MAX_CALLS:
            calls.clear()
        calls[self._key(arrays)] = call
        return call

    def _find(self, arrays: list[Array], in_every_branch: bool) -> Call | None:
        """The call of a loaded version that admits these inputs, if there is one."""
        for version in self._versions:
            if (call := version.plan(arrays)) and (not in_every_branch or version.signature.admits(arrays)):
                return call
        return None

    @apart_from_caller()
    def _compile(self, arrays: list[Array]) -> Call:
        """The call of a version that admits these inputs in every branch, which is compiled if need be."""
        for port, array in zip(self.inputs, arrays):
            port.check_shape(array.shape)
        request = _summary(arrays)
        for refused, message in tuple(self._refusals):
            if refused == request:
                raise Error(message)
        with self._compiling:
            if call := self._find(arrays, True):  # another thread has just compiled it
                return call
            try:
                image = self._compiler.another(dict(zip((port.name for port in self.inputs), arrays)), self._store)
            except Error as error:
                if not isinstance(error, Transient):
                    self._refusals.append((request, str(error)))
                raise
            return self._add(image).bind(arrays)

    def _add(self, image: Image) -> Executable:
        version = Executable(image, threads=self.threads, dice=self._dice)
        # The keys must tell values apart before any call can find a version that depends on them.
        fixed = [i for i, port in enumerate(version.signature.inputs) if port.name in version.signature.fixed]
        self._by_value = tuple(dict.fromkeys([*self._by_value, *fixed]))
        versions = [*self._versions, version]
        if len(versions) > MAX_VERSIONS:
            del versions[1]  # the oldest but for the first, which is the most general
        self._versions, self._calls = tuple(versions), {}
        return version


def tensors_of(model: Model, feeds: Mapping[str, object]) -> list[tuple[str, Array]]:
    """The outputs of a call as plain arrays, each with its name."""
    signature, tensors = model._run(feeds)
    return list(zip((port.name for port in signature.outputs), signature.interface.with_labels(tensors)))


def _variant_key(overridden: frozenset[str], counts: Counts) -> frozenset[tuple[str, int | None]]:
    """Each input that makes a variant, with the number of tensors that it is given."""
    return frozenset({**dict.fromkeys(overridden, 1), **counts}.items())


def _summary(arrays: list[Array]) -> Hashable:
    """A key for a refused call. It covers shapes and values both, since either may be the reason."""
    return tuple((array.shape, hash(array.tobytes())) for array in arrays)


_models: WeakSet[Model] = WeakSet()


def _reset_locks() -> None:
    """A thread that was compiling at the time of a fork does not exist in the child."""
    for model in _models:
        model._compiling = threading.RLock()


at_fork(after_in_child=_reset_locks)
