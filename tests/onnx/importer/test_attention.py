"""Attention whose keys are not one for each query, or are not all in use."""

import numpy as np
import pytest
from onnx_models import Fed, agree, assert_close, floats, one_node, onnx_reference, parse, peer

import nnopt

RNG = np.random.default_rng(0)
GARBAGE = [np.nan, np.inf, -3e38]


def f(*shape):
    return floats(RNG, *shape)


def grouped(lengths, steps, new, past, total, extra=(), **options):
    """GroupQueryAttention with `new` keys, and its feeds, which are the query, key, value and pasts x0 to x4."""
    batch = len(lengths)
    tensors = f(batch, steps, 64), f(batch, new, 32), f(batch, new, 32), f(batch, 2, past, 16), f(batch, 2, past, 16)
    tables = [f(40, 8), f(40, 8)] if options.get("do_rotary") else [None, None]
    inputs = [*map(Fed, tensors), Fed(np.int32(lengths) - 1), Fed(np.array(total, np.int32)), *tables, *extra]
    return one_node("GroupQueryAttention", inputs, "com.microsoft", 3, num_heads=4, kv_num_heads=2, **options)


OPTIONS = [{}, {"do_rotary": 1, "local_window_size": 2}, {"causal": 0}, {"softcap": 1.5}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("lengths", "steps", "total"), [([5, 3], 1, 5), ([4], 3, 6), ([5, 2], 5, 5)])
def test_grouped_attention_without_new_keys_reads_the_cache_as_it_is(lengths, steps, total, options):
    agree(*grouped(lengths, steps, 0, 7, total, **options), compiled=steps == 1)


def test_one_model_takes_steps_with_and_without_new_keys():
    model = parse("""g (float[1, s, 64] x0, float[1, n, 32] x1, float[1, n, 32] x2, float[1, 2, p, 16] x3,
        float[1, 2, p, 16] x4, int32[1] x5, int32 x6) => (y, k, v) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(x0, x1, x2, x3, x4, x5, x6) }""")
    agree(model, grouped([6], 2, 2, 4, 6)[1], grouped([6], 2, 0, 6, 6)[1], compiled=False)


@pytest.mark.parametrize(
    ("new", "past", "message"), [(2, 4, "one for each query, or none"), (0, 4, "the past must hold the total")]
)
def test_grouped_attention_refuses_keys_that_do_not_add_up(new, past, message):
    with pytest.raises(nnopt.Error, match=message):
        nnopt.evaluate(*grouped([5], 1, new, past, 5))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_padding_of_a_prompt_is_seen_by_no_query(options):
    model, feeds = grouped([5, 2], 5, 5, 0, 5, **options)
    agree(model, feeds, compiled=False)
    expected = peer(model, feeds)[:1]
    for name in "x1", "x2":
        feeds[name][1, 2:] = np.float32(GARBAGE)[:, None]
    assert_close(nnopt.compile(model).run(feeds)[:1], expected, model)


@pytest.mark.parametrize("options", [{}, {"sliding_window_cache": 1, "local_window_size": 4}], ids=str)
def test_the_spare_room_of_a_cache_may_hold_anything(options):
    model, feeds = grouped([7, 3], 1, 1, 7, 7, **options)
    expected = peer(model, feeds)[:1]
    for name in "x3", "x4":
        feeds[name][1, :, 2:5] = np.float32(GARBAGE)[:, None]
    assert_close(nnopt.compile(model).run(feeds)[:1], expected, model)


@pytest.mark.parametrize("steps", [1, 40])
def test_a_key_that_is_nan_reaches_only_the_queries_that_see_it(steps):
    if steps == 1:
        model, feeds = grouped([8, 3], 1, 1, 7, 8, local_window_size=2)
        feeds["x3"][0, :, :2] = np.nan
    else:
        model, feeds = grouped([steps], steps, steps, 0, steps)
        feeds["x1"][0, 30] = np.nan
    y = peer(model, {name: np.asarray(np.nan_to_num(x)) for name, x in feeds.items()})[0]
    y[:, 30:] = np.nan
    agree(model, feeds, oracle=lambda *_: [y, *peer(model, feeds)[1:]])


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("options", [{}, {"is_causal": 1}, {"softcap": 2.0}], ids=str)
def test_the_keys_past_their_count_may_hold_anything(options, is_split):
    shapes = [(2, 4, 2, 8), (2, 2, 6, 8), (2, 2, 6, 8)] if is_split else [(2, 2, 32), (2, 6, 16), (2, 6, 16)]
    inputs = [*(Fed(f(*shape)) for shape in shapes), None, None, None, Fed(np.int64([3, 6]))]
    options = options if is_split else {**options, "q_num_heads": 4, "kv_num_heads": 2}
    model, feeds = one_node("Attention", inputs, opset=24, **options)
    expected = peer(model, feeds)
    for name in "x1", "x2":
        feeds[name][0, ..., 3:, :] = np.float32(GARBAGE)[:, None]
    run = nnopt.compile(model).run if is_split else lambda feeds: nnopt.evaluate(model, feeds)
    assert_close(run(feeds), expected, model)
    feeds["x1"][0, ..., 0, :] = np.nan
    assert np.isnan(run(feeds)[0]).all(tuple(range(1, len(shapes[0])))).tolist() == [True, False]
    for counts in [-1, 3], [3, 7]:
        with pytest.raises(nnopt.Error, match="nonpad_kv_seqlen must lie between"):
            run({**feeds, "x6": np.int64(counts)})


