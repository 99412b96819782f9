"""A stream gives what `run` gives with its outputs fed back, and copies nothing that stays."""

import ctypes
import mmap
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import floats, parse

import nnopt
from nnopt.core.system.calls import libc
from nnopt.core.target import target_named
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.compiler import Options, lower
from nnopt.runtime import growing

RNG = np.random.default_rng(2)
CONSTANTS = {"table": floats(RNG, 50, 16), "heads": np.int64([0, 0, 2, 8]), "one": np.int64([1]), "axis": np.int64(1)}
PAST = ", ".join(f'float[batch, 2, past, 8] "past_key_values.0.{name}"' for name in ("key", "value"))
PRESENT = '"present.0.key", "present.0.value"'
EMBED = "x = Gather(table, ids)  r = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(r)  v = Neg(q)"
CONCAT = f"""{EMBED}
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", q)
    "present.0.value" = Concat<axis = 2>("past_key_values.0.value", v)
    y = Attention(q, "present.0.key", "present.0.value")"""
GROUPED = f"""x = Gather(table, ids)  v = Neg(x)  sums = ReduceSum<keepdims = 0>(mask, one)  last = Sub(sums, one)
    lengths = Cast<to = 6>(last)  shape = Shape(mask)  size = Gather(shape, axis)  total = Cast<to = 6>(size)
    y, {PRESENT} = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2, local_window_size = 40>(
        x, x, v, "past_key_values.0.key", "past_key_values.0.value", lengths, total)"""
MERGED = f"""{EMBED}  y, "present.0.key", "present.0.encoder" = If(cached) <
    then_branch = a () => (a0, a1, a2) {{ a1 = Concat<axis = 2>("past_key_values.0.key", q)
        seen = Attention(q, "past_key_values.0.encoder", "past_key_values.0.encoder")  a0 = Attention(seen, a1, a1)
        a2 = Constant<value = float[0, 2, 1, 8] {{}}>() }},
    else_branch = b () => (b0, b1, b2) {{ b1 = Identity(q)  b2 = Sin(audio)
        heard = Attention(q, b2, b2)  b0 = Attention(heard, b1, b1) }}>"""
GRAPHS = {
    "concat": f"(int64[batch, n] ids, {PAST}) => (y, {PRESENT}) {{ {CONCAT} }}",
    "grouped": f"(int64[batch, n] ids, int64[batch, all] mask, {PAST}) => (y, {PRESENT}) {{ {GROUPED} }}",
    "merged": f"""(int64[batch, n] ids, bool cached, float[batch, 2, frames, 8] audio,
        float[batch, 2, past, 8] "past_key_values.0.key", float[batch, 2, frames, 8] "past_key_values.0.encoder")
        => (y, "present.0.key", "present.0.encoder") {{ {MERGED} }}""",
}
RECURRENT = """(float[rows, 4] x, float[2, ?, 4] state) => (y, stateN) {
    sum = Add(state, x)  stateN = Tanh(sum)  y = ReduceSum<keepdims = 0>(stateN, first) }"""


def proto_of(graph):
    model = parse(f"g {graph}", 23)
    constants = {**CONSTANTS, "first": np.int64([0])}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


@pytest.fixture(scope="module", params=GRAPHS)
def model(request):
    return nnopt.compile(proto_of(GRAPHS[request.param]))


class Twins:
    """A stream, and the same steps by `run`."""

    def __init__(self, model, batch=2, seed=0):
        self.model, self.stream, self.random = model, model.stream(), np.random.default_rng(seed)
        self.past = {p.name: np.zeros((batch, 2, 0, 8), np.float32) for p in model.inputs if p.name.startswith("past")}
        self.mask = np.ones((batch, 0), np.int64)

    def feeds(self, count):
        batch = len(self.mask)
        feeds = {
            "ids": self.random.integers(0, 50, (batch, count)),
            "mask": np.pad(self.mask, [(0, 0), (0, count)], constant_values=1),
            "cached": np.array(self.mask.size > 0),
            "audio": floats(self.random, batch, 2, 5, 8),
        }
        return feeds, {port.name: feeds[port.name] for port in self.stream.inputs}

    def step(self, count, padding=0):
        every, feeds = self.feeds(count)
        self.mask = every["mask"]
        self.mask[0, self.mask.shape[1] - padding :] = 0
        expected, *presents = self.model.run({**feeds, **self.past})
        self.past = {name: new if len(new) else old for (name, old), new in zip(self.past.items(), presents)}
        (got,) = self.stream.run(feeds)
        np.testing.assert_array_equal(got, expected)
        assert self.stream.length == self.mask.shape[1]

    def truncate(self, length):
        self.stream.truncate(length)
        self.past = {name: x if "encoder" in name else x[:, :, :length] for name, x in self.past.items()}
        self.mask = self.mask[:, :length]

    def select(self, rows):
        self.stream.select(rows)
        self.past, self.mask = {name: x[rows] for name, x in self.past.items()}, self.mask[rows]

    def assert_same_state(self):
        np.testing.assert_equal(self.stream.state, self.past)


