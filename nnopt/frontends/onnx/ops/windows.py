"""The sliding windows of convolutions and pools, with ONNX's automatic padding."""

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.windows import Window, explicit_windows


def windows(space: Dims, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> list[Window]:
    forms.one_of("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    result = explicit_windows(space, kernel, strides, dilations, () if auto_pad == "VALID" else pads)
    if not auto_pad.startswith("SAME"):
        return result

    def total(w: Window) -> Dim:
        needed = (dims.ceil_div(w.size, w.stride) - 1) * w.stride + w.reach - w.size
        return needed if w.reach >= w.stride else dims.maximum(needed, 0)

    return [w.padded_by(total(w), odd_at_end=auto_pad == "SAME_UPPER") for w in result]


def rounded(axes: list[Window], ceil_mode: int, auto_pad: str) -> list[Window]:
    """The windows of a pool under `ceil_mode`. With automatic padding, its sizes come to the same in both modes."""
    return [w.rounded_up() for w in axes] if ceil_mode and auto_pad in ("NOTSET", "") else axes
