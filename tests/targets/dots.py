"""A program of `nn.dot`s for one way, at several widths and bounds, with its input and its exact result."""

import numpy as np
from lowering.texts import text_of

import nnopt
from nnopt.core.ways import SEVEN_BITS, WAYS, largest_magnitude
from nnopt.pipeline.compiler import Options, compile_module

WORD_WAYS = [name for name, way in WAYS.items() if way.terms > 1]
PAIRS, LANES = 5, 16
WIDTHS = (1, 3, 4, 8, 16)


def terms_of(dtype, bound, shape, seed):
    """Random terms. The first four lanes hold only extremes, which a sum in too few bits would not survive."""
    low, high = max(np.iinfo(dtype).min, -bound), min(np.iinfo(dtype).max, bound)
    terms = np.random.default_rng(seed).integers(low, high, shape, endpoint=True)
    terms[:, :4] = np.array([[high, high, low, low], [low, high, low, high]])[seed][:, None]
    return terms.astype(dtype)


def dots_by(name, target):
    way, words, expected, lines = WAYS[name], [], [], []
    left_bound, right_bound = map(largest_magnitude, way.types[:2])
    widest = right_bound if way.is_exact(left_bound * right_bound) else SEVEN_BITS
    rows = 2 * PAIRS + 1
    taken, made = f"memref<2x{rows}x{LANES}xi32>", f"memref<2x{sum(WIDTHS)}xi32>"
    for case, bound in enumerate([widest, 31]):  # small products are added up in 16 bits for a while
        left = terms_of(way.types[0], left_bound, (PAIRS, LANES, way.terms), 0)
        right = terms_of(way.types[1], bound, (PAIRS, LANES, way.terms), 1)
        start = np.arange(LANES, dtype=np.int32) * 1000 - 7000
        words.append([*(x[pair].view(np.int32)[:, 0] for pair in range(PAIRS) for x in (left, right)), start])
        sums = ((left.astype(np.int64) * right).sum((0, 2)) + start).astype(np.int32)
        expected.append(np.concatenate([sums[:width] for width in WIDTHS]))
        for width, at in zip(WIDTHS, np.cumsum([0, *WIDTHS])):
            type, access = ("i32", "affine.") if width == 1 else (f"vector<{width}xi32>", "affine.vector_")
            moved, names = "" if width == 1 else f", {type}", [f"%w{case}_{width}_{row}" for row in range(rows)]
            lines += [f"{x} = {access}load %x[{case}, {row}, 0] : {taken}{moved}" for row, x in enumerate(names)]
            lines.append(
                f'%d{case}_{width} = "nn.dot"({", ".join(names)}) <{{way = "{name}", largest = {left_bound * bound}}}>'
                f" : ({', '.join([type] * rows)}) -> {type}"
            )
            lines.append(f"{access}store %d{case}_{width}, %y[{case}, {at}] : {made}{moved}")
    text = text_of("loops", "\n".join([*lines, "func.return"]), (2, sum(WIDTHS)), (2, rows, LANES), "i32", target)
    return compile_module(nnopt.load(text.encode()), Options(target)), np.array(words), np.array(expected)
