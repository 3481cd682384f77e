"""The cases of docs/semantics.md where libraries disagree, and every dtype."""

import ml_dtypes
import numpy as np
import pytest

import gatherd
from gatherd import InvalidArgumentError, InvalidKeyError, InvalidTypeError, OutOfRangeError
from support.arrays import arange, assert_same

X = arange(3, 4)


@pytest.mark.parametrize("name", gatherd._core.DTYPES)
def test_every_dtype_keeps_its_bits(gd, device, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    raw = np.random.default_rng(0).integers(256, size=(5, 7, dtype.itemsize), dtype=np.uint8)
    x = raw.view(dtype)[..., 0]
    lower = np.tri(5, 7, dtype=np.uint8)[..., None]
    assert_same(
        gd.index(x, np.s_[[4, 0], ::-2], device=device), raw[[4, 0], ::-2].view(dtype)[..., 0]
    )
    assert_same(gd.index_select(x, 1, [6, 6], device=device), raw[:, [6, 6]].view(dtype)[..., 0])
    assert_same(gd.tril(x, device=device), (raw * lower).view(dtype)[..., 0])


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        ((7, []), OutOfRangeError, r"index: key\[0\] is 7, but dim 0 has size 3"),
        ((np.array(7), []), OutOfRangeError, r"key\[0\] is 7"),
        ((0, [[0, 1], [2, -5]]), OutOfRangeError, r"key\[1\]\[1, 1\] is -5, but dim 1 has size 4"),
        (np.array([2**64 - 1], np.uint64), OutOfRangeError, "is 18446744073709551615"),
        (np.array([-(2**63)]), OutOfRangeError, "is -9223372036854775808"),
        (2**63, OutOfRangeError, "is 9223372036854775808"),
        ([10**30], InvalidKeyError, "must hold 64-bit integers"),
        ([1.0], InvalidKeyError, "has dtype float64"),
        (1.0, InvalidKeyError, "has dtype float64"),
        (np.array([]), InvalidKeyError, "has dtype float64"),
        ("row", InvalidKeyError, "must hold"),
        ([0, slice(None)], InvalidKeyError, "must hold"),
        ((..., 0, ...), InvalidKeyError, r"key\[2\] is a second ellipsis"),
        ((0, 0, 0), InvalidKeyError, "too many indices"),
        (([0, 1], [0, 1, 2]), InvalidKeyError, "does not broadcast"),
        ([[0], [0, 1]], InvalidArgumentError, "cannot make an array"),
        (slice(None, None, 0), InvalidArgumentError, "step 0"),
        (slice(1.5), InvalidTypeError, "must be an integer"),
        ((None,) * 63, gatherd.ResourceExhaustedError, "65 dims, but the limit is 64"),
    ],
)
def test_bad_keys(gd, device, key, error, message):
    with pytest.raises(error, match=message):
        gd.index(X, key, device=device)


@pytest.mark.parametrize(
    "key",
    [
        ([7], []),
        np.zeros(0, bool),
        np.array([2, 0, 255], np.uint8).view(bool),
        np.array([2], np.uint64),
        slice(-(10**30), 10**30),
        slice(None, None, -(10**30)),
        (np.int8(1), np.True_),
        range(2),
        ((0, 1),),
        [[]],
        (None,) * 62,
        (),
    ],
)
def test_odd_but_valid_keys(gd, device, key):
    assert_same(gd.index(X, key, device=device), X[key])


def test_a_bad_index_is_refused_though_the_result_is_empty(gd, device):
    with pytest.raises(OutOfRangeError):
        gd.index(arange(3, 0), [7], device=device)


def test_rank_64(gd, device):
    x = arange(2**10).reshape((2, 1, 1, 1, 1, 1) * 10 + (1,) * 4)
    key = (slice(None, None, -1),) * 30 + ([1, 0],)
    assert_same(gd.index(x, key, device=device), x[key])


def test_index_select_with_zero_d_arguments(gd, device):
    assert_same(gd.index_select(X, 1, np.array(2), device=device), X[:, 2:3])
    for dim, index in [(0, [0]), (-1, 0), (0, [-1])]:
        for x in np.float32(5), gd.put(np.float32(5), device=device):
            assert_same(gd.index_select(x, dim, index, device=device), np.float32(5))


@pytest.mark.parametrize(
    ("x", "dim", "index", "error", "message"),
    [
        (X, 2, [0], InvalidKeyError, r"dim is 2, but must lie in \[-2, 1\]"),
        (X, -(10**30), [0], InvalidKeyError, "must lie in"),
        (X, 0.0, [0], InvalidTypeError, "dim is 0.0"),
        (X, 0, [True], InvalidKeyError, "has dtype bool"),
        (X, 0, [[0]], InvalidKeyError, "rank must be 0 or 1"),
        (arange(), 0, [0, 0], InvalidKeyError, "exactly 1"),
        (arange(), 0, [1], OutOfRangeError, "has size 1"),
    ],
)
def test_bad_index_selects(gd, device, x, dim, index, error, message):
    with pytest.raises(error, match=message):
        gd.index_select(x, dim, index, device=device)


def test_bad_triangles(gd, device):
    with pytest.raises(InvalidArgumentError, match=r"triu: the input has shape \(3,\)"):
        gd.triu(arange(3), device=device)
    for diagonal in (1.0, True):
        with pytest.raises(InvalidTypeError, match="diagonal"):
            gd.tril(X, diagonal, device=device)
    assert_same(gd.tril(X, np.int8(1), device=device), np.tril(X, 1))


def test_a_long_chain_of_triangles(gd, device):
    expected = arange(30, 30) + 1
    lazy = gd.lazy(expected)
    for diagonal in range(28, 8, -1):
        lazy = lazy.tril(diagonal, device=device)[::-1]
        expected = np.tril(expected, diagonal)[::-1]
    assert_same(gd.run(lazy), expected)
