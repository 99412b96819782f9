"""nn-select: the layout and the algorithms that suit one CPU."""

from dataclasses import replace

import numpy as np

from nnopt.core import dims, dtypes
from nnopt.core.dtypes import Array
from nnopt.core.settings import Settings
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.dialects.nn import constant
from nnopt.rewrite import ROUNDING, Pass, RulePass, one_of, rule, variables
from nnopt.schedule.algorithms import winograd_tile
from nnopt.transforms.layout import keep_channels_last

x, w = variables("x w")
conv = one_of("conv", nn.Conv)

TYPICAL_SIDE = 224
"""What an open height or width of the model's input is taken to be."""


def is_plain_3x3(conv: nn.Conv, w: Array) -> bool:
    geometry = (w.shape[2:], conv.strides, conv.dilations, conv.groups) == ((3, 3), (1, 1), (1, 1), 1)
    return geometry and conv.channels_last and not conv.winograd and w.dtype == dtypes.F32


def select_pass(settings: Settings, target: Target) -> Pass:
    @rule(conv(x, constant(w)), when=is_plain_3x3, numerics=ROUNDING, setting="winograd")
    def use_winograd(conv: nn.Conv, x: nn.Expr, w: Array, result: nn.Expr) -> nn.Expr | None:
        """conv(x, w, winograd = the tile that the cost model finds fastest)"""
        batch, height, width, filters = result.shape
        sizes = {
            **dict.fromkeys(dims.symbols_of(*result.shape), TYPICAL_SIDE),
            **dict.fromkeys(dims.symbols_of(batch), 1),
        }
        shape = [max(dims.evaluate(dim, sizes), 1) for dim in (batch, height, width, w.shape[1], filters)]
        tile = winograd_tile(shape[0], shape[1], shape[2], shape[3], shape[4], target)
        return replace(conv, winograd=tile)(x, w) if tile and np.isfinite(w).all() else None

    return RulePass("nn-select", [use_winograd, keep_channels_last])