def test_a_stream_is_run_with_its_outputs_fed_back(model):
    twins = Twins(model)
    for count in [9, *[1] * 70, 130, 1, 3]:
        twins.step(count)
    twins.assert_same_state()
    assert model.versions == 1 and [port.name for port in twins.stream.outputs] == ["y"]


@pytest.mark.posix
def test_a_step_does_not_write_the_positions_that_it_keeps(model):
    """The pages that they lie in are made read-only, so a write would kill the child."""
    twins = Twins(model, batch=1)
    twins.step(300)
    (group,) = twins.stream._state.groups.values()
    if (child := os.fork()) == 0:
        for buffer in group.buffers.values():
            start = -(-buffer.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
            assert libc.mprotect(ctypes.c_void_p(start), mmap.PAGESIZE, mmap.PROT_READ) == 0
        twins.stream.run(twins.feeds(1)[1])
        os._exit([each.buffers is group.buffers for each in twins.stream._state.groups.values()] != [True])
    assert os.waitpid(child, 0)[1] == 0


def test_going_back_and_choosing_rows(model):
    twins = Twins(model, batch=1)
    twins.step(6)
    twins.truncate(3)
    for rows in [0, 0, 0], [2, 0, 2], [1, 2, 0], [1, 1, 0], [2, 1], [1, 0], [0, 0]:
        twins.select(rows)
        twins.step(2)
        twins.truncate(twins.stream.length - (len(rows) == 2) * 3)
        twins.assert_same_state()


def test_reset_starts_again_or_from_a_given_state(model):
    twins = Twins(model)
    twins.step(7)
    state, mask, past = twins.stream.state, twins.mask, twins.past
    twins.step(2)
    twins.stream.reset(state)
    twins.mask, twins.past = mask, past
    twins.step(1)
    other = Twins(model, batch=3)
    twins.stream.reset()
    other.stream = twins.stream
    other.step(4)


def test_a_step_that_fails_changes_nothing(model):
    twins = Twins(model, batch=2)
    for count in 4, 1, 200:
        feeds = twins.feeds(count)[1]
        for wrong in feeds["ids"] + 50, np.full((3, count), 50), [1], "a":
            with pytest.raises(nnopt.Error):
                twins.stream.run({**feeds, "ids": wrong})
        twins.step(count)
    twins.assert_same_state()


def test_streams_are_independent_on_any_threads(model):
    def write(seed):
        twins = Twins(model, 1 + seed % 2, seed)
        for count in [3, *[1] * 30]:
            twins.step(count)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))


def test_rows_of_different_lengths():
    twins = Twins(nnopt.compile(proto_of(GRAPHS["grouped"])))
    twins.step(6, padding=2)
    for _ in range(4):
        twins.step(1)
    twins.assert_same_state()


@pytest.mark.parametrize("stage", ["linalg", "affine"])
def test_lowered_text_and_the_cache_keep_what_grows(stage, tmp_path):
    lower(module := nnopt.load(proto_of(GRAPHS["merged"])), stage, Options(target_named(threads=2)))
    (path := tmp_path / "m.mlir").write_text(format_module(module))
    for _ in range(2):
        twins = Twins(nnopt.compile(path, trusted=True))
        twins.step(3)
        twins.step(1)
        assert twins.stream._state.groups


def test_an_input_that_no_output_continues_is_carried_untouched():
    graph = GRAPHS["concat"].replace(f"=> (y, {PRESENT})", '=> (y, "present.0.key")')
    graph = graph.replace('past, 8] "past_key_values.0.value', 'more, 8] "past_key_values.0.value')
    model = nnopt.compile(proto_of(graph))
    stream = model.stream()
    with pytest.raises(nnopt.Error, match=r"no output continues the input 'past_key_values\.0\.value'"):
        stream.run({"ids": [[1]]})
    past = {name: floats(RNG, 1, 2, 3, 8) for name in ("past_key_values.0.key", "past_key_values.0.value")}
    stream.reset(past)
    np.testing.assert_array_equal(stream.run({"ids": [[1]]})[0], model.run({"ids": [[1]], **past})[0])
    np.testing.assert_array_equal(stream.state["past_key_values.0.value"], past["past_key_values.0.value"])


def test_a_recurrent_state_starts_as_zeros():
    model = nnopt.compile(proto_of(RECURRENT))
    stream, state = model.stream({"state": "stateN"}), np.zeros((2, 3, 4), np.float32)
    for step in range(4):
        if step == 2:
            stream.select([2, 2, 0])
            state = state[:, [2, 2, 0]]
        expected, state = model(x := floats(RNG, 3, 4), state)
        np.testing.assert_array_equal(stream.run({"x": x})[0], expected)
    with pytest.raises(nnopt.Error, match="each step replaces 'state'"):
        stream.truncate(0)


