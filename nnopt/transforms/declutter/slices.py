"""nn-push-slice-up: takes a slice before an op instead of after it, so that only what is needed is computed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

from xdsl.ir import Block, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape, static
from nnopt.core.shapes.regrouping import Regrouping
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, broadcast, concat, gather, joined, reshape, reshaped, sliced, stretched, viewed
from nnopt.rewrite import Patch, RulePass, Trace, analysis, named, one_of, rule, variables
from nnopt.schedule.graphs import MOST_PIECES, SMALL_BYTES
from nnopt.transforms.declutter.decodings import is_no_decoded_table
from nnopt.transforms.declutter.movement import merge_slices
from nnopt.transforms.declutter.products import is_portable

x, w, whole, operands, parts, fill = variables("x w whole operands parts fill")
indices, axis, shape = variables("indices axis shape")
cut, inner, conv = one_of("cut", nn.Slice), one_of("inner", nn.Slice), one_of("conv", nn.Conv)
f, elementwise, pad = one_of("f", nn.Operator), one_of("f", nn.Elementwise), one_of("pad", nn.Pad)


def _partners(f: nn.Operator, operands: list[nn.Value], whole: Expr, cut: nn.Slice) -> tuple[int | None, ...]:
    """The axis of each operand that runs with the sliced one; empty if the op mixes positions along it."""
    return f.axes(whole.type, *(operand.type for operand in operands)).get(cut.axis, ())


def works_by_position(f: nn.Operator, operands: list[nn.Value], whole: Expr, cut: nn.Slice) -> bool:
    """Ops whose parameters hold a shape have rules of their own."""
    return not isinstance(f, nn.Reshape | nn.Broadcast | nn.Slice) and bool(_partners(f, operands, whole, cut))


def saves_work(f: nn.Operator, whole: Expr, cut: nn.Slice) -> bool:
    """A reversal keeps every element, and any column of an attention needs all its scores."""
    return cut.size != whole.shape[cut.axis] and not (isinstance(f, nn.Attention) and cut.axis == whole.rank - 1)


def keeps_weights_constant(f: nn.Operator, operands: list[nn.Value], whole: Expr, cut: nn.Slice) -> bool:
    """Weights that are cut at run time cannot be packed ahead of it."""
    if cut.is_static or not isinstance(f, nn.Einsum | nn.Conv):
        return True
    return all(axis is None or x.array is None for x, axis in zip(operands, _partners(f, operands, whole, cut)))


@rule(cut(named(whole, f(*operands))), when=[works_by_position, saves_work, keeps_weights_constant])
def slice_operands(f: nn.Operator, operands: list[nn.Value], whole: Expr, cut: nn.Slice) -> Expr:
    partners = zip(operands, _partners(f, operands, whole, cut))
    return f(*(x if axis is None else viewed(replace(cut, axis=axis), x) for x, axis in partners))


@rule(cut(broadcast(x, shape)))
def slice_before_broadcast(x: Expr, shape: Shape, cut: nn.Slice, result: Expr) -> Expr:
    axis = cut.axis - (len(shape) - x.rank)
    return stretched(x if axis < 0 or x.shape[axis] == 1 else viewed(replace(cut, axis=axis), x), result.shape)


def cuts_one_old_axis(x: Expr, shape: Shape, cut: nn.Slice) -> bool:
    """The axis was there before the reshape, or is the outermost of those that one axis was split into."""
    old, new = Regrouping(x.shape, shape).group_of(cut.axis)
    return len(old) == 1 and cut.axis == new[0] and (cut.step == 1 or len(new) == 1) and 0 not in shape


@rule(cut(reshape(x, shape)), when=cuts_one_old_axis)
def slice_before_reshape(x: Expr, shape: Shape, cut: nn.Slice, result: Expr) -> Expr:
    old, new = Regrouping(x.shape, shape).group_of(cut.axis)
    row = dims.product(shape[axis] for axis in new[1:])
    return reshaped(sliced(x, old[0], cut.start * row, cut.size * row, cut.step), result.shape)


def cuts_a_known_range(parts: list[Expr], axis: int, cut: nn.Slice) -> bool:
    is_range = cut.axis == axis and cut.step == 1 and cut.size != 0
    return is_range and cut.is_static and dims.is_static(part.shape[axis] for part in parts)


@rule(cut(concat([*parts], axis)), when=cuts_a_known_range)
def slice_parts(parts: list[Expr], axis: int, cut: nn.Slice) -> Expr:
    start, end = static([cut.start, cut.start + cut.size])
    edges = pairwise(accumulate([0, *static(part.shape[axis] for part in parts)]))
    ranges = [(max(start, low) - low, min(end, high) - low) for low, high in edges]
    return joined([sliced(part, axis, a, b - a) for part, (a, b) in zip(parts, ranges) if a < b], axis)


def _margins_left(pad: nn.Pad, x: Expr, cut: nn.Slice) -> tuple[Dim, Dim]:
    first = cut.start - pad.low[cut.axis]
    return dims.maximum(-first, 0), dims.maximum(first + cut.size - x.shape[cut.axis], 0)


def keeps_some_data(pad: nn.Pad, x: Expr, cut: nn.Slice) -> bool:
    """It takes a range that meets the data, and it is known how much of the padding goes with it."""
    margins = _margins_left(pad, x, cut)
    return cut.step == 1 and dims.is_static(margins) and dims.is_usually_at_least(cut.size - sum(margins), 1)


@rule(cut(pad(x, fill)), when=keeps_some_data)
def slice_before_pad(pad: nn.Pad, x: Expr, fill: Expr, cut: nn.Slice) -> Expr:
    (low, high), axis = _margins_left(pad, x, cut), cut.axis
    data = sliced(x, axis, cut.start + low - pad.low[axis], cut.size - low - high)
    return nn.pad(data, fill, nn.with_dim(pad.low, axis, low), nn.with_dim(pad.high, axis, high))


def _padding_left(conv: nn.Conv, whole: Expr, cut: nn.Slice) -> tuple[Dim, Dim]:
    along, dropped = cut.axis - 2, whole.shape[cut.axis] - cut.start - cut.size
    return conv.low[along] - cut.start * conv.strides[along], conv.high[along] - dropped * conv.strides[along]


def cuts_only_the_border(conv: nn.Conv, whole: Expr, cut: nn.Slice) -> bool:
    """The positions that go are there only because of padding, as in a causal convolution."""
    is_range = cut.axis >= 2 and cut.step == 1 and dims.is_usually_at_least(cut.size, 1)
    return is_range and all(dims.is_at_least(amount, 0) for amount in _padding_left(conv, whole, cut))


@rule(cut(named(whole, conv(x, w))), when=[is_portable, cuts_only_the_border])
def pad_less(conv: nn.Conv, x: Expr, w: Expr, whole: Expr, cut: nn.Slice) -> Expr:
    (low, high), along = _padding_left(conv, whole, cut), cut.axis - 2
    return replace(conv, low=nn.with_dim(conv.low, along, low), high=nn.with_dim(conv.high, along, high))(x, w)


def cuts_an_earlier_axis(cut: nn.Slice, inner: nn.Slice) -> bool:
    """Slices are sorted by their axes, since without one order two would pass each other for ever."""
    return cut.axis < inner.axis


@rule(cut(inner(x)), when=cuts_an_earlier_axis)
def order_slices(cut: nn.Slice, inner: nn.Slice, x: Expr) -> Expr:
    return inner(cut(x))


def picks_fewer(whole: Expr, result: Expr) -> bool:
    """A table too large to have been folded is taken to have more rows than any one call asks for."""
    is_table = whole.type.is_static and not result.type.is_static and dims.is_at_least(whole.type.nbytes, SMALL_BYTES)
    return is_table or dims.is_usually_at_least(whole.type.size, result.type.size + 1)


@rule(gather(named(whole, elementwise(*operands)), indices, axis), when=[picks_fewer, is_no_decoded_table])
def gather_operands(f: nn.Operator, operands: list[Expr], whole: Expr, indices: Expr, axis: int) -> Expr:
    def gathered(x: Expr) -> Expr:
        own = axis - (whole.rank - x.rank)
        if own >= 0 and x.shape[own] == whole.shape[axis]:
            return gather(x, indices, own)
        return x if own < 0 else reshaped(x, nn.with_dim(x.shape, own, *[1] * indices.rank))

    return f(*map(gathered, operands))


_ONE_SLICE_UP = [
    merge_slices,
    slice_operands,
    slice_before_broadcast,
    slice_before_reshape,
    slice_parts,
    slice_before_pad,
]


def are_few_and_disjoint(cuts: set[nn.Slice]) -> bool:
    """Overlapping pieces would be computed twice."""
    if len(cuts) > MOST_PIECES or len({cut.axis for cut in cuts}) > 1:
        return False
    if not all(cut.is_static and cut.step == 1 for cut in cuts):
        return len(cuts) == 1
    ranges = sorted(static([cut.start, cut.start + cut.size]) for cut in cuts)
    return all(end <= start for (_, end), (start, _) in pairwise(ranges))


def _slices_of(value: SSAValue) -> dict[nn.Op, nn.Slice]:
    """The users of a value, newest first, if they are all slices. Otherwise there are none."""
    cuts = {}
    for use in value.uses:
        user = use.operation
        if not isinstance(user, nn.Op) or not isinstance(user.operator, nn.Slice):
            return {}
        cuts[user] = user.operator
    return cuts


@analysis()
def split_among_slices(block: Block, trace: Trace) -> Iterator[Patch]:
    """An op whose only users are a few disjoint slices is done for each slice apart."""
    rules = [each for each in _ONE_SLICE_UP if each.is_enabled(trace.settings)]
    for op in reversed(nn.ops_of(block)):
        cuts = _slices_of(op.results[0])
        if not cuts or not are_few_and_disjoint(set(cuts.values())):
            continue
        pieces: dict[nn.Slice, Expr] = {}
        for user, cut in cuts.items():
            for each in rules:
                if (piece := each.replacement(user, trace, shared=True)) is not None:
                    pieces[cut] = piece
                    break
        if pieces.keys() == set(cuts.values()):
            oldest_first = reversed(cuts.items())
            yield Patch({user.results[0]: pieces[cut] for user, cut in oldest_first}, before=op)


PUSH_SLICE_UP = RulePass(
    "nn-push-slice-up", [*_ONE_SLICE_UP, pad_less, order_slices, gather_operands, split_among_slices], upwards=True
)
