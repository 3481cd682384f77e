"""NumPy's own functions, called on a RemoteTensor."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatherd
from support import keys
from support.arrays import arange, assert_same
from support.servers import Server

X = arange(3, 4, 5)


def test_what_the_server_can_answer_is_not_downloaded():
    x = arange(10_000, 4, 5)
    with Server("--max-result-size=1000") as server, gatherd.connect(server.address) as gd:
        t = gd.put(x)
        assert (t.ndim, t.size, t.nbytes) == (x.ndim, x.size, x.nbytes)
        assert (np.ndim(t), np.shape(t), np.size(t), np.size(t, 1)) == (3, x.shape, x.size, 4)
        assert_same(np.take(t, [7, -1], axis=0), x[[7, -1]])
        assert_same(np.take(a=t, indices=[[123_456]]), x.ravel()[[[123_456]]])
        index = np.array([[[9_999]], [[5]]])
        assert_same(np.take_along_axis(t, index, 0), np.take_along_axis(x, index, 0))
        with pytest.raises(MemoryError):
            np.sum(t)


def test_triangles_run_on_the_server():
    with Server("--log-level=debug") as server, gatherd.connect(server.address) as gd:
        t = gd.put(X)
        assert_same(np.tril(t, -1), np.tril(X, -1))
        assert_same(np.triu(m=t, k=1), np.triu(X, 1))
        server.reload()  # The log is written in order.
        assert {"tril", "triu"} <= {line["op"] for line in server.logged("request served")}
        assert_same(np.tril(gd.put(X[0, 0])), np.tril(X[0, 0]))


@settings(keys.SEEDED, max_examples=500)
@given(
    shape=st.lists(st.integers(1, 4), max_size=3),
    indices=st.integers(-6, 6)
    | st.lists(st.integers(-6, 6), max_size=3)
    | st.lists(st.lists(st.booleans(), min_size=2, max_size=2), min_size=1, max_size=2),
    axis=st.none() | st.integers(-3, 3),
    mode=st.sampled_from(["raise", "wrap", "clip"]),
)
def test_take_is_numpys(gd, shape, indices, axis, mode):
    x = arange(*shape)
    try:
        expected = np.take(x, indices, axis, mode=mode)
    except IndexError:
        with pytest.raises(IndexError):
            np.take(gd.put(x), indices, axis, mode=mode)
        return
    actual = np.take(gd.put(x), indices, axis, mode=mode)
    assert type(actual) is type(expected)
    assert_same(np.asarray(actual), expected)


def test_take_fills_out_and_follows_a_table_that_changes_its_shape(gd):
    t, out = gd.put(X, name="reshaped"), np.empty(2, X.dtype)
    assert np.take(t, [1, 59], out=out) is out
    assert out.tolist() == [1, 59]
    for shape in (3, 5, 4), (10, 10), (100,):
        gd.put(arange(*shape), name="reshaped")
        assert np.take(t, [7, -1]).tolist() == [7, np.prod(shape) - 1]
    assert np.take(t, 99) == 99
    gd.drop("reshaped")


def test_other_functions_download_the_tensor(gd):
    t = gd.put(X)
    assert_same(np.concatenate([t, X, t]), np.concatenate([X, X, X]))
    assert_same(np.take(X, gd.put([1, 2])), np.take(X, [1, 2]))
    assert np.mean(t) == X.mean()
    assert np.array_equal(t, X)
