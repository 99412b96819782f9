"""All that a model is compiled from. It looks in the cache first, and imports the compiler only on a miss."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from nnopt.core.dtypes import Array
from nnopt.core.effects import gathering_effects, report_effects
from nnopt.core.errors import Error
from nnopt.core.outsiders import noting_outsiders
from nnopt.core.progress import report_progress, showing_progress
from nnopt.core.settings import Settings
from nnopt.core.shapes.interface import Counts
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.core.system.background import in_background
from nnopt.core.system.calls import trim_heap
from nnopt.core.system.collector import paused_gc
from nnopt.core.system.forks import cached_property, import_whole
from nnopt.core.system.machine import available_cpus
from nnopt.core.target import Target, target_named
from nnopt.onnx.format.bundle import Bundle
from nnopt.pipeline.caching import CachedVersions
from nnopt.runtime import pool
from nnopt.runtime.image import Image
from nnopt.runtime.jit import check_runs_here
from nnopt.runtime.model import Model
from nnopt.runtime.weights import WeightStore
from nnopt.sources.kinds import take_snapshot
from nnopt.sources.snapshot import Snapshot

PICKLE_FORMAT = 2
"""This is the newest format that can be read.

It adds `outputs` to format 1, which is still written for a model that does not choose them.
"""

_log = logging.getLogger("nnopt")


@dataclass(frozen=True)
class Recipe:
    """How to compile one model, at any time and as often as its calls need.

    A `Model` holds no compiler, but only its recipe: a snapshot of what it was given, and the caller's choices. It asks
    the recipe for a `first` version, which serves as many sizes as it can, and for `another` when a call comes that no
    version admits. A model that cannot be compiled without an example gets only its signature at first. A pickle is
    this recipe as plain data, so it holds no machine code and opens on any CPU.
    """

    snapshot: Snapshot
    shapes: Mapping[str, tuple[int, ...]]
    settings: Settings
    passes: tuple[Any, ...]
    chosen_threads: int | None
    use_cache: bool
    """Whether whole versions, which hold the weights, may come from the disk and go there."""
    caches_kernels: bool
    trusted: bool
    outputs: tuple[str, ...] | None = None
    fed: Counts = field(default_factory=dict)
    """The inputs whose defaults the calls override, and those that are sequences or optionals."""

    @cached_property
    def target(self) -> Target:
        return target_named("host", self.chosen_threads or available_cpus())

    @property
    def threads(self) -> int:
        return self.target.threads

    @cached_property
    def cached(self) -> CachedVersions:
        """What a user's code does may depend on anything, so a compile that it takes part in is not cached."""
        if not self.use_cache or self.passes:
            return CachedVersions(self.snapshot.name)
        choices: tuple[object, ...] = sorted(self.shapes.items()), self.settings, self.target, self.trusted
        choices += self.outputs, sorted(self.fed.items())
        return CachedVersions.of(self.snapshot.name, self.snapshot.digest(), *choices)

    @cached_property
    def defaults(self) -> frozenset[str]:
        return import_whole("nnopt.sources.loading").read_defaults(self.snapshot.source)

    def feeding(self, fed: Counts) -> "Recipe":
        return replace(self, fed={**self.fed, **fed})

    def first(self, store: WeightStore) -> Image | Signature:
        if found := self.cached.first(store):
            if self.settings.lossy:
                report_effects(self.cached.effects())
            return found
        try:
            return self._build(None, store)
        except NeedsExample as need:
            self.cached.keep(need.declared, is_first=True)
            return need.declared

    def another(self, example: Mapping[str, Array], store: WeightStore) -> Image:
        return self.cached.admitting(example, store) or self._build(example, store)

    def _build(self, example: Mapping[str, Array] | None, store: WeightStore) -> Image:
        start = time.perf_counter()
        with showing_progress(), paused_gc(), noting_outsiders() as outsiders, gathering_effects({}) as effects:
            report_progress(f"reading {self.snapshot.name}")
            image = self._compile(example, store)
        trim_heap()
        inputs = ", ".join(map(str, image.program.signature.inputs))
        _log.info("compiled %s for %s in %.2f s", self.snapshot.name, inputs, time.perf_counter() - start)
        if not outsiders:
            self.cached.keep(image, is_first=example is None)
            self.cached.keep_effects(effects)
        report_effects(effects)
        return image

    def _compile(self, example: Mapping[str, Array] | None, store: WeightStore) -> Image:
        pool_is_compiled = in_background(lambda: pool.code_for(target_named()))
        import_whole("nnopt.pipeline.images")
        import_whole("nnopt.sources.loading")
        from nnopt.pipeline.compiler import Options
        from nnopt.pipeline.images import compile_image
        from nnopt.sources.loading import read_module, require_trust

        module = read_module(self.snapshot.source, self.shapes, example, self.fed, self.outputs)
        require_trust(module, self.trusted)
        options = Options(self.target, self.settings, self.passes)
        image = compile_image(module, options, store, use_cache=self.caches_kernels)
        check_runs_here(image.program.target)
        # Lowered text was not specialised, so this is where it meets the shapes.
        signature = image.program.signature
        signature.check_names(self.shapes)
        signature.sizes_in(self.shapes)
        if example is not None:
            signature.check(list(example.values()))
        pool_is_compiled()
        return image

    def reduce(self) -> tuple[Any, ...]:
        """A pickle is plain data, but for users' passes.

        Settings at their defaults are left out, so that older releases can read it.
        """
        model, external = self.snapshot.contents()
        defaults = asdict(Settings())
        state = {
            "format": 1,
            "model": model,
            "external": external,
            "shapes": dict(self.shapes),
            "settings": {name: value for name, value in asdict(self.settings).items() if value != defaults[name]},
            "passes": self.passes,
            "threads": self.chosen_threads,
            "cache": self.use_cache,
            "kernels": self.caches_kernels,
            "trusted": self.trusted,
        }
        if self.outputs is not None:
            state |= {"format": 2, "outputs": self.outputs}
        return unpickle, (state,)


def unpickle(state: dict[str, Any]) -> Model:
    """Stored pickles name this function, so it keeps its name and its module.

    The model compiles on first use, which spares a process that only passes it along.
    """
    if state["format"] > PICKLE_FORMAT:
        raise Error(f"this model was pickled in format {state['format']}, which needs a newer nnopt")
    if unknown := state["settings"].keys() - asdict(Settings()).keys():
        raise Error(f"this model was pickled with the setting '{min(unknown)}', which needs a newer nnopt")
    snapshot = take_snapshot(Bundle.of(state["model"], state["external"]))
    recipe = Recipe(
        snapshot,
        state["shapes"],
        Settings(**state["settings"]),
        state["passes"],
        state["threads"],
        use_cache=state["cache"],
        caches_kernels=state.get("kernels", state["cache"]),
        trusted=state.get("trusted", True),  # a pickle can run any code anyway
        outputs=state.get("outputs"),
    )
    return Model(recipe, lazily=True)
