"""What `xdsl-opt` finds through xDSL's entry point.

Every run of that command imports this file, so it imports the rest of nnopt only once a name is used.
"""

from functools import partial
from importlib import import_module

from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.universe import Universe

PASS_NAMES = """
    nn-prop-consts nn-declutter nn-codegen
    nn-use-integers nn-fold-constants nn-recognize nn-simplify nn-fuse-affine nn-div-to-mul nn-push-slice-up
    nn-push-split-down nn-concat-then-einsum nn-hoist nn-change-axes nn-merge-layers nn-narrow-weights
    nn-skip-padding nn-prepare-weights nn-keep-exact nn-expand-dims nn-select nn-write-out nn-lower-precision nn-fuse
    nn-to-linalg nn-bufferize nn-linalg-to-affine nn-plan-arena
"""


def _dialect() -> Dialect:
    import_module("nnopt.pipeline.optimizer_passes")  # for the patterns of `canonicalize`
    return import_module("nnopt.dialects.text.modules").nn_dialect()


def _pass(name: str) -> type[ModulePass]:
    return import_module("nnopt.tools.passes").PASSES[name]


UNIVERSE = Universe(
    all_dialects={"nn": _dialect}, all_passes={name: partial(_pass, name) for name in PASS_NAMES.split()}
)