def test_mistakes_are_named(model):
    recurrent = nnopt.compile(proto_of(RECURRENT))
    (twins := Twins(model)).step(3)
    mistakes = {
        "name them": recurrent.stream,
        "did you mean 'stateN'": lambda: recurrent.stream({"state": "state_N"}),
        "cannot be carried": lambda: recurrent.stream({"state": "y"}),
        "expected a mapping": lambda: twins.stream.run([1]),
        "the stream carries the input": lambda: twins.stream.run(twins.past),
        "missing input": lambda: twins.stream.run({}),
        "does not carry 'ids'": lambda: twins.stream.reset({"ids": [[1]]}),
        "from 0 to 3": lambda: twins.stream.truncate(4),
        "rows from 0 to 1": lambda: twins.stream.select([0, 2]),
        "sequence of integers": lambda: twins.stream.select([0.5]),
        "has no batch": lambda: model.stream().select([0]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(nnopt.Error, match=message):
            mistake()
    twins.step(1)


def test_an_interrupt_while_the_buffers_grow_loses_nothing(monkeypatch):
    (twins := Twins(nnopt.compile(proto_of(GRAPHS["concat"])))).step(60)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(growing, "release", lambda unused: signal.raise_signal(signal.SIGINT))
        twins.stream.run(twins.feeds(50)[1])
    twins.assert_same_state()
    twins.step(1)
    twins.assert_same_state()


@pytest.mark.parametrize("model", ["grouped"], indirect=True)
def test_rows_of_unequal_length_walk_at_random_and_no_step_copies_their_cache(model):
    """The mask gives each row its length, so it can pad a prompt, cut a row back, and start one anew."""
    twins, generator = Twins(model, batch=3), np.random.default_rng(4)
    twins.step(20, padding=11)
    for _ in range(150):
        move, rows, length = generator.integers(8), len(twins.mask), twins.stream.length
        if move == 0:
            twins.select(generator.integers(0, rows, generator.choice([rows, 2, 4])).tolist())
        elif move == 1:
            twins.truncate(max(length - generator.integers(9), 1))
        elif move == 2:
            twins.mask[generator.integers(rows), generator.integers(length) :] = 0
        elif move == 3:
            feeds = twins.feeds(2)[1]
            feeds["mask"][:, : length // 2], feeds["ids"][-1] = 0, 50
            with pytest.raises(nnopt.Error, match="out of range"):
                twins.stream.run(feeds)
        else:
            groups, count = twins.stream._state.groups.values(), int(generator.choice([1, 1, 3, 9]))
            twins.step(count)
            for old, new in zip(groups, twins.stream._state.groups.values()):
                assert new.buffers is old.buffers or length + count > old.capacity
            (held,) = twins.stream._state.ends.values()
            written = sum(write.place.size for write in twins.stream._state.writes if write.values.ndim)
            assert written <= 2 * rows * 16 * count and held.tolist() == twins.mask.sum(1).tolist()
        if generator.random() < 0.3:
            twins.assert_same_state()


@pytest.mark.parametrize("model", ["grouped"], indirect=True)
def test_a_cache_with_spare_room_of_its_own_stays_in_place(model):
    twins = Twins(model)
    twins.past = {name: floats(RNG, 2, 2, 30, 8) for name in twins.past}
    twins.stream.reset(twins.past)
    for mask in [[1, 1, 1], [1, 0, 0]], [[1, 1, 1, 1], [1, 1, 0, 0]]:
        feeds = {"ids": [[3], [4]], "mask": mask}
        expected, *presents = model.run(feeds | twins.past)
        twins.past = dict(zip(twins.past, presents))
        np.testing.assert_array_equal(twins.stream.run(feeds)[0], expected)
        twins.assert_same_state()
    assert not twins.stream._stepper.spare


def test_a_depth_that_the_file_leaves_open_is_the_one_that_the_model_needs():
    twins = Twins(nnopt.compile(proto_of(GRAPHS["grouped"].replace("past, 8]", "past, depth]"))))
    twins.step(3)
    twins.assert_same_state()


def test_a_cache_of_float16_stays_in_place():
    graph = (
        GRAPHS["grouped"]
        .replace("float[", "float16[")
        .replace("x = Gather(table, ids)", "e = Gather(table, ids) x = Cast<to = 10>(e)")
    )
    twins = Twins(nnopt.compile(proto_of(graph)))
    twins.past = {name: past.astype(np.float16) for name, past in twins.past.items()}
    for count in 50, 1, 1:
        twins.step(count)
    assert twins.stream._state.groups and not twins.stream._stepper.spare
