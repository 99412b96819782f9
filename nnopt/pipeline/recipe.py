"""All that a model is compiled from. It looks in the cache first, and imports the compiler only on a miss."""

import hashlib
import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, TypeVar

from nnopt.core.collector import paused_gc
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.program import Program
from nnopt.core.settings import Settings
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.core.system.machine import available_cpus
from nnopt.core.target import Target, target_named
from nnopt.pipeline.fingerprint import compiler_fingerprint, passes_fingerprint
from nnopt.runtime.cache import store as cache
from nnopt.runtime.image import Image
from nnopt.runtime.memory import trim_heap
from nnopt.runtime.model import Model
from nnopt.runtime.weights import WeightStore
from nnopt.sources.snapshot import Snapshot, restore_snapshot

PICKLE_FORMAT = 1

Content = TypeVar("Content", Image, Signature)

_log = logging.getLogger("nnopt")


@dataclass(frozen=True)
class Recipe:
    snapshot: Snapshot
    shapes: Mapping[str, tuple[int, ...]]
    settings: Settings
    passes: tuple[Any, ...]
    chosen_threads: int | None
    use_cache: bool

    @cached_property
    def target(self) -> Target:
        return target_named("host", self.chosen_threads or available_cpus())

    @property
    def threads(self) -> int:
        return self.target.threads

    @cached_property
    def key(self) -> str | None:
        """None if the cache is not to be used."""
        if not self.use_cache:
            return None
        digests = self.snapshot.digest(), passes_fingerprint(self.passes), compiler_fingerprint()
        if None in digests:
            _log.info("%s is not cached, since its source or its passes cannot be fingerprinted", self.snapshot.name)
            return None
        everything = digests, sorted(self.shapes.items()), self.settings, self.target
        return hashlib.sha256(repr(everything).encode()).hexdigest()[:40]

    def first(self, store: WeightStore) -> Image | Signature:
        if self.key and (found := cache.load(self.key, store)):
            return found
        try:
            return self._save(self._build(None, store), is_first=True)
        except NeedsExample as need:
            declared = Signature(need.inputs, need.outputs)
            return self._save(declared, is_first=True) if self.snapshot.is_intact() else declared

    def another(self, example: Mapping[str, Array], store: WeightStore) -> Image:
        arrays = list(example.values())
        if self.key and isinstance(found := cache.load(self.key, store, lambda s: s.admits(arrays)), Image):
            return found
        return self._save(self._build(example, store), is_first=False)

    def _build(self, example: Mapping[str, Array] | None, store: WeightStore) -> Image:
        start, was_intact = time.perf_counter(), self.snapshot.is_intact()
        with paused_gc():
            image = Image.build(self._compile(example), store)
        if was_intact and not self.snapshot.is_intact():  # the file changed while it was being read
            return self._build(example, store)
        trim_heap()
        inputs = ", ".join(map(str, image.program.signature.inputs))
        _log.info("compiled %s for %s in %.2f s", self.snapshot.name, inputs, time.perf_counter() - start)
        return image

    def _compile(self, example: Mapping[str, Array] | None) -> Program:
        from nnopt.pipeline.compiler import Options, compile_module
        from nnopt.sources.loading import read_module

        module = read_module(self.snapshot.source(), self.shapes, example)
        program = compile_module(module, Options(self.target, self.settings, self.passes))
        # Lowered text was not specialised, so this is where it meets the shapes.
        signature = program.signature
        signature.check_names(self.shapes)
        signature.sizes_in(self.shapes)
        if example is not None:
            signature.bind_for_code(list(example.values()))
        return program

    def _save(self, content: Content, *, is_first: bool) -> Content:
        if self.key:
            cache.save(self.key, self.snapshot.name, content, is_first=is_first)
        return content

    def reduce(self) -> tuple[Any, ...]:
        """Plain data, but for users' passes. Settings at their defaults are left out, so older releases can read it."""
        model, external = self.snapshot.contents()
        defaults = asdict(Settings())
        state = {
            "format": PICKLE_FORMAT,
            "model": model,
            "external": external,
            "shapes": dict(self.shapes),
            "settings": {name: value for name, value in asdict(self.settings).items() if value != defaults[name]},
            "passes": self.passes,
            "threads": self.chosen_threads,
            "cache": self.use_cache,
        }
        return unpickle, (state,)


def unpickle(state: dict[str, Any]) -> Model:
    """Stored pickles name this function, so it keeps its name and its module.

    The model compiles on first use, which spares a process that only passes it along.
    """
    if state["format"] > PICKLE_FORMAT:
        raise Error(f"this model was pickled in format {state['format']}, which needs a newer nnopt")
    if unknown := state["settings"].keys() - asdict(Settings()).keys():
        raise Error(f"this model was pickled with the setting '{min(unknown)}', which needs a newer nnopt")
    snapshot = restore_snapshot(state["model"], state["external"])
    settings = Settings(**state["settings"])
    recipe = Recipe(snapshot, state["shapes"], settings, state["passes"], state["threads"], state["cache"])
    return Model(recipe, lazily=True)
