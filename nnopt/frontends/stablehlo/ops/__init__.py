"""The ops of StableHLO and CHLO, by family. Importing this package registers them all."""

from nnopt.frontends.stablehlo.ops import (  # noqa: F401
    bits,
    control,
    elementwise,
    indexing,
    movement,
    products,
    reduction,
    sorting,
    special,
)
