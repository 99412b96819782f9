"""A model with the options that it is compiled under, which is what every command looks at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nnopt import api
from nnopt.core.dtypes import Array
from nnopt.core.settings import Settings
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.machine import available_cpus
from nnopt.core.target import Target, target_named
from nnopt.pipeline.built import BuiltFile
from nnopt.sources.kinds import Source, is_built

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from nnopt.pipeline.compiler import Options
    from nnopt.runtime.model import Model

Feeds = Mapping[str, Array]


@dataclass(frozen=True)
class Subject:
    """The fields are the arguments of `nnopt.compile`. The compiler is imported late, for a cached model's sake."""

    source: Source
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    threads: int | None = None
    settings: Settings = field(default_factory=Settings)
    passes: Sequence[Any] = ()
    trusted: bool = False

    @property
    def target(self) -> Target:
        return target_named("host", self.threads or available_cpus())

    def compile(self, *, cache: bool | None = False) -> "Model":
        options: dict[str, Any] = {"shapes": self.shapes, "threads": self.threads, "settings": self.settings}
        return api.compile(self.source, passes=self.passes, cache=cache, trusted=self.trusted, **options)

    def module(self, feeds: Feeds) -> "ModuleOp":
        """A new module: the one that `compile` would start from to serve these feeds."""
        from nnopt.sources.loading import read_for_call, read_module, require_trust

        module = read_module(self.source, self.shapes, feeds) if self.shapes else read_for_call(self.source, feeds)
        return require_trust(module.clone() if module is self.source else module, self.trusted)

    def signature(self) -> Signature:
        if is_built(self.source):
            return BuiltFile(self.source, self.trusted).signature
        from nnopt.sources.loading import declared_signature

        return declared_signature(self.source)

    @property
    def options(self) -> "Options":
        from nnopt.pipeline.compiler import Options

        return Options(self.target, self.settings, tuple(self.passes))