def test_one_causal_query_follows_the_past_and_not_the_new_keys():
    inputs = [Fed(f(1, 2, n, 4)) if n else None for n in (1, 3, 3, 0, 2, 2)]
    agree(*one_node("Attention", inputs, outputs=3, opset=24, is_causal=1), oracle=onnx_reference, compiled=False)


@pytest.mark.parametrize(("queries", "new", "past"), [(3, 5, 0), (5, 3, 0), (3, 4, 2), (1, 3, 2), (3, 0, 2)])
def test_one_way_attention_with_other_keys_than_queries(queries, new, past):
    inputs = [*(Fed(f(2, n, 8)) for n in (queries, new, new)), None, Fed(np.int32([new + past, 2])), None]
    inputs += [Fed(f(2, 2, past, 4)), Fed(f(2, 2, past, 4))] if past else []
    node = one_node("MultiHeadAttention", inputs, "com.microsoft", 3 if past else 1, num_heads=2, unidirectional=1)
    agree(*node, compiled=not past)


def test_keys_that_come_as_heads_have_no_past():
    inputs = [Fed(f(2, 3, 8)), *(Fed(f(2, 2, n, 4)) if n else None for n in (5, 5, 0, 0, 0, 2, 2))]
    agree(*one_node("MultiHeadAttention", inputs, "com.microsoft", num_heads=2, unidirectional=1), compiled=False)


def test_a_mask_of_one_column_hides_nothing():
    inputs = Fed(f(2, 5, 10)), f(10, 24), f(24), Fed(np.int32([[1], [0]]))
    agree(*one_node("Attention", inputs, "com.microsoft", num_heads=2), compiled=False)


def test_a_rotary_cache_with_room_for_whole_heads():
    x, positions, options = Fed(f(2, 2, 3, 8)), Fed(RNG.integers(0, 9, (2, 3))), {"rotary_embedding_dim": 4}
    agree(*one_node("RotaryEmbedding", [x, positions, f(9, 4), f(9, 4)], "com.microsoft", num_heads=2, **options))
    for refused in (
        one_node("RotaryEmbedding", [x, positions, f(9, 3), f(9, 3)], "com.microsoft", num_heads=2, **options),
        one_node("RotaryEmbedding", [x, f(9, 4), f(9, 4), positions], opset=23, **options),
    ):
        with pytest.raises(nnopt.Error, match=r"a cache has \d angles"):
            nnopt.evaluate(*refused)


def one_of_a_pair():
    """Nodes that each have one of two inputs that belong together, by the name of the other."""
    q, past, lengths = f(1, 1, 16), f(1, 1, 2, 16), [np.int32([2]), np.int32(3)]
    heads = {"domain": "com.microsoft", "outputs": 3, "num_heads": 1}
    for missing, inputs in {
        "value": [f(1, 1, 48), q, None, past, past, *lengths],
        "past_key": [q, q, q, None, past, *lengths],
        "k_norm_weight": [q, q, q, past, past, *lengths, *[None] * 7, f(16)],
    }.items():
        yield missing, one_node("GroupQueryAttention", inputs, kv_num_heads=1, **heads)
    yield "past_value", one_node("MultiHeadAttention", [q, q, q, None, None, None, past], **heads)
    yield "past_value", one_node("Attention", [past, past, past, None, past], opset=23, softcap=1.0)


def test_an_input_is_not_ignored_because_its_partner_is_missing():
    for missing, (model, _) in one_of_a_pair():
        with pytest.raises(nnopt.Error, match=f"must be given together, but {missing} is missing"):
            nnopt.load(model)
