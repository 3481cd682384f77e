"""A tensor that is opened with no library, where NumPy's rules and PyTorch's differ."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import gatherd
from support import keys
from support.arrays import arange, assert_same
from support.servers import Server
from support.stock import inline, request

X = arange(2, 3, 3)
DISPUTED = 0, slice(None), [0, 1, 2]
REFUSED = 'NumPy and PyTorch disagree.*library="torch"'


def put_as_torch(stub, x, name):
    store = {"name": name, "convention": "CONVENTION_TORCH"}
    stub.Run(request([inline(x)], outputs=[{"store": store}]))


@pytest.fixture
def table(gd, stub):
    put_as_torch(stub, X, "torch")
    yield gd.tensor("torch")
    gd.drop("torch")


def test_a_torch_table_needs_a_library_only_where_the_two_differ(gd, table):
    [listed] = (tensor for tensor in gd.tensors() if tensor.name == "torch")
    copied = gd.put(table.lazy[:], name="copy")
    for t in table, listed, copied, gd.tensor("copy"), pickle.loads(pickle.dumps(table)):
        assert_same(t[0, [2, 1]], X[0, [2, 1]])
        with pytest.raises(gatherd.InvalidKeyError, match=REFUSED):
            t[DISPUTED]
    gd.drop("copy")
    assert_same(gd.tensor("torch", library="numpy")[DISPUTED], X[DISPUTED].copy())
    for index in [-1], np.uint8([1]):
        with pytest.raises(gatherd.InvalidKeyError, match=REFUSED):
            table.index_select(0, index)
    with pytest.raises(gatherd.OutOfRangeError):
        table.index_select(0, [-1, 2])
    assert_same(table.gather(0, np.ones((1, 3, 3), int)), X[1:])
    for index in [[[0]]], np.full((1, 3, 3), -1):
        with pytest.raises(gatherd.InvalidKeyError, match=REFUSED):
            table.gather(0, index)
    assert_same(np.take(table, [-1], 0), X[[-1]])


def test_a_key_from_torch_makes_a_numpy_table_doubtful_too(gd, stub):
    gd.put(X, name="numpy")
    put_as_torch(stub, np.arange(3), "ids")
    assert_same(gd.tensor("numpy")[DISPUTED], X[DISPUTED].copy())
    with pytest.raises(gatherd.InvalidKeyError, match=REFUSED):
        gd.tensor("numpy")[0, :, gd.tensor("ids")]
    gd.drop("numpy")
    gd.drop("ids")


def test_a_checkpoint_says_that_it_came_from_torch(tmp_path):
    for name in "pt", "np":
        save_file({name: X}, tmp_path / f"{name}.safetensors", {"format": name})
    with Server("--load", tmp_path) as server, gatherd.connect(server.address) as gd:
        assert_same(gd.tensor("np")[DISPUTED], X[DISPUTED].copy())
        with pytest.raises(gatherd.InvalidKeyError, match=REFUSED):
            gd.tensor("pt")[DISPUTED]


def test_an_answer_is_both_libraries_and_a_refusal_is_a_dispute(gd, stub):
    refused = []

    @settings(keys.SEEDED, max_examples=1500)
    @given(st.data(), st.lists(st.integers(2, 4), min_size=3, max_size=5))
    def check(data, shape):
        x, key = arange(*shape), data.draw(keys.keys(shape, ["int64"]))
        try:
            numpy, torch = keys.numpy_index(x, key), keys.torch_rule_index(x, key)
        except (IndexError, ValueError):
            return
        put_as_torch(stub, x, "random")
        try:
            answer = gd.tensor("random")[key]
        except gatherd.InvalidKeyError:
            refused.append(key)
            # Axes of length 0 or 1 may happen to hide the difference.
            assert min(numpy.shape) < 2 or not np.array_equal(numpy, torch)
            return
        assert_same(answer, numpy)
        assert_same(answer, torch)

    check()
    gd.drop("random")
    assert len(refused) > 5
