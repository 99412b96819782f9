"""A way means the same on every target, whether or not that has its instruction. test_arm.py runs Arm's own."""

import numpy as np
import pytest
from targets.dots import WORD_WAYS, dots_by
from targets.stand_ins import stand_in

from nnopt.core.target import PRESETS
from nnopt.core.ways import WAYS
from nnopt.lowering.affine_to_llvm.ways import TRANSLATIONS
from nnopt.runtime.executable import Executable


def test_every_way_has_a_translation_and_a_machine():
    assert TRANSLATIONS.keys() == WAYS.keys() == {name for preset in PRESETS.values() for name in preset.ways}


@pytest.mark.parametrize("way", WORD_WAYS)
@pytest.mark.parametrize("preset", PRESETS)
def test_a_dot_is_exact(preset, way):
    program, words, expected = dots_by(way, stand_in(preset, 1))
    np.testing.assert_array_equal(Executable.from_program(program).run([words])[0], expected, strict=True)
