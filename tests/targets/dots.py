"""A program of `nn.dot`s for one way, at several widths and bounds, with its input and its exact result."""

import numpy as np
from lowering.texts import text_of

import nnopt
from nnopt.core.ways import SEVEN_BITS, WAYS, largest_magnitude
from nnopt.pipeline.compiler import Options, compile_module

WORD_WAYS = [name for name, way in WAYS.items() if way.terms > 1]
PAIRS, LANES, START = 5, 16, 7000
WIDTHS = (1, 3, 4, 8, 16)


def terms_of(dtype, bound, shape, seed):
    """Random terms. The first four lanes hold only extremes, which a sum in too few bits would not survive."""
    low, high = max(np.iinfo(dtype).min, -bound), min(np.iinfo(dtype).max, bound)
    terms = np.random.default_rng(seed).integers(low, high, shape, endpoint=True)
    terms[:, :4] = np.array([[high, high, low, low], [low, high, low, high]])[seed][:, None]
    return terms.astype(dtype)


def cases_for(way):
    """Left terms, right terms and a bound on their products. Small products are added up in 16 bits for a while."""
    shape = (PAIRS, LANES, way.terms)
    if way.types[2].kind == "f":
        left, right = (terms_of(np.int8, 127, shape, seed).astype(way.types[0]) for seed in (0, 1))
        return [(left, right, 1), (left * 2.0**-133, right * 2.0**120, 1)]  # the second has denormal terms
    left_bound, right_bound = map(largest_magnitude, way.types[:2])
    widest = right_bound if way.is_exact(left_bound * right_bound) else SEVEN_BITS
    left = terms_of(way.types[0], left_bound, shape, 0)
    return [(left, terms_of(way.types[1], bound, shape, 1), left_bound * bound) for bound in (widest, 31)]


def dots_by(name, target):
    """Gives the program, its words, and its results. Those are float32 as their bits, or integers as wide as a word."""
    way, words, expected, lines = WAYS[name], [], [], []
    word, total = f"i{8 * way.word.itemsize}", "f32" if way.types[2].kind == "f" else "i32"
    conversion = "arith.bitcast" if way.word.itemsize == 4 else "arith.extsi"
    taken, made = f"memref<2x{2 * PAIRS}x{LANES}x{word}>", f"memref<2x{sum(WIDTHS)}x{word}>"
    for case, (left, right, largest) in enumerate(cases_for(way)):
        left, right = left.astype(way.types[0]), right.astype(way.types[1])
        words.append([x[pair].view(way.word)[:, 0] for pair in range(PAIRS) for x in (left, right)])
        normal = np.where(np.abs(left.astype(np.float64)) < 2.0**-126, 0, left.astype(np.float64))
        sums = (normal * right.astype(np.float64)).sum((0, 2)) - START
        sums = sums.astype(np.float32).view(np.int32) if total == "f32" else sums.astype(np.int64).astype(np.int32)
        expected.append(np.concatenate([sums[:width] for width in WIDTHS]).astype(way.word))
        for width, at in zip(WIDTHS, np.cumsum([0, *WIDTHS])):
            type, sum_type = (x if width == 1 else f"vector<{width}x{x}>" for x in (word, total))
            access, moved = ("affine.", "") if width == 1 else ("affine.vector_", f", {type}")
            tag, start = f"{case}_{width}", f"-{START}.0" if total == "f32" else f"-{START}"
            names = [f"%w{tag}_{row}" for row in range(2 * PAIRS)]
            lines += [f"{x} = {access}load %x[{case}, {row}, 0] : {taken}{moved}" for row, x in enumerate(names)]
            lines.append(f"%s{tag} = arith.constant {start if width == 1 else f'dense<{start}>'} : {sum_type}")
            lines.append(
                f'%d{tag} = "nn.dot"({", ".join(names)}, %s{tag}) <{{way = "{name}", largest = {largest}}}>'
                f" : ({', '.join([type] * len(names))}, {sum_type}) -> {sum_type}"
            )
            lines.append(f"%r{tag} = {conversion} %d{tag} : {sum_type} to {type}")
            lines.append(f"{access}store %r{tag}, %y[{case}, {at}] : {made}{moved}")
    text = text_of("loops", "\n".join([*lines, "func.return"]), (2, sum(WIDTHS)), (2, 2 * PAIRS, LANES), word, target)
    return compile_module(nnopt.load(text.encode()), Options(target)), np.array(words), np.array(expected)
