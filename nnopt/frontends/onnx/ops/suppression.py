"""NonMaxSuppression: for each image and class, a loop that takes the best box left and drops those that it overlaps."""

from nnopt.core.dtypes import BOOL, I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.regions import repeated, scanned, step_number, traced
from nnopt.frontends.common.selection import positions_in
from nnopt.frontends.onnx.registry import Node, op


def _edges(boxes: Expr, is_centred: int) -> Expr:
    """`[5, ...]` for boxes `[..., 4]`: the low edge along each axis, the high edge along each, and the area."""
    a, b, c, d = (forms.item(boxes, boxes.rank - 1, i) for i in range(4))
    if is_centred:
        return forms.stack([a - c / 2, b - d / 2, a + c / 2, b + d / 2, c * d], 0)
    low, high = [nn.minimum(a, c), nn.minimum(b, d)], [nn.maximum(a, c), nn.maximum(b, d)]
    return forms.stack([*low, *high, (high[0] - low[0]) * (high[1] - low[1])], 0)


def _overlaps(edges: Expr, best: Expr, threshold: Expr) -> Expr:
    """Whether each box's intersection with the best one, over their union, exceeds the threshold."""
    theirs = [forms.item(edges, 0, i) for i in range(5)]
    own = [forms.item(nn.gather(edges, best, 1), 0, i) for i in range(5)]
    height, width = (nn.minimum(theirs[i + 2], own[i + 2]) - nn.maximum(theirs[i], own[i]) for i in range(2))
    common = nn.relu(height) * nn.relu(width)
    union = theirs[4] + own[4] - common
    is_proper = nn.less(0, nn.minimum(nn.minimum(theirs[4], own[4]), union))
    return nn.bit_and(is_proper, nn.less(threshold, common / union))


def _ranks(node: Node, edges: Expr, most: Dim, threshold: Expr) -> Expr:
    """For boxes from the best to the worst: how many were taken before each, or `most` for one that was not taken."""
    count = edges.shape[1]
    steps, zero = nn.iota(count), nn.constant(0, I64)
    start = [zero, zero, forms.full([count], True, BOOL), nn.stretched(nn.dim_value(most, I64), [count])]
    arguments = taken, best, is_left, ranks = [step_number(), *(nn.Placeholder(x.type) for x in start[1:])]

    def take() -> list[Expr]:
        is_kept = nn.bit_and(nn.bit_and(is_left, nn.less(best, steps)), nn.bit_not(_overlaps(edges, best, threshold)))
        following = forms.scalar(nn.reduce_min(nn.select(is_kept, steps, count), [0]))
        goes_on = nn.bit_and(nn.less(following, count), nn.less(taken + 1, most))
        return [goes_on, taken + 1, following, is_kept, nn.select(nn.equal(steps, best), taken, ranks)]

    is_any = nn.less(zero, dims.minimum(count, most))
    return repeated(node, [is_any, *start], arguments, traced(node, arguments, take, [edges, threshold]))[-1]


@op("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Expr,
    scores: Expr,
    most_per_class: Expr | None = None,
    iou_threshold: Expr | None = None,
    score_threshold: Expr | None = None,
    *,
    center_point_box: int,
) -> Expr:
    """Of equal scores the first is the better, and a score must exceed its threshold."""
    nn.check(boxes.rank == scores.rank == 3 and center_point_box in (0, 1), "it needs boxes and scores of three axes")
    images, classes, count = scores.shape
    for size, needed in zip(boxes.shape, (images, count, 4)):
        require_equal(size, needed, "the boxes have a dimension of {0} where {1} is needed")
    threshold = forms.scalar(forms.given_or(iou_threshold, nn.constant(0, boxes.dtype)))
    node.computed.require(nn.equal(nn.clamp(threshold, 0, 1), threshold), "iou_threshold must lie between 0 and 1")
    wanted = nn.relu(forms.scalar(forms.given_or(most_per_class, nn.constant(0, I64))))
    limit = node.known.certain(wanted)
    most = dims.minimum(limit.item(), count) if limit is not None else node.computed.size(nn.minimum(wanted, count))
    edges, rows = _edges(nn.reshaped(boxes, (images, count, 4)), center_point_box), forms.merge_axes(scores, 0, 2)

    def one_class(number: Expr) -> list[Expr]:
        """The boxes that are taken, in order, and then -1."""
        row, candidates = nn.gather(rows, number, 0), nn.iota(count)
        if score_threshold is not None:
            candidates = positions_in(node, nn.less(forms.scalar(score_threshold), row))
        order = nn.gather(candidates, nn.arg_sort(nn.gather(row, candidates, 0), 0, candidates.shape[0], True), 0)
        own = nn.gather(forms.merge_axes(edges, 1, 3), order + number / classes * count, 1)
        ranks = _ranks(node, own, most, threshold)
        return [nn.sliced(nn.scatter(forms.full([most + 1], -1, I64), ranks, order, 0), 0, 0, most)]

    (taken,) = scanned(node, images * classes, [], one_class, outer=[edges, rows, threshold])
    places = positions_in(node, nn.less_equal(0, taken))
    row = places / most
    return forms.stack([row / classes, nn.rem(row, classes), nn.gather(forms.merge_axes(taken, 0, 2), places, 0)], 1)
