"""Built files that earlier releases wrote keep opening. Each fixture has code for any x86-64 CPU under Linux.

A fixture is never built again. A new format adds one beside the others.
"""

import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from shipping.cases import floats

import nnopt
from nnopt.core.errors import BadIndex
from nnopt.core.target import target_named
from nnopt.runtime.stored.container import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stored(name, **options):
    """On any other platform, the refusal is all that can be tested."""
    if target_named().platform != "x86-64 linux":
        with pytest.raises(nnopt.Error, match="no target of this file fits"):
            nnopt.compile(FIXTURES / name, trusted=True)
        pytest.skip("the fixture's code is for another platform")
    return nnopt.compile(FIXTURES / name, trusted=True, **options)


def test_every_format_has_a_fixture():
    formats = {int.from_bytes(path.read_bytes()[8:16], "little") for path in FIXTURES.glob("*.nnopt")}
    assert formats == set(range(1, FORMAT + 1))


@pytest.mark.parametrize("threads", [1, 3])
def test_format_1_runs(threads):
    """The fixture holds `x + 1.5 * arange(5)`, and where that is positive."""
    model, x = stored("format1.nnopt", threads=threads), floats(40_000, 5) - 3
    y, at = model(x)
    np.testing.assert_array_equal(y, x + np.float32(1.5) * np.arange(5, dtype="f"))
    np.testing.assert_array_equal(at, np.nonzero(y > 0))
    assert model.metadata == {"note": "format 1"} and str(model.inputs[0]) == "x: float32[n, 5]"


def test_format_1_tells_a_bad_index_from_other_failures():
    """The fixture holds `[1.5, -2, 4][ids]` and `zeros(size)`."""
    model = stored("format1_lookup.nnopt")
    assert model([2, -2], [1])[0].tolist() == [4, -2]
    with pytest.raises(BadIndex, match="node 'lookup': the index 3 is out of range for an axis of 3"):
        model([0, 3], [1])
    with pytest.raises(nnopt.Error, match="node 'fill': a size of -1") as caught:
        model([0], [-1])
    assert not isinstance(caught.value, BadIndex)


def test_a_stream_of_format_1_grows_in_place_and_may_drop_its_positions():
    """The fixture holds `cases.growing`, which appends `x` if there is `more`, and otherwise starts again with it."""
    stream, (a, b, c) = stored("format1_stream.nnopt").stream(), (floats(3, n) for n in (4, 90, 2))
    for x, more, expected in (a, True, [a]), (b, True, [a, b]), (c, False, [c]), (a, True, [c, a]):
        stream.run({"x": x, "more": more})
        np.testing.assert_array_equal(stream.state["past_key_values_0"], np.hstack(expected))
        assert stream._state.groups


def test_a_stream_of_format_2_has_rows_of_unequal_length():
    """The fixture holds `nn.append_rows` of `[1.5, -2, 4][ids]` after the `kept` positions of each row."""
    stream = stored("format2_rows.nnopt").stream({"past": "present"})
    stream.reset({"past": np.float32([[1, 2, 3], [4, 5, 6]]).reshape(2, 1, 3, 1)})
    stream.run({"ids": [[0], [2]], "kept": [3, 1]})
    assert stream._state.ends and stream.state["past"].reshape(2, 4).tolist() == [[1, 2, 3, 1.5], [4, 4, 0, 0]]
    with pytest.raises(BadIndex, match="the index 3 is out of range"):
        stream.run({"ids": [[0], [3]], "kept": [1, 1]})


def test_format_2_takes_strings():
    """The fixture gives 3 for "red", 5 for "grün", and -1 for any other string."""
    assert stored("format2_strings.nnopt")(["grün", "blue", "red"]).tolist() == [5, -1, 3]


def test_the_pickle_of_a_built_file_loads():
    stored("format1_lookup.nnopt")
    data = (FIXTURES / "format1_lookup.nnopt").read_bytes()
    model = pickle.loads(b"cnnopt.pipeline.built\nunpickle\n(B" + struct.pack("<I", len(data)) + data + b"I3\ntR.")
    assert model([2, -2], [1])[0].tolist() == [4, -2] and model.threads == 3
